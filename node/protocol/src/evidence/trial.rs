//! A round's raw measurements as the public gets them, and the check that its verdict follows from them.

use scrutineer_config::Campaign;
use scrutineer_report::{
    Arrival, Batch, Failure, Measurements, Report, RequestSample, Sequence, Totals,
};
use scrutineer_weights::{
    Entrants, Judgement, Next, Outcome, Step, abridged, reduce_held_out, retrace,
};
use serde::{Deserialize, Serialize};

use super::{Fault, require};
use crate::round::Provenance;

/// Past this many in a round, prompts would fill most of a bundle. They can be drawn again from the seed.
const MOST_PROMPT_TOKENS: usize = 1 << 24;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub provenance: Provenance,
    prompts_abridged: bool,
    starts: Vec<Start>,
    /// It has reasons and no details, whose wording may change.
    pub verdict: Judgement,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Start {
    step: Step,
    failure: Option<Failure>,
    batches: Vec<TimedBatch>,
    gaps: Vec<Vec<Vec<f64>>>,
    /// All that is told of a start that met held-out prompts. Evidence of format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    totals: Option<Box<Totals>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct TimedBatch {
    micros: u64,
    requests: Vec<Request>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Request {
    prompt: Vec<u32>,
    output: Vec<u32>,
    /// For each chunk: when it came in microseconds, and its count of tokens.
    arrivals: Vec<(u64, u32)>,
}

impl Start {
    fn of(step: &Step, report: Report, abridges: bool) -> Self {
        let request = |RequestSample { sequence, arrivals }| {
            let Sequence { prompt, output } = if abridges {
                abridged(&sequence)
            } else {
                sequence
            };
            Request {
                prompt,
                output,
                arrivals: arrivals.iter().map(|it| (it.micros, it.tokens)).collect(),
            }
        };
        let batch = |Batch { micros, requests }| TimedBatch {
            micros,
            requests: requests.into_iter().map(request).collect(),
        };
        // Its words may be the patch's, or name the host's paths or held-out prompts.
        let failure = report
            .as_ref()
            .err()
            .map(|failure| Failure::new(failure.reason, ""));
        let Measurements {
            batches,
            gaps,
            totals,
        } = report.unwrap_or_default();
        Self {
            step: step.clone(),
            failure,
            batches: batches.into_iter().map(batch).collect(),
            gaps,
            totals,
        }
    }

    fn report(&self) -> Report {
        let request = |Request {
                           prompt,
                           output,
                           arrivals,
                       }: &Request| RequestSample {
            sequence: Sequence {
                prompt: prompt.clone(),
                output: output.clone(),
            },
            arrivals: arrivals
                .iter()
                .map(|&(micros, tokens)| Arrival { micros, tokens })
                .collect(),
        };
        let batch = |it: &TimedBatch| Batch {
            micros: it.micros,
            requests: it.requests.iter().map(request).collect(),
        };
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let batches = self.batches.iter().map(batch).collect();
        Ok(Measurements {
            batches,
            gaps: self.gaps.clone(),
            totals: self.totals.clone(),
        })
    }
}

impl Trial {
    pub fn of(
        campaign: &Campaign,
        provenance: Provenance,
        steps: &[Step],
        mut reports: Vec<Report>,
        judgement: &Judgement,
    ) -> Self {
        reduce_held_out(campaign, steps, &mut reports);
        let requests = reports.iter().flatten().flat_map(Measurements::requests);
        let prompts_abridged =
            requests.map(|it| it.sequence.prompt.len()).sum::<usize>() > MOST_PROMPT_TOKENS;
        let starts = steps
            .iter()
            .zip(reports)
            .map(|(step, report)| Start::of(step, report, prompts_abridged))
            .collect();
        Self {
            provenance,
            prompts_abridged,
            starts,
            verdict: without_details(judgement),
        }
    }

    pub fn steps(&self) -> Vec<Step> {
        self.starts.iter().map(|start| start.step.clone()).collect()
    }

    pub fn reports(&self) -> impl Iterator<Item = Report> {
        self.starts.iter().map(Start::report)
    }

    /// The rules spend memory on each token that is counted, so a count must not outgrow the file.
    pub(super) fn check_counts(&self) -> Result<(), Fault> {
        let mut requests = self
            .starts
            .iter()
            .flat_map(|start| &start.batches)
            .flat_map(|batch| &batch.requests);
        let counted = |request: &Request| {
            request
                .arrivals
                .iter()
                .map(|(_, tokens)| u64::from(*tokens))
                .sum::<u64>()
        };
        require(
            requests.all(|it| counted(it) <= it.output.len() as u64),
            "more tokens arrive than an output has",
        )
    }

    /// Returns the verdict with its details.
    pub(super) fn recompute(
        &self,
        campaign: &Campaign,
        entrants: &Entrants,
        amend: impl FnOnce(Judgement) -> Judgement,
    ) -> Result<Judgement, Fault> {
        self.check_counts()?;
        let steps = self.steps();
        let hides_nothing = self
            .starts
            .iter()
            .all(|start| start.totals.is_none() || start.step.meets_held_out(&steps));
        require(
            hides_nothing,
            "it gives only totals for a start on public prompts",
        )?;

        let (judgement, asked) = retrace(campaign, entrants, &Vec::from_iter(self.reports()));
        let judgement = amend(judgement);
        require(
            asked == steps,
            "its starts are not those that the rules ask for",
        )?;
        require(
            without_details(&judgement) == self.verdict,
            "its verdict does not follow from its measurements",
        )?;
        Ok(judgement)
    }
}

/// In bytes, if every challenger uses all of its starts.
pub fn largest_round(
    Campaign {
        workload, round, ..
    }: &Campaign,
) -> f64 {
    // An id, an arrival and a gap with all its digits.
    const BYTES_PER_TOKEN: f64 = 44.0;
    const HEATS: f64 = 3.0;
    let challengers = f64::from(round.max_challengers);
    let starts =
        HEATS * (challengers + 3.0) + challengers * f64::from(round.max_confirmation_starts);
    let tokens: f64 = [
        workload.batches,
        workload.requests_per_batch,
        workload.output_tokens,
    ]
    .map(f64::from)
    .iter()
    .product();
    BYTES_PER_TOKEN * starts * tokens + 7.0 * MOST_PROMPT_TOKENS as f64
}

pub fn without_details(judgement: &Judgement) -> Judgement {
    let mut judgement = judgement.clone();
    judgement
        .outcomes
        .values_mut()
        .for_each(|outcome| *outcome = bare(outcome));
    if let Next::Void(failure) = &mut judgement.next {
        *failure = Failure::new(failure.reason, "");
    }
    judgement
}

pub fn bare(outcome: &Outcome) -> Outcome {
    match outcome {
        Outcome::Scored(score) => Outcome::Scored(*score),
        Outcome::Disqualified(failure) => Outcome::Disqualified(Failure::new(failure.reason, "")),
        Outcome::Requeued(failure) => Outcome::Requeued(Failure::new(failure.reason, "")),
    }
}
