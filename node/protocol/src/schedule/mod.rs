//! Decides what a campaign needs next: a slot for a round that is open, a new round, a build,
//! or a retiming.
//!
//! The daemon reads a [`Queue`] from its ledger, asks it for the next [`Task`], and does that.
//! [`crate::forecast`] follows the same order, so a change here needs one there.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{Account, BlockNumber, Campaign, SubmissionId};
use scrutineer_report::{Failure, Reason};
use scrutineer_weights::{Challenger, Retiming};

use crate::placement::Stacking;
use crate::retimings::NextRetiming;
use crate::round::{Phase, Round};
use crate::submission::{Event, Submission};
use crate::swaps::Swaps;

/// After this many setbacks a submission is **troubled**. It then runs alone, taking turns with
/// ordinary work, so that it stalls nobody.
const SETBACKS_BEFORE_RUNNING_ALONE: usize = 3;

/// Which of a campaign's work a worker does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    Both,
    Builds,
    Rounds,
}

impl Duty {
    pub fn has_builds(self) -> bool {
        self != Self::Rounds
    }

    pub fn has_rounds(self) -> bool {
        self != Self::Builds
    }
}

#[derive(Debug, PartialEq)]
pub enum Task {
    /// Run the starts that this round has left.
    DriveRound(Box<Round>),
    /// Their turn has come, but their miners are banned, they have no tree to race on, or the panel
    /// has decided without this node. End them, and ask again without them.
    Dismiss(Vec<Dismissal>),
    /// Where gains stack, one that is built may need [placing](crate::placement) again.
    Build(Box<Submission>),
    /// With these challengers, in chain order.
    OpenRace(Vec<Challenger>),
    OpenRetiming(Retiming),
    Nothing,
}

#[derive(Debug, PartialEq)]
pub struct Dismissal {
    pub submission: Submission,
    pub event: Event,
}

/// All that decides what one worker does next for one campaign.
pub struct Queue<'a> {
    pub campaign: &'a Campaign,
    pub duty: Duty,
    /// The campaign's submissions that are not settled, in chain order.
    pub open: Vec<Submission>,
    /// Its rounds that have not ended, oldest first.
    pub running: Vec<Round>,
    /// The ordinals of those that a worker is driving.
    pub driven: BTreeSet<u64>,
    pub swaps: Swaps,
    /// The newest block that has been taken in.
    pub tip: Option<BlockNumber>,
    /// Whether a troubled submission goes before ordinary work.
    pub is_turn_of_the_troubled: bool,
    /// The newest round in which each owner had a challenger. It matters only where more wait than
    /// a round seats.
    pub last_turns: BTreeMap<Account, u64>,
    pub retiming: Option<NextRetiming>,
    /// Whether no campaign has other work for this worker.
    pub is_host_idle: bool,
    /// Those of `open` on which the panel has its verdict.
    pub decided: BTreeSet<SubmissionId>,
    /// False where the node has no seat, or must first come in line with the panel. It then only
    /// finishes its running rounds.
    pub may_begin_work: bool,
    /// `None` where gains do not stack.
    pub stacking: Option<Stacking>,
}

/// The submissions that could go on now, each line in the order of their turns.
#[derive(Default)]
struct Lines<'a> {
    dismissed: Vec<Dismissal>,
    troubled: Vec<&'a Submission>,
    for_a_round: Vec<&'a Submission>,
    for_a_build: Vec<&'a Submission>,
}

impl Queue<'_> {
    pub fn next_task(&self) -> Task {
        if let Some(round) = self.round_without_a_driver() {
            return Task::DriveRound(Box::new(round.clone()));
        }
        let Some(tip) = self.tip else {
            return Task::Nothing;
        };

        let lines = self.line_up(tip);
        if !lines.dismissed.is_empty() {
            return Task::Dismiss(lines.dismissed);
        }
        if !self.may_begin_work {
            return Task::Nothing;
        }

        let ordinary = self.ordinary_task(&lines, tip);
        let alone = self.task_of_the_troubled(&lines.troubled);
        let task = if self.is_turn_of_the_troubled {
            alone.or(ordinary)
        } else {
            ordinary.or(alone)
        };
        match self.retiming_in_place_of(task.as_ref(), tip) {
            Some(retiming) => Task::OpenRetiming(retiming),
            None => task.unwrap_or(Task::Nothing),
        }
    }

    /// Retimings use idle slots. They also get their share under a standing queue, so that a cheat
    /// cannot hide behind one.
    fn retiming_in_place_of(&self, task: Option<&Task>, tip: BlockNumber) -> Option<Retiming> {
        let next = self.retiming?;
        let mut running = self.running.iter();
        let is_one_running = running.any(|round| round.entrants.purpose.is_retiming());
        if !self.duty.has_rounds() || is_one_running || tip < next.due_at {
            return None;
        }

        let is_overdue = next.overdue_at.is_some_and(|block| block <= tip);
        let has_its_turn = match task {
            Some(Task::OpenRace(_)) => next.is_owed,
            // Builds earn a retiming no share, and may go on for ever.
            Some(_) => is_overdue,
            None => self.is_host_idle || is_overdue,
        };
        has_its_turn.then_some(next.retiming)
    }

    fn round_without_a_driver(&self) -> Option<&Round> {
        if !self.duty.has_rounds() {
            return None;
        }
        self.running.iter().find(|round| {
            round.phase != Phase::AwaitingItsTurn && !self.driven.contains(&round.ordinal)
        })
    }

    fn line_up(&self, tip: BlockNumber) -> Lines<'_> {
        let mut lines = Lines::default();
        for submission in self.ready_to_go_on(tip) {
            if let Some(event) = self.dismissal_of(submission, tip) {
                let submission = submission.clone();
                lines.dismissed.push(Dismissal { submission, event });
            } else if self.awaits_its_tree(submission) {
                continue;
            } else if is_troubled(submission) {
                lines.troubled.push(submission);
            } else if is_built(submission) {
                lines.for_a_round.push(submission);
            } else {
                lines.for_a_build.push(submission);
            }
        }
        if self.duty.has_builds() {
            let to_place = self.open.iter().filter(|it| self.needs_placing(it));
            lines.for_a_build.splice(..0, to_place);
        }
        for line in [&mut lines.for_a_round, &mut lines.for_a_build] {
            put_in_turns(self.campaign, &self.open, &self.last_turns, line);
        }
        lines
    }

    /// Whether it is built, but for another tree than the leader's present one.
    fn needs_placing(&self, submission: &Submission) -> bool {
        let is_unplaced = |stacking: &Stacking| !stacking.placed.contains_key(&submission.id);
        is_built(submission)
            && self.stacking.as_ref().is_some_and(is_unplaced)
            && !self.decided.contains(&submission.id)
    }

    /// Whether it has no tree to race on. It waits to be rejected, and holds up nobody.
    fn is_refused(&self, submission: &Submission) -> bool {
        let stacking = self.stacking.as_ref();
        stacking.is_some_and(|it| it.refusal_of(submission.id).is_some())
    }

    fn awaits_its_tree(&self, submission: &Submission) -> bool {
        let are_races_held = self.stacking.as_ref().is_some_and(|it| it.holds_races);
        self.is_refused(submission)
            || self.needs_placing(submission)
            || (is_built(submission) && are_races_held)
    }

    /// Those that have their bytes and have yet to race, oldest first. A later patch could be a
    /// copy of one, so it must not take the lead before them.
    fn unraced(&self) -> impl Iterator<Item = SubmissionId> {
        let unraced = self.open.iter().filter(|entry| {
            let is_verified = entry.has_reached(|event| matches!(event, Event::Verified { .. }));
            let is_to_race = is_verified && !is_troubled(entry) && !self.is_refused(entry);
            is_to_race && last_round(entry).is_none()
        });
        unraced.map(|entry| entry.id)
    }

    fn race_of(&self, entries: &[&Submission]) -> Task {
        let seated = BTreeMap::from_iter(entries.iter().map(|entry| (entry.id, *entry)));
        let deferred = self
            .open
            .iter()
            .filter(|entry| is_built(entry) && was_deferred(entry) && !is_troubled(entry))
            .filter(|entry| !self.is_refused(entry));
        let waiting = self.unraced().chain(deferred.map(|entry| entry.id));
        let first_left_out = waiting.filter(|id| !seated.contains_key(id)).min();
        let challengers = seated.values().map(|entry| {
            let mut challenger = Challenger::new(entry.id);
            challenger.waits_for = first_left_out.filter(|earlier| *earlier < entry.id);
            challenger.is_troubled = is_troubled(entry);
            challenger.footing = self
                .stacking
                .as_ref()
                .and_then(|it| it.footing_of(entry.id));
            challenger
        });
        Task::OpenRace(challengers.collect())
    }

    /// Those whose next step is this worker's, and waits for nothing else.
    fn ready_to_go_on(&self, tip: BlockNumber) -> Vec<&Submission> {
        let seated: BTreeSet<SubmissionId> =
            self.running.iter().flat_map(Round::entrant_ids).collect();

        let first_unraced = self.unraced().next();

        let mut ready = Vec::new();
        let mut awaits_earlier_bytes = false;
        for submission in &self.open {
            let is_ready = match submission.last() {
                // Until its bytes arrive, any later patch could be a copy of it. Those wait, but
                // only for so long.
                Event::Committed { .. } | Event::PickedUp { .. } | Event::Fetched { .. } => {
                    let has_given_way = submission.fetch_wait.has_given_way(&self.campaign.intake);
                    awaits_earlier_bytes |= !has_given_way;
                    false
                }
                Event::Verified { .. } => self.duty.has_builds() && !awaits_earlier_bytes,
                Event::Building {} | Event::InfraFailed(_) => self.duty.has_builds(),
                Event::BenchQueued {} => {
                    // A round that has sent it back keeps it until that round ends.
                    let is_free = !seated.contains(&submission.id);
                    // A round's seed must come after every entry's commitment.
                    let is_before_the_seed = submission.id.block < tip;
                    // It would only be sent back again.
                    let must_wait = was_deferred(submission)
                        && first_unraced.is_some_and(|first| first < submission.id);
                    self.duty.has_rounds() && is_free && is_before_the_seed && !must_wait
                }
                _ => false,
            };
            if is_ready {
                ready.push(submission);
            }
        }
        ready
    }

    fn dismissal_of(&self, submission: &Submission, tip: BlockNumber) -> Option<Event> {
        let Submission { hotkey, id, .. } = *submission;
        if self.decided.contains(&id) {
            return Some(Event::Decided {});
        }
        let final_tree = self.stacking.as_ref().filter(|it| it.is_the_panels_tree);
        if let Some(refusal) = final_tree.and_then(|it| it.refusal_of(id)) {
            return Some(Event::Rejected(refusal.clone()));
        }
        let ban = self.swaps.ban_on_author(self.campaign, hotkey, id, tip)?;
        let rejection = Failure::new(Reason::HotkeyBanned, &ban.reason);
        Some(Event::Rejected(rejection))
    }

    fn ordinary_task(&self, lines: &Lines<'_>, tip: BlockNumber) -> Option<Task> {
        let rules = &self.campaign.round;
        let seats = rules.max_challengers as usize;
        let challengers = &lines.for_a_round[..lines.for_a_round.len().min(seats)];

        let is_full = challengers.len() == seats;
        let is_overdue = challengers
            .iter()
            .any(|entry| tip.since(entry.id.block) >= rules.longest_wait_blocks);

        // Building first fills the round, but only until it is full or overdue.
        if !is_full
            && !is_overdue
            && let Some(&submission) = lines.for_a_build.first()
        {
            return Some(Task::Build(Box::new(submission.clone())));
        }

        let has_its_cohort = challengers.len() >= rules.cohort as usize;
        // One that is sent back has waited for its cohort already.
        let has_one_sent_back = challengers.iter().any(|entry| last_round(entry).is_some());
        let is_due = is_overdue || has_its_cohort || has_one_sent_back;
        is_due.then(|| self.race_of(challengers))
    }

    /// The one with the fewest setbacks decides whether that is a build or a round.
    fn task_of_the_troubled(&self, troubled: &[&Submission]) -> Option<Task> {
        let troubled = troubled.iter().copied();
        let least_troubled = troubled.clone().min_by_key(|entry| setbacks(entry))?;
        if !is_built(least_troubled) {
            return Some(Task::Build(Box::new(least_troubled.clone())));
        }

        // Rounds go in rotation. A winner that is deferred gains no setback, and would otherwise
        // keep out the one that it waits for.
        let longest_waiting = troubled
            .filter(|entry| is_built(entry))
            .min_by_key(|entry| last_round(entry))?;
        Some(self.race_of(&[longest_waiting]))
    }
}

/// Where more wait than a round seats, owners take turns, so that nobody can buy the whole queue.
/// One that was sent back has had to wait already. `line` is a part of `open`.
pub(crate) fn put_in_turns(
    campaign: &Campaign,
    open: &[Submission],
    last_turns: &BTreeMap<Account, u64>,
    line: &mut [&Submission],
) {
    if open.len() <= campaign.round.max_challengers as usize {
        return;
    }
    let mut counts: BTreeMap<Account, usize> = BTreeMap::new();
    let mut own_ones_before = BTreeMap::new();
    for submission in open {
        let count = counts.entry(submission.owner()).or_default();
        own_ones_before.insert(submission.id, *count);
        *count += 1;
    }

    line.sort_by_cached_key(|entry| {
        let is_new = last_round(entry).is_none();
        let last_turn = last_turns.get(&entry.owner());
        let turn = is_new.then(|| (own_ones_before.get(&entry.id), last_turn));
        (turn, entry.id)
    });
}

fn is_troubled(submission: &Submission) -> bool {
    setbacks(submission) >= SETBACKS_BEFORE_RUNNING_ALONE
}

fn was_deferred(submission: &Submission) -> bool {
    let last_setback = submission.setbacks().last();
    last_setback.is_some_and(|failure| !is_a_fault(failure.reason))
}

fn is_built(submission: &Submission) -> bool {
    matches!(submission.last(), Event::BenchQueued {})
}

/// The ordinal of the newest round that it was assigned to.
fn last_round(submission: &Submission) -> Option<u64> {
    submission.ordinals().last()
}

/// How often a fault has sent it back.
pub fn setbacks(submission: &Submission) -> usize {
    submission
        .setbacks()
        .filter(|failure| is_a_fault(failure.reason) && failure.reason != Reason::Interrupted)
        .count()
}

/// A wait for its turn is none. Neither is a move to another tree, nor what a winner's code has done.
pub(crate) fn is_a_fault(setback: Reason) -> bool {
    !matches!(
        setback,
        Reason::Deferred | Reason::MergeFailed | Reason::NeedsRebase | Reason::LeaderFailing
    )
}

#[cfg(test)]
mod tests;
