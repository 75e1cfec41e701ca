//! Reads a campaign's queue from the ledger, and does what the schedule asks as far as that takes
//! only a write: it ends rounds, rejects the banned and opens rounds.

use scrutineer_config::Campaign;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::schedule::{Banned, Duty, Queue, Task};
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_protocol::swaps::Swaps;

use super::driven::{Driven, DrivenLock, InHand};
use super::spans::submission_span;
use super::{ending, opening};
use crate::daemon::shared::{Campaigns, ChainTip, Records};

/// A task that needs the host.
pub(super) enum Work<'a> {
    Build(Box<Submission>),
    Drive(Box<Round>, InHand<'a>),
}

pub(super) struct Scheduler<'a> {
    pub records: &'a Records,
    pub campaigns: &'a Campaigns,
    pub tip: &'a ChainTip,
    pub driven: &'a Driven,
    pub duty: Duty,
    pub campaign: &'a Campaign,
}

impl<'a> Scheduler<'a> {
    /// Neither needs the host, so neither waits for it. `open` are the campaign's open submissions,
    /// which may be a moment old. Returns the queue that is left.
    pub fn end_rounds_and_reject_the_banned(
        &self,
        open: Vec<Submission>,
    ) -> anyhow::Result<Queue<'a>> {
        let lock = self.driven.lock();
        let running = self.end_rounds(&lock)?;

        let mut queue = self.read_queue(&lock, open, running)?;
        if let Task::RejectAsBanned(banned) = queue.next_task() {
            self.reject(banned, &mut queue)?;
        }
        Ok(queue)
    }

    /// For a worker whose host is ready. A new round is only opened here, and the next worker that
    /// has a slot drives it.
    pub fn take(&self, is_turn_of_the_troubled: bool) -> anyhow::Result<Option<Work<'a>>> {
        let lock = self.driven.lock();
        let running = self.end_rounds(&lock)?;

        // Read afresh: the wait for a slot may have been long, and a round that ends sends entries
        // back.
        let mut open = self.records.ledger.open_submissions()?;
        open.retain(|submission| submission.campaign == self.campaign.id);
        let mut queue = self.read_queue(&lock, open, running)?;
        queue.is_turn_of_the_troubled = is_turn_of_the_troubled;

        loop {
            match queue.next_task() {
                Task::RejectAsBanned(banned) => self.reject(banned, &mut queue)?,
                Task::Nothing => return Ok(None),
                Task::Build(submission) => return Ok(Some(Work::Build(submission))),
                Task::OpenRound(challengers) => {
                    let id = self.campaign.id;
                    opening::open(self.records, self.campaigns, self.tip, id, challengers)?;
                    return Ok(None);
                }
                Task::DriveRound(round) => {
                    let in_hand = lock.take_in_hand(&round);
                    return Ok(Some(Work::Drive(round, in_hand)));
                }
            }
        }
    }

    /// Returns the rounds that still run. A worker that only builds leaves rounds alone.
    fn end_rounds(&self, lock: &DrivenLock<'_>) -> anyhow::Result<Vec<Round>> {
        if !self.duty.has_rounds() {
            return Ok(Vec::new());
        }
        ending::end_in_turn(self.records, self.campaigns, self.campaign, lock)
    }

    fn read_queue(
        &self,
        lock: &DrivenLock<'_>,
        open: Vec<Submission>,
        running: Vec<Round>,
    ) -> Result<Queue<'a>, LedgerError> {
        // The schedule needs them only to follow a ban, and this is read at every change.
        let swaps = if self.campaign.bans.is_empty() {
            Swaps::default()
        } else {
            self.records.ledger.swaps()?
        };
        Ok(Queue {
            campaign: self.campaign,
            duty: self.duty,
            open,
            running,
            driven: lock.ordinals(self.campaign.id),
            swaps,
            tip: self.tip.now().taken.map(|(block, _)| block),
            is_turn_of_the_troubled: false,
        })
    }

    /// Also takes them out of `queue`.
    fn reject(&self, all_banned: Vec<Banned>, queue: &mut Queue<'_>) -> Result<(), LedgerError> {
        for banned in all_banned {
            let mut submission = banned.submission;
            let _span = submission_span(submission.id).entered();
            queue.open.retain(|other| other.id != submission.id);

            // Another slot may have seated it since it was read.
            let stored = self.records.ledger.submission(submission.id)?;
            if stored.log().count() == submission.log().count() {
                let rejected = Event::Rejected(banned.rejection);
                self.records.advance(&mut submission, [rejected])?;
            }
        }
        Ok(())
    }
}
