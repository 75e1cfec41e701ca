//! Foresees when each waiting submission gets its score. It plays [the schedule](crate::schedule)
//! forward, with the times that builds and starts have lately taken.
//!
//! It knows nothing of later commitments, and takes it that nobody in the queue wins. Its times
//! are seconds from now.

mod line;

use std::collections::BTreeMap;
use std::time::Duration;

use line::Line;
use scrutineer_config::{Account, BlockNumber, Campaign, SubmissionId};

use crate::retiming_history::RetimingHistory;
use crate::retimings::{self, NextRetiming};
use crate::round::Round;
use crate::schedule::Duty;
use crate::standing::Standing;
use crate::submission::{Event, Submission};
use crate::swaps::Swaps;

/// What a validator has to work with.
#[derive(Debug, Clone, Copy)]
pub struct Host {
    /// How many rounds it runs side by side.
    pub slots: usize,
    /// Whether builds have a worker of their own.
    pub builds_apart: bool,
    pub block_time: Duration,
    /// The operator's limit.
    pub retiming_starts_per_day: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub head: BlockNumber,
    pub unix_ms: u64,
}

/// How fast a campaign's work has lately gone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pace {
    pub build_s: f64,
    pub start_s: f64,
    /// How many starts a race runs after its scores, for each one before them.
    pub later_starts: f64,
    /// What void rounds cost before a race gets through.
    pub void_s: f64,
}

/// All that one campaign wants of the host.
pub struct Work<'a> {
    pub campaign: &'a Campaign,
    pub pace: Pace,
    /// Those on their way to a round, in chain order.
    pub waiting: Vec<Submission>,
    /// The newest round in which each owner had a challenger.
    pub last_turns: BTreeMap<Account, u64>,
    /// Oldest first.
    pub rounds: Vec<UnfinishedRound>,
    pub has_a_leader: bool,
    /// One of several seats shows no score before the race is over.
    pub seals_scores: bool,
    pub settling: Option<Settling>,
}

/// A round that has starts left.
pub struct UnfinishedRound {
    pub round: Round,
    pub starts_done: usize,
    /// When its present start began. `None` while it waits for a slot.
    pub start_began_ms: Option<u64>,
}

/// The retimings of a campaign in which a credit is settling.
pub struct Settling {
    next: NextRetiming,
    history: RetimingHistory,
}

impl Settling {
    /// `None` if no credit is settling. A settled one is timed too seldom to count.
    pub fn of(
        campaign: &Campaign,
        standing: &Standing,
        swaps: &Swaps,
        host: Host,
        head: BlockNumber,
    ) -> Option<Self> {
        let limit = host.retiming_starts_per_day;
        let next = retimings::next(campaign, standing, swaps, head, limit)?;
        next.overdue_at.is_some().then(|| Self {
            next,
            history: standing.grounds.retimings.clone(),
        })
    }
}

/// The seconds until its score, for each submission that waits or races.
pub fn waits_s(host: Host, now: Now, works: &[Work<'_>]) -> BTreeMap<SubmissionId, u64> {
    let mut workers = Worker::all_of(host);
    let mut lines = Vec::new();
    for (place, work) in works.iter().enumerate() {
        let mut line = Line::new(work, host, now);
        go_on_with_what_has_begun(work, &mut line, place, &mut workers);
        lines.push(line);
    }

    while let Some(worker) = soonest_free(&mut workers, |_| true)
        && worker.free_s.is_finite()
    {
        worker.take_the_next_task(&mut lines);
    }

    let scores = lines.into_iter().flat_map(Line::into_scores);
    scores.map(|(id, at_s)| (id, at_s.round() as u64)).collect()
}

/// `place` is that of the campaign among all.
fn go_on_with_what_has_begun(
    work: &Work<'_>,
    line: &mut Line<'_>,
    place: usize,
    workers: &mut [Worker],
) {
    for submission in &work.waiting {
        if matches!(submission.last(), Event::Building {})
            && let Some(worker) = soonest_free(workers, Duty::has_builds)
        {
            let end_s = line.go_on_building(submission, worker.free_s);
            worker.work_until(end_s, place);
        }
    }

    for round in &work.rounds {
        if round.start_began_ms.is_none() {
            line.keep_for_a_slot(round);
        } else if let Some(worker) = soonest_free(workers, Duty::has_rounds) {
            let end_s = line.go_on_driving(round, worker.free_s);
            worker.work_until(end_s, place);
        }
    }
}

/// Of those that are free at the same time, it is the first.
fn soonest_free(workers: &mut [Worker], has_the_duty: fn(Duty) -> bool) -> Option<&mut Worker> {
    let able = workers.iter_mut().filter(|it| has_the_duty(it.duty));
    able.min_by(|one, other| one.free_s.total_cmp(&other.free_s))
}

#[derive(Clone, Copy)]
struct Worker {
    duty: Duty,
    /// It is infinite once nothing more can come for this worker.
    free_s: f64,
    /// Campaigns take turns, with one task each.
    next_line: usize,
}

impl Worker {
    /// The builder comes first, so that a slot which finds nothing knows when a build will end.
    fn all_of(host: Host) -> Vec<Self> {
        let with = |duty| Self {
            duty,
            free_s: 0.0,
            next_line: 0,
        };
        if !host.builds_apart {
            return vec![with(Duty::Both)];
        }
        let mut workers = vec![with(Duty::Builds)];
        workers.resize(1 + host.slots.max(1), with(Duty::Rounds));
        workers
    }

    fn work_until(&mut self, end_s: f64, line: usize) {
        self.free_s = end_s;
        self.next_line = line + 1;
    }

    fn take_the_next_task(&mut self, lines: &mut [Line<'_>]) {
        let now_s = self.free_s;
        for offset in 0..lines.len() {
            let place = (self.next_line + offset) % lines.len();
            if let Some(end_s) = lines[place].do_the_next_task(self.duty, now_s) {
                self.work_until(end_s, place);
                return;
            }
        }

        let changes = lines.iter().map(|line| line.next_change_s(now_s));
        let change_s = changes.fold(f64::INFINITY, f64::min);
        self.free_s = change_s;

        // An idle slot times winners again, and finishes what it has begun.
        if self.duty.has_rounds() && change_s.is_finite() {
            let mut ends = lines.iter_mut();
            let end_s = ends.find_map(|line| line.retime_until(now_s, change_s));
            self.free_s = end_s.unwrap_or(change_s);
        }
    }
}
