//! One campaign's part in a forecast: which task the schedule would give next, and how long that
//! would take.

use std::collections::{BTreeMap, VecDeque};

use scrutineer_config::SubmissionId;
use scrutineer_weights::{Purpose, Retiming, retiming_starts};

use super::{Host, Now, UnfinishedRound, Work};
use crate::retiming_history::RetimingHistory;
use crate::schedule::{Duty, put_in_turns};
use crate::submission::{Event, Submission};

/// However long a start has run, it is taken to be no further along than this.
const MOST_OF_A_START: f64 = 0.9;

pub(super) struct Line<'a> {
    work: &'a Work<'a>,
    now: Now,
    /// In the order of their turns.
    entries: Vec<Entry>,
    /// Rounds that are open, and wait for a slot.
    opened: VecDeque<Job>,
    /// It says whether a retiming is owed.
    history: RetimingHistory,
    retiming_due_s: f64,
    /// A campaign runs one retiming at a time.
    retiming_ends_s: f64,
    scores_s: BTreeMap<SubmissionId, f64>,
}

/// A submission on its way to a round.
struct Entry {
    id: SubmissionId,
    /// `None` until its build has begun.
    built_s: Option<f64>,
    /// When the block comes that can seed its round.
    seeded_s: f64,
    /// From then on, it waits for no cohort and for nobody's build.
    overdue_s: f64,
}

impl Entry {
    fn ready_s(&self) -> Option<f64> {
        Some(self.built_s?.max(self.seeded_s))
    }

    fn is_ready(&self, now_s: f64) -> bool {
        self.ready_s().is_some_and(|ready_s| ready_s <= now_s)
    }
}

/// A round, or the rest of one.
struct Job {
    /// A retiming has none.
    challengers: Vec<SubmissionId>,
    until_scores_s: f64,
    length_s: f64,
}

impl<'a> Line<'a> {
    pub fn new(work: &'a Work<'a>, host: Host, now: Now) -> Self {
        let block_s = host.block_time.as_secs_f64();
        let settling = work.settling.as_ref();
        let blocks_until_due = settling.map(|it| it.next.due_at.since(now.head));
        Self {
            work,
            now,
            entries: entries_of(work, now, block_s),
            opened: VecDeque::new(),
            history: settling.map(|it| it.history.clone()).unwrap_or_default(),
            retiming_due_s: blocks_until_due.unwrap_or(0) as f64 * block_s,
            retiming_ends_s: 0.0,
            scores_s: BTreeMap::new(),
        }
    }

    pub fn into_scores(self) -> BTreeMap<SubmissionId, f64> {
        self.scores_s
    }

    /// Returns when it ends. One that is late is given as long again as it is late, up to a whole
    /// build.
    pub fn go_on_building(&mut self, submission: &Submission, from_s: f64) -> f64 {
        let spent_s = self.seconds_since(submission.changed_at_ms());
        let usual_s = self.work.pace.build_s;
        let end_s = from_s + (usual_s - spent_s).abs().min(usual_s);

        if let Some(entry) = self.entries.iter_mut().find(|it| it.id == submission.id) {
            entry.built_s = Some(end_s);
        }
        end_s
    }

    /// Returns when it ends.
    pub fn go_on_driving(&mut self, round: &UnfinishedRound, from_s: f64) -> f64 {
        let job = self.open_the_rest_of(round);
        self.drive(job, from_s)
    }

    pub fn keep_for_a_slot(&mut self, round: &UnfinishedRound) {
        let job = self.open_the_rest_of(round);
        self.opened.push_back(job);
    }

    /// Returns when it ends, or `None` if there is none. To open a round is a task that takes no
    /// time, and other campaigns have their turn before it is driven.
    pub fn do_the_next_task(&mut self, duty: Duty, now_s: f64) -> Option<f64> {
        if duty.has_rounds()
            && let Some(job) = self.opened.pop_front()
        {
            return Some(self.drive(job, now_s));
        }

        let rules = &self.work.campaign.round;
        let seats = rules.max_challengers as usize;
        let ready = self.entries.iter().filter(|entry| entry.is_ready(now_s));
        let seated = Vec::from_iter(ready.take(if duty.has_rounds() { seats } else { 0 }));
        let is_overdue = seated.iter().any(|entry| entry.overdue_s <= now_s);
        let challengers = Vec::from_iter(seated.iter().map(|entry| entry.id));

        let builds_first = duty.has_builds() && challengers.len() < seats && !is_overdue;
        if builds_first && let Some(end_s) = self.build_the_next(now_s) {
            return Some(end_s);
        }

        let has_its_cohort = challengers.len() >= rules.cohort.max(1) as usize;
        if !has_its_cohort && !is_overdue {
            return None;
        }
        self.open_the_next(challengers, now_s);
        Some(now_s)
    }

    /// When a task may next come up. It is infinite if none can.
    pub fn next_change_s(&self, now_s: f64) -> f64 {
        let entries = self.entries.iter();
        let moments = entries.flat_map(|entry| [entry.ready_s(), Some(entry.overdue_s)]);
        let to_come = moments.flatten().filter(|moment_s| *moment_s > now_s);
        to_come.fold(f64::INFINITY, f64::min)
    }

    /// Runs one retiming after another until `change_s` has passed, and returns when the last ends.
    /// `None` if none may begin.
    pub fn retime_until(&mut self, now_s: f64, change_s: f64) -> Option<f64> {
        let retiming = self.retiming_that_may_begin(now_s)?;
        let length_s = self.retiming_s(&retiming);
        let count = ((change_s - now_s) / length_s).ceil();

        let starts = retiming_starts(&retiming).saturating_mul(count as u32);
        self.history.note_retiming_starts(starts);
        self.retiming_ends_s = change_s.max(now_s + count * length_s);
        Some(self.retiming_ends_s)
    }

    fn build_the_next(&mut self, now_s: f64) -> Option<f64> {
        let entry = self.entries.iter_mut().find(|it| it.built_s.is_none())?;
        entry.built_s = Some(now_s + self.work.pace.build_s);
        entry.built_s
    }

    /// A retiming that is owed goes before the race of `challengers`.
    fn open_the_next(&mut self, challengers: Vec<SubmissionId>, now_s: f64) {
        if self.history.is_owed()
            && let Some(retiming) = self.retiming_that_may_begin(now_s)
        {
            let job = self.open_a_retiming(&retiming);
            self.opened.push_back(job);
            return;
        }

        self.entries.retain(|it| !challengers.contains(&it.id));
        let mut job = self.open_a_race(challengers, self.work.has_a_leader);
        job.until_scores_s += self.work.pace.void_s;
        job.length_s += self.work.pace.void_s;
        self.opened.push_back(job);
    }

    fn retiming_that_may_begin(&self, now_s: f64) -> Option<Retiming> {
        let retiming = self.work.settling.as_ref()?.next.retiming;
        let may_begin = self.retiming_due_s.max(self.retiming_ends_s) <= now_s;
        may_begin.then_some(retiming)
    }

    /// Its scores take one start of each challenger, the leader, the baseline and any scorer.
    fn open_a_race(&mut self, challengers: Vec<SubmissionId>, has_a_leader: bool) -> Job {
        let pace = self.work.pace;
        let patches = challengers.len() + usize::from(has_a_leader);
        let first_starts = (patches + 1) as f64 + self.scorers();
        let starts = first_starts * (1.0 + pace.later_starts);

        self.history.note_race_starts(starts.round() as u32);
        Job {
            challengers,
            until_scores_s: first_starts * pace.start_s,
            length_s: starts * pace.start_s,
        }
    }

    fn open_a_retiming(&mut self, retiming: &Retiming) -> Job {
        self.history.note_retiming_starts(retiming_starts(retiming));
        // It is not known until a slot takes it.
        self.retiming_ends_s = f64::INFINITY;
        Job {
            challengers: Vec::new(),
            until_scores_s: 0.0,
            length_s: self.retiming_s(retiming),
        }
    }

    /// It goes by the starts that are done, so a stop of the node in mid-round does not count.
    fn open_the_rest_of(&mut self, unfinished: &UnfinishedRound) -> Job {
        let entrants = &unfinished.round.entrants;
        let whole = match &entrants.purpose {
            Purpose::Retiming(retiming) => self.open_a_retiming(retiming),
            Purpose::Race(_) | Purpose::Screen => {
                let challengers = entrants.challengers.iter().map(|it| it.id);
                self.open_a_race(challengers.collect(), entrants.leader.is_some())
            }
        };

        let start_s = self.work.pace.start_s;
        let done_s = unfinished.starts_done as f64 * start_s;
        let began_ms = unfinished.start_began_ms.unwrap_or(self.now.unix_ms);
        let under_way_s = self.seconds_since(began_ms).min(MOST_OF_A_START * start_s);

        let outcomes = &unfinished.round.judgement.outcomes;
        let is_scored = whole.challengers.iter().all(|id| outcomes.contains_key(id));
        let until_scores_s = if is_scored {
            0.0
        } else {
            (whole.until_scores_s - done_s).max(start_s) - under_way_s
        };

        // A race that outlasts the usual one is close, so it is given one more stage.
        let left_s = if done_s < whole.length_s {
            whole.length_s - done_s
        } else {
            whole.until_scores_s
        };
        Job {
            challengers: whole.challengers,
            until_scores_s,
            length_s: left_s.max(start_s) - under_way_s,
        }
    }

    /// Returns when it ends.
    fn drive(&mut self, job: Job, from_s: f64) -> f64 {
        let end_s = from_s + job.length_s;
        if job.challengers.is_empty() {
            self.retiming_ends_s = end_s;
        }

        let shown_s = if self.work.seals_scores {
            end_s
        } else {
            from_s + job.until_scores_s
        };
        for id in job.challengers {
            self.scores_s.insert(id, shown_s);
        }
        end_s
    }

    fn retiming_s(&self, retiming: &Retiming) -> f64 {
        (f64::from(retiming_starts(retiming)) + self.scorers()) * self.work.pace.start_s
    }

    /// 1 where verification takes a start of its own, and else 0.
    fn scorers(&self) -> f64 {
        f64::from(u8::from(self.work.campaign.engine.needs_a_scorer()))
    }

    fn seconds_since(&self, unix_ms: u64) -> f64 {
        self.now.unix_ms.saturating_sub(unix_ms) as f64 / 1000.0
    }
}

fn entries_of(work: &Work<'_>, now: Now, block_s: f64) -> Vec<Entry> {
    let mut in_turns = Vec::from_iter(&work.waiting);
    put_in_turns(
        work.campaign,
        &work.waiting,
        &work.last_turns,
        &mut in_turns,
    );

    let longest_wait_blocks = work.campaign.round.longest_wait_blocks;
    let mut entries = Vec::new();
    for submission in in_turns {
        let is_built = matches!(submission.last(), Event::BenchQueued {});
        let blocks_waited = now.head.since(submission.id.block);
        // One that was sent back has waited for its seed and its cohort already.
        let was_sent_back = submission.ordinals().next().is_some();
        let is_seeded = was_sent_back || blocks_waited > 0;
        let blocks_left = if was_sent_back {
            0
        } else {
            longest_wait_blocks.saturating_sub(blocks_waited)
        };
        entries.push(Entry {
            id: submission.id,
            built_s: is_built.then_some(0.0),
            seeded_s: if is_seeded { 0.0 } else { block_s },
            overdue_s: blocks_left as f64 * block_s,
        });
    }
    entries
}
