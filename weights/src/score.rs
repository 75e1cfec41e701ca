//! A round score and its interval.

use scrutineer_config::Calibration;
use serde::{Deserialize, Serialize};

use crate::statistics::{mean, sum_of_squares, t_quantile};
use crate::timing::Timing;

/// `1 − candidate time / baseline time`, with a 95% interval. 0 is baseline speed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Score {
    /// All the starts timed the same batches of the same prompts.
    pub(crate) fn paired(
        candidate: &Timing,
        baselines: &[&Timing],
        calibration: &Calibration,
    ) -> Self {
        // Totals decide the score: a mean of ratios would pay for speeding up only the cheap batches.
        let ratio = candidate.total() / mean(baselines.iter().map(|baseline| baseline.total()));

        let by_batch = candidate.batches.iter().enumerate().map(|(index, batch)| {
            let paired = baselines
                .iter()
                .filter_map(|baseline| baseline.batches.get(index));
            libm::log(batch / mean(paired.copied()))
        });
        let by_batch: Vec<f64> = by_batch.collect();
        let batches = by_batch.len().max(2) as f64;
        // Batches share their start's luck, so the noise between starts is added to their scatter.
        let within = sum_of_squares(&by_batch) / (batches - 1.0) / batches;
        let between = calibration.noise * calibration.noise * (1.0 + 1.0 / baselines.len() as f64);
        let variance = within + between;
        // Welch and Satterthwaite's degrees of freedom for a sum of two estimated variances.
        let freedom = variance * variance
            / (within * within / (batches - 1.0)
                + between * between / f64::from(calibration.noise_starts - 1));
        let spread = libm::exp(t_quantile(0.025, freedom) * libm::sqrt(variance));
        Self {
            value: 1.0 - ratio,
            low: 1.0 - ratio * spread,
            high: 1.0 - ratio / spread,
        }
    }
}
