//! Reduces a report to what the rules need. A report that lacks anything is a fault of the host.

use scrutineer_config::{Campaign, Workload};
use scrutineer_report::{Failure, Grade, Measurements, Reason, Report, Totals};

use crate::fault::Fault;
use crate::repetition::{Repeats, Repetition};
use crate::step::Step;
use crate::timing::{Latencies, Timing};
use crate::verification::verify;

const INCOMPLETE_REPORT: &str = "a report does not cover its job";

/// What the rules know of a start that ran to its end.
#[derive(Default)]
pub(crate) struct Reading {
    pub timing: Timing,
    pub repetition: Repeats,
    /// One for each start that the step verifies.
    pub verdicts: Vec<Result<(), Fault>>,
}

pub(crate) fn read(campaign: &Campaign, step: &Step, report: &Report) -> Result<Reading, Failure> {
    let measured = report.as_ref().map_err(Failure::clone)?;
    match &measured.totals {
        Some(totals) => read_totals(step, totals),
        None => read_measurements(campaign, step, measured),
    }
}

fn read_measurements(
    campaign: &Campaign,
    step: &Step,
    measured: &Measurements,
) -> Result<Reading, Failure> {
    let workload = &campaign.workload;
    let is_timed_as_asked = step.prompt_set.is_none() || has_every_request(measured, workload);
    if !is_timed_as_asked || !has_every_gap(measured, step, workload) {
        return Err(Failure::host(INCOMPLETE_REPORT));
    }

    let verdicts = measured
        .gaps
        .iter()
        .map(|gaps| verify(gaps, &campaign.calibration))
        .collect();
    let mut timing = Timing::of(measured, workload);
    if step.sees_secrets() {
        // Only its total is published, and a reader must come to the same score.
        timing.batches = vec![timing.total()];
    }
    Ok(Reading {
        timing,
        repetition: Repeats::Measured(Repetition::of(measured)),
        verdicts,
    })
}

fn requests_per_start(workload: &Workload) -> usize {
    (workload.batches * workload.requests_per_batch) as usize
}

/// Whether a request may ask for this many tokens. That a reply has just as many as its own request
/// asked for is checked as it is read.
fn is_an_output_length(tokens: usize, workload: &Workload) -> bool {
    u32::try_from(tokens).is_ok_and(|tokens| workload.output_lengths().contains(&tokens))
}

/// Whether every request of every batch was answered in full.
fn has_every_request(measured: &Measurements, workload: &Workload) -> bool {
    measured.batches.len() == workload.batches as usize
        && measured.requests().count() == requests_per_start(workload)
        && measured.requests().all(|request| {
            is_an_output_length(request.sequence.output.len(), workload)
                && !request.arrivals.is_empty()
        })
}

/// Whether every token that the step was to verify has its gap.
fn has_every_gap(measured: &Measurements, step: &Step, workload: &Workload) -> bool {
    let requests = requests_per_start(workload);
    let mut of_requests = measured.gaps.iter().flatten();
    measured.gaps.len() == step.verify.len()
        && measured.gaps.iter().all(|start| start.len() == requests)
        && of_requests.all(|gaps| is_an_output_length(gaps.len(), workload))
}

/// Reads what [`crate::reduce_to_totals`] left of a report.
fn read_totals(step: &Step, totals: &Totals) -> Result<Reading, Failure> {
    if totals.grades.len() != step.verify.len() {
        return Err(Failure::host(INCOMPLETE_REPORT));
    }

    // Latencies are left out where they neither break nor raise a ceiling, and zeros do neither.
    let latencies = totals
        .latencies_ms
        .map(Latencies::from_figures)
        .unwrap_or_default();
    Ok(Reading {
        timing: Timing {
            batches: vec![totals.micros],
            latencies,
        },
        repetition: Repeats::Stated {
            start: totals.start,
            more_than: totals.repeats_more_than.clone(),
        },
        verdicts: totals.grades.iter().copied().map(verdict_of).collect(),
    })
}

fn verdict_of(grade: Grade) -> Result<(), Fault> {
    let detail = "its gaps on held-out prompts are past a limit";
    let failure = Failure::new(Reason::WrongOutput, detail);
    match grade {
        Grade::Within => Ok(()),
        Grade::Marginal => Err(Fault::Marginal(failure)),
        Grade::Beyond => Err(Fault::Certain(failure)),
    }
}
