//! A report may hold millions of tokens, and a page needs a few dozen numbers of it.

use scrutineer_config::Calibration;
use scrutineer_report::{Failure, Measurements, Report, RequestSample, TimeSpent, percentile};
use scrutineer_weights::{Step, gap_figures};
use serde::{Deserialize, Serialize};

pub const PERCENTILES: [usize; 6] = [5, 25, 50, 75, 95, 99];
const MOST_REQUESTS_KEPT: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StartSummary {
    pub ended_ms: Option<u64>,
    pub failure: Option<Failure>,
    /// `None` for a start that was not timed.
    pub timing: Option<StartTiming>,
    /// [`gap_figures`] for each start that it verified. One that is not finite is `None`.
    pub gaps: Vec<[Option<f64>; 3]>,
    #[serde(default)]
    pub spent: TimeSpent,
}

impl StartSummary {
    pub(crate) fn of(
        report: &Report,
        limits: &Calibration,
        ended_ms: u64,
        spent: TimeSpent,
    ) -> Self {
        let mut summary = Self {
            ended_ms: Some(ended_ms),
            spent,
            ..Self::default()
        };
        match report {
            Ok(measured) => {
                summary.timing = StartTiming::of(measured);
                for gaps in &measured.gaps {
                    summary.gaps.push(gap_figures(gaps, limits).map(if_finite));
                }
            }
            Err(failure) => summary.failure = Some(failure.clone().without_time_spent()),
        }
        summary
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StartTiming {
    pub seconds: f64,
    pub requests: usize,
    pub tokens: usize,
    /// The time to the first token. This and the next two are at [`PERCENTILES`].
    pub ttft_ms: [f64; 6],
    /// The time between tokens.
    pub itl_ms: [f64; 6],
    /// The time to the last token.
    pub e2e_ms: [f64; 6],
}

impl StartTiming {
    /// `None` if no request was timed.
    fn of(measured: &Measurements) -> Option<Self> {
        let requests = measured.requests().count();
        if requests == 0 {
            return None;
        }

        let batches = measured.batches.iter();
        let seconds: f64 = batches.map(|batch| batch.micros as f64 / 1e6).sum();
        let outputs = measured.requests().map(|request| &request.sequence.output);
        let tokens: usize = outputs.map(|output| output.len()).sum();
        let to_the_first = measured
            .requests()
            .filter_map(RequestSample::first_token_ms);
        let between = measured.requests().flat_map(RequestSample::inter_token_ms);
        let to_the_last = measured.requests().map(last_token_ms);

        Some(Self {
            seconds,
            requests,
            tokens,
            ttft_ms: percentiles(to_the_first),
            itl_ms: percentiles(between),
            e2e_ms: percentiles(to_the_last),
        })
    }

    /// Of the first token, and between tokens.
    pub fn p99_ms(&self) -> [f64; 2] {
        let [.., to_the_first] = self.ttft_ms;
        let [.., between] = self.itl_ms;
        [to_the_first, between]
    }
}

/// Where the time of `step` went, as anyone may know it. `took_ms` is how long the node waited for
/// its report.
pub(crate) fn time_spent(step: Option<&Step>, report: &Report, took_ms: u64) -> TimeSpent {
    let without_parts = TimeSpent {
        failed_ms: took_ms,
        ..TimeSpent::default()
    };
    let spent = match report {
        Ok(measured) => measured.spent,
        Err(failure) => failure.spent.as_deref().copied().unwrap_or(without_parts),
    };

    let shows_a_patch_secrets =
        step.is_some_and(|step| step.contender.entry().is_some() && step.sees_secrets());
    if shows_a_patch_secrets {
        blurred(spent)
    } else {
        spent
    }
}

/// A patch could spell out held-out prompts in the digits of each part. Its log even dictates its
/// compilation time, so that is counted as part of the load.
fn blurred(spent: TimeSpent) -> TimeSpent {
    let until_ready_ms = spent.model_load_ms.saturating_add(spent.compilation_ms);
    TimeSpent {
        container_ms: to_the_second(spent.container_ms),
        model_load_ms: to_the_second(until_ready_ms),
        compilation_ms: 0,
        warm_up_ms: to_the_second(spent.warm_up_ms),
        timed_ms: to_the_second(spent.timed_ms),
        verification_ms: to_the_second(spent.verification_ms),
        failed_ms: to_the_second(spent.failed_ms),
    }
}

fn to_the_second(ms: u64) -> u64 {
    ms.saturating_add(500) / 1000 * 1000
}

/// How long each of a start's first requests took, in milliseconds.
pub(crate) fn first_request_times(report: &Report) -> Vec<f64> {
    let Ok(measured) = report else {
        return Vec::new();
    };
    let first = measured.requests().take(MOST_REQUESTS_KEPT);
    first.map(last_token_ms).collect()
}

fn last_token_ms(request: &RequestSample) -> f64 {
    let last = request.arrivals.last();
    last.map_or(0.0, |arrival| arrival.micros as f64 / 1000.0)
}

fn percentiles(values: impl Iterator<Item = f64>) -> [f64; 6] {
    let mut values: Vec<f64> = values.collect();
    PERCENTILES.map(|percent| percentile(&mut values, percent))
}

fn if_finite(figure: f64) -> Option<f64> {
    figure.is_finite().then_some(figure)
}
