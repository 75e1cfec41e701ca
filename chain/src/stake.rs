//! A hotkey's stake weight on a subnet, as the runtime works it out before it accepts weights.

use scrutineer_config::{Account, Hotkey, Rao};

use crate::needs::Need;
use crate::state::{Query, State};
use crate::{ChainError, names};

const ROOT_NETUID: u16 = 0;

pub(crate) const NEEDS: &[Need] = &[
    Need::Storage(names::STAKE),
    Need::Storage(names::STAKE_THRESHOLD),
    Need::Storage(names::ROOT_STAKE_WEIGHT),
    Need::Storage(names::PARENTS),
    Need::Storage(names::CHILDREN),
];

/// Shares of a hotkey's stake, in parts of `u64::MAX`, and the hotkey at their other end.
type Links = Vec<(u64, [u8; 32])>;

/// A stake weight that is below the chain's threshold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "harness", derive(serde::Deserialize))]
pub(crate) struct Shortfall {
    pub has: Rao,
    pub needs: Rao,
}

fn of_hotkey(item: names::Name, hotkey: Account, netuid: u16) -> Query {
    Query::new(item).with_account(hotkey).with_number(netuid)
}

/// A hotkey's stake on the subnet, and on the root subnet.
fn stake_queries(hotkey: Account, netuid: u16) -> [Query; 2] {
    [netuid, ROOT_NETUID].map(|netuid| of_hotkey(names::STAKE, hotkey, netuid))
}

/// All that [`shortfall`] needs, but for the stake of the hotkey's parents.
pub(crate) fn queries(hotkey: Hotkey, netuid: u16) -> Vec<Query> {
    let mut queries = vec![
        of_hotkey(names::PARENTS, hotkey.0, netuid),
        of_hotkey(names::CHILDREN, hotkey.0, netuid),
        Query::new(names::STAKE_THRESHOLD),
        Query::new(names::ROOT_STAKE_WEIGHT),
    ];
    queries.extend(stake_queries(hotkey.0, netuid));
    queries
}

/// `None` if the hotkey has enough stake to set weights.
pub(crate) async fn shortfall(
    state: &mut State,
    hotkey: Hotkey,
    netuid: u16,
) -> Result<Option<Shortfall>, ChainError> {
    // The chain makes this check at the commit too, so a runtime that keeps stake elsewhere is left
    // to judge for itself.
    if state.runtime.require(NEEDS).is_err() {
        return Ok(None);
    }

    let parents: Links = state
        .get(of_hotkey(names::PARENTS, hotkey.0, netuid))
        .await?;
    let children: Links = state
        .get(of_hotkey(names::CHILDREN, hotkey.0, netuid))
        .await?;
    let root_weight: u64 = state.get(Query::new(names::ROOT_STAKE_WEIGHT)).await?;
    let threshold: u64 = state.get(Query::new(names::STAKE_THRESHOLD)).await?;

    let mut parents_stakes = Vec::new();
    for (_, parent) in &parents {
        parents_stakes.extend(stake_queries(Account(*parent), netuid));
    }
    state.prefetch(parents_stakes).await?;

    // A hotkey weighs what its parents give it, and what it does not give to its children.
    let kept_share = children
        .iter()
        .fold(u64::MAX, |kept, (share, _)| kept.saturating_sub(*share));
    let mut sources = parents;
    sources.push((kept_share, hotkey.0.0));

    let mut total = 0_u64;
    for (share, holder) in sources {
        let [on_subnet, on_root] = stake_queries(Account(holder), netuid);
        let on_subnet: u64 = state.get(on_subnet).await?;
        let on_root: u64 = state.get(on_root).await?;
        let weight = on_subnet.saturating_add(share_of(on_root, root_weight));
        total = total.saturating_add(share_of(weight, share));
    }
    Ok((total < threshold).then_some(Shortfall {
        has: Rao(total),
        needs: Rao(threshold),
    }))
}

/// `share` is in parts of `u64::MAX`. It rounds up, so that rounding alone never holds weights
/// back.
fn share_of(amount: u64, share: u64) -> u64 {
    (u128::from(amount) * u128::from(share)).div_ceil(u64::MAX.into()) as u64
}
