//! Walks a block's events. A list that is cut short, or holds more than it says, is an error.
//!
//! Most events are of no interest and have a fixed size, so they are stepped over, not decoded byte
//! by byte.

use parity_scale_codec::{Compact, Decode};
use scale_info::{PortableRegistry, TypeDef, TypeDefPrimitive};
use subxt::Metadata;
use subxt::events::Phase;
use subxt::ext::scale_decode::visitor::{IgnoreVisitor, decode_with_visitor};
use subxt::ext::scale_decode::{DecodeAsFields, Field};

use crate::ChainError;
use crate::error::{incompatible, request_failed};
use crate::names::{self, Name};

/// A type that nests deeper counts as one of varying size, so that a recursive type ends the
/// search.
const DEEPEST_FIXED_TYPE: usize = 8;

/// A runtime's kinds of event, by pallet index and then by event index.
pub(crate) struct Layouts(Vec<Vec<Option<Layout>>>);

impl Layouts {
    pub fn of(metadata: &Metadata) -> Self {
        let by_pallet = (0..=u8::MAX).map(|pallet| Self::of_pallet(metadata, pallet));
        Self(by_pallet.collect())
    }

    fn of_pallet(metadata: &Metadata, pallet_index: u8) -> Vec<Option<Layout>> {
        if metadata.pallet_by_event_index(pallet_index).is_none() {
            return Vec::new();
        }
        (0..=u8::MAX)
            .map(|event_index| Layout::of(metadata, pallet_index, event_index))
            .collect()
    }

    /// Calls `visit` on each event in `bytes`, in order.
    pub fn walk(
        &self,
        types: &PortableRegistry,
        bytes: &[u8],
        mut visit: impl FnMut(&Event) -> Result<(), ChainError>,
    ) -> Result<(), ChainError> {
        let mut rest = bytes;
        let count = match Compact::<u32>::decode(&mut rest) {
            Ok(Compact(count)) if count > 0 => count,
            // Every block after genesis has events, if only its timestamp's.
            _ => return Err(request_failed("the block has no events")),
        };

        for index in 0..count {
            let Some(event) = self.take_event(types, &mut rest, index) else {
                let problem = format!("event {index} is cut short or unknown");
                return Err(incompatible(names::EVENTS, problem));
            };
            visit(&event)?;
        }

        if !rest.is_empty() {
            return Err(incompatible(names::EVENTS, "bytes follow the last event"));
        }
        Ok(())
    }

    /// Takes one record off the front of `rest`: a phase, two indices, the fields and the topics.
    fn take_event<'a>(
        &'a self,
        types: &'a PortableRegistry,
        rest: &mut &'a [u8],
        index: u32,
    ) -> Option<Event<'a>> {
        let extrinsic = match Phase::decode(rest).ok()? {
            Phase::ApplyExtrinsic(extrinsic) => Some(extrinsic),
            _ => None,
        };
        let [pallet_index, event_index] = <[u8; 2]>::decode(rest).ok()?;
        let of_pallet = self.0.get(usize::from(pallet_index))?;
        let layout = of_pallet.get(usize::from(event_index))?.as_ref()?;

        let size = layout.size_in(types, rest)?;
        let bytes = rest.split_off(..size)?;
        let _topics = Vec::<[u8; 32]>::decode(rest).ok()?;
        Some(Event {
            index,
            extrinsic,
            layout,
            bytes,
            types,
        })
    }
}

/// One kind of event.
struct Layout {
    pallet: String,
    name: String,
    field_types: Vec<u32>,
    /// The bytes that its fields take. `None` where that varies.
    fixed_size: Option<usize>,
}

impl Layout {
    fn of(metadata: &Metadata, pallet_index: u8, event_index: u8) -> Option<Self> {
        let pallet = metadata.pallet_by_event_index(pallet_index)?;
        let event = pallet.event_variant_by_index(event_index)?;
        let field_types: Vec<_> = event.fields.iter().map(|field| field.ty.id).collect();
        let fixed_size = total_size(metadata.types(), field_types.iter().copied(), 0);
        Some(Self {
            pallet: pallet.name().into(),
            name: event.name.clone(),
            field_types,
            fixed_size,
        })
    }

    /// The size of the fields with which `bytes` begins.
    fn size_in(&self, types: &PortableRegistry, bytes: &[u8]) -> Option<usize> {
        if self.fixed_size.is_some() {
            return self.fixed_size;
        }

        let mut rest = bytes;
        for type_id in &self.field_types {
            decode_with_visitor(&mut rest, *type_id, types, IgnoreVisitor::new()).ok()?;
        }
        Some(bytes.len() - rest.len())
    }
}

fn total_size(
    types: &PortableRegistry,
    mut parts: impl Iterator<Item = u32>,
    depth: usize,
) -> Option<usize> {
    parts.try_fold(0_usize, |sum, part| {
        sum.checked_add(fixed_size(types, part, depth + 1)?)
    })
}

/// The size of a type's encoding, if every value has the same.
fn fixed_size(types: &PortableRegistry, type_id: u32, depth: usize) -> Option<usize> {
    use TypeDefPrimitive::*;

    if depth > DEEPEST_FIXED_TYPE {
        return None;
    }
    match &types.resolve(type_id)?.type_def {
        TypeDef::Primitive(Bool | U8 | I8) => Some(1),
        TypeDef::Primitive(U16 | I16) => Some(2),
        TypeDef::Primitive(U32 | I32) => Some(4),
        TypeDef::Primitive(U64 | I64) => Some(8),
        TypeDef::Primitive(U128 | I128) => Some(16),
        TypeDef::Array(array) => {
            fixed_size(types, array.type_param.id, depth + 1)?.checked_mul(array.len as usize)
        }
        TypeDef::Composite(parts) => {
            total_size(types, parts.fields.iter().map(|field| field.ty.id), depth)
        }
        TypeDef::Tuple(parts) => {
            total_size(types, parts.fields.iter().map(|field| field.id), depth)
        }
        _ => None,
    }
}

/// One event of a block, whose fields are decoded only on request.
pub(crate) struct Event<'a> {
    pub index: u32,
    /// `None` for what the runtime does on its own, at a block's start or end.
    pub extrinsic: Option<u32>,
    layout: &'a Layout,
    bytes: &'a [u8],
    types: &'a PortableRegistry,
}

impl Event<'_> {
    /// Its pallet and name, to match against those in [`names`].
    pub fn name(&self) -> (&str, &str) {
        (&self.layout.pallet, &self.layout.name)
    }

    /// All the fields. An error calls the event `name`.
    pub fn fields<T: DecodeAsFields>(&self, name: Name) -> Result<T, ChainError> {
        self.first_fields(name, self.layout.field_types.len())
    }

    /// The first `count` fields, whatever follows them.
    pub fn first_fields<T: DecodeAsFields>(
        &self,
        name: Name,
        count: usize,
    ) -> Result<T, ChainError> {
        let type_ids = self.layout.field_types.iter().take(count);
        let mut fields = type_ids.map(|type_id| Field::new(*type_id, None));
        let mut bytes = self.bytes;
        T::decode_as_fields(&mut bytes, &mut fields, self.types)
            .map_err(|error| incompatible(name, error))
    }
}

#[cfg(test)]
mod outside_data {
    use crate::outside_file;
    use crate::runtime::Runtime;

    #[test]
    fn real_events_are_stepped_over_just_as_subxt_decodes_them() {
        for spec_version in [439, 461] {
            let runtime = Runtime::for_test(
                spec_version,
                &outside_file(&format!("subtensor-{spec_version}-v14.scale")),
            );
            let golden: serde_json::Value =
                serde_json::from_slice(&outside_file(&format!("golden-{spec_version}.json")))
                    .unwrap();
            let bytes = hex::decode(&golden["events"]["raw_hex"].as_str().unwrap()[2..]).unwrap();
            let decoded = runtime.codec.events().from_bytes(bytes.clone());
            let mut theirs = decoded.iter().map(Result::unwrap);

            runtime
                .walk_events(&bytes, |ours| {
                    let theirs = theirs.next().unwrap();
                    assert_eq!(
                        (ours.name(), ours.bytes),
                        (
                            (theirs.pallet_name(), theirs.event_name()),
                            theirs.field_bytes()
                        )
                    );
                    Ok(())
                })
                .unwrap();

            assert!(theirs.next().is_none());
        }
    }
}
