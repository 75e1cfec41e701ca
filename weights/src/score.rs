//! A round score and its interval. docs/scoring.md works through an example.

use scrutineer_config::Calibration;
use serde::{Deserialize, Serialize};

use crate::statistics::{mean, sum_of_squares, t_quantile};
use crate::timing::Timing;

/// What a 95% interval leaves out on either side.
const TAIL: f64 = 0.025;

/// `1 − candidate time / baseline time`, with a 95% interval. 0 is baseline speed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Score {
    /// Scores a start against starts of the baseline that timed the same batches of the same
    /// prompts.
    pub(crate) fn paired(
        candidate: &Timing,
        baselines: &[&Timing],
        calibration: &Calibration,
    ) -> Self {
        // Totals decide the score: a mean of ratios would pay for speeding up only the cheap
        // batches.
        let ratio = candidate.total() / mean(baselines.iter().map(|baseline| baseline.total()));

        let log_ratios = log_ratios_by_batch(candidate, baselines);
        let spread = spread(&log_ratios, baselines.len(), calibration);
        Self {
            value: 1.0 - ratio,
            low: 1.0 - ratio * spread,
            high: 1.0 - ratio / spread,
        }
    }
}

/// For each batch, ln(the candidate's time / the mean of the baselines').
fn log_ratios_by_batch(candidate: &Timing, baselines: &[&Timing]) -> Vec<f64> {
    let log_ratios = candidate.batches.iter().enumerate().map(|(index, time)| {
        let baseline_times = baselines
            .iter()
            .filter_map(|baseline| baseline.batches.get(index));
        libm::log(time / mean(baseline_times.copied()))
    });
    log_ratios.collect()
}

/// The factor by which the true ratio of the times may be above or below the measured one.
fn spread(log_ratios: &[f64], baselines: usize, calibration: &Calibration) -> f64 {
    let batches = log_ratios.len().max(2) as f64;
    // Batches share their start's luck, so the noise between starts is added to their scatter.
    let within = sum_of_squares(log_ratios) / (batches - 1.0) / batches;
    let between = calibration.noise * calibration.noise * (1.0 + 1.0 / baselines as f64);
    let variance = within + between;

    // Welch and Satterthwaite's degrees of freedom for a sum of two estimated variances.
    let within_term = within * within / (batches - 1.0);
    let between_term = between * between / f64::from(calibration.noise_starts - 1);
    let freedom = variance * variance / (within_term + between_term);

    libm::exp(t_quantile(TAIL, freedom) * libm::sqrt(variance))
}
