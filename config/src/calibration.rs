//! A manifest's `[calibration]`: what was measured of the baseline, and the limits that follow.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::terms::is_default;
use crate::validate::{require, within};

/// How much timings vary by chance, and how far a patch's answers may stray from the baseline's.
/// `scrutineer campaign calibrate` measures these on the campaign's own hardware, and writes them
/// here. Until then, only that command, `campaign prompts` and `campaign simulate` take a manifest
/// without this table.
///
/// Answers are judged by their gaps. A token's gap is how much less likely the baseline finds it
/// than its own first choice, as a difference of natural logarithms. An honest patch has gaps near
/// 0.
///
/// A start that is past a limit on gaps is repeated on fresh prompts, and a second such start
/// disqualifies a challenger. One that is past twice the limit does so at once.
/// `campaign calibrate` puts each limit where an honest start breaks it once in 10,000.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Calibration {
    /// How much the baseline's time varies between starts, where 0.005 is about 0.5%. It is the
    /// standard deviation of the time's natural logarithm. From eight starts on,
    /// `campaign calibrate` first takes out disturbed ones and any steady drift.
    #[schemars(range(min = 0.000_001, max = 1.0))]
    pub noise: f64,
    /// How many starts `noise` rests on, which tells a race how far to trust it. It is the
    /// estimate's degrees of freedom, plus 1.
    #[schemars(range(min = 3, max = 100_000))]
    pub noise_starts: u32,
    /// It decides nothing, since a race cancels drift. An older manifest that has it keeps its
    /// hash, and `campaign calibrate` removes it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0.000_001, max = 10.0))]
    pub drift_limit: Option<f64>,
    /// The largest mean gap that all of a start's tokens may have. `campaign calibrate` writes at
    /// least 0.002, and at least twice any honest engine's mean. `campaign check` finds more than
    /// 0.1 unfair, since a model with a skipped layer could pass that.
    #[schemars(range(min = 0.000_001, max = 10.0))]
    pub mean_gap_limit: f64,
    /// The largest mean gap that any one request's tokens may have. It may not be less than
    /// `mean_gap_limit`, and `campaign calibrate` writes at least 0.02. `campaign check` finds more
    /// than 0.5 unfair, or more than 2.5 with `[workload.sampling]`.
    #[schemars(range(min = 0.000_001, max = 10.0))]
    pub request_gap_limit: f64,
    /// How many times the baseline's own latency a patch may always have, whatever the ceilings in
    /// `[latency]` say. So a slow host disqualifies nobody. `campaign calibrate` writes at least
    /// 1.25. `campaign check` finds more than 5 unfair, or more than 20 with no GPU.
    #[schemars(range(min = 1.0, max = 100.0))]
    pub latency_margin: f64,
    /// The lowest mean gap that a start may have. It must be given with `[workload.sampling]`, and
    /// only then.
    ///
    /// Sampled gaps are counted from those of an honest sampler, so they average about 0. A patch
    /// that always takes the likeliest token, or lowers the temperature, falls below this floor.
    /// `campaign check` finds less than -0.5 unfair.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = -10.0, max = -0.000_001))]
    pub mean_gap_floor: Option<f64>,
    /// The largest mean of squared gaps that a start may have. It must be given with
    /// `[workload.sampling]`, and only then. It catches a worse model whose temperature was lowered
    /// to match the mean gap. `campaign check` finds more than 4 unfair.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0.000_001, max = 1000.0))]
    pub squared_gap_limit: Option<f64>,
    /// The estimated chance that the limits on gaps, or the check for repeated text, disqualify an
    /// honest patch. It decides no verdict. `campaign check` finds more than 0.001 unfair, and more
    /// requests in a start bring it down.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0.0, max = 1.0))]
    pub false_disqualification_rate: Option<f64>,
    /// How long a whole start of the baseline usually takes, without any priming. `campaign check`
    /// works out costs from it.
    ///
    /// Until a host has timed the baseline itself, it also stops a hopelessly slow patch, whose
    /// requests may take three times this long and 10 seconds more.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0.0, max = 10_000_000.0))]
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
