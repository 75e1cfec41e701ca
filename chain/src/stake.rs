//! A hotkey's stake weight on a subnet, as the runtime works it out before it accepts weights.

use scale_value::Value;
use scrutineer_config::{Hotkey, Rao};

use crate::client::number;
use crate::needs::{self, Need};
use crate::state::{Query, State};
use crate::{ChainError, names};

const ROOT: u16 = 0;

pub(crate) const NEEDS: &[Need] = &[
    Need::Storage(names::STAKE),
    Need::Storage(names::STAKE_THRESHOLD),
    Need::Storage(names::ROOT_STAKE_WEIGHT),
    Need::Storage(names::PARENTS),
    Need::Storage(names::CHILDREN),
];

/// Shares of a hotkey's stake, in parts of `u64::MAX`, and the hotkey at their other end.
type Links = Vec<(u64, [u8; 32])>;

fn of_hotkey(item: names::Name, hotkey: [u8; 32], netuid: u16) -> Query {
    (item, vec![Value::from_bytes(hotkey), number(netuid)])
}

fn stakes(hotkey: [u8; 32], netuid: u16) -> [Query; 2] {
    [netuid, ROOT].map(|netuid| of_hotkey(names::STAKE, hotkey, netuid))
}

pub(crate) fn queries(hotkey: Hotkey, netuid: u16) -> impl Iterator<Item = Query> {
    let links = [names::PARENTS, names::CHILDREN].map(|item| of_hotkey(item, hotkey.0.0, netuid));
    let rules = [names::STAKE_THRESHOLD, names::ROOT_STAKE_WEIGHT].map(|item| (item, Vec::new()));
    links
        .into_iter()
        .chain(rules)
        .chain(stakes(hotkey.0.0, netuid))
}

/// The stake weight and the threshold, if the first is below the second.
///
/// The chain makes this check at the commit too, so a runtime that keeps stake elsewhere is left to judge for itself.
pub(crate) async fn shortfall(
    state: &mut State,
    hotkey: Hotkey,
    netuid: u16,
) -> Result<Option<(Rao, Rao)>, ChainError> {
    if needs::check(&state.runtime, NEEDS).is_err() {
        return Ok(None);
    }
    let parents: Links = state
        .get(of_hotkey(names::PARENTS, hotkey.0.0, netuid))
        .await?;
    let children: Links = state
        .get(of_hotkey(names::CHILDREN, hotkey.0.0, netuid))
        .await?;
    let root_weight: u64 = state.get((names::ROOT_STAKE_WEIGHT, Vec::new())).await?;
    let threshold: u64 = state.get((names::STAKE_THRESHOLD, Vec::new())).await?;
    state
        .prefetch(Vec::from_iter(
            parents
                .iter()
                .flat_map(|(_, parent)| stakes(*parent, netuid)),
        ))
        .await?;

    let kept = children
        .iter()
        .fold(u64::MAX, |kept, (share, _)| kept.saturating_sub(*share));
    let mut total = 0_u64;
    for (share, holder) in parents.into_iter().chain([(kept, hotkey.0.0)]) {
        let [here, on_root] = stakes(holder, netuid);
        let weight = state
            .get::<u64>(here)
            .await?
            .saturating_add(part(state.get(on_root).await?, root_weight));
        total = total.saturating_add(part(weight, share));
    }
    Ok((total < threshold).then_some((Rao(total), Rao(threshold))))
}

/// Rounded up, so that rounding alone never holds weights back.
fn part(amount: u64, share: u64) -> u64 {
    (u128::from(amount) * u128::from(share)).div_ceil(u64::MAX.into()) as u64
}
