//! Walks a block's events. A list that is cut short, or holds more than it says, is an error.

use parity_scale_codec::{Compact, Encode};
use subxt::SubstrateConfig;
use subxt::ext::scale_decode::DecodeAsFields;

use crate::ChainError;
use crate::error::{incompatible, request_failed};
use crate::names::{self, Name};
use crate::runtime::Runtime;

pub(crate) type Event<'a> = subxt::events::Event<'a, SubstrateConfig>;

/// Every block after genesis has events, if only its timestamp's.
pub(crate) fn walk(
    runtime: &Runtime,
    bytes: Option<Vec<u8>>,
    mut visit: impl FnMut(&Event) -> Result<(), ChainError>,
) -> Result<(), ChainError> {
    let events = runtime.codec.events().from_bytes(bytes.unwrap_or_default());
    let (mut count, mut length) = (0, Compact(events.len()).encoded_size());
    for event in events.iter() {
        let event = event.map_err(|error| incompatible(names::EVENTS, error))?;
        visit(&event)?;
        (count, length) = (count + 1, length + event.bytes().len());
    }
    let is_whole = count > 0 && count == events.len() && length == events.bytes().len();
    if is_whole { Ok(()) } else { Err(request_failed("the block's events are missing or cut short")) }
}

pub(crate) fn fields<T: DecodeAsFields>(event: &Event, name: Name) -> Result<T, ChainError> {
    event.decode_fields_unchecked_as().map_err(|error| incompatible(name, error))
}
