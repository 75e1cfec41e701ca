//! Finds output that has been steered into repeating itself or its prompt.
//!
//! A few forced tokens can lead a model into a loop. The rest of the answer then has no gap at all,
//! and is far cheaper to speculate than the answer that was asked for.

use std::collections::HashSet;

use foldhash::fast::RandomState;
use scrutineer_report::{Failure, Measurements, Reason, Sequence};

use crate::fault::Fault;
use crate::statistics::{mean, sum_of_squares, t_quantile};
use crate::step::Start;

/// A token is a repeat when it ends a run of this many that has come before.
const RUN_LENGTH: usize = 4;
/// A share of repeats may always be this much above the reference's.
const LEAST_EXCESS: f64 = 0.02;
/// The chance that one honest start fails.
pub(crate) const RISK: f64 = 1e-4;

/// What is known of how much a start's output repeats itself.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Repeats {
    Measured(Repetition),
    /// The output is withheld. Its totals name the starts that clearly repeat themselves less.
    Stated {
        start: Start,
        more_than: Vec<Start>,
    },
}

impl Default for Repeats {
    fn default() -> Self {
        Self::Measured(Repetition::default())
    }
}

impl Repeats {
    /// Fails if it clearly repeats itself more than `reference`. That answered the same prompts, so
    /// both are measured or both are stated.
    pub fn check(&self, reference: &Self) -> Result<(), Fault> {
        match (self, reference) {
            (Self::Measured(own), Self::Measured(theirs)) => own.check(theirs),
            (Self::Stated { more_than, .. }, Self::Stated { start, .. })
                if more_than.contains(start) =>
            {
                let detail =
                    "on held-out prompts it repeats earlier text more than the baseline does";
                Err(Fault::Marginal(Failure::new(Reason::WrongOutput, detail)))
            }
            _ => Ok(()),
        }
    }
}

/// For each request, the share of its output that is a repeat.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Repetition(Vec<f64>);

impl Repetition {
    pub fn of(start: &Measurements) -> Self {
        let shares = start
            .requests()
            .map(|request| repeated_share(&request.sequence));
        Self(shares.collect())
    }

    /// A paired t-test against `reference`, which answered the same prompts.
    fn check(&self, reference: &Self) -> Result<(), Fault> {
        let pairs = self.0.iter().zip(&reference.0);
        let excesses: Vec<_> = pairs.map(|(own, theirs)| own - theirs).collect();
        let excess = mean(excesses.iter().copied());
        let is_excessive = excess > LEAST_EXCESS && excess > most_excess_by_chance(&excesses);
        if !is_excessive {
            return Ok(());
        }

        let detail = format!(
            "{:.1}% of its tokens repeat earlier text, against {:.1}% of the baseline's",
            self.percent(),
            reference.percent()
        );
        Err(Fault::Marginal(Failure::new(Reason::WrongOutput, detail)))
    }

    fn percent(&self) -> f64 {
        100.0 * mean(self.0.iter().copied())
    }
}

/// The mean that `excesses` pass with a chance of [`RISK`], if there is no true excess.
fn most_excess_by_chance(excesses: &[f64]) -> f64 {
    let count = excesses.len() as f64;
    let standard_error = libm::sqrt(sum_of_squares(excesses) / (count - 1.0) / count);
    t_quantile(RISK, count - 1.0) * standard_error
}

/// The runs of [`RUN_LENGTH`] tokens in an output.
#[derive(Debug, PartialEq)]
struct RunCounts {
    all: usize,
    /// Those that came earlier in neither the prompt nor the output.
    new: usize,
}

/// Each run of [`RUN_LENGTH`] tokens, as one number. Four tokens just fill it.
fn runs(tokens: &[u32]) -> impl Iterator<Item = u128> {
    tokens.windows(RUN_LENGTH).map(|run| {
        run.iter()
            .fold(0_u128, |key, token| (key << 32) | u128::from(*token))
    })
}

/// A reader of evidence does this for every output, so it takes a faster hash than the standard one.
fn distinct_runs(tokens: &[u32]) -> HashSet<u128, RandomState> {
    runs(tokens).collect()
}

fn count_runs(Sequence { prompt, output }: &Sequence) -> RunCounts {
    // Prompts are the longer, so only the output's runs are stored.
    let mut new_runs = distinct_runs(output);
    for run in runs(prompt) {
        new_runs.remove(&run);
    }
    RunCounts {
        all: output.windows(RUN_LENGTH).len(),
        new: new_runs.len(),
    }
}

fn repeated_share(sequence: &Sequence) -> f64 {
    let runs = count_runs(sequence);
    (runs.all - runs.new) as f64 / runs.all.max(1) as f64
}

/// A sequence that the rules judge just as they do this one. It has the whole output, but of the
/// prompt only the runs that the output repeats.
pub fn abridged(Sequence { prompt, output }: &Sequence) -> Sequence {
    // A token that the output lacks goes after each passage, so that two passages side by side
    // cannot form another run of the output's.
    let output_tokens: HashSet<_> = output.iter().collect();
    let separator = (0..u32::MAX).find(|token| !output_tokens.contains(token));

    let mut unseen_runs = distinct_runs(output);
    let mut kept = Vec::new();
    let mut is_in_a_passage = false;
    for (run, tokens) in runs(prompt).zip(prompt.windows(RUN_LENGTH)) {
        let is_first_match = unseen_runs.remove(&run);
        match (is_in_a_passage, is_first_match) {
            (false, true) => kept.extend_from_slice(tokens),
            (true, true) => kept.push(tokens[RUN_LENGTH - 1]),
            (true, false) => kept.extend(separator),
            (false, false) => {}
        }
        is_in_a_passage = is_first_match;
    }
    Sequence {
        prompt: kept,
        output: output.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_and_a_copy_of_the_prompt_are_repeats_and_fresh_text_is_not() {
        let share = |output: Vec<u32>| {
            repeated_share(&Sequence {
                prompt: (0..50).collect(),
                output,
            })
        };
        assert_eq!(
            [
                share((100..113).collect()),
                share(vec![99; 13]),
                share((10..23).collect())
            ],
            [0.0, 0.9, 1.0]
        );
    }

    #[test]
    fn abridging_keeps_the_repeats() {
        use rand::{Rng, SeedableRng};
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for length in 0..200 {
            let mut tokens =
                |count| Vec::from_iter((0..count).map(|_| rng.gen_range(1000..1003 + length % 5)));
            let sequence = Sequence {
                prompt: tokens(30),
                output: tokens(length),
            };
            assert_eq!(count_runs(&abridged(&sequence)), count_runs(&sequence));
        }
    }

    #[test]
    fn a_few_answers_that_loop_by_chance_pass_and_a_steady_excess_does_not() {
        let loops = |every: usize| {
            Repetition(
                (0..200)
                    .map(|place| if place % every == 0 { 0.9 } else { 0.1 })
                    .collect(),
            )
        };
        assert_eq!(loops(25).check(&loops(199)), Ok(()));
        assert!(loops(4).check(&loops(199)).is_err() && loops(199).check(&loops(4)).is_ok());
    }
}
