//! One mechanism's weight journal, brought in line with what the chain shows.

use scrutineer_chain::{EpochSchedule, Subnet, Validator};
use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_ledger::{Fact, LedgerError};
use scrutineer_protocol::evidence::Vector;
use scrutineer_protocol::swaps::Swaps;
use scrutineer_protocol::weight_journal::{LastSent, WeightReasons, WeightRecord, WeightStatus};
use scrutineer_weights::Weight;

use crate::daemon::Signing;
use crate::daemon::shared::Records;

/// For each mechanism. It covers the longest reveal period, of 100 epochs.
const ENTRIES_WATCHED: usize = 128;
/// A transaction's era, and time to sign it. After this many blocks a vector cannot land any more.
pub(in crate::daemon) const IN_DOUBT_BLOCKS: u64 = 48;
const LONGEST_BACK_OFF_BLOCKS: u64 = 100;
/// One day.
const FOREIGN_ALARM_BLOCKS: u64 = 7200;

pub(super) struct Journal<'a> {
    records: &'a Records,
    mechanism: u8,
    /// Oldest first.
    entries: Vec<WeightRecord>,
}

impl<'a> Journal<'a> {
    /// The ledger keeps one journal for all the `mechanism_count` mechanisms that are paid in.
    pub fn open(
        records: &'a Records,
        mechanism: u8,
        mechanism_count: usize,
    ) -> Result<Self, LedgerError> {
        let ledger = &records.ledger;
        let mut entries = ledger.newest_weights(ENTRIES_WATCHED * mechanism_count)?;
        entries.retain(|record| record.mechanism == mechanism);
        entries.reverse();
        Ok(Self {
            records,
            mechanism,
            entries,
        })
    }

    /// Journals a new vector. If this fails, nothing may be signed.
    pub fn begin(
        &mut self,
        evidence_signer: Hotkey,
        epoch: &EpochSchedule,
        weights: Vec<Weight>,
        reasons: &WeightReasons,
        evidence: Option<Vector>,
    ) -> Result<(), LedgerError> {
        let number = self.newest_number(evidence_signer)? + 1;

        let mut update = self.records.update();
        update.weight_reasons(number, reasons);
        if let Some(vector) = evidence {
            update.attest(Fact::Vector(Vector { number, ..vector }));
        }
        // The write of the entry waits for the disk, and takes this one along.
        update.commit_without_waiting()?;

        self.entries.push(WeightRecord {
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

    /// Of any mechanism. It is 0 before the first vector.
    fn newest_number(&self, evidence_signer: Hotkey) -> Result<u64, LedgerError> {
        let ledger = &self.records.ledger;
        if let Some(newest) = ledger.newest_weights(1)?.first() {
            return Ok(newest.number);
        }

        // A ledger that was made again from its own evidence has vectors there alone.
        let Some(own_log) = ledger.log_summary(evidence_signer)? else {
            return Ok(0);
        };
        let newest = own_log.vectors.values().map(|vector| vector.number).max();
        Ok(newest.unwrap_or(0))
    }

    pub fn advance_newest(&mut self, status: WeightStatus) -> Result<(), LedgerError> {
        self.advance(self.entries.len() - 1, status)
    }

    fn advance(&mut self, index: usize, status: WeightStatus) -> Result<(), LedgerError> {
        let record = &mut self.entries[index];
        if let WeightStatus::Included { block, .. } = status {
            record.included_at_block = Some(block);
        }
        record.status = status;

        let mut update = self.records.update();
        update.weights(record);
        update.commit()?;
        log_status(record);
        Ok(())
    }

    /// Moves each vector on as far as the chain shows. `cursor` is the chain sync's: it has
    /// recorded the reveals before that block.
    pub fn read_back(
        &mut self,
        subnet: &Subnet,
        validator: &Validator,
        cursor: BlockNumber,
    ) -> Result<(), LedgerError> {
        for index in 0..self.entries.len() {
            while let Some(status) = self.next_status(index, subnet, validator, cursor)? {
                self.advance(index, status)?;
            }
        }
        Ok(())
    }

    /// `None` if the vector is settled, or the chain has nothing new to say of it.
    fn next_status(
        &self,
        index: usize,
        subnet: &Subnet,
        validator: &Validator,
        cursor: BlockNumber,
    ) -> Result<Option<WeightStatus>, LedgerError> {
        let record = &self.entries[index];
        let head = subnet.epoch.head;

        Ok(match record.status {
            WeightStatus::Journalled | WeightStatus::Submitted => {
                status_after_doubt(record, subnet, validator)
            }
            WeightStatus::Included { block, .. } if head < block => None,
            WeightStatus::Included { block, .. } if validator.unrevealed.contains(&block) => None,
            WeightStatus::Included {
                reveal_epoch: None, ..
            } => Some(status_in_the_clear(record, validator, head)),
            WeightStatus::Included { block, .. } => {
                let reveals = self.reveals_left_for(index, block, head)?;
                let has_every_reveal = cursor > head;
                self.status_after_reveal(record, &reveals, has_every_reveal, validator, head)
            }
            WeightStatus::Set { .. } | WeightStatus::Failed { .. } => None,
        })
    }

    /// The reveals up to `head` that could be this entry's. A reveal does not name its commit, so
    /// the entries take them in order.
    fn reveals_left_for(
        &self,
        index: usize,
        included_at: BlockNumber,
        head: BlockNumber,
    ) -> Result<Vec<BlockNumber>, LedgerError> {
        let earlier = &self.entries[..index];
        let last_matched = earlier.iter().filter_map(WeightRecord::revealed_at).max();
        let after = included_at.max(last_matched.unwrap_or_default());

        let mut reveals = self.records.ledger.reveals_after(self.mechanism, after)?;
        reveals.retain(|reveal| *reveal <= head);
        Ok(reveals)
    }

    /// For timelocked weights whose commit no longer waits on the chain.
    fn status_after_reveal(
        &self,
        record: &WeightRecord,
        reveals: &[BlockNumber],
        has_every_reveal: bool,
        validator: &Validator,
        head: BlockNumber,
    ) -> Option<WeightStatus> {
        let is_shown = shows(validator, record);
        let is_newest = self
            .newest_included()
            .is_some_and(|newest| newest.number == record.number);

        let status = match *reveals {
            [] if !has_every_reveal => return None,
            [] => failed("their commit is gone from the chain, and was never revealed"),
            // A reveal that is not recorded yet may have replaced them.
            [_] if !is_shown && !has_every_reveal => return None,
            [_] if !is_shown => failed("the chain revealed other weights"),
            [_, _, ..] if !is_shown && is_newest => failed("the chain revealed other weights"),
            [first, ..] => WeightStatus::Set {
                block: head,
                revealed_at: Some(first),
            },
        };
        Some(status)
    }

    /// Notes the hotkey's newest use, and whether this journal explains it.
    pub fn note_last_sent(
        &self,
        hotkey: Hotkey,
        validator: &Validator,
        signing: Signing,
    ) -> Result<LastSent, LedgerError> {
        let block = validator.last_sent.unwrap_or_default();
        let stored = self.records.ledger.last_sent(self.mechanism)?;
        let known = stored.filter(|known| known.hotkey == hotkey);
        let mut seen = known.unwrap_or(LastSent {
            hotkey,
            block,
            foreign: None,
        });

        let is_ours = self
            .entries
            .iter()
            .any(|record| record.included_at_block == Some(block));
        // A dry run is meant to stand beside another validator with the same hotkey.
        if block > seen.block && !is_ours && signing == Signing::On {
            seen.foreign = Some(block);
        }
        seen.block = seen.block.max(block);

        if known != Some(seen) {
            let mut update = self.records.update();
            update.last_sent(self.mechanism, seen);
            update.commit()?;
        }
        Ok(seen)
    }

    /// Why the newest vector with an outcome is not on chain.
    pub fn failure(&self) -> Option<String> {
        for record in self.entries.iter().rev() {
            match &record.status {
                WeightStatus::Set { .. } => return None,
                WeightStatus::Failed { why } => return Some(format!("{record} failed: {why}")),
                _ => {}
            }
        }
        None
    }

    /// Whether a vector may have been sent, and is not known to be included or to have failed.
    pub fn is_in_doubt(&self) -> bool {
        self.entries.iter().any(|record| {
            matches!(
                record.status,
                WeightStatus::Journalled | WeightStatus::Submitted
            )
        })
    }

    /// Whether the chain should have settled a vector by now, or will at any block.
    pub fn awaits_outcome(&self, epoch: &EpochSchedule) -> bool {
        self.entries.iter().any(|record| match record.status {
            WeightStatus::Included { reveal_epoch, .. } => {
                reveal_epoch.is_none_or(|due| due <= epoch.index)
            }
            _ => false,
        })
    }

    /// It goes by block, since an upgrade may number epochs anew.
    pub fn has_sent_in(&self, epoch: &EpochSchedule) -> bool {
        self.entries
            .iter()
            .filter(|record| record.computed_at_block >= epoch.started_at)
            .any(|record| !matches!(record.status, WeightStatus::Failed { .. }))
    }

    /// The wait doubles with each vector in a row that the chain did not take. A restart does not
    /// shorten it.
    pub fn retry_from(&self) -> BlockNumber {
        let Some(newest) = self.entries.last() else {
            return BlockNumber(0);
        };
        let refused = self
            .entries
            .iter()
            .rev()
            .take_while(|record| record.included_at_block.is_none())
            .count();
        let wait = match refused {
            0 => 0,
            _ => LONGEST_BACK_OFF_BLOCKS.min(1 << refused.min(8)),
        };
        BlockNumber(newest.computed_at_block.0 + wait)
    }

    fn newest_included(&self) -> Option<&WeightRecord> {
        self.entries
            .iter()
            .rfind(|record| record.included_at_block.is_some())
    }

    /// Those that the newest vector's miners have now.
    pub fn newest_hotkeys(&self, swaps: &Swaps) -> Vec<Hotkey> {
        let Some(newest) = self.newest_included() else {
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
        self.newest_included()
            .filter(|newest| newest.included_at_block == block)
    }

    /// Fails the newest vector if it would pay a stranger, so that another is sent in its place.
    ///
    /// The chain zeroes a reused uid in the weights that it holds, but not in those that are still
    /// on their way or sealed. A second vector in the same epoch replaces those. `subnet` must have
    /// been asked for [`Self::newest_hotkeys`].
    ///
    /// That is too late for a uid that moves in about the last twelve blocks of an epoch, or
    /// between its end and the reveal. The newcomer then gets that share for one epoch.
    pub fn disown_if_a_uid_moved(
        &mut self,
        subnet: &Subnet,
        swaps: &Swaps,
    ) -> Result<(), LedgerError> {
        let Some(newest) = self.entries.last() else {
            return Ok(());
        };
        let is_replaceable = matches!(newest.status, WeightStatus::Included { .. })
            && newest.computed_at_block >= subnet.epoch.started_at;
        if !is_replaceable {
            return Ok(());
        }

        let moved = newest.weights.iter().find(|weight| {
            let hotkey = swaps.present_key_after(weight.hotkey, newest.computed_at_block);
            subnet.uids.get(&hotkey) != Some(&weight.uid)
        });
        match moved.map(|weight| weight.uid) {
            Some(uid) => self.advance_newest(WeightStatus::Failed {
                why: format!("uid {uid} changed hands on their way"),
            }),
            None => Ok(()),
        }
    }
}

/// The alarm's detail, while a use of the hotkey that the journal does not explain is recent.
pub(super) fn recent_foreign_use(last_sent: LastSent, head: BlockNumber) -> Option<String> {
    let block = last_sent.foreign?;
    let is_recent = head.since(block) < FOREIGN_ALARM_BLOCKS;
    is_recent
        .then(|| format!("the hotkey sent weights in block {block} that this node did not journal"))
}

/// The status of a vector that the chain took in `block`.
pub(super) fn included(subnet: &Subnet, block: BlockNumber) -> WeightStatus {
    let epoch = subnet.epoch;
    // The block may lie in the epoch before or after the one that was read.
    let is_in_the_next = block >= epoch.next_start();
    let is_in_the_last = block < epoch.started_at;
    let index = (epoch.index + u64::from(is_in_the_next)).saturating_sub(u64::from(is_in_the_last));

    WeightStatus::Included {
        block,
        reveal_epoch: subnet.commit_reveal.then_some(index + epoch.reveal_period),
    }
}

/// For a vector whose fate the node did not learn, because it stopped or lost every endpoint:
/// included, failed, or `None` while it may still land.
fn status_after_doubt(
    record: &WeightRecord,
    subnet: &Subnet,
    validator: &Validator,
) -> Option<WeightStatus> {
    if let Some(block) = validator.last_sent {
        let is_in_time = (1..=IN_DOUBT_BLOCKS).contains(&block.since(record.computed_at_block));
        // Sealed weights cannot be compared yet.
        if is_in_time && (subnet.commit_reveal || shows(validator, record)) {
            return Some(included(subnet, block));
        }
    }
    let is_too_late = subnet.epoch.head.since(record.computed_at_block) > IN_DOUBT_BLOCKS;
    is_too_late.then(|| failed("they were never included"))
}

/// Weights that are not timelocked are in the chain's storage as soon as they are included.
fn status_in_the_clear(
    record: &WeightRecord,
    validator: &Validator,
    head: BlockNumber,
) -> WeightStatus {
    if shows(validator, record) {
        WeightStatus::Set {
            block: head,
            revealed_at: None,
        }
    } else {
        failed("the chain shows other weights")
    }
}

fn failed(why: &str) -> WeightStatus {
    WeightStatus::Failed { why: why.into() }
}

/// Whether the validator's weights on chain are this vector.
fn shows(validator: &Validator, record: &WeightRecord) -> bool {
    if validator.weights.len() != record.weights.len() {
        return false;
    }
    let mut side_by_side = validator.weights.iter().zip(&record.weights);
    // The chain zeroes the weight of a uid that changes hands.
    side_by_side.all(|(&(uid, value), sent)| uid == sent.uid && (value == sent.value || value == 0))
}

fn log_status(record: &WeightRecord) {
    let mechanism = record.mechanism;
    let epoch = record.epoch;
    match &record.status {
        WeightStatus::Set { .. } => {
            let pairs = record.pairs();
            tracing::info!(mechanism, epoch, "{record} are on chain: {pairs:?}");
        }
        WeightStatus::Failed { why } => tracing::warn!(mechanism, epoch, "{record} failed: {why}"),
        status => tracing::debug!(mechanism, epoch, "{record}: {status:?}"),
    }
}
