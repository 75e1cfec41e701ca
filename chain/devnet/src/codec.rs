//! Encodes storage, events and errors by name, as the metadata lays them out.

use parity_scale_codec::Encode;
use scale_value::{Value, value};
use subxt::Metadata;
use subxt::ext::frame_decode::storage::encode_storage_key;
use subxt::ext::scale_encode::EncodeAsType;

use crate::DevnetError;

pub(crate) const METADATA: &[u8] = include_bytes!("../metadata/subtensor-461.scale");
pub(crate) const SPEC_VERSION: u32 = 461;
pub(crate) const TRANSACTION_VERSION: u32 = 1;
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
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Module(&'static str, &'static str),
    Token(&'static str),
}

pub(crate) fn event(pallet: &str, name: &str, fields: impl IntoIterator<Item = Value>) -> Value {
    Value::unnamed_variant(pallet, [Value::unnamed_variant(name, fields)])
}

/// `extrinsic` is `None` for what the runtime does at the start of a block.
pub(crate) fn event_record(extrinsic: Option<usize>, event: Value) -> Value {
    let phase = match extrinsic {
        Some(index) => Value::unnamed_variant("ApplyExtrinsic", [number(index as u64)]),
        None => Value::unnamed_variant("Initialization", []),
    };
    Value::named_composite([("phase", phase), ("event", event), ("topics", list([]))])
}

pub(crate) struct Codec {
    pub metadata: Metadata,
}

impl Codec {
    pub fn new() -> Result<Self, DevnetError> {
        Ok(Self { metadata: Metadata::decode_from(METADATA).map_err(misfit)? })
    }

    pub fn entry(
        &self,
        pallet: &str,
        item: &str,
        keys: Vec<Value>,
        value: &Value,
    ) -> Result<(Vec<u8>, Vec<u8>), DevnetError> {
        let types = self.metadata.types();
        let named = |error: &dyn std::fmt::Display| misfit(format!("{pallet}.{item}: {error}"));
        let entry = self.metadata.pallet_by_name(pallet).and_then(|pallet| pallet.storage()?.entry_by_name(item));
        let entry = entry.ok_or_else(|| named(&"no such storage"))?;
        let key = encode_storage_key(pallet, item, keys, &self.metadata, types).map_err(|error| named(&error))?;
        Ok((key, value.encode_as_type(entry.value_ty(), types).map_err(|error| named(&error))?))
    }

    /// The event that closes every extrinsic.
    pub fn outcome_event(&self, outcome: Result<(), Fault>) -> Result<Value, DevnetError> {
        let info = value!({ weight: { ref_time: 0u8, proof_size: 0u8 }, class: Normal(), pays_fee: Yes() });
        let error = match outcome {
            Ok(()) => return Ok(event("System", "ExtrinsicSuccess", [info])),
            Err(Fault::Token(name)) => Value::unnamed_variant("Token", [Value::unnamed_variant(name, [])]),
            Err(Fault::Module(pallet, name)) => {
                let pallet = self.metadata.pallet_by_name(pallet).ok_or_else(|| misfit(pallet))?;
                let variant = pallet.error_variants().unwrap_or_default().iter().find(|variant| variant.name == name);
                let error = Value::from_bytes([variant.ok_or_else(|| misfit(name))?.index, 0, 0, 0]);
                Value::unnamed_variant("Module", [list([number(pallet.error_index()), error])])
            }
        };
        Ok(event("System", "ExtrinsicFailed", [error, info]))
    }

    /// The unsigned extrinsic that opens every block.
    pub fn timestamp_inherent(&self, unix_ms: u64) -> Result<Vec<u8>, DevnetError> {
        const UNSIGNED_V4: u8 = 4;
        let call = event("Timestamp", "set", [number(unix_ms)]);
        let call = call.encode_as_type(self.metadata.outer_enums().call_enum_ty(), self.metadata.types());
        Ok([vec![UNSIGNED_V4], call.map_err(misfit)?].concat().encode())
    }
}
