//! Whether a call that a block includes succeeded, and the runtime's name for its failure.

use scale_value::{At, Value, ValueDef};
use scrutineer_config::Position;

use crate::error::{describe, incompatible};
use crate::runtime::Runtime;
use crate::state::State;
use crate::{ChainError, names, safe_mode};

/// How a call ended: its place, or why it did nothing. A failure to find that out is no outcome.
pub(crate) type Outcome = Result<Position, ChainError>;

/// The outcome of the extrinsic at `position`. `state` must be that block's, with its events.
pub(crate) async fn outcome(mut state: State, position: Position) -> Result<Outcome, ChainError> {
    let events = state.take_events();
    let Some(failure) = failure_of(&state.runtime, &events, position.extrinsic)? else {
        return Ok(Ok(position));
    };
    let explained = safe_mode::explained(&mut state, failure).await?;
    Ok(Err(ChainError::Dispatch(explained)))
}

/// The name of the extrinsic's error, or `None` if it succeeded.
fn failure_of(
    runtime: &Runtime,
    events: &[u8],
    extrinsic: u32,
) -> Result<Option<String>, ChainError> {
    let mut result: Option<Result<(), String>> = None;
    runtime.walk_events(events, |event| {
        if event.extrinsic != Some(extrinsic) {
            return Ok(());
        }
        match event.name() {
            names::SUCCEEDED => result = Some(Ok(())),
            names::FAILED => {
                let (error, _info): (Value, Value) = event.fields(names::FAILED)?;
                result = Some(Err(describe(error_name(runtime, &error))));
            }
            _ => {}
        }
        Ok(())
    })?;

    let result =
        result.ok_or_else(|| incompatible(names::SUCCEEDED, "the extrinsic has no outcome"))?;
    Ok(result.err())
}

/// A pallet's name for the error, or else the innermost variant's.
fn error_name(runtime: &Runtime, error: &Value) -> String {
    let ValueDef::Variant(variant) = &error.value else {
        return error.to_string();
    };
    let Some(inner) = variant.values.values().next() else {
        return variant.name.clone();
    };
    pallet_error_name(runtime, inner).unwrap_or_else(|| error_name(runtime, inner))
}

/// A pallet's error holds the pallet's index, and bytes of which the first picks the variant.
fn pallet_error_name(runtime: &Runtime, error: &Value) -> Option<String> {
    let pallet_index = as_byte(error.at("index")?)?;
    let variant_index = as_byte(error.at("error")?.at(0)?)?;

    let pallet = runtime.metadata().pallet_by_error_index(pallet_index)?;
    let variant = pallet.error_variant_by_index(variant_index)?;
    Some(variant.name.clone())
}

fn as_byte(value: &Value) -> Option<u8> {
    u8::try_from(value.as_u128()?).ok()
}
