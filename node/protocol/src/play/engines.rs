//! Stands where the evaluator does: it turns each step into starts on the host, and the host's
//! answers into a report.

use std::collections::BTreeSet;

use scrutineer_report::{Failure, Grade, Measurements, Report, Totals};
use scrutineer_weights::Step;

use super::{Answer, Host, Start};

pub(super) struct Engines {
    /// The number of the seat whose host they run on.
    evaluator: u32,
    has_caches: bool,
    /// The caches that have been filled, by patch and priming.
    primed: BTreeSet<(Option<String>, u32)>,
    /// How many starts the host has been asked for.
    pub starts: u64,
}

impl Engines {
    pub fn new(evaluator: u32, has_caches: bool) -> Self {
        Self {
            evaluator,
            has_caches,
            primed: BTreeSet::new(),
            starts: 0,
        }
    }

    /// How many starts the next step of this patch on this cache takes.
    pub fn starts_for(&self, patch: Option<&str>, priming: u32) -> u64 {
        1 + u64::from(self.must_prime(patch, priming))
    }

    fn must_prime(&self, patch: Option<&str>, priming: u32) -> bool {
        self.has_caches && !self.primed.contains(&(patch.map(String::from), priming))
    }

    /// A start's time in seconds. A cache that has not been used is filled first.
    pub fn time<H: Host>(
        &mut self,
        host: &mut H,
        patch: Option<&str>,
        priming: u32,
        prompts: Option<u64>,
    ) -> Result<Result<f64, Failure>, H::Error> {
        let mut start = Start {
            evaluator: self.evaluator,
            patch,
            priming: self.has_caches.then_some(priming),
            prompts: None,
        };

        if self.must_prime(patch, priming) {
            if let Err(failure) = self.ask(host, &start)? {
                return Ok(Err(failure));
            }
            self.primed.insert((patch.map(String::from), priming));
        }

        start.prompts = prompts;
        self.ask(host, &start)
    }

    fn ask<H: Host>(
        &mut self,
        host: &mut H,
        start: &Start,
    ) -> Result<Result<f64, Failure>, H::Error> {
        self.starts += 1;
        Ok(match host.start(start)? {
            Answer::Seconds(seconds) => Ok(seconds),
            Answer::Failure(reason) => Err(Failure::new(reason, "")),
        })
    }
}

/// The report of the round's start at this `place`. Every output passes its verification.
pub(super) fn report(step: &Step, place: usize, seconds: Result<f64, Failure>) -> Report {
    let totals = Totals {
        start: place,
        micros: seconds? * 1e6,
        latencies_ms: None,
        repeats_more_than: Vec::new(),
        grades: vec![Grade::Within; step.verify.len()],
    };
    Ok(Measurements {
        totals: Some(Box::new(totals)),
        ..Measurements::default()
    })
}
