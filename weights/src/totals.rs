//! Cuts the reports of starts that saw secrets down to totals, which the rules judge just as they do the
//! whole reports.
//!
//! A patch sees the held-out prompts, and a winner's code sees the challenger that is merged with it.
//! Either could spell them out in anything that is published of its answers.

use scrutineer_config::Campaign;
use scrutineer_report::{Failure, Grade, Measurements, Report, Totals};

use crate::fault::Fault;
use crate::reading::{Reading, read};
use crate::step::{Contender, Start, Step};
use crate::timing::Latencies;

/// Replaces the measurements of each start that met secrets with its totals.
pub fn reduce_to_totals(campaign: &Campaign, steps: &[Step], reports: &mut [Report]) {
    if !steps.iter().any(Step::sees_secrets) {
        return;
    }
    let readings: Vec<_> = steps
        .iter()
        .zip(reports.iter())
        .map(|(step, report)| read(campaign, step, report))
        .collect();
    let latencies = latencies_that_matter(campaign, steps, &readings);

    for (start, (step, reading)) in steps.iter().zip(&readings).enumerate() {
        if !step.meets_secrets(steps) {
            continue;
        }
        reports[start] = reading.as_ref().map_err(Failure::clone).map(|reading| {
            let totals = Totals {
                start,
                micros: step.prompt_set.map_or(0.0, |_| reading.timing.total()),
                latencies_ms: latencies[start].map(Latencies::figures),
                repeats_more_than: less_repetitive_starts(step, reading, steps, &readings),
                grades: reading.verdicts.iter().map(grade_of).collect(),
            };
            Measurements {
                totals: Some(Box::new(totals)),
                ..Measurements::default()
            }
        });
    }
}

/// For each start, its latencies if they break a ceiling or, for the baseline, raise one.
///
/// Ceilings only rise, so latencies that do neither when they are measured never come to matter.
fn latencies_that_matter(
    campaign: &Campaign,
    steps: &[Step],
    readings: &[Result<Reading, Failure>],
) -> Vec<Option<Latencies>> {
    let mut ceilings = Latencies::ceilings(&campaign.latency);
    let mut by_start = Vec::new();
    for (step, reading) in steps.iter().zip(readings) {
        let latencies = match reading {
            Ok(reading) if step.prompt_set.is_some() => reading.timing.latencies,
            _ => {
                by_start.push(None);
                continue;
            }
        };
        let do_matter = match step.contender {
            Contender::Baseline => {
                let before = ceilings;
                ceilings.raise_to(latencies, campaign.calibration.latency_margin);
                ceilings != before
            }
            Contender::Entry(_) => latencies.check(ceilings).is_err(),
        };
        by_start.push(do_matter.then_some(latencies));
    }
    by_start
}

/// The starts on the same prompts as `step` whose output clearly repeats itself less than `own`.
fn less_repetitive_starts(
    step: &Step,
    own: &Reading,
    steps: &[Step],
    readings: &[Result<Reading, Failure>],
) -> Vec<Start> {
    let mut starts = Vec::new();
    for (start, (other_step, reading)) in steps.iter().zip(readings).enumerate() {
        let Ok(other) = reading else { continue };
        let has_the_same_prompts =
            step.prompt_set.is_some() && other_step.prompt_set == step.prompt_set;
        if has_the_same_prompts && own.repetition.check(&other.repetition).is_err() {
            starts.push(start);
        }
    }
    starts
}

fn grade_of(verdict: &Result<(), Fault>) -> Grade {
    match verdict {
        Ok(()) => Grade::Within,
        Err(Fault::Marginal(_) | Fault::Failed(_)) => Grade::Marginal,
        Err(Fault::Certain(_)) => Grade::Beyond,
    }
}
