//! A report may hold millions of tokens, and a page needs a few dozen numbers of it.

use scrutineer_config::Calibration;
use scrutineer_report::{Failure, Measurements, Report, RequestSample, percentile};
use scrutineer_weights::gap_figures;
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
}

impl StartSummary {
    pub(crate) fn of(report: &Report, limits: &Calibration, ended_ms: u64) -> Self {
        let mut summary = Self {
            ended_ms: Some(ended_ms),
            ..Self::default()
        };
        match report {
            Ok(measured) => {
                summary.timing = StartTiming::of(measured);
                for gaps in &measured.gaps {
                    summary.gaps.push(gap_figures(gaps, limits).map(if_finite));
                }
            }
            Err(failure) => summary.failure = Some(failure.clone()),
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
