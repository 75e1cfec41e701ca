//! A round score and its interval.

use scrutineer_config::Calibration;
use scrutineer_report::Measurements;
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::checks::mean;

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
    pub(crate) fn paired(candidate: &Measurements, baselines: &[&Measurements], calibration: &Calibration) -> Self {
        // Totals decide the score: a mean of ratios would pay for speeding up only the cheap batches.
        let ratio = time(candidate) / mean(baselines.iter().map(|baseline| time(baseline)));

        let by_batch = candidate.batches.iter().enumerate().map(|(index, batch)| {
            let paired = baselines.iter().filter_map(|baseline| baseline.batches.get(index));
            libm::log(batch.micros.max(1) as f64 / mean(paired.map(|batch| batch.micros.max(1) as f64)))
        });
        let by_batch: Vec<f64> = by_batch.collect();
        let batches = by_batch.len().max(2) as f64;
        // Batches share their start's luck, so the noise between starts is added to their scatter.
        let within = sum_of_squares(&by_batch) / (batches - 1.0) / batches;
        let between = calibration.noise * calibration.noise * (1.0 + 1.0 / baselines.len() as f64);
        let variance = within + between;
        // Welch and Satterthwaite's degrees of freedom for a sum of two estimated variances.
        let freedom = variance * variance
            / (within * within / (batches - 1.0) + between * between / f64::from(calibration.noise_starts - 1));
        let spread = libm::exp(t_quantile(0.025, freedom) * libm::sqrt(variance));
        Self { value: 1.0 - ratio, low: 1.0 - ratio * spread, high: 1.0 - ratio / spread }
    }
}

/// A start's whole timed work, in microseconds.
pub(crate) fn time(start: &Measurements) -> f64 {
    start.batches.iter().map(|batch| batch.micros as f64).sum::<f64>().max(1.0)
}

pub(crate) fn sum_of_squares(values: &[f64]) -> f64 {
    let centre = mean(values.iter().copied());
    values.iter().map(|value| (value - centre) * (value - centre)).sum()
}

/// The value that Student's t passes with probability `tail`, rounded to hide the platform's last bits.
pub(crate) fn t_quantile(tail: f64, freedom: f64) -> f64 {
    let quantile = StudentsT::new(0.0, 1.0, freedom).map_or(f64::MAX, |t| t.inverse_cdf(1.0 - tail));
    libm::round(quantile * 1e4) / 1e4
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_match_the_printed_tables() {
        assert_eq!(t_quantile(0.025, 10.0), 2.2281);
        assert_eq!(t_quantile(0.0005, 2.0), 31.5991);
        assert_eq!(t_quantile(0.05, 1.0), 6.3138);
    }
}
