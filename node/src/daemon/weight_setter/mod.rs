//! Sets each mechanism's weights once in every epoch. A vector is journalled, then signed, and
//! counts as set only when it has been read back from the chain.
//!
//! This file decides when to look at a mechanism, and raises the alarms. [`look`] is one such look.

pub(super) mod backlog;
mod consensus_watch;
mod earnings;
mod journal;
mod look;
mod no_seat;

use std::collections::BTreeMap;
use std::time::Duration;

use consensus_watch::ConsensusWatch;
pub(crate) use earnings::NoBurn;
pub(super) use journal::IN_DOUBT_BLOCKS;
use look::Findings;
pub(super) use look::VectorSender;
use scrutineer_config::BlockNumber;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;

use super::shared::ChainTip;
use super::worker::{Activity, Wake, Worker};

const ERRORS_BEFORE_AN_ALARM: u32 = 3;
const LONGEST_PAUSE_BEFORE_A_DUE_LOOK: Duration = Duration::from_millis(500);

pub(super) struct WeightSetter {
    sender: VectorSender,
    consensus_watch: ConsensusWatch,
    tip: ChainTip,
    block_time: Duration,
    /// By mechanism.
    watches: BTreeMap<u8, Watch>,
    /// The newest reveal of the validator's weights that it knows of.
    last_reveal: Option<BlockNumber>,
}

/// What is remembered of one mechanism between two looks.
#[derive(Default)]
struct Watch {
    next_look: BlockNumber,
    errors_in_a_row: u32,
    findings: Findings,
}

impl Worker for WeightSetter {
    const JOB: &str = "set weights";
    const HAS_ITS_OWN_ALARM: bool = true;

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let head = self.tip.head();
        let last_reveal = self.sender.records.ledger.last_reveal()?;
        if head == BlockNumber(0) {
            return Ok(Activity::Idle);
        }
        // A reveal is read back at once, whenever the next look was due.
        let has_a_new_reveal = last_reveal != self.last_reveal;
        self.last_reveal = last_reveal;

        // A mechanism that no campaign pays in any more must not keep its alarm standing.
        let mechanisms = self.sender.campaigns.mechanisms();
        self.watches
            .retain(|mechanism, _| mechanisms.contains(mechanism));

        // One mechanism's error does not keep the others from their look.
        let mut last_error = None;
        for &mechanism in &mechanisms {
            let watch = self.watches.entry(mechanism).or_default();
            if head < watch.next_look && !has_a_new_reveal {
                continue;
            }
            match self.sender.look(mechanism, &mut watch.findings).await {
                Ok(next_look) => watch.note_success(next_look),
                Err(error) => {
                    watch.note_error(&error);
                    last_error = Some(error);
                }
            }
        }

        self.update_alarms(last_error.is_none())?;
        if let Some(error) = last_error {
            return Err(error);
        }

        // A vector comes first.
        if !self.is_a_look_due() {
            self.consensus_watch.read_if_due(head, &mechanisms).await;
        }
        Ok(Activity::Idle)
    }

    /// A look falls due when the head moves, which is a change. But a look can also ask to be
    /// repeated in the same block, and then no change need follow.
    fn wake(&self) -> Wake {
        if self.is_a_look_due() {
            Wake::After(LONGEST_PAUSE_BEFORE_A_DUE_LOOK.min(self.block_time / 2))
        } else {
            Wake::OnChange
        }
    }
}

impl WeightSetter {
    pub fn new(sender: VectorSender, tip: ChainTip, block_time: Duration) -> Self {
        let consensus_watch = ConsensusWatch {
            records: sender.records.clone(),
            alarms: sender.alarms.clone(),
            chain: sender.chain.clone(),
            next_read: BlockNumber(0),
        };
        Self {
            sender,
            consensus_watch,
            tip,
            block_time,
            watches: BTreeMap::new(),
            last_reveal: None,
        }
    }

    fn is_a_look_due(&self) -> bool {
        let head = self.tip.head();
        let mechanisms = self.sender.campaigns.mechanisms();
        self.watches
            .iter()
            .any(|(mechanism, watch)| mechanisms.contains(mechanism) && watch.next_look <= head)
    }

    fn update_alarms(&self, has_read_the_chain: bool) -> Result<(), LedgerError> {
        let alarms = &self.sender.alarms;
        let findings: Vec<_> = self.watches.values().map(|watch| &watch.findings).collect();
        let trouble = findings.iter().find_map(|found| found.trouble.clone());
        let foreign_use = findings.iter().find_map(|found| found.foreign_use.clone());

        // After a restart, an alarm stands until the chain has been read.
        if has_read_the_chain || trouble.is_some() {
            alarms.set(AlarmKind::WeightsNotSet, trouble)?;
        }
        if has_read_the_chain {
            alarms.set(AlarmKind::ForeignWeights, foreign_use)?;
        }
        Ok(())
    }
}

impl Watch {
    fn note_success(&mut self, next_look: BlockNumber) {
        self.next_look = next_look;
        self.errors_in_a_row = 0;
    }

    fn note_error(&mut self, error: &anyhow::Error) {
        // The supervisor tries the step again after a pause, and the look must be due then.
        self.next_look = BlockNumber(0);
        self.errors_in_a_row += 1;
        if self.errors_in_a_row >= ERRORS_BEFORE_AN_ALARM {
            self.findings.trouble = Some(format!("{error:#}"));
        }
    }
}
