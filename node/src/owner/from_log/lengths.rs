//! Turns the lengths of a log's requests into a workload's tiers, and finds the limits that those
//! need.

use anyhow::Context;
use scrutineer_config::{TimeLimits, Workload};
use scrutineer_evaluator::LogLengths;
use serde::Serialize;

use crate::owner::prompts::percentile;
use crate::owner::template::USUAL_CONTEXT_TOKENS;

/// The percentiles between which each tier's requests lie. The long ones are few, but take much of
/// the work.
const TIER_BOUNDS: [usize; 5] = [0, 50, 80, 95, 100];
const SHORTEST_TOKENS: usize = 16;
/// With longer answers, a start takes long and a round's evidence grows large.
const LONGEST_ANSWER_TOKENS: usize = 1024;
/// Ample for the nonce and for what a chat template adds.
const TEMPLATE_TOKENS: u64 = 256;
/// Slow on purpose: a limit should stop only an engine that hangs.
const PROMPT_TOKENS_PER_S: u64 = 1000;
const ANSWER_TOKENS_PER_S: u64 = 4;

/// As `workload.tiers` has it.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct NewTier {
    pub input_tokens: usize,
    /// In hundredths.
    pub weight: usize,
}

/// `None` if the log has no answers.
pub(super) fn output_tokens(lengths: &LogLengths, workload: &Workload) -> Option<usize> {
    if lengths.answers.is_empty() {
        return None;
    }
    // With `answer_lengths` it is only the most. Otherwise every request asks for it, and a
    // calibration drops the rows whose answers end sooner, so most must be longer.
    let percent = if workload.answer_lengths { 95 } else { 25 };
    let tokens = percentile(&lengths.answers, percent);
    Some(tokens.clamp(SHORTEST_TOKENS, LONGEST_ANSWER_TOKENS))
}

/// The longest input that the model has room for.
pub(super) fn longest_input(lengths: &LogLengths, workload: &Workload) -> anyhow::Result<usize> {
    let Some(context) = lengths.model_context else {
        return Ok(usize::MAX);
    };
    let besides = tokens_besides_the_input(lengths, workload);
    let room = context.saturating_sub(besides) as usize;
    (room >= SHORTEST_TOKENS).then_some(room).with_context(|| {
        format!(
            "the model takes {context} tokens, and the answer, the tools and the templates may need \
             {besides}; give --set workload.output_tokens=N, or take the longest tools out of the log"
        )
    })
}

/// Each has the mean length of its requests, so that a batch has as much to read as the log.
/// `inputs` are sorted, and a batch must hold every tier.
pub(super) fn tiers(inputs: &[usize], longest: usize, requests_per_batch: u32) -> Vec<NewTier> {
    let has_room_for_all = requests_per_batch as usize >= TIER_BOUNDS.len() - 1;
    let bounds: &[usize] = if has_room_for_all {
        &TIER_BOUNDS
    } else {
        &[0, 100]
    };

    let mut tiers: Vec<NewTier> = Vec::new();
    for pair in bounds.windows(2) {
        let members = &inputs[inputs.len() * pair[0] / 100..inputs.len() * pair[1] / 100];
        let total: usize = members.iter().map(|tokens| longest.min(*tokens)).sum();
        let Some(mean) = total.checked_div(members.len()) else {
            continue;
        };

        let input_tokens = mean.max(SHORTEST_TOKENS);
        let weight = pair[1] - pair[0];
        match tiers.last_mut() {
            Some(last) if last.input_tokens == input_tokens => last.weight += weight,
            _ => tiers.push(NewTier {
                input_tokens,
                weight,
            }),
        }
    }
    tiers
}

/// The length that the engine must allow a request with its answer.
pub(super) fn context_tokens(lengths: &LogLengths, workload: &Workload) -> u64 {
    let longest_tier = workload.tiers.iter().map(|tier| tier.input_tokens).max();
    let input = longest_tier.or(workload.max_input_tokens).unwrap_or(0);
    let needed = u64::from(input) + tokens_besides_the_input(lengths, workload);

    let ample = needed.next_power_of_two().max(USUAL_CONTEXT_TOKENS);
    // An engine refuses to start with more than its model has.
    ample.min(lengths.model_context.unwrap_or(ample))
}

/// A request may wait for the prompts of all that are sent with it.
pub(super) fn request_s(lengths: &LogLengths, workload: &Workload) -> u64 {
    let total: usize = lengths.inputs.iter().sum();
    let mean_input = total.checked_div(lengths.inputs.len()).unwrap_or(0) as u64;
    let reading_s = mean_input * u64::from(workload.concurrency) / PROMPT_TOKENS_PER_S;
    let answering_s = u64::from(workload.output_tokens) / ANSWER_TOKENS_PER_S;

    let usual_s = u64::from(TimeLimits::default().request_s);
    (reading_s + answering_s).clamp(usual_s, 86_400)
}

fn tokens_besides_the_input(lengths: &LogLengths, workload: &Workload) -> u64 {
    let prefix = workload.shared_prefix.map_or(0, |prefix| prefix.tokens);
    let answer = u64::from(workload.output_tokens);
    lengths.most_tools as u64 + u64::from(prefix) + answer + TEMPLATE_TOKENS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shapes(inputs: &[usize], longest: usize, requests_per_batch: u32) -> Vec<(usize, usize)> {
        let tiers = tiers(inputs, longest, requests_per_batch);
        Vec::from_iter(tiers.iter().map(|tier| (tier.input_tokens, tier.weight)))
    }

    #[test]
    fn tiers_follow_the_log_within_what_the_model_and_a_batch_can_hold() {
        let inputs = Vec::from_iter((1..=100).map(|step| step * 100));
        let whole = [(2550, 50), (6550, 30), (8800, 15), (9800, 5)];
        assert_eq!(shapes(&inputs, usize::MAX, 64), whole);
        assert_eq!(shapes(&inputs, 5000, 64), [(2550, 50), (5000, 50)]);
        assert_eq!(shapes(&inputs, usize::MAX, 3), [(5050, 100)]);
        assert_eq!(shapes(&[1; 100], usize::MAX, 64), [(16, 100)]);
    }
}
