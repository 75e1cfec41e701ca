//! Decides what a campaign needs next: a build, a new round, or a slot for a round that is open.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use scrutineer_config::{Campaign, CampaignId};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_report::{Failure, Reason};

use crate::daemon::Daemon;
use super::{ending, rounds};

/// After this many setbacks a submission runs alone, taking turns with ordinary rounds, so that it stalls nobody.
const SETBACKS_BEFORE_RUNNING_ALONE: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Duty {
    #[default]
    Both,
    Builds,
    Rounds,
}

/// The rounds that a worker has in hand. Rounds open and end only under its lock.
#[derive(Default)]
pub(super) struct Driven(Mutex<BTreeSet<(CampaignId, u64)>>);

impl Driven {
    pub fn lock(&self) -> MutexGuard<'_, BTreeSet<(CampaignId, u64)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// While it lives, no other worker takes its round.
pub(super) struct InHand<'a>(&'a Driven, (CampaignId, u64));

impl Drop for InHand<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

pub(super) enum Work<'a> {
    Build(Box<Submission>),
    Drive(Box<Round>, InHand<'a>),
}

enum Task {
    Build(Box<Submission>),
    NewRound(Vec<Submission>),
    RunningRound(Box<Round>),
}

pub(super) struct Queue<'a> {
    pub daemon: &'a Daemon,
    pub campaign: &'a Campaign,
    pub duty: Duty,
    pub is_turn_of_the_troubled: bool,
}

impl<'a> Queue<'a> {
    /// `open` are the campaign's open submissions, which may be a moment old.
    pub fn has_work(&self, open: Vec<Submission>) -> anyhow::Result<bool> {
        Ok(self
            .next_task(&self.daemon.driven.lock(), || Ok(open))?
            .is_some())
    }

    /// A new round is opened here, and the next worker that has a slot drives it.
    pub fn take(&self) -> anyhow::Result<Option<Work<'a>>> {
        let mut driven = self.daemon.driven.lock();
        Ok(
            match self.next_task(&driven, || self.daemon.ledger.open_submissions())? {
                None => None,
                Some(Task::Build(submission)) => Some(Work::Build(submission)),
                Some(Task::NewRound(challengers)) => {
                    rounds::open(self.daemon, self.campaign.id, challengers).map(|()| None)?
                }
                Some(Task::RunningRound(round)) => {
                    let key = (round.campaign, round.ordinal);
                    driven.insert(key);
                    Some(Work::Drive(round, InHand(&self.daemon.driven, key)))
                }
            },
        )
    }

    fn next_task(
        &self,
        driven: &BTreeSet<(CampaignId, u64)>,
        read_open: impl FnOnce() -> Result<Vec<Submission>, LedgerError>,
    ) -> anyhow::Result<Option<Task>> {
        let Self {
            daemon,
            campaign,
            duty,
            is_turn_of_the_troubled,
        } = *self;
        let running = if duty == Duty::Builds {
            Vec::new()
        } else {
            ending::end_in_turn(daemon, campaign)?
        };
        let seated = BTreeSet::from_iter(running.iter().flat_map(Round::entrant_ids));
        if let Some(round) = running
            .into_iter()
            .find(|it| !it.is_held && !driven.contains(&(it.campaign, it.ordinal)))
        {
            return Ok(Some(Task::RunningRound(round.into())));
        }
        let Some((taken, _)) = daemon.tip().taken else {
            return Ok(None);
        };
        let (mut to_build, mut queued, mut troubled) = (Vec::new(), Vec::new(), Vec::new());
        let mut awaits_earlier_bytes = false;
        for mut submission in read_open()?
            .into_iter()
            .filter(|open| open.campaign == campaign.id)
        {
            let queue = match submission.last() {
                // Until its bytes arrive, any later patch could be a copy of it. They wait, but only for so long.
                Event::Committed { .. } | Event::PickedUp { .. } | Event::Fetched { .. } => {
                    awaits_earlier_bytes |= !submission.fetch_wait.has_given_way(&campaign.intake);
                    continue;
                }
                Event::Verified { .. } if awaits_earlier_bytes => continue,
                Event::Verified { .. } | Event::Building {} | Event::InfraFailed(_)
                    if duty != Duty::Rounds =>
                {
                    &mut to_build
                }
                // A round that has sent it back keeps it until that round ends.
                _ if seated.contains(&submission.id) => continue,
                // The round's seed must come after every entry's commitment.
                Event::BenchQueued {} if submission.id.block < taken && duty != Duty::Builds => {
                    &mut queued
                }
                _ => continue,
            };
            if let Some(why) =
                daemon
                    .ledger
                    .ban_reason(campaign, submission.hotkey, submission.id, taken)?
            {
                // Another slot may have seated it since it was read.
                if daemon.ledger.submission(submission.id)?.log().count()
                    != submission.log().count()
                {
                    continue;
                }
                daemon.advance(
                    &mut submission,
                    [Event::Rejected(Failure::new(Reason::HotkeyBanned, why))],
                )?;
            } else if is_troubled(&submission) {
                troubled.push(submission);
            } else {
                queue.push(submission);
            }
        }

        let seats = campaign.round.max_challengers as usize;
        queued.truncate(seats);
        let is_overdue = queued.first().is_some_and(|oldest| {
            taken.since(oldest.id.block) >= campaign.round.longest_wait_blocks
        });
        // One that is sent back has waited for its cohort already.
        let is_sent_back = |entry: &Submission| {
            entry.has_reached(|event| matches!(event, Event::RoundAssigned { .. }))
        };
        let is_due = is_overdue
            || queued.len() >= campaign.round.cohort as usize
            || queued.iter().any(is_sent_back);

        // Building first fills the round, but only until it is full or overdue.
        let build = to_build
            .into_iter()
            .next()
            .filter(|_| queued.len() < seats && !is_overdue);
        let ordinary = build
            .map(|submission| Task::Build(submission.into()))
            .or(is_due.then_some(Task::NewRound(queued)));
        let alone = next_to_run_alone(troubled).map(|submission| match submission.last() {
            Event::BenchQueued {} => Task::NewRound(vec![submission]),
            _ => Task::Build(submission.into()),
        });
        Ok(if is_turn_of_the_troubled {
            alone.or(ordinary)
        } else {
            ordinary.or(alone)
        })
    }
}

fn next_to_run_alone(mut troubled: Vec<Submission>) -> Option<Submission> {
    let least_troubled = troubled.iter().min_by_key(|it| setbacks(it))?;
    if !matches!(least_troubled.last(), Event::BenchQueued {}) {
        return Some(least_troubled.clone());
    }
    // Rounds go in rotation. A winner that is deferred gains no setback, and would keep out the one that it waits for.
    troubled.retain(|it| matches!(it.last(), Event::BenchQueued {}));
    troubled.into_iter().min_by_key(|it| it.ordinals().last())
}

fn is_troubled(submission: &Submission) -> bool {
    setbacks(submission) >= SETBACKS_BEFORE_RUNNING_ALONE
}

pub(super) fn setbacks(submission: &Submission) -> usize {
    submission
        .setbacks()
        .filter(|failure| !matches!(failure.reason, Reason::Interrupted | Reason::Deferred))
        .count()
}
