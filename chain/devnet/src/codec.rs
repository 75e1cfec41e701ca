//! One runtime: it encodes storage, events and errors by name, as its metadata lays them out.

use parity_scale_codec::{Compact, Encode};
use scale_value::{Value, value};
use subxt::Metadata;
use subxt::ext::frame_decode::storage::encode_storage_key;
use subxt::ext::scale_encode::EncodeAsType;

use crate::DevnetError;

pub(crate) const SPEC_NAME: &str = "node-subtensor";
pub(crate) const SUBTENSOR: &str = "SubtensorModule";
pub(crate) const COMMITMENTS: &str = "Commitments";

pub(crate) fn metadata_error(error: impl std::fmt::Display) -> DevnetError {
    DevnetError::Metadata(error.to_string())
}

pub(crate) fn number(value: impl Into<u128>) -> Value {
    Value::u128(value.into())
}

/// A sequence, a tuple, or a struct with its fields in order.
pub(crate) fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::unnamed_composite(items)
}

/// Why a call failed, by the runtime's names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum CallError {
    /// A pallet, and one of its errors.
    Module(&'static str, String),
    /// One of Substrate's `TokenError`s.
    Token(&'static str),
}

impl CallError {
    pub fn module(pallet: &'static str, name: &str) -> Self {
        Self::Module(pallet, name.into())
    }
}

pub(crate) fn event(pallet: &str, name: &str, fields: impl IntoIterator<Item = Value>) -> Value {
    Value::unnamed_variant(pallet, [Value::unnamed_variant(name, fields)])
}

/// An event in a block.
pub(crate) struct Emitted {
    /// The extrinsic that emitted it: `None` for what the runtime does at the start or the end of
    /// the block.
    pub extrinsic: Option<usize>,
    pub event: Value,
    /// How many times in a row it was emitted.
    pub times: u16,
}

impl Emitted {
    pub fn by_runtime(event: Value) -> Self {
        Self {
            extrinsic: None,
            event,
            times: 1,
        }
    }

    pub fn by_extrinsic(index: usize, event: Value) -> Self {
        Self {
            extrinsic: Some(index),
            event,
            times: 1,
        }
    }
}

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
        let metadata = Metadata::decode_from(&encoded_metadata).map_err(metadata_error)?;
        Ok(Self {
            spec_version,
            transaction_version,
            metadata,
            encoded_metadata,
        })
    }

    fn value_type(&self, pallet: &str, item: &str) -> Option<u32> {
        let storage = self.metadata.pallet_by_name(pallet)?.storage()?;
        Some(storage.entry_by_name(item)?.value_ty())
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
        key.map_err(|error| metadata_error(format!("{pallet}.{item}: {error}")))
    }

    pub fn entry(
        &self,
        pallet: &str,
        item: &str,
        keys: Vec<Value>,
        value: &Value,
    ) -> Result<Entry, DevnetError> {
        let key = self.key(pallet, item, keys)?;
        let value_type = self.value_type(pallet, item).unwrap_or_default();
        let value = value
            .encode_as_type(value_type, self.metadata.types())
            .map_err(|error| metadata_error(format!("{pallet}.{item}: {error}")))?;
        Ok((key, value))
    }

    /// The entry for `System.Events`. An event that this runtime lacks is left out.
    pub fn events(&self, events: Vec<Emitted>) -> Result<Entry, DevnetError> {
        let mut total = 0;
        let mut records = Vec::new();
        let mut is_past_initialization = false;
        for emitted in events.into_iter().filter(|emitted| emitted.times > 0) {
            let event = emitted.event;
            if !self.can_encode_event(&event) {
                tracing::warn!("runtime {} has no event for {event}", self.spec_version);
                continue;
            }

            is_past_initialization |= emitted.extrinsic.is_some();
            let phase = match emitted.extrinsic {
                Some(index) => Value::unnamed_variant("ApplyExtrinsic", [number(index as u64)]),
                None if is_past_initialization => Value::unnamed_variant("Finalization", []),
                None => Value::unnamed_variant("Initialization", []),
            };
            let record = self.event_record(phase, event)?;
            records.extend(record.repeat(emitted.times.into()));
            total += u32::from(emitted.times);
        }

        let key = self.key("System", "Events", Vec::new())?;
        Ok((key, [Compact(total).encode(), records].concat()))
    }

    fn can_encode_event(&self, event: &Value) -> bool {
        let event_type = self.metadata.outer_enums().event_enum_ty();
        event
            .encode_as_type(event_type, self.metadata.types())
            .is_ok()
    }

    /// One element of `System.Events`: a list of one, without the byte that gives its length.
    fn event_record(&self, phase: Value, event: Value) -> Result<Vec<u8>, DevnetError> {
        let record =
            Value::named_composite([("phase", phase), ("event", event), ("topics", list([]))]);
        let (_, list_of_one) = self.entry("System", "Events", Vec::new(), &list([record]))?;
        Ok(list_of_one[1..].to_vec())
    }

    /// The error as Substrate's `DispatchError`, or `None` if the runtime has none of that name.
    pub fn error(&self, error: &CallError) -> Option<Value> {
        match error {
            CallError::Token(name) => {
                let error = Value::unnamed_variant(*name, []);
                Some(Value::unnamed_variant("Token", [error]))
            }
            CallError::Module(pallet, name) => {
                let pallet = self.metadata.pallet_by_name(pallet)?;
                let variants = pallet.error_variants()?;
                let variant = variants.iter().find(|variant| variant.name == *name)?;
                let code = Value::from_bytes([variant.index, 0, 0, 0]);
                let error = list([number(pallet.error_index()), code]);
                Some(Value::unnamed_variant("Module", [error]))
            }
        }
    }

    /// As [`Self::error`], but one that the runtime lacks becomes `Other`.
    pub fn dispatch_error(&self, error: &CallError) -> Value {
        self.error(error)
            .unwrap_or_else(|| Value::unnamed_variant("Other", []))
    }

    /// The event that closes every extrinsic.
    pub fn outcome_event(&self, error: Option<&CallError>) -> Value {
        let info = value!({
            weight: { ref_time: 0u8, proof_size: 0u8 },
            class: Normal(),
            pays_fee: Yes()
        });
        match error {
            None => event("System", "ExtrinsicSuccess", [info]),
            Some(error) => {
                let error = self.dispatch_error(error);
                event("System", "ExtrinsicFailed", [error, info])
            }
        }
    }

    /// The unsigned extrinsic that opens every block.
    pub fn timestamp_inherent(&self, unix_ms: u64) -> Result<Vec<u8>, DevnetError> {
        const UNSIGNED_V4: u8 = 4;
        let call_type = self.metadata.outer_enums().call_enum_ty();
        // A call has the shape of an event: a pallet, a name and fields.
        let call = event("Timestamp", "set", [number(unix_ms)])
            .encode_as_type(call_type, self.metadata.types())
            .map_err(metadata_error)?;
        Ok([vec![UNSIGNED_V4], call].concat().encode())
    }
}
