//! A manifest's `[calibration]`: what was measured of the baseline, and the limits that follow.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::terms::is_default;
use crate::validate::{require, within};

/// What was measured of the baseline, and the limits that follow from it.
///
/// A gap is the baseline's best log-probability at a place, minus that of the token which the
/// engine sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Calibration {
    /// The standard deviation of ln(time) between starts of the baseline.
    pub noise: f64,
    /// How many starts `noise` was estimated from.
    pub noise_starts: u32,
    /// It decides nothing, since a race cancels drift. Manifests that have it keep it in their hash.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift_limit: Option<f64>,
    /// The largest mean gap, in nats, over all of a start's tokens.
    pub mean_gap_limit: f64,
    /// The largest mean gap over one request's tokens.
    pub request_gap_limit: f64,
    /// A latency ceiling is never below the baseline's own figure times this.
    pub latency_margin: f64,
    /// For a sampled workload: the lowest mean gap, which greedy sampling, or sampling at a lower
    /// temperature, falls below.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mean_gap_floor: Option<f64>,
    /// For a sampled workload: the largest mean squared gap, which a worse model exceeds even if
    /// its temperature is lowered to match the mean.
    #[serde(default, skip_serializing_if = "is_default")]
    pub squared_gap_limit: Option<f64>,
    /// The chance that these limits disqualify an honest submission. It informs, and decides
    /// nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub false_disqualification_rate: Option<f64>,
    /// How long one start takes, from its container's creation to its removal. It sets the limit on a
    /// slow start, until a host has timed the baseline.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seconds_per_start: Option<f64>,
}

impl Calibration {
    /// The widest limits that a manifest may have, for a calibration to start from.
    pub fn lenient(is_sampled: bool) -> Self {
        Self {
            noise: 1.0,
            noise_starts: 3,
            drift_limit: None,
            mean_gap_limit: 10.0,
            request_gap_limit: 10.0,
            latency_margin: 100.0,
            mean_gap_floor: is_sampled.then_some(-10.0),
            squared_gap_limit: is_sampled.then_some(1000.0),
            false_disqualification_rate: None,
            seconds_per_start: None,
        }
    }

    pub(crate) fn check(&self, is_sampled: bool) -> Result<(), String> {
        within("calibration.noise", self.noise, 0.000_001..=1.0)?;
        within("calibration.noise_starts", self.noise_starts, 3..=100_000)?;
        if let Some(limit) = self.drift_limit {
            within("calibration.drift_limit", limit, 0.000_001..=10.0)?;
        }
        within(
            "calibration.mean_gap_limit",
            self.mean_gap_limit,
            0.000_001..=10.0,
        )?;
        within(
            "calibration.request_gap_limit",
            self.request_gap_limit,
            self.mean_gap_limit..=10.0,
        )?;
        within(
            "calibration.latency_margin",
            self.latency_margin,
            1.0..=100.0,
        )?;

        check_sampling_limit(
            "calibration.mean_gap_floor",
            self.mean_gap_floor,
            -10.0..=-0.000_001,
            is_sampled,
        )?;
        check_sampling_limit(
            "calibration.squared_gap_limit",
            self.squared_gap_limit,
            0.000_001..=1000.0,
            is_sampled,
        )?;

        if let Some(rate) = self.false_disqualification_rate {
            within("calibration.false_disqualification_rate", rate, 0.0..=1.0)?;
        }
        if let Some(seconds) = self.seconds_per_start {
            within("calibration.seconds_per_start", seconds, 0.0..=10_000_000.0)?;
        }
        Ok(())
    }
}

/// Checks a limit that a sampled workload must have, and a greedy one must not.
fn check_sampling_limit(
    key: &str,
    limit: Option<f64>,
    range: RangeInclusive<f64>,
    is_sampled: bool,
) -> Result<(), String> {
    let rule = "must be given exactly when `workload.sampling` is; \
                `scrutineer campaign calibrate` writes it";
    require(limit.is_some() == is_sampled, key, rule)?;
    match limit {
        Some(limit) => within(key, limit, range),
        None => Ok(()),
    }
}
