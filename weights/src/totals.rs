//! Cuts the reports of held-out starts down to totals, which the rules judge just as they do the whole reports.
//!
//! A patch sees the held-out prompts, and could spell them out in anything that is published of its answers.

use scrutineer_config::Campaign;
use scrutineer_report::{Failure, Grade, Job, Measurements, Reason, Report, Totals};

use crate::reading::{Reading, read};
use crate::repetition::Repetition;
use crate::replay::{Contender, Fault, Start, Step};
use crate::timing::{Latencies, Timing};

impl Step {
    pub fn is_held_out(&self) -> bool {
        self.prompt_set >= Some(Job::FIRST_HELD_OUT_SET)
    }

    /// Whether it answers held-out prompts, or verifies answers to them. `steps` are those of its round.
    pub fn meets_held_out(&self, steps: &[Self]) -> bool {
        self.is_held_out()
            || self
                .verify
                .iter()
                .any(|start| steps.get(*start).is_some_and(Self::is_held_out))
    }
}

/// Replaces the measurements of each start that met held-out prompts with its totals.
pub fn reduce_held_out(campaign: &Campaign, steps: &[Step], reports: &mut [Report]) {
    if !steps.iter().any(Step::is_held_out) {
        return;
    }
    let readings = Vec::from_iter(
        steps
            .iter()
            .zip(reports.iter())
            .map(|(step, report)| read(campaign, step, report)),
    );

    let mut ceilings = Latencies::ceilings(&campaign.latency);
    for (start, (step, reading)) in steps.iter().zip(&readings).enumerate() {
        let mut telling_latencies = None;
        if let Ok(reading) = reading
            && step.prompt_set.is_some()
        {
            // Ceilings only rise, so latencies that neither break nor raise them now never come to matter.
            let latencies = reading.timing.latencies;
            let before = ceilings;
            let do_tell = match step.contender {
                Contender::Baseline => {
                    ceilings.raise_to(latencies, campaign.calibration.latency_margin);
                    ceilings != before
                }
                Contender::Entry(_) => latencies.check(ceilings).is_err(),
            };
            telling_latencies = do_tell.then_some(latencies);
        }
        if !step.meets_held_out(steps) {
            continue;
        }

        reports[start] = reading.as_ref().map_err(Failure::clone).map(|reading| {
            let totals = Totals {
                start,
                micros: if step.prompt_set.is_some() {
                    reading.timing.total()
                } else {
                    0.0
                },
                latencies_ms: telling_latencies.map(Latencies::figures),
                repeats_more_than: less_repetitive(step, reading, steps, &readings),
                grades: reading.verdicts.iter().map(grade_of).collect(),
            };
            Measurements {
                totals: Some(Box::new(totals)),
                ..Measurements::default()
            }
        });
    }
}

fn less_repetitive(
    step: &Step,
    own: &Reading,
    steps: &[Step],
    readings: &[Result<Reading, Failure>],
) -> Vec<Start> {
    let mut starts = Vec::new();
    for (start, (other, reading)) in steps.iter().zip(readings).enumerate() {
        let has_the_same_prompts = step.prompt_set.is_some() && other.prompt_set == step.prompt_set;
        if has_the_same_prompts
            && reading
                .as_ref()
                .is_ok_and(|other| own.repetition.check(&other.repetition).is_err())
        {
            starts.push(start);
        }
    }
    starts
}

fn grade_of(verdict: &Result<(), Fault>) -> Grade {
    match verdict {
        Ok(()) => Grade::Within,
        Err(Fault::Doubtful(_)) => Grade::Marginal,
        Err(Fault::Certain(_)) => Grade::Beyond,
    }
}

fn verdict_of(grade: Grade) -> Result<(), Fault> {
    let failure = Failure::new(
        Reason::WrongOutput,
        "its gaps on held-out prompts are past a limit",
    );
    match grade {
        Grade::Within => Ok(()),
        Grade::Marginal => Err(Fault::Doubtful(failure)),
        Grade::Beyond => Err(Fault::Certain(failure)),
    }
}

pub(crate) fn read_totals(step: &Step, totals: &Totals) -> Result<Reading, Failure> {
    if totals.grades.len() != step.verify.len() {
        return Err(Failure::host("a report does not cover its job"));
    }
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

/// What is known of how much a start's output repeats itself.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Repeats {
    Measured(Repetition),
    Stated { start: Start, more_than: Vec<Start> },
}

impl Default for Repeats {
    fn default() -> Self {
        Self::Measured(Repetition::default())
    }
}

impl Repeats {
    /// `reference` answered the same prompts, so it is known in the same way.
    pub fn check(&self, reference: &Self) -> Result<(), Fault> {
        match (self, reference) {
            (Self::Measured(own), Self::Measured(theirs)) => own.check(theirs),
            (Self::Stated { more_than, .. }, Self::Stated { start, .. })
                if more_than.contains(start) =>
            {
                let detail =
                    "on held-out prompts it repeats earlier text more than the baseline does";
                Err(Fault::Doubtful(Failure::new(Reason::WrongOutput, detail)))
            }
            _ => Ok(()),
        }
    }
}
