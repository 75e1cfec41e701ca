//! A subnet's epoch schedule, and from it the drand round at which weights should open.

use scrutineer_config::{BlockNumber, Drand};

use crate::state::{Query, State};
use crate::{ChainError, Epoch, names};

/// Older runtimes force an epoch when their count of blocks without one passes this.
const LONGEST_EPOCH: u64 = 50_400;
/// From this runtime on, the count need only pass the subnet's tempo. Metadata does not show the
/// difference.
const FIRST_SPEC_FORCED_AFTER_TEMPO: u32 = 438;
/// The drand round is timed for a little after the reveal epoch begins, so that nobody can read the
/// weights early.
const REVEAL_DELAY_BLOCKS: u64 = 3;

/// The schedule as it stands at block `head`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "harness", derive(serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct EpochSchedule {
    pub head: BlockNumber,
    /// The chain's own time at `head`.
    pub unix_ms: u64,
    pub index: u64,
    pub started_at: BlockNumber,
    /// The length of an epoch, in blocks.
    pub tempo: u64,
    /// The block for which the owner has asked for an early epoch, or zero.
    pub pending_at: u64,
    /// The chain's count of blocks since an epoch last ran.
    pub blocks_since_step: u64,
    /// Whether an epoch is forced once `blocks_since_step` passes the tempo. That comes first after
    /// a change of tempo, which moves `started_at` and leaves the count running.
    pub is_forced_after_tempo: bool,
    /// How many epochs a timelocked commit waits for its reveal.
    pub reveal_period: u64,
}

impl EpochSchedule {
    pub fn present_epoch(&self) -> Epoch {
        Epoch {
            index: self.index,
            started_at: self.started_at,
            tempo: self.tempo,
        }
    }

    /// All that [`Self::read`] needs.
    pub(crate) fn queries(netuid: u16) -> Vec<Query> {
        let items = [
            names::REVEAL_PERIOD,
            names::TEMPO,
            names::LAST_EPOCH_BLOCK,
            names::PENDING_EPOCH_AT,
            names::EPOCH_INDEX,
            names::BLOCKS_SINCE_STEP,
        ];
        let mut queries = Vec::from(items.map(|item| Query::of_subnet(item, netuid)));
        queries.push(Query::new(names::NOW));
        queries
    }

    pub(crate) async fn read(state: &mut State, netuid: u16) -> Result<Self, ChainError> {
        let common = Self {
            head: state.number,
            unix_ms: state.get(Query::new(names::NOW)).await?,
            tempo: read_number(state, names::TEMPO, netuid).await?,
            reveal_period: read_number(state, names::REVEAL_PERIOD, netuid).await?,
            ..Self::default()
        };
        if !state.runtime.stores_epochs() {
            return Ok(common.by_block_number(netuid));
        }

        let spec_version = state.runtime.version.spec_version;
        Ok(Self {
            index: read_number(state, names::EPOCH_INDEX, netuid).await?,
            started_at: BlockNumber(read_number(state, names::LAST_EPOCH_BLOCK, netuid).await?),
            pending_at: read_number(state, names::PENDING_EPOCH_AT, netuid).await?,
            blocks_since_step: read_number(state, names::BLOCKS_SINCE_STEP, netuid).await?,
            is_forced_after_tempo: spec_version >= FIRST_SPEC_FORCED_AFTER_TEMPO,
            ..common
        })
    }

    /// Before runtime 425, epochs were `tempo + 1` blocks long, and followed from the block number
    /// alone.
    fn by_block_number(self, netuid: u16) -> Self {
        let length = self.tempo.saturating_add(1);
        let offset = u64::from(netuid) + 1;
        let index = (self.head.0 + offset) / length;
        let start = index.saturating_mul(length).saturating_sub(offset);
        let next_start = (index + 1).saturating_mul(length).saturating_sub(offset);
        Self {
            index,
            started_at: BlockNumber(start),
            // The offset cuts the first epoch short, so its end does not follow from the tempo.
            pending_at: next_start,
            tempo: length,
            ..self
        }
    }

    /// The block at which the next epoch begins.
    pub fn next_start(&self) -> BlockNumber {
        let start = self.scheduled_start().min(self.forced_start());
        BlockNumber(start).max(self.head.next())
    }

    /// The next start by the tempo, or at the owner's request if that is sooner.
    fn scheduled_start(&self) -> u64 {
        let by_tempo = self.started_at.0.saturating_add(self.tempo);
        match self.pending_at {
            0 => by_tempo,
            by_owner => by_tempo.min(by_owner),
        }
    }

    /// The block at which the chain's count of blocks without an epoch passes its limit.
    fn forced_start(&self) -> u64 {
        let limit = if self.is_forced_after_tempo {
            self.tempo
        } else {
            LONGEST_EPOCH
        };
        let blocks_left = limit
            .saturating_add(1)
            .saturating_sub(self.blocks_since_step);
        self.head.0.saturating_add(blocks_left)
    }

    fn starts_in_next_block(&self) -> bool {
        self.next_start() == self.head.next()
    }

    /// The epoch in which a call counts if the next block includes it.
    pub(crate) fn index_of_next_block(&self) -> u64 {
        self.index
            .saturating_add(u64::from(self.starts_in_next_block()))
    }

    /// The first block that may reveal a commit included in the next block.
    fn reveal_block(&self) -> u64 {
        let next_start = self.next_start().0;
        // A commit that counts in this epoch has waited one epoch by the time that the next starts.
        let epochs_waited = u64::from(!self.starts_in_next_block());
        let epochs_left = self.reveal_period.saturating_sub(epochs_waited);
        if epochs_left > 0 {
            return next_start.saturating_add(epochs_left.saturating_mul(self.tempo));
        }

        // Reveals run before a block's epoch does, and they foresee only a scheduled one. After a
        // forced epoch they come a block later.
        let is_forced = next_start < self.scheduled_start();
        next_start.saturating_add(u64::from(is_forced))
    }

    /// The drand round to seal a commit to. It counts from the chain's time, so the host's clock
    /// plays no part.
    pub fn reveal_round(&self, block_ms: u64, drand: &Drand) -> u64 {
        let blocks_to_reveal = self.reveal_block().saturating_sub(self.head.0);
        let blocks_to_wait = blocks_to_reveal.saturating_add(REVEAL_DELAY_BLOCKS);
        let opens_at_ms = self
            .unix_ms
            .saturating_add(blocks_to_wait.saturating_mul(block_ms));

        let genesis_ms = drand.genesis_unix_s.saturating_mul(1000);
        opens_at_ms.saturating_sub(genesis_ms) / drand.period_ms.max(1)
    }

    /// As [`Self::reveal_round`], for a commit that replaces those sealed to the `earlier` rounds.
    ///
    /// The chain opens commits as their rounds come, and the last to open stands. Blocks never keep
    /// time exactly, so a commit must not take a lower round than those that it replaces.
    pub(crate) fn reveal_round_after(&self, earlier: &[u64], block_ms: u64, drand: &Drand) -> u64 {
        let round = self.reveal_round(block_ms, drand);

        // A commit whose round comes after the reveal epoch never opens, so it does not count.
        let blocks_left_in_epoch = self.tempo.saturating_sub(REVEAL_DELAY_BLOCKS);
        let ms_left_in_epoch = blocks_left_in_epoch.saturating_mul(block_ms);
        let too_late = round.saturating_add(ms_left_in_epoch / drand.period_ms.max(1));
        earlier
            .iter()
            .copied()
            .filter(|earlier| *earlier < too_late)
            .fold(round, u64::max)
    }
}

async fn read_number(state: &mut State, item: names::Name, netuid: u16) -> Result<u64, ChainError> {
    state.get(Query::of_subnet(item, netuid)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(head: u64) -> EpochSchedule {
        let head = BlockNumber(head);
        let started_at = BlockNumber(1000);
        let blocks_since_step = head.since(started_at);
        EpochSchedule {
            head,
            index: 5,
            started_at,
            tempo: 360,
            blocks_since_step,
            reveal_period: 1,
            ..Default::default()
        }
    }

    #[test]
    fn a_commit_opens_in_the_epoch_after_the_one_that_includes_it() {
        assert_eq!(at(1100).reveal_block(), 1360);
        assert_eq!(at(1358).reveal_block(), 1360);
        assert_eq!(at(1359).reveal_block(), 1720);
        assert_eq!(
            EpochSchedule {
                reveal_period: 3,
                ..at(1100)
            }
            .reveal_block(),
            2080
        );
        assert_eq!(
            EpochSchedule {
                pending_at: 1200,
                ..at(1100)
            }
            .reveal_block(),
            1200
        );
        assert_eq!(
            EpochSchedule {
                blocks_since_step: 50_391,
                ..at(1100)
            }
            .reveal_block(),
            1111
        );
    }

    #[test]
    fn newer_runtimes_force_an_epoch_once_their_count_passes_the_tempo() {
        // The tempo was changed at block 1000, which was 200 blocks after an epoch.
        let older = EpochSchedule {
            blocks_since_step: 300,
            ..at(1100)
        };
        let newer = EpochSchedule {
            is_forced_after_tempo: true,
            ..older
        };

        assert_eq!(older.next_start(), BlockNumber(1360));
        assert_eq!(newer.next_start(), BlockNumber(1161));
        assert_eq!(newer.reveal_block(), 1162);
        assert_eq!(
            EpochSchedule {
                blocks_since_step: 100,
                ..newer
            }
            .next_start(),
            BlockNumber(1360)
        );
        assert_eq!(
            EpochSchedule {
                blocks_since_step: 900,
                ..newer
            }
            .index_of_next_block(),
            6
        );
    }

    #[test]
    fn the_round_is_three_blocks_into_the_reveal_epoch() {
        let drand = Drand::default();
        let unix_ms = (drand.genesis_unix_s + 3000) * 1000;
        assert_eq!(
            EpochSchedule {
                unix_ms,
                ..at(1100)
            }
            .reveal_round(12_000, &drand),
            1000 + (260 + 3) * 4
        );
    }

    #[test]
    fn a_commit_opens_no_sooner_than_an_earlier_one_unless_that_never_opens() {
        let drand = Drand::default();
        let epoch = EpochSchedule {
            unix_ms: (drand.genesis_unix_s + 3000) * 1000,
            ..at(1100)
        };
        let after = |earlier: &[u64]| epoch.reveal_round_after(earlier, 12_000, &drand);
        assert_eq!(
            [after(&[]), after(&[2051]), after(&[2055, 2053])],
            [2052, 2052, 2055]
        );
        assert_eq!(
            [after(&[2052 + 360 * 4]), after(&[u64::MAX, 2053])],
            [2052, 2053]
        );
    }

    #[test]
    fn old_epochs_follow_from_the_block_number() {
        let old = |head| at(head).by_block_number(1);
        assert_eq!(
            [0, 358, 359, 719].map(|head| (old(head).index, old(head).started_at.0)),
            [(0, 0), (0, 0), (1, 359), (1, 359)]
        );
        assert_eq!(
            [0, 357, 358, 359].map(|head| old(head).reveal_block()),
            [359, 359, 720, 720]
        );
    }
}
