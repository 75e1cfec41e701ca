//! A round's raw measurements as the public gets them, and the check that its verdict follows from
//! them.

use scrutineer_config::Campaign;
use scrutineer_report::{
    Arrival, Batch, Failure, Measurements, Report, RequestSample, Sequence, Totals,
};
use scrutineer_weights::{
    Bounds, Entrants, Judgement, Next, Outcome, Step, abridged, most_starts, reduce_to_totals,
    retrace,
};
use serde::{Deserialize, Serialize};

use super::files::BUNDLE_LIMIT;
use super::packed::{ARRIVAL_BYTES, GAP_BYTES, LIST_BYTES, TOKEN_BYTES, UNPACKED_LIMIT};
use super::{Fault, Packed, require};
use crate::round::Provenance;

/// Past this many in a round, prompts would fill most of a bundle. They can be drawn again from the
/// seed.
const MOST_PROMPT_TOKENS: usize = 1 << 18;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub provenance: Provenance,
    /// Whether each prompt keeps only the passages that its output repeats. The rules judge those
    /// just as they do whole prompts.
    prompts_abridged: bool,
    starts: Vec<Start>,
    /// Its failures have no details, since the wording of those may change.
    pub verdict: Judgement,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Start {
    step: Step,
    /// Why it has no measurements, by the reason's code alone.
    failure: Option<Failure>,
    /// Evidence of format 1 has this and `gaps` in place of `packed`. No start has both forms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    batches: Option<Vec<TimedBatch>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gaps: Option<Vec<Vec<Vec<f64>>>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    packed: Option<Packed>,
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

impl Request {
    fn sample(&self) -> RequestSample {
        let sequence = Sequence {
            prompt: self.prompt.clone(),
            output: self.output.clone(),
        };
        let arrivals = self
            .arrivals
            .iter()
            .map(|&(micros, tokens)| Arrival { micros, tokens })
            .collect();
        RequestSample { sequence, arrivals }
    }
}

impl TimedBatch {
    fn batch(&self) -> Batch {
        Batch {
            micros: self.micros,
            requests: self.requests.iter().map(Request::sample).collect(),
        }
    }
}

impl Start {
    fn of(step: &Step, report: Report, abridges: bool) -> Self {
        // A detail may be in the patch's words, or name the host's paths or held-out prompts.
        let failure = report.as_ref().err().map(reason_only);
        let mut measured = report.unwrap_or_default();
        if abridges {
            for batch in &mut measured.batches {
                for request in &mut batch.requests {
                    request.sequence = abridged(&request.sequence);
                }
            }
        }

        let has_samples = !measured.batches.is_empty() || !measured.gaps.is_empty();
        Self {
            step: step.clone(),
            failure,
            batches: None,
            gaps: None,
            packed: has_samples.then(|| Packed::of(&measured)),
            totals: measured.totals,
        }
    }

    fn report(&self) -> Result<Report, Fault> {
        let mut measured = self.samples()?;
        // The rules spend memory on each token that is counted, so a count must not outgrow the file.
        require(
            measured.requests().all(has_the_tokens_that_arrived),
            "more tokens arrive than an output has",
        )?;
        measured.totals = self.totals.clone();

        Ok(match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(measured),
        })
    }

    /// Its batches and gaps, from whichever form it has them in.
    fn samples(&self) -> Result<Measurements, Fault> {
        if let Some(packed) = &self.packed {
            require(
                self.batches.is_none() && self.gaps.is_none(),
                "a start gives its measurements twice",
            )?;
            return packed.unpack();
        }
        let batches = self.batches.iter().flatten();
        Ok(Measurements {
            batches: batches.map(TimedBatch::batch).collect(),
            gaps: self.gaps.clone().unwrap_or_default(),
            ..Measurements::default()
        })
    }
}

fn has_the_tokens_that_arrived(request: &RequestSample) -> bool {
    let chunks = request.arrivals.iter();
    let arrived: u64 = chunks.map(|arrival| u64::from(arrival.tokens)).sum();
    arrived <= request.sequence.output.len() as u64
}

impl Trial {
    pub fn of(
        campaign: &Campaign,
        provenance: Provenance,
        steps: &[Step],
        mut reports: Vec<Report>,
        judgement: &Judgement,
    ) -> Self {
        reduce_to_totals(campaign, steps, &mut reports);

        let requests = reports.iter().flatten().flat_map(Measurements::requests);
        let prompt_tokens: usize = requests.map(|request| request.sequence.prompt.len()).sum();
        let prompts_abridged = prompt_tokens > MOST_PROMPT_TOKENS;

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

    /// Unpacks one start at a time. A log takes in no trial with a start that cannot be unpacked;
    /// in any other trial, such a start reads as a fault of the host.
    pub fn reports(&self) -> impl Iterator<Item = Report> {
        self.starts.iter().map(|start| match start.report() {
            Ok(report) => report,
            Err(fault) => Err(Failure::host(fault)),
        })
    }

    /// Checks that every start can be unpacked, and that its counts of tokens fit its outputs.
    pub(super) fn check_counts(&self) -> Result<(), Fault> {
        self.starts
            .iter()
            .try_for_each(|start| start.report().map(drop))
    }

    /// Judges the measurements again, and checks that the stated verdict follows. `amend` is
    /// applied to the judgement first, as an overtaken round needs. Returns the verdict with its
    /// details.
    pub(super) fn recompute(
        &self,
        campaign: &Campaign,
        entrants: &Entrants,
        amend: impl FnOnce(Judgement) -> Judgement,
    ) -> Result<Judgement, Fault> {
        let steps = self.steps();
        let hides_nothing = self
            .starts
            .iter()
            .all(|start| start.totals.is_none() || start.step.meets_secrets(&steps));
        require(
            hides_nothing,
            "it gives only totals for a start on public prompts",
        )?;

        // Only one start is unpacked at a time, and none that the rules do not ask for.
        let mut unreadable = None;
        let reports = self.starts.iter().map_while(|start| match start.report() {
            Ok(report) => Some(report),
            Err(fault) => {
                unreadable = Some(fault);
                None
            }
        });
        let (judgement, asked) = retrace(campaign, entrants, reports);
        if let Some(fault) = unreadable {
            return Err(fault);
        }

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

/// Whether a campaign's round keeps to the limits of evidence, if every challenger uses all of its
/// pairs.
pub fn longest_round_fits(campaign: &Campaign) -> bool {
    // In base64: an id of three bytes, a wait of three, and two for the marks, the few gaps that
    // are not zero and what is kept of the prompt.
    const BYTES_PER_GREEDY_TOKEN: f64 = 11.0;
    // Every gap then takes its eight bytes.
    const BYTES_PER_SAMPLED_TOKEN: f64 = 21.0;

    let challengers = f64::from(campaign.round.max_challengers);
    let starts = challengers * starts_with_tokens(campaign) as f64;

    let workload = &campaign.workload;
    let requests = f64::from(workload.batches) * f64::from(workload.requests_per_batch);
    let tokens = requests * f64::from(workload.output_tokens);

    let bytes_per_token = if workload.sampling.is_some() {
        BYTES_PER_SAMPLED_TOKEN
    } else {
        BYTES_PER_GREEDY_TOKEN
    };
    let bundle = starts * tokens * bytes_per_token;

    // One start may verify all the others. Its own prompts are cut to about its outputs' length.
    let gaps_of_a_start = requests * LIST_BYTES as f64 + tokens * GAP_BYTES as f64;
    let own_samples =
        requests * LIST_BYTES as f64 + tokens * (2 * TOKEN_BYTES + ARRIVAL_BYTES) as f64;
    let unpacked = starts * gaps_of_a_start + own_samples;

    bundle <= BUNDLE_LIMIT as f64 && unpacked <= UNPACKED_LIMIT as f64
}

/// Of the starts that one challenger can add to a round, those whose tokens the evidence holds.
/// [`most_starts`] also counts scorers and starts that fail, which have none.
fn starts_with_tokens(campaign: &Campaign) -> usize {
    // Each failure of a challenger or of its opponent brings a repeat and perhaps a control, and a
    // few failures put either out.
    const MOST_PUBLIC_REPEATS: usize = 16;

    if campaign.workload.held_out.is_some() {
        return MOST_PUBLIC_REPEATS;
    }
    // It may use all its pairs with its opponent, and again with the baseline for the record.
    let pairs = 2 * Bounds::longest_in(campaign).most_pairs;
    most_starts(campaign).min(2 * pairs)
}

/// The judgement with only the reason code of each failure.
pub fn without_details(judgement: &Judgement) -> Judgement {
    let mut judgement = judgement.clone();
    for outcome in judgement.outcomes.values_mut() {
        *outcome = outcome_without_details(outcome);
    }
    if let Next::Void(failure) = &mut judgement.next {
        *failure = reason_only(failure);
    }
    judgement
}

/// The outcome with only the reason code of its failure.
pub fn outcome_without_details(outcome: &Outcome) -> Outcome {
    match outcome {
        Outcome::Scored(score) => Outcome::Scored(*score),
        Outcome::Disqualified(failure) => Outcome::Disqualified(reason_only(failure)),
        Outcome::Requeued(failure) => Outcome::Requeued(reason_only(failure)),
    }
}

fn reason_only(failure: &Failure) -> Failure {
    Failure::new(failure.reason, "")
}
