//! One runtime: it encodes storage, events and errors by name, as its metadata lays them out.

use parity_scale_codec::{Compact, Encode};
use scale_value::{Value, value};
use subxt::Metadata;
use subxt::ext::frame_decode::storage::encode_storage_key;
use subxt::ext::scale_encode::EncodeAsType;

use crate::DevnetError;

pub(crate) const SPEC_NAME: &str = "node-subtensor";
pub(crate) const SUBTENSOR: &str = "SubtensorModule";

pub(crate) fn misfit(error: impl std::fmt::Display) -> DevnetError {
    DevnetError::Metadata(error.to_string())
}

pub(crate) fn number(value: impl Into<u128>) -> Value {
    Value::u128(value.into())
}

pub(crate) fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::unnamed_composite(items)
}

/// Why a call failed, by the runtime's names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fault {
    Module(&'static str, String),
    Token(&'static str),
}

impl Fault {
    pub fn of(pallet: &'static str, name: &str) -> Self {
        Self::Module(pallet, name.into())
    }
}

pub(crate) fn event(pallet: &str, name: &str, fields: impl IntoIterator<Item = Value>) -> Value {
    Value::unnamed_variant(pallet, [Value::unnamed_variant(name, fields)])
}

/// An event, and the extrinsic that emitted it: `None` for what the runtime does at the start or the end of a block.
pub(crate) type Emitted = (Option<usize>, Value);

/// A raw key and value.
pub(crate) type Entry = (Vec<u8>, Vec<u8>);

pub(crate) struct Codec {
    pub spec_version: u32,
    pub transaction_version: u32,
    pub metadata: Metadata,
    pub encoded_metadata: Vec<u8>,
}

impl Codec {
    pub fn new(
        spec_version: u32,
        transaction_version: u32,
        encoded_metadata: Vec<u8>,
    ) -> Result<Self, DevnetError> {
        let metadata = Metadata::decode_from(&encoded_metadata).map_err(misfit)?;
        Ok(Self {
            spec_version,
            transaction_version,
            metadata,
            encoded_metadata,
        })
    }

    fn value_type(&self, pallet: &str, item: &str) -> Option<u32> {
        Some(
            self.metadata
                .pallet_by_name(pallet)?
                .storage()?
                .entry_by_name(item)?
                .value_ty(),
        )
    }

    pub fn has_storage(&self, pallet: &str, item: &str) -> bool {
        self.value_type(pallet, item).is_some()
    }

    pub fn has_event(&self, pallet: &str, name: &str) -> bool {
        let events = self
            .metadata
            .pallet_by_name(pallet)
            .and_then(|pallet| pallet.event_variants());
        events
            .unwrap_or_default()
            .iter()
            .any(|event| event.name == name)
    }

    pub fn key(&self, pallet: &str, item: &str, keys: Vec<Value>) -> Result<Vec<u8>, DevnetError> {
        let key = encode_storage_key(pallet, item, keys, &self.metadata, self.metadata.types());
        key.map_err(|error| misfit(format!("{pallet}.{item}: {error}")))
    }

    pub fn entry(
        &self,
        pallet: &str,
        item: &str,
        keys: Vec<Value>,
        value: &Value,
    ) -> Result<Entry, DevnetError> {
        let key = self.key(pallet, item, keys)?;
        let value = value.encode_as_type(
            self.value_type(pallet, item).unwrap_or_default(),
            self.metadata.types(),
        );
        Ok((
            key,
            value.map_err(|error| misfit(format!("{pallet}.{item}: {error}")))?,
        ))
    }

    /// The entry for `System.Events`, with each event as often as its count says. One that this runtime lacks is left out.
    pub fn events(
        &self,
        events: impl IntoIterator<Item = (Emitted, u16)>,
    ) -> Result<Entry, DevnetError> {
        let mut total = 0;
        let mut records = Vec::new();
        let mut own_phase = "Initialization";
        for ((extrinsic, event), count) in events.into_iter().filter(|(_, count)| *count > 0) {
            if event
                .encode_as_type(
                    self.metadata.outer_enums().event_enum_ty(),
                    self.metadata.types(),
                )
                .is_err()
            {
                tracing::warn!("runtime {} has no event for {event}", self.spec_version);
                continue;
            }
            if extrinsic.is_some() {
                own_phase = "Finalization";
            }
            let phase = match extrinsic {
                Some(index) => Value::unnamed_variant("ApplyExtrinsic", [number(index as u64)]),
                None => Value::unnamed_variant(own_phase, []),
            };
            let record =
                Value::named_composite([("phase", phase), ("event", event), ("topics", list([]))]);
            let (_, list_of_one) = self.entry("System", "Events", Vec::new(), &list([record]))?;
            records.extend(list_of_one[1..].repeat(count.into()));
            total += u32::from(count);
        }
        Ok((
            self.key("System", "Events", Vec::new())?,
            [Compact(total).encode(), records].concat(),
        ))
    }

    /// `None` if the runtime has no error of that name.
    pub fn error(&self, fault: &Fault) -> Option<Value> {
        Some(match fault {
            Fault::Token(name) => {
                Value::unnamed_variant("Token", [Value::unnamed_variant(*name, [])])
            }
            Fault::Module(pallet, name) => {
                let pallet = self.metadata.pallet_by_name(pallet)?;
                let variant = pallet
                    .error_variants()?
                    .iter()
                    .find(|variant| variant.name == *name)?;
                let error = Value::from_bytes([variant.index, 0, 0, 0]);
                Value::unnamed_variant("Module", [list([number(pallet.error_index()), error])])
            }
        })
    }

    pub fn dispatch_error(&self, fault: &Fault) -> Value {
        self.error(fault)
            .unwrap_or_else(|| Value::unnamed_variant("Other", []))
    }

    /// The event that closes every extrinsic.
    pub fn outcome_event(&self, fault: Option<&Fault>) -> Value {
        let info = value!({ weight: { ref_time: 0u8, proof_size: 0u8 }, class: Normal(), pays_fee: Yes() });
        match fault {
            None => event("System", "ExtrinsicSuccess", [info]),
            Some(fault) => event(
                "System",
                "ExtrinsicFailed",
                [self.dispatch_error(fault), info],
            ),
        }
    }

    /// The unsigned extrinsic that opens every block.
    pub fn timestamp_inherent(&self, unix_ms: u64) -> Result<Vec<u8>, DevnetError> {
        const UNSIGNED_V4: u8 = 4;
        let call = event("Timestamp", "set", [number(unix_ms)]);
        let call = call.encode_as_type(
            self.metadata.outer_enums().call_enum_ty(),
            self.metadata.types(),
        );
        Ok([vec![UNSIGNED_V4], call.map_err(misfit)?].concat().encode())
    }
}
