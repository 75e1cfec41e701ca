//! One mechanism's weight journal, brought in line with what the chain shows.

use scrutineer_chain::{EpochSchedule, Subnet, Validator};
use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_ledger::{Fact, LedgerError, LogKey};
use scrutineer_protocol::evidence::{Summary, Vector};
use scrutineer_protocol::swaps::Swaps;
use scrutineer_protocol::weight_journal::{LastSent, WeightReasons, WeightRecord, WeightStatus};
use scrutineer_weights::Weight;

use crate::daemon::{Daemon, Signing};

/// Covers the longest reveal period, of 100 epochs.
const RECORDS_WATCHED: usize = 128;
/// A transaction's era, and time to sign it. After this many blocks a vector cannot land any more.
const IN_DOUBT_BLOCKS: u64 = 48;
const LONGEST_BACK_OFF_BLOCKS: u64 = 100;
/// One day.
const FOREIGN_ALARM_BLOCKS: u64 = 7200;

pub(super) struct Journal<'a> {
    daemon: &'a Daemon,
    mechanism: u8,
    /// Oldest first.
    records: Vec<WeightRecord>,
}

impl<'a> Journal<'a> {
    pub fn open(daemon: &'a Daemon, mechanism: u8) -> Result<Self, LedgerError> {
        let mut records = daemon
            .ledger
            .newest_weights(RECORDS_WATCHED * daemon.mechanisms().len())?;
        records.retain(|record| record.mechanism == mechanism);
        records.reverse();
        Ok(Self {
            daemon,
            mechanism,
            records,
        })
    }

    /// If this fails, nothing may be signed.
    pub fn begin(
        &mut self,
        epoch: &EpochSchedule,
        weights: Vec<Weight>,
        reasons: &WeightReasons,
        evidence: Option<Vector>,
    ) -> Result<(), LedgerError> {
        let number = 1 + match self.daemon.ledger.newest_weights(1)?.first() {
            Some(newest) => newest.number,
            // A ledger that was made again from its own evidence has vectors there alone.
            None => {
                let own = self
                    .daemon
                    .ledger
                    .of_log::<Summary>(self.daemon.hotkey.hotkey(), LogKey::Summary)?;
                own.iter()
                    .flat_map(|own| own.vectors.values())
                    .map(|vector| vector.number)
                    .max()
                    .unwrap_or(0)
            }
        };
        let mut update = self.daemon.update();
        update.weight_reasons(number, reasons);
        evidence
            .into_iter()
            .for_each(|vector| update.attest(Fact::Vector(Vector { number, ..vector })));
        update.commit_without_waiting()?;
        self.records.push(WeightRecord {
            number,
            mechanism: self.mechanism,
            epoch: epoch.index,
            computed_at_block: epoch.head,
            included_at_block: None,
            weights,
            status: WeightStatus::Journalled,
        });
        self.advance_newest(WeightStatus::Journalled)
    }

    pub fn advance_newest(&mut self, status: WeightStatus) -> Result<(), LedgerError> {
        self.advance(self.records.len() - 1, status)
    }

    fn advance(&mut self, index: usize, status: WeightStatus) -> Result<(), LedgerError> {
        let record = &mut self.records[index];
        if let WeightStatus::Included { block, .. } = status {
            record.included_at_block = Some(block);
        }
        record.status = status;
        let mut update = self.daemon.update();
        update.weights(record);
        update.commit()?;
        match &record.status {
            WeightStatus::Set { .. } => {
                tracing::info!("{record} are on chain: {:?}", record.pairs())
            }
            WeightStatus::Failed { why } => tracing::warn!("{record} failed: {why}"),
            status => tracing::debug!("{record}: {status:?}"),
        }
        Ok(())
    }

    /// `cursor` is the follower's: it has recorded the reveals before that block.
    pub fn read_back(
        &mut self,
        subnet: &Subnet,
        validator: &Validator,
        cursor: BlockNumber,
    ) -> Result<(), LedgerError> {
        for index in 0..self.records.len() {
            while let Some(status) = self.next_status(index, subnet, validator, cursor)? {
                self.advance(index, status)?;
            }
        }
        Ok(())
    }

    fn next_status(
        &self,
        index: usize,
        subnet: &Subnet,
        validator: &Validator,
        cursor: BlockNumber,
    ) -> Result<Option<WeightStatus>, LedgerError> {
        let (record, head) = (&self.records[index], subnet.epoch.head);
        let failed = |why: &str| Some(WeightStatus::Failed { why: why.into() });
        let set = |revealed_at| {
            Some(WeightStatus::Set {
                block: head,
                revealed_at,
            })
        };
        Ok(match record.status {
            // The node stopped, or lost every endpoint, before it learnt the outcome.
            WeightStatus::Journalled | WeightStatus::Submitted => {
                let is_ours = |block: &BlockNumber| {
                    (1..=IN_DOUBT_BLOCKS).contains(&block.since(record.computed_at_block))
                        && (subnet.commit_reveal || shows(validator, record))
                };
                match validator.last_sent.filter(is_ours) {
                    Some(block) => Some(included(subnet, block)),
                    None if head.since(record.computed_at_block) > IN_DOUBT_BLOCKS => {
                        failed("they were never included")
                    }
                    None => None,
                }
            }
            WeightStatus::Included { block, .. }
                if head < block || validator.unrevealed.contains(&block) =>
            {
                None
            }
            WeightStatus::Included {
                reveal_epoch: None, ..
            } if shows(validator, record) => set(None),
            WeightStatus::Included {
                reveal_epoch: None, ..
            } => failed("the chain shows other weights"),
            WeightStatus::Included { block, .. } => {
                let claimed = self.records[..index]
                    .iter()
                    .filter_map(WeightRecord::revealed_at)
                    .max();
                let reveals = self
                    .daemon
                    .ledger
                    .reveals_after(self.mechanism, block.max(claimed.unwrap_or_default()))?;
                let is_newest = self
                    .newest_taken()
                    .is_some_and(|newest| newest.number == record.number);
                match reveals[..reveals.partition_point(|reveal| *reveal <= head)] {
                    [] if cursor <= head => None,
                    [] => failed("their commit is gone from the chain, and was never revealed"),
                    [_] if !shows(validator, record) && cursor <= head => None,
                    [_] if !shows(validator, record) => failed("the chain revealed other weights"),
                    [_, _, ..] if is_newest && !shows(validator, record) => {
                        failed("the chain revealed other weights")
                    }
                    [first, ..] => set(Some(first)),
                }
            }
            WeightStatus::Set { .. } | WeightStatus::Failed { .. } => None,
        })
    }

    /// Notes the hotkey's newest use, and says so while one that this journal does not explain is recent.
    pub fn foreign_use(
        &self,
        validator: &Validator,
        head: BlockNumber,
    ) -> Result<Option<String>, LedgerError> {
        let (hotkey, block) = (
            self.daemon.chain.validator(),
            validator.last_sent.unwrap_or_default(),
        );
        let known = self
            .daemon
            .ledger
            .last_sent(self.mechanism)?
            .filter(|known| known.hotkey == hotkey);
        let mut seen = known.unwrap_or(LastSent {
            hotkey,
            block,
            foreign: None,
        });
        let is_ours = self
            .records
            .iter()
            .any(|record| record.included_at_block == Some(block));
        // A dry run is meant to stand beside another validator with the same hotkey.
        if block > seen.block && !is_ours && self.daemon.signing == Signing::On {
            seen.foreign = Some(block);
        }
        seen.block = seen.block.max(block);
        if known != Some(seen) {
            let mut update = self.daemon.update();
            update.last_sent(self.mechanism, seen);
            update.commit()?;
        }
        let recent = seen
            .foreign
            .filter(|block| head.since(*block) < FOREIGN_ALARM_BLOCKS);
        Ok(recent.map(|block| {
            format!("the hotkey sent weights in block {block} that this node did not journal")
        }))
    }

    /// Why the newest vector with an outcome is not on chain.
    pub fn failure(&self) -> Option<String> {
        self.records
            .iter()
            .rev()
            .find_map(|record| match &record.status {
                WeightStatus::Set { .. } => Some(None),
                WeightStatus::Failed { why } => Some(Some(format!("{record} failed: {why}"))),
                _ => None,
            })?
    }

    pub fn is_in_doubt(&self) -> bool {
        self.records.iter().any(|record| {
            matches!(
                record.status,
                WeightStatus::Journalled | WeightStatus::Submitted
            )
        })
    }

    /// Whether the chain should have settled a vector by now, or will at any block.
    pub fn awaits_outcome(&self, epoch: &EpochSchedule) -> bool {
        let is_due = |due: Option<u64>| due.is_none_or(|due| due <= epoch.index);
        self.records
            .iter()
            .any(|record| matches!(record.status, WeightStatus::Included { reveal_epoch, .. } if is_due(reveal_epoch)))
    }

    /// By block, since an upgrade may number epochs anew.
    pub fn has_sent_in(&self, epoch: &EpochSchedule) -> bool {
        let in_epoch = self
            .records
            .iter()
            .filter(|record| record.computed_at_block >= epoch.started_at);
        in_epoch
            .into_iter()
            .any(|record| !matches!(record.status, WeightStatus::Failed { .. }))
    }

    /// The wait doubles with each vector in a row that the chain did not take. A restart does not shorten it.
    pub fn retry_from(&self) -> BlockNumber {
        let refused = self
            .records
            .iter()
            .rev()
            .take_while(|record| record.included_at_block.is_none())
            .count();
        let wait = if refused == 0 {
            0
        } else {
            (1 << refused.min(8)).min(LONGEST_BACK_OFF_BLOCKS)
        };
        BlockNumber(
            self.records
                .last()
                .map_or(0, |newest| newest.computed_at_block.0 + wait),
        )
    }

    fn newest_taken(&self) -> Option<&WeightRecord> {
        self.records
            .iter()
            .rfind(|record| record.included_at_block.is_some())
    }

    /// Those that the newest vector's miners have now.
    pub fn newest_hotkeys(&self, swaps: &Swaps) -> Vec<Hotkey> {
        let Some(newest) = self.newest_taken() else {
            return Vec::new();
        };
        newest
            .weights
            .iter()
            .map(|weight| swaps.present_key_after(weight.hotkey, newest.computed_at_block))
            .collect()
    }

    /// The newest vector, if it is the one that the chain took in `block`.
    pub fn sent_in(&self, block: Option<BlockNumber>) -> Option<&WeightRecord> {
        self.newest_taken()
            .filter(|taken| taken.included_at_block == block)
    }

    /// The chain zeroes a reused uid in the weights that it holds, but not in those that are still on their way or
    /// sealed. A second vector in the same epoch replaces those. `subnet` must have been asked for the newest hotkeys.
    pub fn disown_if_a_uid_moved(
        &mut self,
        subnet: &Subnet,
        swaps: &Swaps,
    ) -> Result<(), LedgerError> {
        let is_replaceable = |record: &&WeightRecord| {
            matches!(record.status, WeightStatus::Included { .. })
                && record.computed_at_block >= subnet.epoch.started_at
        };
        let Some(newest) = self.records.last().filter(is_replaceable) else {
            return Ok(());
        };
        let moved = newest.weights.iter().find(|weight| {
            subnet
                .uids
                .get(&swaps.present_key_after(weight.hotkey, newest.computed_at_block))
                != Some(&weight.uid)
        });
        match moved.map(|weight| weight.uid) {
            Some(uid) => self.advance_newest(WeightStatus::Failed {
                why: format!("uid {uid} changed hands on their way"),
            }),
            None => Ok(()),
        }
    }
}

pub(super) fn included(subnet: &Subnet, block: BlockNumber) -> WeightStatus {
    let epoch = subnet.epoch;
    let index = (epoch.index + u64::from(block >= epoch.next_start()))
        .saturating_sub((block < epoch.started_at).into());
    WeightStatus::Included {
        block,
        reveal_epoch: subnet.commit_reveal.then_some(index + epoch.reveal_period),
    }
}

/// The chain zeroes the weight of a uid that changes hands.
fn shows(validator: &Validator, record: &WeightRecord) -> bool {
    let agrees = |(stored, sent): (&(u16, u16), &Weight)| {
        stored.0 == sent.uid && [0, sent.value].contains(&stored.1)
    };
    validator.weights.len() == record.weights.len()
        && validator.weights.iter().zip(&record.weights).all(agrees)
}
