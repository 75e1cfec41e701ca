//! Turns the step that the rules ask for into the evaluator's job.

use scrutineer_config::Digest;
use scrutineer_report::{Job, Report};
use scrutineer_weights::Step;

/// `reports` are the round's so far.
pub fn job(name: String, image_id: String, seed: Digest, step: &Step, reports: &[Report]) -> Job {
    let outputs = |start: &usize| {
        let measured = reports.get(*start).into_iter().flatten();
        measured
            .flat_map(|measured| measured.requests())
            .map(|request| request.sequence.clone())
            .collect()
    };
    Job {
        name,
        image_id,
        seed,
        prompt_set: step.prompt_set,
        verify: step.verify.iter().map(outputs).collect(),
    }
}

pub fn describe(step: &Step, who: &str) -> String {
    match (step.prompt_set, step.verify.len()) {
        (Some(_), 0) => format!("timing {who}"),
        (Some(_), starts) => {
            format!("timing {who}, then verifying the output of {starts} start(s)")
        }
        (None, starts) => format!("verifying the output of {starts} start(s)"),
    }
}

/// Starts are counted from 1.
pub fn name(comparison: &str, start: usize) -> String {
    format!("{comparison}-start-{start}")
}
