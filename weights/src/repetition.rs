//! Finds output that has been steered into repeating itself or its prompt.
//!
//! A few forced tokens can lead a model into a loop. The rest of the answer then has no gap at all, and is far
//! cheaper to speculate than the answer that was asked for.

use std::collections::{HashMap, HashSet};

use scrutineer_report::{Failure, Measurements, Reason, Sequence};

use crate::replay::Fault;
use crate::statistics::{mean, sum_of_squares, t_quantile};

/// A token is a repeat when it ends a run of this many that has come before.
const RUN: usize = 4;
const LEAST_EXCESS: f64 = 0.02;
/// The chance that one honest start fails.
pub(crate) const RISK: f64 = 1e-4;

/// For each request, the share of its output that is a repeat.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Repetition(Vec<f64>);

impl Repetition {
    pub fn of(start: &Measurements) -> Self {
        Self(
            start
                .requests()
                .map(|request| repeated_share(&request.sequence))
                .collect(),
        )
    }

    /// `reference` answered the same prompts.
    pub fn check(&self, reference: &Self) -> Result<(), Fault> {
        let excesses: Vec<_> = self
            .0
            .iter()
            .zip(&reference.0)
            .map(|(own, theirs)| own - theirs)
            .collect();
        let (excess, count) = (mean(excesses.iter().copied()), excesses.len() as f64);
        let error = || libm::sqrt(sum_of_squares(&excesses) / (count - 1.0) / count);
        if excess > LEAST_EXCESS && excess > t_quantile(RISK, count - 1.0) * error() {
            let [own, theirs] =
                [self, reference].map(|shares| 100.0 * mean(shares.0.iter().copied()));
            let detail = format!(
                "{own:.1}% of its tokens repeat earlier text, against {theirs:.1}% of the baseline's"
            );
            return Err(Fault::Doubtful(Failure::new(Reason::WrongOutput, detail)));
        }
        Ok(())
    }
}

/// How many runs the output has, and how many of them come for the first time.
fn runs(Sequence { prompt, output }: &Sequence) -> (usize, usize) {
    // Prompts are the longer, so only the output's runs are stored.
    let mut is_new: HashMap<_, _> = output.windows(RUN).map(|run| (run, true)).collect();
    for run in prompt.windows(RUN) {
        is_new
            .get_mut(run)
            .into_iter()
            .for_each(|is_new| *is_new = false);
    }
    (
        output.windows(RUN).len(),
        is_new.values().filter(|is_new| **is_new).count(),
    )
}

fn repeated_share(sequence: &Sequence) -> f64 {
    let (runs, new) = runs(sequence);
    (runs - new) as f64 / runs.max(1) as f64
}

/// A sequence that the rules judge just as they do this one, with the whole output. Of the prompt it keeps each run
/// that the output repeats, and after it a token that the output lacks.
pub fn abridged(Sequence { prompt, output }: &Sequence) -> Sequence {
    let (mut repeated, used) = (
        HashSet::<_>::from_iter(output.windows(RUN)),
        HashSet::<_>::from_iter(output),
    );
    let mark = (0..u32::MAX).find(|token| !used.contains(token));
    let kept = prompt
        .windows(RUN)
        .filter(|run| repeated.remove(run))
        .flat_map(|run| run.iter().copied().chain(mark));
    Sequence {
        prompt: kept.collect(),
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
            assert_eq!(runs(&abridged(&sequence)), runs(&sequence));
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
