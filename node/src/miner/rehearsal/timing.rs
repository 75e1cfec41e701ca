//! Plays a round's screen at home: the validator's own rules, with one challenger and no leader.

use scrutineer_config::{BlockNumber, Campaign, Digest, SubmissionId};
use scrutineer_protocol::jobs;
use scrutineer_report::{Failure, Job, Report};
use scrutineer_weights::{Challenger, Contender, Entrants, Next, Outcome, Score, judge};
use serde::Serialize;

use crate::host::clock::unix_ms;

const ID: SubmissionId = SubmissionId {
    block: BlockNumber(0),
    event: 0,
};

/// How long one start took over its timed requests.
#[derive(Serialize)]
pub(super) struct TimedStart {
    engine: &'static str,
    seconds: f64,
}

/// `images` are the baseline's and the patch's. The outer error is this machine's, and the inner one the patch's.
pub(super) async fn screen(
    campaign: &Campaign,
    images: [&str; 2],
    timed: &mut Vec<TimedStart>,
    run: impl AsyncFn(Contender, &Job) -> Report,
) -> Result<Result<Score, Failure>, Failure> {
    let mut entrants = Entrants {
        leader: None,
        challengers: vec![Challenger {
            id: ID,
            was_requeued: false,
        }],
    };
    let (mut reports, mut starts, seed) = (
        Vec::new(),
        0,
        Digest::of(format!("{}:{}", unix_ms(), std::process::id())),
    );
    loop {
        let mut judgement = judge(campaign, &entrants, &reports);
        match (judgement.outcomes.remove(&ID), judgement.next) {
            (Some(Outcome::Scored(score)), _) => return Ok(Ok(score)),
            (Some(Outcome::Disqualified(failure)), _) => return Ok(Err(failure)),
            (Some(Outcome::Requeued(failure)), _) if !entrants.challengers[0].was_requeued => {
                tracing::info!("{failure}; a validator would try once more, and so does this");
                entrants.challengers[0].was_requeued = true;
                reports.clear();
            }
            (Some(Outcome::Requeued(failure)), _) | (None, Next::Void(failure)) => {
                return Err(failure);
            }
            (None, Next::Done) => return Err(Failure::host("the round ended with no result")),
            (None, Next::Run(step)) => {
                let (engine, image) = match step.contender {
                    Contender::Baseline => ("baseline", images[0]),
                    Contender::Entry(_) => ("patch", images[1]),
                };
                starts += 1;
                tracing::info!(
                    "start {starts}: {}",
                    jobs::describe(&step, &format!("the {engine}"))
                );
                let job = jobs::job(
                    format!("check-start-{starts}"),
                    image.into(),
                    seed,
                    &step,
                    &reports,
                );
                let report = run(step.contender, &job).await;
                if let Some(measured) = report.as_ref().ok().filter(|_| step.prompt_set.is_some()) {
                    let micros: u64 = measured.batches.iter().map(|batch| batch.micros).sum();
                    timed.push(TimedStart {
                        engine,
                        seconds: micros as f64 / 1e6,
                    });
                }
                reports.push(report);
            }
        }
    }
}
