//! Plays a race at home, as far as its score: the validator's own rules, with one challenger, and
//! the leader if its code is at hand.

use std::convert::Infallible;
use std::ops::ControlFlow;

use scrutineer_config::{BlockNumber, Campaign, Digest, SubmissionId};
use scrutineer_protocol::jobs;
use scrutineer_report::{Failure, Report};
use scrutineer_weights::{Contender, Entrants, Headroom, Judgement, Next, Outcome, Score, Step};
use serde::Serialize;

use super::engines::Contenders;
use crate::host::clock::unix_ms;
use crate::runner::{Venue, run_round};

/// The patch has not been committed, so it goes by an id that no submission has.
const PATCH: SubmissionId = SubmissionId {
    block: BlockNumber(0),
    event: 0,
};

/// The leader goes by such an id too, since it is only a name here.
pub(super) const LEADER: SubmissionId = SubmissionId {
    block: BlockNumber(0),
    event: 1,
};

/// How long one start took over its timed requests.
#[derive(Clone, Serialize)]
pub(crate) struct TimedStart {
    engine: &'static str,
    seconds: f64,
}

pub(super) enum Verdict {
    Scored(Score),
    Disqualified(Failure),
}

/// What came of one race.
pub(super) struct Raced {
    pub verdict: Verdict,
    /// The share of the leader's time that the patch saved. `None` unless both were scored.
    pub gain: Option<Score>,
    pub headroom: Headroom,
}

impl Raced {
    /// The one with the better gain, or else score. A disqualification stands, whichever race it
    /// came in.
    pub fn or_better(self, other: Self) -> Self {
        let takes_the_other = match (&self.verdict, &other.verdict) {
            (Verdict::Disqualified(_), _) => false,
            (_, Verdict::Disqualified(_)) => true,
            (Verdict::Scored(first), Verdict::Scored(second)) => match (self.gain, other.gain) {
                (Some(first), Some(second)) => second.value > first.value,
                (None, None) => second.value > first.value,
                (_, gain) => gain.is_some(),
            },
        };
        if takes_the_other { other } else { self }
    }
}

/// The miner's machine, as the place where races run.
pub(super) struct Home<'a> {
    contenders: &'a Contenders<'a>,
    /// This and the steps are of the race that is running.
    seed: Digest,
    steps: Vec<Step>,
    /// Counted across races, so that each start has a name of its own.
    starts: usize,
    timed: &'a mut Vec<TimedStart>,
}

impl<'a> Home<'a> {
    /// Each timed start is added to `timed`, however its race ends.
    pub fn new(contenders: &'a Contenders<'a>, timed: &'a mut Vec<TimedStart>) -> Self {
        Self {
            contenders,
            seed: Digest::of(format!("{}:{}", unix_ms(), std::process::id())),
            steps: Vec::new(),
            starts: 0,
            timed,
        }
    }

    /// Runs starts until the patch has a score or is out. An error is this machine's.
    pub async fn race(&mut self, campaign: &Campaign) -> Result<Raced, Failure> {
        // No race sees the prompts of the one before.
        self.seed = Digest::of(self.seed.hex());
        self.steps.clear();

        let leader = self.contenders.has_the_leader().then_some(LEADER);
        let entrants = Entrants::outside_a_contest(leader, PATCH);
        let mut reports = Vec::new();
        let Ok(mut judgement) = run_round(campaign, &entrants, &mut reports, self).await;

        let verdict = match (judgement.outcomes.remove(&PATCH), judgement.next) {
            (Some(Outcome::Scored(score)), _) => Verdict::Scored(score),
            (Some(Outcome::Disqualified(failure)), _) => Verdict::Disqualified(failure),
            (Some(Outcome::Requeued(failure)), _) | (None, Next::Void(failure)) => {
                return Err(failure);
            }
            (None, Next::Done | Next::Run(_)) => {
                return Err(Failure::host("the race gave no result"));
            }
        };
        let gain = match (&verdict, judgement.outcomes.get(&LEADER)) {
            (Verdict::Scored(own), Some(Outcome::Scored(leaders))) => Some(own.over(*leaders)),
            _ => None,
        };
        Ok(Raced {
            verdict,
            gain,
            headroom: Headroom::of(campaign, PATCH, &self.steps, &reports),
        })
    }
}

impl Venue for Home<'_> {
    type Error = Infallible;

    async fn start(&mut self, step: &Step, earlier: &[Report]) -> Result<Report, Infallible> {
        self.starts += 1;
        let number = self.starts;
        let who = format!("the {}", engine_name(step.contender));
        tracing::info!("start {number}: {}", jobs::describe(step, &who));

        let name = jobs::name("check", number);
        let image_id = self.contenders.image_id(step.contender);
        let job = jobs::job(name, image_id, self.seed, step, earlier);
        Ok(self.contenders.run(step.contender, &job).await)
    }

    async fn record(
        &mut self,
        step: &Step,
        report: &Report,
        judgement: &Judgement,
    ) -> Result<ControlFlow<()>, Infallible> {
        self.steps.push(step.clone());

        // A start with no prompts only verifies the output of others.
        if step.prompt_set.is_some()
            && let Ok(measured) = report
        {
            let micros: u64 = measured.batches.iter().map(|batch| batch.micros).sum();
            self.timed.push(TimedStart {
                engine: engine_name(step.contender),
                seconds: micros as f64 / 1e6,
            });
        }

        // A validator would go on until the race is decided. A rehearsal ends with the score.
        if judgement.outcomes.contains_key(&PATCH) {
            Ok(ControlFlow::Break(()))
        } else {
            Ok(ControlFlow::Continue(()))
        }
    }
}

fn engine_name(contender: Contender) -> &'static str {
    match contender {
        Contender::Baseline => "baseline",
        Contender::Entry(id) if id == LEADER => "leader",
        Contender::Entry(_) => "patch",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn raced(verdict: Verdict) -> Raced {
        Raced {
            verdict,
            gain: None,
            headroom: Headroom::default(),
        }
    }

    fn score(value: f64) -> Score {
        serde_json::from_value(json!({"value": value, "low": value, "high": value})).unwrap()
    }

    fn scored(value: f64) -> Raced {
        raced(Verdict::Scored(score(value)))
    }

    fn score_of(raced: Raced) -> Option<f64> {
        match raced.verdict {
            Verdict::Scored(score) => Some(score.value),
            Verdict::Disqualified(_) => None,
        }
    }

    #[test]
    fn beside_the_leader_the_better_gain_counts_and_not_the_better_score() {
        let with_gain = |value, gain| Raced {
            gain: Some(score(gain)),
            ..scored(value)
        };
        let better = with_gain(0.5, 0.0).or_better(with_gain(0.4, 0.1));
        assert_eq!(score_of(better), Some(0.4));
        assert_eq!(
            score_of(with_gain(0.4, 0.0).or_better(scored(0.5))),
            Some(0.4)
        );
    }

    #[test]
    fn of_two_races_the_better_score_counts_unless_the_patch_is_put_out() {
        assert_eq!(score_of(scored(-0.1).or_better(scored(0.2))), Some(0.2));
        assert_eq!(score_of(scored(0.0).or_better(scored(-0.3))), Some(0.0));

        let out = raced(Verdict::Disqualified(Failure::host("any")));
        assert_eq!(score_of(scored(0.0).or_better(out)), None);
    }
}
