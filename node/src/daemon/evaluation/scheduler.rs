//! Reads a campaign's queue from the ledger, and does what the schedule asks as far as that takes
//! only a write: it ends rounds, dismisses submissions and opens rounds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use scrutineer_chain::BlockHash;
use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::panel::Alignment;
use scrutineer_protocol::placement::Stacking;
use scrutineer_protocol::retimings::NextRetiming;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::schedule::{Dismissal, Duty, Queue, Task};
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::swaps::Swaps;

use super::driven::{Driven, DrivenLock, InHand};
use super::ending;
use super::opening::{self, Opening};
use super::outlook::Outlook;
use super::spans::submission_span;
use crate::daemon::next_retiming;
use crate::daemon::shared::{Campaigns, ChainTip, Records};

/// What a campaign wants of a worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    Work,
    /// A retiming, but only if no campaign has other work. `overdue_at` is `None` for a credit that
    /// has settled.
    AnIdleHost {
        overdue_at: Option<BlockNumber>,
    },
}

/// A task that needs the host.
pub(super) enum Work<'a> {
    Build(Box<Submission>),
    /// Read the hash of its seed block, and give that to [`Scheduler::open`].
    Open(Opening),
    Drive(Box<Round>, InHand<'a>),
}

pub(super) struct Scheduler<'a> {
    pub records: &'a Records,
    pub campaigns: &'a Campaigns,
    pub tip: &'a ChainTip,
    pub driven: &'a Driven,
    pub duty: Duty,
    pub validator: Hotkey,
    pub campaign: &'a Arc<Campaign>,
    /// The operator's limit on retimings.
    pub starts_per_day: Option<u32>,
    pub are_retimings_resting: bool,
    /// Even before a retiming that is owed.
    pub races_go_first: bool,
    pub is_turn_of_the_troubled: bool,
    pub is_host_idle: bool,
}

impl<'a> Scheduler<'a> {
    /// Also ends rounds and dismisses submissions, since neither need wait for the host. `open` are
    /// the campaign's open submissions, which may be a moment old.
    pub fn tidy_and_find_the_need(&self, open: Vec<Submission>) -> anyhow::Result<Need> {
        let mut lock = self.driven.lock();
        if open.is_empty() && self.can_only_a_submission_bring_work(&mut lock) {
            return Ok(Need::Nothing);
        }

        let running = self.end_rounds(&mut lock)?;
        let mut queue = self.read_queue(&mut lock, open, running)?;
        self.dismiss(&mut queue)?;
        if self.has_work(&queue)? {
            return Ok(Need::Work);
        }

        let Some(NextRetiming { overdue_at, .. }) = queue.retiming else {
            return Ok(Need::Nothing);
        };
        queue.is_host_idle = true;
        if self.has_work(&queue)? {
            return Ok(Need::AnIdleHost { overdue_at });
        }
        Ok(Need::Nothing)
    }

    /// For a worker whose host is ready.
    pub fn take(&self) -> anyhow::Result<Option<Work<'a>>> {
        let mut lock = self.driven.lock();
        let queue = self.fresh_queue(&mut lock)?;
        match queue.next_task() {
            Task::Build(submission) => Ok(Some(Work::Build(submission))),
            Task::DriveRound(round) => {
                let in_hand = lock.take_in_hand(&round);
                Ok(Some(Work::Drive(round, in_hand)))
            }
            task => Ok(self.opening(&queue, task)?.map(Work::Open)),
        }
    }

    /// Opens the round that is due now, if `seed_block` is its seed, and returns whether it did.
    /// The next worker that has a slot drives it.
    pub fn open(&self, seed_block: BlockNumber, seed_hash: BlockHash) -> anyhow::Result<bool> {
        // This manifest may be hours old, so the one in force is used.
        let Some(in_force) = self.campaigns.get(self.campaign.id) else {
            return Ok(false);
        };
        let scheduler = Scheduler {
            campaign: &in_force,
            ..*self
        };

        // Anything may have changed while the chain was asked.
        let mut lock = self.driven.lock();
        let queue = scheduler.fresh_queue(&mut lock)?;
        let due = scheduler.opening(&queue, queue.next_task())?;
        let Some(due) = due.filter(|due| due.seed_block() == seed_block) else {
            return Ok(false);
        };

        lock.forget_the_outlook(in_force.id);
        opening::open(self.records, &in_force, due, seed_hash, self.validator)?;
        Ok(true)
    }

    /// It reads nothing, and says no where it does not know.
    fn can_only_a_submission_bring_work(&self, lock: &mut DrivenLock<'_>) -> bool {
        if !self.duty.has_rounds() {
            return true;
        }
        let outlook = lock.outlooks().get(self.campaign);
        let (Some(outlook), Some(tip)) = (outlook, self.taken_in()) else {
            return false;
        };
        !outlook.has_running_rounds && !outlook.is_a_retiming_due(tip)
    }

    fn has_work(&self, queue: &Queue<'_>) -> Result<bool, LedgerError> {
        match queue.next_task() {
            Task::Nothing => Ok(false),
            task @ (Task::OpenRace(_) | Task::OpenRetiming(_)) => {
                Ok(self.opening(queue, task)?.is_some())
            }
            _ => Ok(true),
        }
    }

    fn opening(&self, queue: &Queue<'_>, task: Task) -> Result<Option<Opening>, LedgerError> {
        let Some(tip) = queue.tip else {
            return Ok(None);
        };
        Opening::of(&self.records.ledger, self.campaign, tip, task)
    }

    fn taken_in(&self) -> Option<BlockNumber> {
        self.tip.now().taken.map(|(block, _)| block)
    }

    /// Returns the rounds that still run. A worker that only builds leaves rounds alone.
    fn end_rounds(&self, lock: &mut DrivenLock<'_>) -> anyhow::Result<Vec<Round>> {
        if !self.duty.has_rounds() {
            return Ok(Vec::new());
        }
        ending::end_in_turn(self.records, self.campaigns, self.campaign, lock)
    }

    /// The queue with all that decides who goes first, and with nobody in line who must be dismissed.
    fn fresh_queue(&self, lock: &mut DrivenLock<'_>) -> anyhow::Result<Queue<'a>> {
        let running = self.end_rounds(lock)?;

        // Read afresh: the wait for a slot may have been long, and a round that ends sends entries
        // back.
        let mut open = self.records.ledger.open_submissions()?;
        open.retain(|submission| submission.campaign == self.campaign.id);
        let mut queue = self.read_queue(lock, open, running)?;
        self.dismiss(&mut queue)?;

        if queue.open.len() > self.campaign.round.max_challengers as usize {
            queue.last_turns = self.records.ledger.last_turns(self.campaign.id)?;
        }
        Ok(queue)
    }

    /// It leaves out the owners' last turns, which decide who goes on, but not whether anyone does.
    fn read_queue(
        &self,
        lock: &mut DrivenLock<'_>,
        open: Vec<Submission>,
        running: Vec<Round>,
    ) -> Result<Queue<'a>, LedgerError> {
        // The schedule needs them only to follow a ban, and this is read at every change.
        let swaps = if self.campaign.bans.is_empty() {
            Swaps::default()
        } else {
            self.records.ledger.swaps()?
        };

        let tip = self.taken_in();
        let retiming = match tip {
            Some(tip) if self.duty.has_rounds() => self.retiming_if_due(lock, &running, tip)?,
            _ => None,
        };
        let mut queue = Queue {
            campaign: Arc::as_ref(self.campaign),
            duty: self.duty,
            open,
            running,
            driven: lock.ordinals(self.campaign.id),
            swaps,
            tip,
            is_turn_of_the_troubled: self.is_turn_of_the_troubled,
            last_turns: BTreeMap::new(),
            retiming: retiming.and_then(|next| self.as_the_host_allows(next)),
            is_host_idle: self.is_host_idle,
            decided: BTreeSet::new(),
            may_begin_work: !lock.is_out_of_line(self.campaign.id),
            stacking: None,
        };
        self.heed_the_panel(&mut queue)?;
        if self.campaign.emission.stacks && !queue.open.is_empty() {
            self.heed_the_tree(&mut queue)?;
        }
        Ok(queue)
    }

    fn heed_the_panel(&self, queue: &mut Queue<'_>) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        let Some(panel) = ledger.panel(self.campaign)? else {
            // It does not yet know a listed panel's leader, or what that has decided.
            queue.may_begin_work &= self.campaign.panels.is_empty();
            return Ok(());
        };

        let seat = panel.seating.seat_of(self.validator, &ledger.swaps()?);
        queue.may_begin_work &= panel.lets_race(seat);
        if self.campaign.emission.stacks {
            // A retiming is published in full, and the winners beneath could spell out a patch that
            // is still private.
            let is_public = |next: &NextRetiming| !panel.is_a_secret_winner(next.retiming.winner);
            queue.retiming = queue.retiming.filter(is_public);
        }
        for submission in &queue.open {
            if ledger.is_decided(self.campaign.id, &panel, submission.id)? {
                queue.decided.insert(submission.id);
            }
        }
        Ok(())
    }

    /// The panel is read after the open submissions, so it has every winner that one is written on.
    fn heed_the_tree(&self, queue: &mut Queue<'_>) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        let campaign = queue.campaign;
        let standing = ledger.standing(campaign.id)?;
        let tip = queue.tip.unwrap_or_default();
        let mut stacking = Stacking {
            placed: ledger.placed(campaign, &queue.open)?,
            is_the_panels_tree: true,
            holds_races: standing.holds_races(campaign, &queue.swaps, tip),
        };

        if let Some(panel) = ledger.panel(campaign)?.filter(|it| it.founding.is_some()) {
            let own = ledger.own_work(campaign, &panel)?;
            let is_in_line = Alignment::due(campaign.id, &panel, &own).is_none();
            queue.may_begin_work &= is_in_line;
            stacking.is_the_panels_tree = is_in_line && own.provisional_winners().is_empty();
        }
        queue.stacking = Some(stacking);
        Ok(())
    }

    /// It reads the standing only if a retiming may be due, and remembers when one next is.
    fn retiming_if_due(
        &self,
        lock: &mut DrivenLock<'_>,
        running: &[Round],
        tip: BlockNumber,
    ) -> Result<Option<NextRetiming>, LedgerError> {
        let campaign = self.campaign;
        let known = lock.outlooks().get(campaign);
        if known.is_some_and(|outlook| !outlook.is_a_retiming_due(tip)) {
            return Ok(None);
        }

        let is_one_running = running.iter().any(|it| it.entrants.purpose.is_retiming());
        let next = if is_one_running {
            None
        } else {
            next_retiming::read(&self.records.ledger, campaign, tip, self.starts_per_day)?
        };

        let outlook = Outlook {
            has_running_rounds: !running.is_empty(),
            retiming_due_at: next.map(|next| next.due_at),
        };
        lock.outlooks().set(campaign, outlook);
        Ok(next.filter(|next| next.due_at <= tip))
    }

    fn as_the_host_allows(&self, mut next: NextRetiming) -> Option<NextRetiming> {
        next.is_owed &= !self.races_go_first;
        (!self.are_retimings_resting).then_some(next)
    }

    /// Also takes them out of `queue`.
    fn dismiss(&self, queue: &mut Queue<'_>) -> Result<(), LedgerError> {
        while let Task::Dismiss(dismissals) = queue.next_task() {
            for dismissal in dismissals {
                queue
                    .open
                    .retain(|other| other.id != dismissal.submission.id);
                self.write(dismissal)?;
            }
        }
        Ok(())
    }

    fn write(&self, dismissal: Dismissal) -> Result<(), LedgerError> {
        let mut submission = dismissal.submission;
        let _span = submission_span(submission.id).entered();

        // Another slot may have seated it since it was read.
        let stored = self.records.ledger.submission(submission.id)?;
        if stored.log().count() != submission.log().count() {
            return Ok(());
        }
        self.records.advance(&mut submission, [dismissal.event])
    }
}
