//! A round score and its interval.

use scrutineer_config::Calibration;
use serde::{Deserialize, Serialize};

use crate::pair_noise::pair_noise;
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
    /// The share of the other's time that it saves, where both were scored against one start of the
    /// baseline. That start cancels out, so the interval is as wide as one pair's.
    #[must_use]
    pub fn over(self, other: Self) -> Self {
        let gain = |score: f64| 1.0 - (1.0 - score) / (1.0 - other.value);
        Self {
            value: gain(self.value),
            low: gain(self.low),
            high: gain(self.high),
        }
    }

    /// Scores a start against one of the baseline that timed the same batches of the same prompts.
    pub(crate) fn paired(candidate: &Timing, baseline: &Timing, calibration: &Calibration) -> Self {
        // Totals decide the score: a mean of ratios would pay for speeding up only the cheap
        // batches.
        let ratio = candidate.total() / baseline.total();

        let batches = candidate.batches.iter().zip(&baseline.batches);
        let log_ratios = Vec::from_iter(batches.map(|(own, theirs)| libm::log(own / theirs)));
        let spread = spread(&log_ratios, calibration);
        Self {
            value: 1.0 - ratio,
            low: 1.0 - ratio * spread,
            high: 1.0 - ratio / spread,
        }
    }
}

/// The factor by which the true ratio of the times may be above or below the measured one.
fn spread(log_ratios: &[f64], calibration: &Calibration) -> f64 {
    let batches = log_ratios.len().max(2) as f64;
    // Batches share their start's luck, so the noise between starts is added to their scatter.
    let within = sum_of_squares(log_ratios) / (batches - 1.0) / batches;
    let noise = pair_noise(calibration, mean(log_ratios.iter().copied()));
    let between = noise * noise;
    let variance = within + between;

    // Welch and Satterthwaite's degrees of freedom for a sum of two estimated variances.
    let within_term = within * within / (batches - 1.0);
    let between_term = between * between / f64::from(calibration.noise_starts - 1);
    let freedom = variance * variance / (within_term + between_term);

    libm::exp(t_quantile(TAIL, freedom) * libm::sqrt(variance))
}
