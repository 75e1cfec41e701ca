//! Safe mode, in which the chain takes no transfer, no commitment to a channel and neither of our
//! weight calls.

use scrutineer_config::BlockNumber;

use crate::state::{Query, State};
use crate::{ChainError, Client, names};

/// All that the runtime says of a call that safe mode has stopped.
const FILTERED: &str = "CallFiltered";

pub(crate) fn query() -> Query {
    Query::new(names::SAFE_MODE_UNTIL)
}

pub(crate) async fn until(state: &mut State) -> Result<Option<BlockNumber>, ChainError> {
    let last_block: Option<u64> = state.get_if_known(query()).await?;
    Ok(last_block.map(BlockNumber))
}

/// The runtime's name for a call's failure in the block of `state`, with its cause if that is safe
/// mode.
pub(crate) async fn explained(state: &mut State, failure: String) -> Result<String, ChainError> {
    if failure != FILTERED {
        return Ok(failure);
    }
    let Some(block) = until(state).await? else {
        return Ok(failure);
    };
    Ok(format!(
        "{failure} (the chain is in safe mode until block {block}; try again after that)"
    ))
}

impl Client {
    /// The last block of safe mode, while the chain is in it. Root may end it sooner, or extend it.
    pub async fn safe_mode_until(&self) -> Result<Option<BlockNumber>, ChainError> {
        self.read_head(|mut state| async move { until(&mut state).await })
            .await
    }
}
