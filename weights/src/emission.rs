//! From leaders to the u16 vector. It is all integer arithmetic, so every machine gets the same
//! vector.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Emission, Hotkey, Remainder};
use serde::{Deserialize, Serialize};

/// One, in billionths.
pub(crate) const WHOLE: u64 = 1_000_000_000;

/// A part of the miners' emission, in billionths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share(pub(crate) u64);

impl Share {
    pub const NONE: Self = Self(0);

    /// For display only. The vector is made from the exact share.
    pub fn fraction(self) -> f64 {
        self.0 as f64 / WHOLE as f64
    }

    /// The shares that a vector on chain stands for.
    pub fn proportions(values: &[u16]) -> impl Iterator<Item = Self> {
        let total: u64 = values.iter().copied().map(u64::from).sum();
        values
            .iter()
            .map(move |value| Self(u64::from(*value) * WHOLE / total.max(1)))
    }
}

/// Rounds a figure to billionths. Anything below zero is zero.
pub(crate) fn billionths(figure: f64) -> u64 {
    libm::round(figure * WHOLE as f64) as u64
}

pub(crate) fn from_billionths(figure: u64) -> f64 {
    figure as f64 / WHOLE as f64
}

/// The [`crate::Credit::speed`] of a patch that saves this share of the time.
pub(crate) fn speed_of(time_saved: f64) -> u64 {
    billionths(-libm::log(1.0 - time_saved))
}

/// One entry of the vector that is set on chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight {
    pub uid: u16,
    pub hotkey: Hotkey,
    pub value: u16,
}

/// The `leader` rule: a straight line from the start weight at the commit block down to the floor.
pub fn leader_share(rule: &Emission, committed_at: BlockNumber, epoch_start: BlockNumber) -> Share {
    let start = billionths(rule.start_weight);
    let floor = billionths(rule.floor_weight);
    let age = epoch_start.since(committed_at);
    let blocks_left = rule.decay_blocks.saturating_sub(age);

    let above_floor = u128::from(start.saturating_sub(floor)) * u128::from(blocks_left)
        / u128::from(rule.decay_blocks.max(1));
    Share(floor + above_floor as u64)
}

/// The part of its start weight that [`leader_share`] has left. For display only.
pub fn decay_factor(rule: &Emission, committed_at: BlockNumber, epoch_start: BlockNumber) -> f64 {
    let weight_now = leader_share(rule, committed_at, epoch_start).0;
    weight_now as f64 / billionths(rule.start_weight).max(1) as f64
}

/// Hands out what a mechanism's shares leave of the whole, in proportion to their sizes.
///
/// A share gets its part only if its campaign gives the remainder to its earners. The other parts
/// are left to burn, and so is everything if nothing was earned.
pub fn with_remainder(earned: &[(Share, Remainder)]) -> Vec<Share> {
    let total = earned
        .iter()
        .fold(0_u64, |total, (share, _)| total.saturating_add(share.0));
    let can_hand_out = (1..WHOLE).contains(&total);
    let shares = earned.iter().map(|&(share, remainder)| match remainder {
        Remainder::Earners if can_hand_out => Share(share.0 * WHOLE / total),
        Remainder::Earners | Remainder::Burn => share,
    });
    shares.collect()
}

/// The vector in uid order, with its largest value at 65535. It is never empty.
///
/// `burn` is the uid and hotkey that take what is left, and so the share of any hotkey that has no
/// uid. Shares that add up to more than the whole are scaled down together.
pub fn weight_vector(
    shares: &[(Hotkey, Share)],
    uids: &BTreeMap<Hotkey, u16>,
    burn: (u16, Hotkey),
) -> Vec<Weight> {
    let mut parts = BTreeMap::<(u16, Hotkey), u128>::new();
    for (hotkey, share) in shares {
        if let Some(uid) = uids.get(hotkey) {
            *parts.entry((*uid, *hotkey)).or_default() += u128::from(share.0);
        }
    }
    let remainder = u128::from(WHOLE).saturating_sub(parts.values().sum());
    *parts.entry(burn).or_default() += remainder;

    let largest = parts.values().copied().max().unwrap_or(1);
    let weights = parts.into_iter().map(|((uid, hotkey), part)| Weight {
        uid,
        hotkey,
        value: scale_to_u16(part, largest),
    });
    weights.filter(|weight| weight.value > 0).collect()
}

/// The nearest value on a scale where `largest` is 65535.
fn scale_to_u16(part: u128, largest: u128) -> u16 {
    ((part * u128::from(u16::MAX) + largest / 2) / largest) as u16
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;

    use super::*;

    fn vector(shares: &[(u8, u64)]) -> Vec<(u16, u16)> {
        let hotkey = |byte| Hotkey(Account([byte; 32]));
        let uids = [(hotkey(0), 7), (hotkey(1), 1), (hotkey(2), 2)].into();
        let shares: Vec<_> = shares
            .iter()
            .map(|(who, percent)| (hotkey(*who), Share(percent * WHOLE / 100)))
            .collect();
        weight_vector(&shares, &uids, (7, hotkey(0)))
            .iter()
            .map(|weight| (weight.uid, weight.value))
            .collect()
    }

    #[test]
    fn a_share_decays_in_a_straight_line_to_its_floor() {
        let rule: Emission = serde_json::from_str(r#"{"rule": "leader"}"#).unwrap();
        let share =
            |epoch_start| leader_share(&rule, BlockNumber(1000), BlockNumber(epoch_start)).0;
        assert_eq!(
            [990, 1000, 101_800, 202_600, u64::MAX].map(share),
            [10, 10, 6, 2, 2].map(|percent| percent * WHOLE / 100)
        );
    }

    #[test]
    fn what_nobody_earns_is_burnt() {
        assert_eq!(vector(&[]), [(7, 65535)]);
        assert_eq!(vector(&[(1, 10)]), [(1, 7282), (7, 65535)]);
        assert_eq!(
            vector(&[(1, 10), (9, 50)]),
            vector(&[(1, 10)]),
            "a deregistered leader"
        );
        assert_eq!(
            vector(&[(1, 4), (1, 6), (0, 5)]),
            vector(&[(1, 10)]),
            "shares of one hotkey add"
        );
    }

    #[test]
    fn the_remainder_goes_to_earners_by_their_shares_and_other_campaigns_burn_their_part_of_it() {
        use Remainder::{Burn, Earners};
        const PERCENT: u64 = WHOLE / 100;
        for (earned, paid) in [
            ([(5, Earners), (15, Earners)], [25, 75]),
            ([(5, Earners), (15, Burn)], [25, 15]),
            ([(5, Burn), (15, Burn)], [5, 15]),
            ([(0, Earners), (0, Earners)], [0, 0]),
            ([(60, Earners), (70, Burn)], [60, 70]),
        ] {
            let earned = earned.map(|(percent, remainder)| (Share(percent * PERCENT), remainder));
            assert_eq!(
                with_remainder(&earned),
                paid.map(|percent| Share(percent * PERCENT))
            );
        }
    }

    #[test]
    fn shares_that_fill_the_whole_burn_nothing() {
        assert_eq!(vector(&[(1, 25), (2, 75)]), [(1, 21845), (2, 65535)]);
        assert_eq!(vector(&[(1, 30), (2, 90)]), [(1, 21845), (2, 65535)]);
    }
}
