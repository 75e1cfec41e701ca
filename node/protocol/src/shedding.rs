//! Which patches a node must keep. It may shed the bytes of any other.

use std::collections::BTreeSet;

use scrutineer_config::{Campaign, SubmissionId};

use crate::round::Round;
use crate::submission::Submission;

/// It does if it has ever led, can still run, or changed or was revealed at `before_ms` or later.
/// The `winners` and the `running_rounds` are its campaign's.
pub fn needs_its_patch(
    submission: &Submission,
    campaign: &Campaign,
    winners: &BTreeSet<SubmissionId>,
    running_rounds: &[Round],
    before_ms: u64,
) -> bool {
    let is_recent = submission.changed_at_ms() + secret_for_ms(campaign) >= before_ms;
    // A score settles a challenger while its round still runs.
    let mut running = running_rounds.iter().flat_map(Round::entrant_ids);
    let can_run = !submission.last().is_settled() || running.any(|id| id == submission.id);
    is_recent || can_run || winners.contains(&submission.id)
}

/// How long the campaign waits before it reveals a patch; 0 if it reveals none.
pub(crate) fn secret_for_ms(campaign: &Campaign) -> u64 {
    1000 * u64::from(campaign.intake.reveal_after_s.unwrap_or(0))
}
