//! Turns the step that the rules ask for into the evaluator's job.

use scrutineer_config::Digest;
use scrutineer_report::{Job, Report, Sequence, log_names};
use scrutineer_weights::Step;

/// `reports` are the round's so far.
pub fn job(name: String, image_id: String, seed: Digest, step: &Step, reports: &[Report]) -> Job {
    let earlier = step.verify.iter().filter(|start| **start < reports.len());
    Job {
        name,
        image_id,
        seed,
        prompt_set: step.prompt_set,
        verify: earlier.map(|start| sequences_of(reports, *start)).collect(),
        verifies_itself: step.verify.contains(&reports.len()),
        priming: step.priming,
    }
}

/// The prompts and outputs of an earlier start. One that failed has none.
fn sequences_of(reports: &[Report], start: usize) -> Vec<Sequence> {
    let Some(Ok(measurements)) = reports.get(start) else {
        return Vec::new();
    };
    measurements
        .requests()
        .map(|request| request.sequence.clone())
        .collect()
}

/// What the step does, in words. `who` names its engine.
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
    log_names::job(comparison, start)
}
