//! Whether a plain commitment can land, asked before anything is paid for it.

use scale_value::{At, Value};
use scrutineer_config::{BlockNumber, Hotkey};

use crate::error::incompatible;
use crate::state::{Query, State, number};
use crate::{ChainError, Client, EpochSchedule, PAYLOAD_LIMIT, names};

/// A commitment uses up at least this much of the quota.
const LEAST_BYTES: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommitRefusal {
    #[error(
        "free commitments are off on this subnet, since its owner has set a burn on channel 0 of \
         mechanism 0; the owner must turn that burn off"
    )]
    FreeCommitmentsOff,
    #[error(
        "the hotkey is not registered on the subnet; register it with `btcli subnets register`"
    )]
    NotRegistered,
    #[error("the commitment counts as {bytes} bytes, past the chain's limit of {limit}")]
    TooLong { bytes: u64, limit: u64 },
    #[error(
        "the hotkey has spent its quota of commitments for this epoch; \
         try again from block {renewed_at}"
    )]
    QuotaSpent { renewed_at: BlockNumber },
}

impl Client {
    /// What the chain would say now to [`Self::set_commitment`] with a payload of this size. It
    /// takes three requests.
    pub async fn check_commitment(
        &self,
        hotkey: Hotkey,
        payload_bytes: usize,
    ) -> Result<Result<(), CommitRefusal>, ChainError> {
        let netuid = self.settings.netuid;
        self.read_head(|state| check(state, netuid, hotkey, payload_bytes as u64))
            .await
    }
}

async fn check(
    mut state: State,
    netuid: u16,
    hotkey: Hotkey,
    payload_bytes: u64,
) -> Result<Result<(), CommitRefusal>, ChainError> {
    let uid = Query::of_subnet(names::UIDS, netuid).with_account(hotkey.0);
    let usage = Query::of_subnet(names::SPACE_USED, netuid).with_account(hotkey.0);
    let quota = Query::new(names::SPACE_LIMIT);
    let mut queries = EpochSchedule::queries(netuid);
    queries.extend([
        burn_query(netuid),
        uid.clone(),
        usage.clone(),
        quota.clone(),
    ]);
    state.prefetch(queries).await?;

    if has_burn(&mut state, netuid).await? {
        return Ok(Err(CommitRefusal::FreeCommitmentsOff));
    }
    let uid: Option<u16> = state.try_get(uid).await?;
    if uid.is_none() {
        return Ok(Err(CommitRefusal::NotRegistered));
    }

    let bytes = payload_bytes.max(LEAST_BYTES);
    let quota: u64 = state.get_if_known(quota).await?.unwrap_or(u64::MAX);
    let limit = quota.min(PAYLOAD_LIMIT as u64);
    if bytes > limit {
        return Ok(Err(CommitRefusal::TooLong { bytes, limit }));
    }

    let epoch = EpochSchedule::read(&mut state, netuid).await?;
    let usage: Option<(u64, u64)> = state.get_if_known(usage).await?;
    // The chain clears the count only at the hotkey's first commitment in a new epoch, so a count
    // from another epoch is stale.
    let used = match usage {
        Some((counted_in, used)) if counted_in == epoch.index_of_next_block() => used,
        _ => 0,
    };
    if used.saturating_add(bytes) > quota {
        return Ok(Err(CommitRefusal::QuotaSpent {
            renewed_at: epoch.next_start(),
        }));
    }
    Ok(Ok(()))
}

/// The burn on channel 0 of mechanism 0, which also stops plain commitments.
fn burn_query(netuid: u16) -> Query {
    let channel =
        Value::unnamed_composite([number(names::mechanism_index(netuid, 0)), number(0u8)]);
    Query::new(names::COMMITMENT_BURN).with_key(channel)
}

async fn has_burn(state: &mut State, netuid: u16) -> Result<bool, ChainError> {
    let Some(burn) = state.get_if_known::<Value>(burn_query(netuid)).await? else {
        return Ok(false);
    };
    burn.at("enabled")
        .and_then(Value::as_bool)
        .ok_or_else(|| incompatible(names::COMMITMENT_BURN, "it has no `enabled`"))
}
