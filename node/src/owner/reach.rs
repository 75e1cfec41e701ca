//! The smallest gain that a campaign can detect, and what a verdict costs.

use scrutineer_config::Campaign;
use scrutineer_weights::sensitivity;
use serde::Serialize;

use super::cost::{Cost, UsualVerdict};

#[derive(Serialize)]
pub(crate) struct Reach {
    /// The least that takes the lead 95 times in 100. `None` if the noise is too great for any.
    pub smallest_detectable_gain: Option<f64>,
    /// Of a full round, in which one challenger has that gain.
    pub starts_per_verdict: f64,
    pub hours_per_verdict: f64,
    /// Of a full round, in which nobody is faster.
    pub starts_with_no_gain: f64,
    pub hours_with_no_gain: f64,
    pub usual_verdict: UsualVerdict,
    pub worst_patch: Cost,
    pub worst_retimings: Cost,
    /// Whether gains stack, so that `worst_patch` counts two races and an inquiry.
    #[serde(skip)]
    pub stacks: bool,
    #[serde(skip)]
    pub seconds_per_start: f64,
    /// If not, the limit on a start stands in for `seconds_per_start`.
    #[serde(skip)]
    pub is_calibrated: bool,
}

impl Reach {
    pub(super) fn of(campaign: &Campaign) -> Self {
        let found = sensitivity(campaign);
        let measured = campaign.calibration.seconds_per_start;
        let seconds_per_start = measured.unwrap_or(campaign.time_limits.start_s.into());
        Self {
            smallest_detectable_gain: found.smallest_gain,
            starts_per_verdict: found.starts_with_a_gain,
            hours_per_verdict: found.starts_with_a_gain * seconds_per_start / 3600.0,
            starts_with_no_gain: found.starts_with_no_gain,
            hours_with_no_gain: found.starts_with_no_gain * seconds_per_start / 3600.0,
            usual_verdict: UsualVerdict::of(campaign, &found, seconds_per_start),
            worst_patch: Cost::of_the_worst_patch(campaign, seconds_per_start),
            worst_retimings: Cost::of_the_worst_retimings(campaign, seconds_per_start),
            stacks: campaign.emission.stacks,
            seconds_per_start,
            is_calibrated: measured.is_some(),
        }
    }
}
