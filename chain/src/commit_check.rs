//! Whether a plain commitment can land, asked before anything is paid for it.

use scale_value::{At, Value};
use scrutineer_config::{BlockNumber, Hotkey};

use crate::client::number;
use crate::error::incompatible;
use crate::state::{Query, State};
use crate::{ChainError, Client, EpochSchedule, PAYLOAD_LIMIT, names};

/// A commitment uses up at least this much of the quota.
const LEAST_BYTES: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommitRefusal {
    #[error(
        "free commitments are off on this subnet, since its owner has set a burn on channel 0 of mechanism 0; \
         the owner must turn that burn off"
    )]
    FreeCommitmentsOff,
    #[error(
        "the hotkey is not registered on the subnet; register it with `btcli subnets register`"
    )]
    NotRegistered,
    #[error("the commitment counts as {bytes} bytes, past the chain's limit of {limit}")]
    TooLong { bytes: u64, limit: u64 },
    #[error(
        "the hotkey has spent its quota of commitments for this epoch; try again from block {renewed_at}"
    )]
    QuotaSpent { renewed_at: BlockNumber },
}

impl Client {
    /// What the chain would say now to [`Self::set_commitment`] with a payload of this size. It takes three requests.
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
    let of_hotkey = vec![number(netuid), Value::from_bytes(hotkey.0.0)];
    let uid = (names::UIDS, of_hotkey.clone());
    let usage = (names::SPACE_USED, of_hotkey);
    let quota = (names::SPACE_LIMIT, Vec::new());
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
    if state.try_get::<u16>(uid).await?.is_none() {
        return Ok(Err(CommitRefusal::NotRegistered));
    }

    let bytes = payload_bytes.max(LEAST_BYTES);
    let quota: u64 = state.get_if_known(quota).await?.unwrap_or(u64::MAX);
    let limit = quota.min(PAYLOAD_LIMIT as u64);
    if bytes > limit {
        return Ok(Err(CommitRefusal::TooLong { bytes, limit }));
    }

    // The chain clears the count only at the hotkey's first commitment in a new epoch.
    let epoch = EpochSchedule::read(&mut state, netuid).await?;
    let used = match state.get_if_known::<(u64, u64)>(usage).await? {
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

/// Of channel 0 in mechanism 0, whose burn also stops plain commitments.
fn burn_query(netuid: u16) -> Query {
    let channel =
        Value::unnamed_composite([number(names::mechanism_index(netuid, 0)), number(0u8)]);
    (names::COMMITMENT_BURN, vec![channel])
}

async fn has_burn(state: &mut State, netuid: u16) -> Result<bool, ChainError> {
    let Some(burn) = state.get_if_known::<Value>(burn_query(netuid)).await? else {
        return Ok(false);
    };
    burn.at("enabled")
        .and_then(Value::as_bool)
        .ok_or_else(|| incompatible(names::COMMITMENT_BURN, "it has no `enabled`"))
}
