//! A subnet's epoch schedule, and from it the drand round at which weights should open.

use scrutineer_config::{BlockNumber, Drand};

use crate::client::number;
use crate::names::{self, Name};
use crate::state::{Query, State};
use crate::{ChainError, needs};

/// Older runtimes force an epoch when their count of blocks without one passes this.
const LONGEST_EPOCH: u64 = 50_400;
/// From this runtime on, the count need only pass the subnet's tempo. Metadata does not show the difference.
const FIRST_SPEC_FORCED_AFTER_TEMPO: u32 = 438;
/// The pulse is timed for a little after the reveal epoch begins, so that nobody can read it early.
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
    pub tempo: u64,
    /// Where the owner has asked for an early epoch, else zero.
    pub pending_at: u64,
    pub blocks_since_step: u64,
    /// Whether an epoch is forced once `blocks_since_step` passes the tempo. That comes first after a change of
    /// tempo, which moves `started_at` and leaves the count running.
    pub is_forced_after_tempo: bool,
    pub reveal_period: u64,
}

fn of_subnet(item: Name, netuid: u16) -> Query {
    (item, vec![number(netuid)])
}

impl EpochSchedule {
    /// All that [`Self::read`] needs.
    pub(crate) fn queries(netuid: u16) -> Vec<Query> {
        use names::*;
        let items = [
            REVEAL_PERIOD,
            TEMPO,
            LAST_EPOCH_BLOCK,
            PENDING_EPOCH_AT,
            EPOCH_INDEX,
            BLOCKS_SINCE_STEP,
        ];
        let mut queries = Vec::from(items.map(|item| of_subnet(item, netuid)));
        queries.push((NOW, Vec::new()));
        queries
    }

    pub(crate) async fn read(state: &mut State, netuid: u16) -> Result<Self, ChainError> {
        let known = Self {
            head: state.number,
            unix_ms: state.get((names::NOW, Vec::new())).await?,
            tempo: state.get(of_subnet(names::TEMPO, netuid)).await?,
            reveal_period: state.get(of_subnet(names::REVEAL_PERIOD, netuid)).await?,
            ..Self::default()
        };
        if !needs::has_stateful_epochs(&state.runtime) {
            return Ok(known.by_block_number(netuid));
        }

        Ok(Self {
            index: state.get(of_subnet(names::EPOCH_INDEX, netuid)).await?,
            started_at: BlockNumber(
                state
                    .get(of_subnet(names::LAST_EPOCH_BLOCK, netuid))
                    .await?,
            ),
            pending_at: state
                .get(of_subnet(names::PENDING_EPOCH_AT, netuid))
                .await?,
            blocks_since_step: state
                .get(of_subnet(names::BLOCKS_SINCE_STEP, netuid))
                .await?,
            is_forced_after_tempo: state.runtime.version.spec_version
                >= FIRST_SPEC_FORCED_AFTER_TEMPO,
            ..known
        })
    }

    /// Before runtime 425, epochs were `tempo + 1` blocks long, and followed from the block number alone.
    fn by_block_number(self, netuid: u16) -> Self {
        let (length, offset) = (self.tempo.saturating_add(1), u64::from(netuid) + 1);
        let index = (self.head.0 + offset) / length;
        let start = |index: u64| index.saturating_mul(length).saturating_sub(offset);
        Self {
            index,
            started_at: BlockNumber(start(index)),
            pending_at: start(index + 1),
            tempo: length,
            ..self
        }
    }

    /// The block at which the next epoch begins.
    pub fn next_start(&self) -> BlockNumber {
        let longest = if self.is_forced_after_tempo {
            self.tempo
        } else {
            LONGEST_EPOCH
        };
        let by_force = self.head.0.saturating_add(
            longest
                .saturating_add(1)
                .saturating_sub(self.blocks_since_step),
        );
        BlockNumber(self.scheduled_start().min(by_force)).max(self.head.next())
    }

    /// The epoch in which a call counts if the next block includes it.
    pub(crate) fn index_of_next_block(&self) -> u64 {
        self.index
            .saturating_add(u64::from(self.next_start() == self.head.next()))
    }

    fn scheduled_start(&self) -> u64 {
        let by_owner = if self.pending_at == 0 {
            u64::MAX
        } else {
            self.pending_at
        };
        self.started_at.0.saturating_add(self.tempo).min(by_owner)
    }

    /// The first block that may reveal a commit included in the next block.
    fn reveal_block(&self) -> u64 {
        let next = self.next_start();
        match self
            .reveal_period
            .saturating_sub((next != self.head.next()).into())
        {
            // Reveals run before a block's epoch does, and they foresee only a scheduled one.
            0 => next
                .0
                .saturating_add((next.0 < self.scheduled_start()).into()),
            later_epochs => next
                .0
                .saturating_add(later_epochs.saturating_mul(self.tempo)),
        }
    }

    /// The drand round to seal a commit to. It counts from the chain's time, so the host's clock plays no part.
    pub fn reveal_round(&self, block_ms: u64, drand: &Drand) -> u64 {
        let blocks = self
            .reveal_block()
            .saturating_sub(self.head.0)
            .saturating_add(REVEAL_DELAY_BLOCKS);
        let opens_at = self.unix_ms.saturating_add(blocks.saturating_mul(block_ms));
        opens_at.saturating_sub(drand.genesis_unix_s.saturating_mul(1000)) / drand.period_ms.max(1)
    }

    /// The chain opens commits as their rounds come, and the last to open stands. Blocks never keep time exactly, so a
    /// commit must not take a lower round than the `earlier` ones that it replaces. Those past the reveal epoch never open.
    pub(crate) fn reveal_round_after(&self, earlier: &[u64], block_ms: u64, drand: &Drand) -> u64 {
        let round = self.reveal_round(block_ms, drand);
        let open_ms = self
            .tempo
            .saturating_sub(REVEAL_DELAY_BLOCKS)
            .saturating_mul(block_ms);
        let too_late = round.saturating_add(open_ms / drand.period_ms.max(1));
        earlier
            .iter()
            .copied()
            .filter(|earlier| *earlier < too_late)
            .fold(round, u64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(head: u64) -> EpochSchedule {
        let (head, started_at) = (BlockNumber(head), BlockNumber(1000));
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
