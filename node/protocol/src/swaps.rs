//! Follows a miner from key to key, through the chain's hotkey swaps.
//!
//! Every record stays under the key that committed. A key alone names no miner, since anyone can
//! register one that was swapped away; a key and a place on chain do. A place is written as a
//! [`SubmissionId`]: a block and an event in it.

use std::collections::BTreeSet;

use scrutineer_chain_types::{HotkeySwap, Transfer, Usage};
use scrutineer_config::{Ban, BlockNumber, Campaign, Hotkey, SubmissionId};
use serde::{Deserialize, Serialize};

use crate::submission::{Binding, Submission};

/// The hotkey swaps that are known, in chain order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Swaps(BTreeSet<HotkeySwap>);

impl FromIterator<HotkeySwap> for Swaps {
    fn from_iter<I: IntoIterator<Item = HotkeySwap>>(swaps: I) -> Self {
        Self(swaps.into_iter().collect())
    }
}

impl Swaps {
    pub fn iter(&self) -> impl Iterator<Item = HotkeySwap> {
        self.0.iter().copied()
    }

    pub fn contains(&self, swap: &HotkeySwap) -> bool {
        self.0.contains(swap)
    }

    /// Returns whether the swap was unknown before.
    pub fn insert(&mut self, swap: HotkeySwap) -> bool {
        self.0.insert(swap)
    }

    pub fn newest_block(&self) -> Option<BlockNumber> {
        self.0.last().map(|swap| swap.block)
    }

    /// As they stood at the end of `block`.
    pub fn until(&self, block: BlockNumber) -> Self {
        self.iter().filter(|swap| swap.block <= block).collect()
    }

    /// As they stood just before an event.
    pub fn before(&self, place: SubmissionId) -> Self {
        self.iter().filter(|swap| place_of(swap) < place).collect()
    }

    /// The present key of the miner who had `hotkey` at the place `then`.
    pub fn present_key(&self, hotkey: Hotkey, then: SubmissionId) -> Hotkey {
        let mut key = hotkey;
        for swap in self.iter().filter(|swap| place_of(swap) > then) {
            if swap.old == key {
                key = swap.new;
            }
        }
        key
    }

    /// The same, for a key that is known only as of the end of a block.
    pub fn present_key_after(&self, hotkey: Hotkey, block: BlockNumber) -> Hotkey {
        let end_of_block = SubmissionId {
            block,
            event: u32::MAX,
        };
        self.present_key(hotkey, end_of_block)
    }

    /// Whether one miner committed both, under whichever keys.
    pub fn have_one_author(&self, earlier: &Submission, later: &Submission) -> bool {
        let key_by_then = self
            .before(later.id)
            .present_key(earlier.hotkey, earlier.id);
        key_by_then == later.hotkey
    }

    /// The ban at `block` on the miner whose key is `hotkey` now.
    pub fn ban_on<'a>(
        &self,
        campaign: &'a Campaign,
        hotkey: Hotkey,
        block: BlockNumber,
    ) -> Option<&'a Ban> {
        campaign
            .bans
            .iter()
            .find(|ban| ban.from_block <= block && self.binds(ban, campaign.opens_at_block, hotkey))
    }

    /// The ban at `block` on the miner who committed `submission` with `hotkey`.
    pub fn ban_on_author<'a>(
        &self,
        campaign: &'a Campaign,
        hotkey: Hotkey,
        submission: SubmissionId,
        block: BlockNumber,
    ) -> Option<&'a Ban> {
        self.ban_on(campaign, self.present_key(hotkey, submission), block)
    }

    /// Whether `ban` falls on the miner whose key is `hotkey` now. A ban is announced ahead, so it
    /// binds everyone who had its key before it began: a swap in between escapes nothing.
    ///
    /// Swaps from before the campaign's `opening` do not count, since only some validators have
    /// read those blocks.
    fn binds(&self, ban: &Ban, opening: BlockNumber, hotkey: Hotkey) -> bool {
        let before_the_opening = SubmissionId {
            block: BlockNumber(opening.0.saturating_sub(1)),
            event: u32::MAX,
        };
        // Each swap away from the banned key frees it for another holder.
        let handovers = self.iter().filter(|swap| {
            swap.old == ban.hotkey && (opening..ban.from_block).contains(&swap.block)
        });
        let mut tenure_starts = handovers
            .map(|swap| place_of(&swap))
            .chain([before_the_opening]);
        tenure_starts.any(|start| self.present_key(ban.hotkey, start) == hotkey)
    }

    /// A fee that a hotkey's own account has paid belongs to its miner, and not to the key's next
    /// holder.
    pub fn as_paid_by_present_key(&self, transfer: Transfer) -> Transfer {
        let paid_at = SubmissionId {
            block: transfer.position.block,
            event: transfer.event,
        };
        Transfer {
            from: self.present_key(Hotkey(transfer.from), paid_at).0,
            ..transfer
        }
    }

    /// Whether a payment can pay for `wanted`. `bound` is what it has paid for so far, if anything.
    pub fn usage(
        &self,
        payment: (BlockNumber, u32),
        bound: Option<Binding>,
        wanted: Binding,
    ) -> Usage {
        let (block, event) = payment;
        let paid_at = SubmissionId { block, event };
        let under_present_key = bound.map(|bound| Binding {
            hotkey: self.present_key(bound.hotkey, paid_at),
            ..bound
        });

        // A match under either key will do, and `Usage` sorts the best answer first.
        wanted.usage(bound).min(wanted.usage(under_present_key))
    }
}

fn place_of(swap: &HotkeySwap) -> SubmissionId {
    SubmissionId {
        block: swap.block,
        event: swap.event,
    }
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;
    use serde_json::json;

    use super::*;

    fn key(number: u8) -> Hotkey {
        Hotkey(Account([number; 32]))
    }

    fn place(block: u64, event: u32) -> SubmissionId {
        SubmissionId {
            block: BlockNumber(block),
            event,
        }
    }

    /// Each is a block, the old key and the new one, and is event 5 of its block.
    fn swaps(list: &[(u64, u8, u8)]) -> Swaps {
        list.iter()
            .map(|&(block, old, new)| HotkeySwap {
                block: BlockNumber(block),
                event: 5,
                old: key(old),
                new: key(new),
            })
            .collect()
    }

    #[test]
    fn a_miner_is_followed_through_chains_of_swaps_and_back() {
        let history = swaps(&[(10, 1, 2), (20, 2, 3), (30, 3, 1)]);
        let keys = [9, 10, 20, 30].map(|block| {
            history
                .until(BlockNumber(block))
                .present_key(key(1), place(3, 0))
        });
        assert_eq!(keys, [1, 2, 3, 1].map(key));
    }

    #[test]
    fn the_next_holder_of_an_old_key_has_its_own_submissions_and_can_move_no_others() {
        let history = swaps(&[(10, 1, 2), (20, 1, 9)]);
        assert_eq!(history.present_key(key(1), place(10, 4)), key(2));
        assert_eq!(history.present_key(key(1), place(10, 6)), key(9));
    }

    fn banning_key_1_from_block_50(opening: u64) -> Campaign {
        let sample = include_str!("../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        campaign.bans =
            serde_json::from_value(json!([{"hotkey": key(1), "from_block": 50, "reason": "x"}]))
                .unwrap();
        campaign.opens_at_block = BlockNumber(opening);
        campaign
    }

    #[test]
    fn a_ban_falls_on_the_same_keys_whether_or_not_swaps_before_the_opening_are_known() {
        let campaign = banning_key_1_from_block_50(30);
        for history in [swaps(&[(29, 1, 2), (30, 1, 3)]), swaps(&[(30, 1, 3)])] {
            let is_banned = [2, 3].map(|number| {
                let ban = history.ban_on(&campaign, key(number), BlockNumber(80));
                ban.is_some()
            });
            assert_eq!(is_banned, [false, true]);
        }
    }

    #[test]
    fn a_ban_follows_a_swap_even_one_in_its_notice_and_spares_the_keys_next_holder() {
        let campaign = banning_key_1_from_block_50(10);
        for swapped_at in [40, 60] {
            let history = swaps(&[(swapped_at, 1, 2), (70, 2, 3)]);
            assert!(history.ban_on(&campaign, key(3), BlockNumber(80)).is_some());
            assert!(history.ban_on(&campaign, key(2), BlockNumber(80)).is_none());
        }
        assert!(
            swaps(&[(60, 1, 2)])
                .ban_on(&campaign, key(1), BlockNumber(80))
                .is_none()
        );
        assert!(
            swaps(&[(40, 1, 2)])
                .ban_on(&campaign, key(2), BlockNumber(49))
                .is_none()
        );

        let into_the_banned_key = swaps(&[(40, 7, 1)]);
        assert!(
            into_the_banned_key
                .ban_on_author(&campaign, key(7), place(3, 0), BlockNumber(50))
                .is_some()
        );
    }
}
