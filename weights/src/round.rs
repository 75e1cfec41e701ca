//! The rules of a round: a screen that scores everyone, then a confirmation for each claim to the lead.

use std::collections::BTreeMap;

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_report::{Blame, Failure, Measurements, Reason, Report};
use serde::{Deserialize, Serialize};

use crate::Score;
use crate::checks::{Fault, mean};
use crate::crown::CrownRule;
use crate::replay::{Contender, Halt, Replay, Start, Step};
use crate::score::time;

/// A leader is vacated when this many of its starts in one round fail beside a healthy baseline.
const LEADER_STRIKES: usize = 3;
/// After this many faults of the host in one confirmation, the challenger goes back into the queue.
const MOST_HOST_FAULTS: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entrants {
    pub leader: Option<SubmissionId>,
    /// Oldest commitment first.
    pub challengers: Vec<Challenger>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Challenger {
    pub id: SubmissionId,
    /// It has had its one requeue for an unclear fault.
    pub was_requeued: bool,
}

/// What the reports so far establish.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Judgement {
    pub next: Next,
    /// Until the screen is over, it holds only disqualifications. A failure in a confirmation replaces a score.
    pub outcomes: BTreeMap<SubmissionId, Outcome>,
    pub confirmations: Vec<Confirmation>,
    /// ln(closing baseline's time / opening baseline's time).
    pub drift: Option<f64>,
    /// Final only when `next` is [`Next::Done`].
    pub leader: Option<SubmissionId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Run(Step),
    Void(Failure),
    Done,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Scored(Score),
    /// For the round's leader: it is vacated.
    Disqualified(Failure),
    Requeued(Failure),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Confirmation {
    pub challenger: SubmissionId,
    pub against: Contender,
    pub pairs: usize,
    /// The share of the reference's time that the pairs saved.
    pub gain: f64,
    pub decision: Decision,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Confirmed,
    NoGain,
    Undecided,
}

/// `reports` answers, in order, the steps that earlier calls asked for.
pub fn judge(campaign: &Campaign, entrants: &Entrants, reports: &[Report]) -> Judgement {
    let requeued = entrants.challengers.iter().filter(|challenger| challenger.was_requeued);
    let mut round = Round {
        campaign,
        entrants,
        replay: Replay::new(campaign, reports),
        outcomes: BTreeMap::new(),
        confirmations: Vec::new(),
        drift: None,
        leaders: entrants.leader.into_iter().collect(),
        strikes: requeued.map(|challenger| (challenger.id, Strike::Unclear)).collect(),
    };
    let next = match round.screen().and_then(|()| round.contest()) {
        Ok(()) => Next::Done,
        Err(Halt::Run(step)) => Next::Run(step),
        Err(Halt::Spoilt(failure)) => Next::Void(failure),
    };
    let Round { outcomes, confirmations, drift, leaders, .. } = round;
    Judgement { next, outcomes, confirmations, drift, leader: leaders.last().copied() }
}

/// Unclear faults are all of one kind, or a patch could drop a slow start once for each way of dying.
#[derive(PartialEq)]
enum Strike {
    Unclear,
    For(Reason),
}

struct Round<'a> {
    campaign: &'a Campaign,
    entrants: &'a Entrants,
    replay: Replay<'a>,
    outcomes: BTreeMap<SubmissionId, Outcome>,
    confirmations: Vec<Confirmation>,
    drift: Option<f64>,
    /// Those who have led in this round and are not out. The last one leads.
    leaders: Vec<SubmissionId>,
    strikes: Vec<(SubmissionId, Strike)>,
}

impl<'a> Round<'a> {
    fn screen(&mut self) -> Result<(), Halt> {
        let challengers = self.entrants.challengers.iter().map(|challenger| challenger.id);
        let mut waiting: Vec<_> = self.entrants.leader.into_iter().chain(challengers).collect();
        let mut outcomes = BTreeMap::new();
        while !waiting.is_empty() {
            for (id, result) in self.heat(&std::mem::take(&mut waiting))? {
                match result.map_or_else(|fault| self.screen_fault(id, fault), |score| Some(Outcome::Scored(score))) {
                    Some(outcome) => _ = outcomes.insert(id, outcome),
                    None => waiting.push(id),
                }
            }
        }
        // A leader that has become clearly slower than the baseline has nothing left to be paid for.
        self.leaders.retain(|leader| matches!(outcomes.get(leader), Some(Outcome::Scored(score)) if score.high >= 0.0));
        // Scores are published only now: from here on nothing voids the round.
        self.outcomes = outcomes;
        Ok(())
    }

    /// Times `entries` on fresh prompts, with the baseline on either side.
    fn heat(&mut self, entries: &[SubmissionId]) -> Result<BTreeMap<SubmissionId, Result<Score, Fault>>, Halt> {
        let prompts = self.replay.fresh_prompts();
        let (opening, mut starts) = (self.replay.time(Contender::Baseline, prompts)?, Vec::new());
        self.replay.verify_later(opening);
        for (place, id) in entries.iter().enumerate() {
            let start = self.replay.time(Contender::Entry(*id), prompts)?;
            starts.push((*id, start));
            // The control of a crash runs at once, so that its verdict does not wait for the entries after it.
            if self.is_challenger(*id) && self.replay.has_failed_for_certain(start) && place + 1 < entries.len() {
                self.replay.close()?;
                self.publish_the_certain(opening, &starts)?;
            }
        }
        let closing = self.replay.time(Contender::Baseline, prompts)?;
        self.replay.close()?;

        let (replay, calibration) = (&self.replay, &self.campaign.calibration);
        let baselines = [replay.baseline(opening)?, replay.baseline(closing)?];
        self.publish_the_certain(opening, &starts)?;
        let drift = libm::log(time(baselines[1]) / time(baselines[0]));
        self.drift = Some(drift);
        if drift.abs() > calibration.drift_limit {
            let detail = format!("the baseline drifted by {drift:+.3} (limit {})", calibration.drift_limit);
            return Err(Halt::Spoilt(Failure::new(Reason::BaselineDrift, detail)));
        }
        let score = |start| self.replay.assess(start).map(|measured| Score::paired(measured, &baselines, calibration));
        Ok(starts.into_iter().map(|(id, start)| (id, score(start))).collect())
    }

    fn is_challenger(&self, id: SubmissionId) -> bool {
        self.entrants.challengers.iter().any(|challenger| challenger.id == id)
    }

    /// Faults that the baseline has not shared are final, even if the machine's speed later voids the round.
    fn publish_the_certain(&mut self, opening: Start, starts: &[(SubmissionId, Start)]) -> Result<(), Halt> {
        self.replay.baseline(opening)?;
        for (id, start) in starts {
            if let (Err(Fault::Certain(failure)), true) = (self.replay.assess(*start), self.is_challenger(*id)) {
                self.outcomes.insert(*id, Outcome::Disqualified(failure));
            }
        }
        Ok(())
    }

    /// `None` if the entry runs again in this round.
    fn screen_fault(&mut self, id: SubmissionId, fault: Fault) -> Option<Outcome> {
        match (self.entrants.challengers.iter().find(|challenger| challenger.id == id), fault) {
            (Some(challenger), Fault::Doubtful(failure)) if failure.reason.blame() == Blame::Unclear => {
                Some(if challenger.was_requeued { Outcome::Disqualified(failure) } else { Outcome::Requeued(failure) })
            }
            (_, fault) => self.strike(id, fault).map(Outcome::Disqualified),
        }
    }

    /// Counts a fault, and returns it if it puts the entry out.
    fn strike(&mut self, id: SubmissionId, fault: Fault) -> Option<Failure> {
        let is_certain = matches!(fault, Fault::Certain(_));
        let (Fault::Certain(failure) | Fault::Doubtful(failure)) = fault;
        let strike =
            if failure.reason.blame() == Blame::Unclear { Strike::Unclear } else { Strike::For(failure.reason) };
        let is_repeat = self.strikes.iter().any(|earlier| earlier.0 == id && earlier.1 == strike);
        self.strikes.push((id, strike));
        let is_out = if self.entrants.leader == Some(id) {
            self.strikes.iter().filter(|(struck, _)| *struck == id).count() >= LEADER_STRIKES
        } else {
            is_certain || is_repeat
        };
        is_out.then_some(failure)
    }

    /// Challengers go in chain order, each against whoever leads by then. So a later one takes the lead
    /// only by beating an earlier one, just as if they had come in different rounds.
    fn contest(&mut self) -> Result<(), Halt> {
        let challengers: Vec<_> = self.entrants.challengers.iter().map(|challenger| challenger.id).collect();
        let rule = CrownRule::new(self.campaign, challengers.len());
        loop {
            let leader = self.leaders.last().map(|leader| Contender::Entry(*leader));
            let is_faster = |leader: &Contender| self.relative_time(*leader).is_some_and(|time| time < 1.0);
            let against = leader.filter(is_faster).unwrap_or(Contender::Baseline);
            let has_claim = |id: &SubmissionId| {
                let was_tried =
                    |done: &Confirmation| done.challenger == *id && self.relative_time(done.against).is_some();
                let times = self.relative_time(against).zip(self.relative_time(Contender::Entry(*id)));
                times.is_some_and(|(theirs, its)| libm::log(theirs / its) > rule.least_gain())
                    && !self.confirmations.iter().any(was_tried)
            };
            let Some(challenger) = challengers.iter().copied().find(has_claim) else {
                return Ok(());
            };
            // Otherwise a copy of a patch that has to wait could take the lead, and the credit, ahead of it.
            let is_waiting = |id: &&SubmissionId| matches!(self.outcomes.get(id), Some(Outcome::Requeued(_)));
            if let Some(earlier) = challengers.iter().take_while(|id| **id != challenger).find(is_waiting) {
                let failure = Failure::new(Reason::Deferred, format!("it waits for submission {earlier}"));
                self.outcomes.insert(challenger, Outcome::Requeued(failure));
            } else if let Some(confirmation) = self.confirm(&rule, challenger, against)? {
                self.leaders.extend((confirmation.decision == Decision::Confirmed).then_some(challenger));
                self.confirmations.push(confirmation);
            }
        }
    }

    /// The screen's time as a share of the baseline's; `None` for an entry that is out.
    fn relative_time(&self, contender: Contender) -> Option<f64> {
        let Contender::Entry(id) = contender else { return Some(1.0) };
        let Outcome::Scored(score) = self.outcomes.get(&id)? else { return None };
        Some(1.0 - score.value)
    }

    /// `None` if either side was put out on the way.
    fn confirm(
        &mut self,
        rule: &CrownRule,
        challenger: SubmissionId,
        against: Contender,
    ) -> Result<Option<Confirmation>, Halt> {
        let sides = [Contender::Entry(challenger), against];
        let (mut gains, mut host_faults, mut decision) = (Vec::new(), 0, Decision::Undecided);
        for &look in &rule.looks {
            while gains.len() < look {
                match self.time_pairs(sides, gains.len()..look) {
                    Ok(pairs) => gains.extend(pairs.into_iter().filter_map(|pair| self.gain_of(sides, pair))),
                    Err(Halt::Spoilt(failure)) => {
                        host_faults += usize::from(failure.reason != Reason::Interrupted);
                        if host_faults == MOST_HOST_FAULTS {
                            self.outcomes.insert(challenger, Outcome::Requeued(failure));
                        }
                    }
                    Err(run) => return Err(run),
                }
                if sides.iter().any(|side| self.relative_time(*side).is_none()) {
                    return Ok(None);
                }
            }
            decision = rule.decide(&gains);
            if decision != Decision::Undecided {
                break;
            }
        }
        let gain = 1.0 - libm::exp(-mean(gains.iter().copied()));
        Ok(Some(Confirmation { challenger, against, pairs: gains.len(), gain, decision }))
    }

    /// The sides take turns to go first, which cancels a steady drift.
    fn time_pairs(&mut self, sides: [Contender; 2], numbers: std::ops::Range<usize>) -> Result<Vec<[Start; 2]>, Halt> {
        let mut pairs = Vec::new();
        for number in numbers {
            let (prompts, mut pair) = (self.replay.fresh_prompts(), [0; 2]);
            for side in [number % 2, 1 - number % 2] {
                pair[side] = self.replay.time(sides[side], prompts)?;
            }
            pairs.push(pair);
        }
        self.replay.close().map(|()| pairs)
    }

    fn gain_of(&mut self, sides: [Contender; 2], pair: [Start; 2]) -> Option<f64> {
        let [challenger, reference] = [0, 1].map(|side| self.passed(sides[side], pair[side]));
        Some(libm::log(time(reference?) / time(challenger?)))
    }

    fn passed(&mut self, contender: Contender, start: Start) -> Option<&'a Measurements> {
        let assessment = self.replay.assess(start);
        if let (Contender::Entry(id), Err(fault)) = (contender, &assessment)
            && let Some(failure) = self.strike(id, fault.clone())
        {
            self.outcomes.insert(id, Outcome::Disqualified(failure));
            self.leaders.retain(|leader| *leader != id);
        }
        assessment.ok()
    }
}
