//! What rounds and verdicts have cost, in the time of a campaign's GPUs.

use scrutineer_config::Campaign;
use scrutineer_protocol::submission::Submission;

use super::error::Result;
use super::site::Site;

/// `slot_ms` is how long a slot was held, which has all of the campaign's GPUs.
pub(super) fn gpu_seconds(campaign: &Campaign, slot_ms: u64) -> f64 {
    slot_ms as f64 / 1000.0 * f64::from(campaign.hardware.gpu_count)
}

pub(super) fn gpu_hours(campaign: &Campaign, slot_ms: u64) -> f64 {
    gpu_seconds(campaign, slot_ms) / 3600.0
}

impl Site {
    /// The submission's share of each round that it was a challenger in. `None` if the time of one
    /// of them was not recorded, or is forgotten or withheld.
    pub fn slot_ms_of(&self, submission: &Submission) -> Result<Option<u64>> {
        let embargo = self.embargo(submission.campaign)?;
        let mut total_ms: u64 = 0;
        for ordinal in submission.ordinals() {
            if embargo.hides_round(ordinal) {
                return Ok(None);
            }
            let Some(round) = self.ledger.brief(submission.campaign, ordinal)? else {
                return Ok(None);
            };
            match round.ms_per_challenger() {
                Some(share_ms) => total_ms = total_ms.saturating_add(share_ms),
                // The node stopped in its first start, which must not hide the cost of the rest.
                None if round.void_reason.is_some() => {}
                None => return Ok(None),
            }
        }
        Ok(Some(total_ms))
    }
}
