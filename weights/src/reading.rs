//! Boils a report down to what the rules need, failing closed.

use scrutineer_config::Campaign;
use scrutineer_report::{Failure, Measurements, Report};

use crate::repetition::Repetition;
use crate::replay::{Fault, Step};
use crate::timing::Timing;
use crate::totals::{Repeats, read_totals};
use crate::verification::verify;

#[derive(Default)]
pub(crate) struct Reading {
    pub timing: Timing,
    pub repetition: Repeats,
    /// One for each start that the step verifies.
    pub verdicts: Vec<Result<(), Fault>>,
}

pub(crate) fn read(campaign: &Campaign, step: &Step, report: &Report) -> Result<Reading, Failure> {
    let measured = report.as_ref().map_err(Failure::clone)?;
    if let Some(totals) = &measured.totals {
        return read_totals(step, totals);
    }
    if !answers(campaign, measured, step) {
        return Err(Failure::host("a report does not cover its job"));
    }
    let verdicts = measured
        .gaps
        .iter()
        .map(|gaps| verify(gaps, &campaign.calibration))
        .collect();
    let repetition = Repeats::Measured(Repetition::of(measured));
    Ok(Reading {
        timing: Timing::of(measured, &campaign.workload),
        repetition,
        verdicts,
    })
}

/// Every request must be whole, and every token to verify must have its gap.
fn answers(campaign: &Campaign, measured: &Measurements, step: &Step) -> bool {
    let workload = &campaign.workload;
    let (requests, tokens) = (
        (workload.batches * workload.requests_per_batch) as usize,
        workload.output_tokens as usize,
    );
    let is_timed = measured.batches.len() == workload.batches as usize
        && measured.requests().count() == requests
        && measured
            .requests()
            .all(|request| request.sequence.output.len() == tokens && !request.arrivals.is_empty());
    let is_scored = |gaps: &Vec<Vec<f64>>| {
        gaps.len() == requests && gaps.iter().all(|request| request.len() == tokens)
    };
    (is_timed || step.prompt_set.is_none())
        && measured.gaps.len() == step.verify.len()
        && measured.gaps.iter().all(is_scored)
}
