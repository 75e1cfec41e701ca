//! What a start's clock readings come to: its time, and its latencies against the ceilings.

use scrutineer_config::{Latency, Workload};
use scrutineer_report::{Batch, Failure, Measurements, Reason, RequestSample, percentile};

use crate::fault::Fault;
use crate::statistics::mean;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Timing {
    /// Each batch's time, in microseconds.
    pub batches: Vec<f64>,
    pub latencies: Latencies,
}

impl Timing {
    pub fn of(start: &Measurements, workload: &Workload) -> Self {
        // Scores divide by times and take their logarithms, so none may be zero.
        let batches = start
            .batches
            .iter()
            .map(|batch| batch_time(batch, workload).max(1.0))
            .collect();
        Self {
            batches,
            latencies: Latencies::of(start),
        }
    }

    pub fn total(&self) -> f64 {
        self.batches.iter().sum::<f64>().max(1.0)
    }
}

fn batch_time(batch: &Batch, workload: &Workload) -> f64 {
    if !workload.is_paced() {
        return batch.micros as f64;
    }
    // Arrivals, drawn or recorded, fix how long a batch lasts, so there the time is what a request
    // waits for its last token.
    let last_arrivals = batch
        .requests
        .iter()
        .filter_map(|request| request.arrivals.last());
    mean(last_arrivals.map(|arrival| arrival.micros as f64))
}

/// A start's latencies, or the ceilings on them, in milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Latencies {
    /// The p99 of the time to a request's first token.
    pub first_token: f64,
    /// The p99 of the time between tokens.
    pub inter_token: f64,
    /// The longest wait between two chunks of a stream.
    longest_gap: f64,
}

impl Latencies {
    fn of(start: &Measurements) -> Self {
        let first_tokens = start.requests().filter_map(RequestSample::first_token_ms);
        let inter_tokens = start.requests().flat_map(RequestSample::inter_token_ms);
        let waits = start.requests().flat_map(RequestSample::waits_ms);
        Self {
            first_token: p99(first_tokens.collect()),
            inter_token: p99(inter_tokens.collect()),
            longest_gap: waits.map(|(wait, _)| wait).fold(0.0, f64::max),
        }
    }

    /// The campaign's ceilings. The longest gap is held to that of the first token.
    pub fn ceilings(latency: &Latency) -> Self {
        Self {
            first_token: latency.p99_ttft_ms,
            inter_token: latency.p99_itl_ms,
            longest_gap: latency.p99_ttft_ms,
        }
    }

    /// In the order of [`scrutineer_report::Totals::latencies_ms`].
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

    /// Raises ceilings to `margin` times the baseline's latencies, so that no patch is held to a
    /// ceiling that the baseline itself comes near.
    pub fn raise_to(&mut self, baseline: Self, margin: f64) {
        self.first_token = self.first_token.max(baseline.first_token * margin);
        self.inter_token = self.inter_token.max(baseline.inter_token * margin);
        self.longest_gap = self
            .longest_gap
            .max(baseline.longest_gap * margin)
            .max(self.first_token);
    }

    /// Fails on the first latency that is over its ceiling.
    pub fn check(self, ceilings: Self) -> Result<(), Fault> {
        check_ceiling(
            "p99 time to first token",
            self.first_token,
            ceilings.first_token,
        )?;
        check_ceiling(
            "p99 inter-token latency",
            self.inter_token,
            ceilings.inter_token,
        )?;
        check_ceiling(
            "the longest gap in a stream",
            self.longest_gap,
            ceilings.longest_gap,
        )
    }
}

fn p99(mut values: Vec<f64>) -> f64 {
    percentile(&mut values, 99)
}

fn check_ceiling(name: &str, latency: f64, ceiling: f64) -> Result<(), Fault> {
    if latency > ceiling {
        let detail = format!("{name} is {latency:.1} ms (ceiling {ceiling:.1} ms)");
        let failure = Failure::new(Reason::LatencyCeiling, detail);
        return Err(Fault::Marginal(failure));
    }
    Ok(())
}
