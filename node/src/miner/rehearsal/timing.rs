//! Plays a round's screen at home: the validator's own rules, with one challenger and no leader.

use std::convert::Infallible;
use std::ops::ControlFlow;

use scrutineer_config::{BlockNumber, Campaign, Digest, SubmissionId};
use scrutineer_protocol::jobs;
use scrutineer_report::{Failure, Report};
use scrutineer_weights::{Challenger, Contender, Entrants, Judgement, Next, Outcome, Score, Step};
use serde::Serialize;

use super::engines::Contenders;
use crate::host::clock::unix_ms;
use crate::runner::{Venue, run_round};

/// The patch has not been committed, so it goes by an id that no submission has.
const PATCH: SubmissionId = SubmissionId {
    block: BlockNumber(0),
    event: 0,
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

/// An error is this machine's. Each timed start is added to `timed`, however the screen ends.
pub(super) async fn screen(
    campaign: &Campaign,
    contenders: &Contenders<'_>,
    timed: &mut Vec<TimedStart>,
) -> Result<Verdict, Failure> {
    let mut home = Home {
        contenders,
        seed: Digest::of(format!("{}:{}", unix_ms(), std::process::id())),
        starts: 0,
        timed,
    };
    let mut challenger = Challenger {
        id: PATCH,
        was_requeued: false,
    };

    let mut outcome = home.play_round(campaign, challenger).await?;
    if let Outcome::Requeued(failure) = &outcome {
        tracing::info!("{failure}; a validator would try once more, and so does this");
        challenger.was_requeued = true;
        outcome = home.play_round(campaign, challenger).await?;
    }

    match outcome {
        Outcome::Scored(score) => Ok(Verdict::Scored(score)),
        Outcome::Disqualified(failure) => Ok(Verdict::Disqualified(failure)),
        Outcome::Requeued(failure) => Err(failure),
    }
}

/// The miner's machine, as the place where a round runs.
struct Home<'a> {
    contenders: &'a Contenders<'a>,
    seed: Digest,
    /// Counted across rounds, so that each start has a name of its own.
    starts: usize,
    timed: &'a mut Vec<TimedStart>,
}

impl Home<'_> {
    async fn play_round(
        &mut self,
        campaign: &Campaign,
        challenger: Challenger,
    ) -> Result<Outcome, Failure> {
        let entrants = Entrants {
            leader: None,
            challengers: vec![challenger],
        };
        let mut reports = Vec::new();
        let Ok(mut judgement) = run_round(campaign, &entrants, &mut reports, self).await;

        if let Some(outcome) = judgement.outcomes.remove(&PATCH) {
            return Ok(outcome);
        }
        match judgement.next {
            Next::Void(failure) => Err(failure),
            Next::Done | Next::Run(_) => Err(Failure::host("the round ended with no result")),
        }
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

        // A validator would go on to confirm a claim to the lead. A rehearsal ends with the score.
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
        Contender::Entry(_) => "patch",
    }
}
