//! A subnet's epoch schedule, and from it the drand round at which weights should open.

use scrutineer_config::{BlockNumber, Drand};

/// The runtime forces an epoch in the block after its count of blocks without one has passed this.
const LONGEST_EPOCH: u64 = 50_400;
/// The pulse is timed for a little after the reveal epoch begins, so that nobody can read it early.
const REVEAL_DELAY_BLOCKS: u64 = 3;

/// The schedule as it stands at block `head`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EpochSchedule {
    pub head: BlockNumber,
    pub index: u64,
    pub started_at: BlockNumber,
    pub tempo: u64,
    /// Where the owner has asked for an early epoch, else zero.
    pub pending_at: u64,
    pub blocks_since_step: u64,
    pub reveal_period: u64,
}

impl EpochSchedule {
    /// The block at which the next epoch begins.
    pub fn next_start(&self) -> BlockNumber {
        let by_tempo = self.started_at.0.saturating_add(self.tempo);
        let by_owner = if self.pending_at == 0 { u64::MAX } else { self.pending_at };
        let by_force = self.head.0.saturating_add((LONGEST_EPOCH + 2).saturating_sub(self.blocks_since_step));
        BlockNumber(by_tempo.min(by_owner).min(by_force)).max(self.head.next())
    }

    /// The first block of the epoch that reveals a commit included in the next block.
    fn reveal_block(&self) -> u64 {
        let next = self.next_start();
        let later_epochs =
            if next == self.head.next() { self.reveal_period } else { self.reveal_period.saturating_sub(1) };
        next.0.saturating_add(later_epochs.saturating_mul(self.tempo))
    }

    pub(crate) fn reveal_round(&self, now_unix_ms: u64, block_ms: u64, drand: &Drand) -> u64 {
        let blocks = self.reveal_block().saturating_sub(self.head.0).saturating_add(REVEAL_DELAY_BLOCKS);
        let opens_at = now_unix_ms.saturating_add(blocks.saturating_mul(block_ms));
        opens_at.saturating_sub(drand.genesis_unix_s.saturating_mul(1000)) / drand.period_ms.max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(head: u64) -> EpochSchedule {
        let (head, started_at) = (BlockNumber(head), BlockNumber(1000));
        let blocks_since_step = head.since(started_at);
        EpochSchedule { head, index: 5, started_at, tempo: 360, pending_at: 0, blocks_since_step, reveal_period: 1 }
    }

    /// The Python SDK gives the same blocks for these cases.
    #[test]
    fn a_commit_opens_in_the_epoch_after_the_one_that_includes_it() {
        assert_eq!(at(1100).reveal_block(), 1360);
        assert_eq!(at(1358).reveal_block(), 1360);
        assert_eq!(at(1359).reveal_block(), 1720);
        assert_eq!(EpochSchedule { reveal_period: 3, ..at(1100) }.reveal_block(), 2080);
        assert_eq!(EpochSchedule { pending_at: 1200, ..at(1100) }.reveal_block(), 1200);
        assert_eq!(EpochSchedule { blocks_since_step: 50_391, ..at(1100) }.reveal_block(), 1111);
    }

    #[test]
    fn the_round_is_three_blocks_into_the_reveal_epoch() {
        let drand = Drand::default();
        let now = (drand.genesis_unix_s + 3000) * 1000;
        assert_eq!(at(1100).reveal_round(now, 12_000, &drand), 1000 + (260 + 3) * 4);
    }
}
