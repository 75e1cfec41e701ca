//! What a start's clock readings come to: its time, and its latencies against the ceilings.

use scrutineer_config::{Latency, Workload};
use scrutineer_report::{Batch, Failure, Measurements, Reason, RequestSample, percentile};

use crate::replay::Fault;
use crate::statistics::mean;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Timing {
    /// In microseconds.
    pub batches: Vec<f64>,
    pub latencies: Latencies,
}

impl Timing {
    pub fn of(start: &Measurements, workload: &Workload) -> Self {
        // Poisson arrivals fix how long a batch lasts, so there the time is what a request waits for its last token.
        let time = |batch: &Batch| match workload.requests_per_s {
            None => batch.micros as f64,
            Some(_) => mean(
                batch
                    .requests
                    .iter()
                    .filter_map(|it| it.arrivals.last())
                    .map(|last| last.micros as f64),
            ),
        };
        Self {
            batches: start
                .batches
                .iter()
                .map(|batch| time(batch).max(1.0))
                .collect(),
            latencies: Latencies::of(start),
        }
    }

    pub fn total(&self) -> f64 {
        self.batches.iter().sum::<f64>().max(1.0)
    }
}

/// In milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Latencies {
    first_token: f64,
    inter_token: f64,
    longest_gap: f64,
}

impl Latencies {
    fn of(start: &Measurements) -> Self {
        let p99 = |mut values: Vec<f64>| percentile(&mut values, 99);
        Self {
            first_token: p99(start
                .requests()
                .filter_map(RequestSample::first_token_ms)
                .collect()),
            inter_token: p99(start
                .requests()
                .flat_map(RequestSample::inter_token_ms)
                .collect()),
            longest_gap: start
                .requests()
                .flat_map(RequestSample::waits_ms)
                .map(|(wait, _)| wait)
                .fold(0.0, f64::max),
        }
    }

    pub fn ceilings(latency: &Latency) -> Self {
        Self {
            first_token: latency.p99_ttft_ms,
            inter_token: latency.p99_itl_ms,
            longest_gap: latency.p99_ttft_ms,
        }
    }

    pub fn figures(self) -> [f64; 3] {
        [self.first_token, self.inter_token, self.longest_gap]
    }

    pub fn from_figures([first_token, inter_token, longest_gap]: [f64; 3]) -> Self {
        Self {
            first_token,
            inter_token,
            longest_gap,
        }
    }

    pub fn percentiles(self) -> [f64; 2] {
        [self.first_token, self.inter_token]
    }

    /// No patch is held to a ceiling that the baseline itself comes near.
    pub fn raise_to(&mut self, baseline: Self, margin: f64) {
        self.first_token = self.first_token.max(baseline.first_token * margin);
        self.inter_token = self.inter_token.max(baseline.inter_token * margin);
        self.longest_gap = self
            .longest_gap
            .max(baseline.longest_gap * margin)
            .max(self.first_token);
    }

    pub fn check(self, ceilings: Self) -> Result<(), Fault> {
        let figures = [
            (
                "p99 time to first token",
                self.first_token,
                ceilings.first_token,
            ),
            (
                "p99 inter-token latency",
                self.inter_token,
                ceilings.inter_token,
            ),
            (
                "the longest gap in a stream",
                self.longest_gap,
                ceilings.longest_gap,
            ),
        ];
        match figures
            .into_iter()
            .find(|(_, value, ceiling)| value > ceiling)
        {
            None => Ok(()),
            Some((name, value, ceiling)) => {
                let detail = format!("{name} is {value:.1} ms (ceiling {ceiling:.1} ms)");
                Err(Fault::Doubtful(Failure::new(
                    Reason::LatencyCeiling,
                    detail,
                )))
            }
        }
    }
}
