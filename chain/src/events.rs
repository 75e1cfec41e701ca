//! Walks a block's events. A list that is cut short, or holds more than it says, is an error.
//!
//! Most events are of no interest and have a fixed size, so they are stepped over, not decoded byte by byte.

use parity_scale_codec::{Compact, Decode};
use scale_info::{PortableRegistry, TypeDef, TypeDefPrimitive};
use subxt::Metadata;
use subxt::events::Phase;
use subxt::ext::scale_decode::visitor::{IgnoreVisitor, decode_with_visitor};
use subxt::ext::scale_decode::{DecodeAsFields, Field};

use crate::error::{incompatible, request_failed};
use crate::names::{self, Name};
use crate::runtime::Runtime;
use crate::{BlockHash, ChainError};

const DEEPEST_FIXED_TYPE: usize = 8;

/// A runtime's kinds of event, by pallet index and then by event index.
pub(crate) struct Layouts(Vec<Vec<Option<Layout>>>);

struct Layout {
    pallet: String,
    name: String,
    field_types: Vec<u32>,
    /// `None` where it varies.
    size: Option<usize>,
}

impl Layouts {
    pub fn of(metadata: &Metadata) -> Self {
        let layout = |pallet, index| {
            let pallet = metadata.pallet_by_event_index(pallet)?;
            let event = pallet.event_variant_by_index(index)?;
            let field_types: Vec<_> = event.fields.iter().map(|field| field.ty.id).collect();
            let size = total_size(metadata.types(), field_types.iter().copied(), 0);
            Some(Layout {
                pallet: pallet.name().into(),
                name: event.name.clone(),
                field_types,
                size,
            })
        };
        let of_pallet = |pallet| {
            let indices =
                (0..=u8::MAX).filter(|_| metadata.pallet_by_event_index(pallet).is_some());
            indices.map(|index| layout(pallet, index)).collect()
        };
        Self((0..=u8::MAX).map(of_pallet).collect())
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

fn fixed_size(types: &PortableRegistry, id: u32, depth: usize) -> Option<usize> {
    use TypeDefPrimitive::*;
    match &types
        .resolve(id)
        .filter(|_| depth <= DEEPEST_FIXED_TYPE)?
        .type_def
    {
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

pub(crate) struct Event<'a> {
    pub index: u32,
    /// `None` for what the runtime does on its own, at a block's start or end.
    pub extrinsic: Option<u32>,
    layout: &'a Layout,
    bytes: &'a [u8],
    types: &'a PortableRegistry,
}

impl Event<'_> {
    pub fn name(&self) -> (&str, &str) {
        (&self.layout.pallet, &self.layout.name)
    }

    pub fn fields<T: DecodeAsFields>(&self, name: Name) -> Result<T, ChainError> {
        self.first_fields(name, self.layout.field_types.len())
    }

    /// The first `count` fields, whatever follows them.
    pub fn first_fields<T: DecodeAsFields>(
        &self,
        name: Name,
        count: usize,
    ) -> Result<T, ChainError> {
        let mut fields = self
            .layout
            .field_types
            .iter()
            .take(count)
            .map(|id| Field::new(*id, None));
        T::decode_as_fields(&mut { self.bytes }, &mut fields, self.types)
            .map_err(|error| incompatible(name, error))
    }
}

/// Every block after genesis has events, if only its timestamp's.
pub(crate) fn walk(
    runtime: &Runtime,
    bytes: Option<Vec<u8>>,
    mut visit: impl FnMut(&Event) -> Result<(), ChainError>,
) -> Result<(), ChainError> {
    let mut rest = bytes.as_deref().unwrap_or_default();
    let count = Compact::<u32>::decode(&mut rest)
        .ok()
        .filter(|Compact(count)| *count > 0);
    for index in 0..count
        .ok_or_else(|| request_failed("the block has no events"))?
        .0
    {
        let event = next(runtime, &mut rest, index);
        visit(&event.ok_or_else(|| {
            incompatible(
                names::EVENTS,
                format!("event {index} is cut short or unknown"),
            )
        })?)?;
    }
    if rest.is_empty() {
        Ok(())
    } else {
        Err(incompatible(names::EVENTS, "bytes follow the last event"))
    }
}

fn next<'a>(runtime: &'a Runtime, rest: &mut &'a [u8], index: u32) -> Option<Event<'a>> {
    let (phase, [pallet, kind]) = <(Phase, [u8; 2])>::decode(rest).ok()?;
    let layout = runtime
        .events
        .0
        .get(usize::from(pallet))?
        .get(usize::from(kind))?
        .as_ref()?;
    let (types, mut after) = (runtime.metadata().types(), *rest);
    let size = layout.size.or_else(|| {
        let skip =
            |id: &u32| decode_with_visitor(&mut after, *id, types, IgnoreVisitor::new()).ok();
        layout
            .field_types
            .iter()
            .try_for_each(skip)
            .map(|()| rest.len() - after.len())
    })?;
    let bytes = rest.split_off(..size)?;
    let _topics = Vec::<BlockHash>::decode(rest).ok()?;
    let extrinsic = if let Phase::ApplyExtrinsic(extrinsic) = phase {
        Some(extrinsic)
    } else {
        None
    };
    Some(Event {
        index,
        extrinsic,
        layout,
        bytes,
        types,
    })
}

#[cfg(test)]
mod outside_data {
    use super::*;

    #[test]
    fn real_events_are_stepped_over_just_as_subxt_decodes_them() {
        let Some(read) = crate::outside_files() else {
            return;
        };
        for spec_version in [439, 461] {
            let runtime = Runtime::for_test(
                spec_version,
                &read(format!("subtensor-{spec_version}-v14.scale")),
            );
            let golden: serde_json::Value =
                serde_json::from_slice(&read(format!("golden-{spec_version}.json"))).unwrap();
            let bytes = hex::decode(&golden["events"]["raw_hex"].as_str().unwrap()[2..]).unwrap();
            let decoded = runtime.codec.events().from_bytes(bytes.clone());
            let mut theirs = decoded.iter().map(Result::unwrap);

            walk(&runtime, Some(bytes), |ours| {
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
