//! Tells when one submission gets nowhere, which the finished rounds of others would hide.

use std::sync::Arc;

use scrutineer_config::{BlockNumber, Campaign};

use crate::schedule::setbacks;
use crate::submission::Submission;

/// Three make a submission run alone. After three more, the others in its rounds cannot be the
/// cause.
const SETBACKS_BEFORE_AN_ALARM: usize = 6;
/// A day, besides the campaign's longest wait for a cohort.
const BLOCKS_BEFORE_AN_ALARM: u64 = 7200;

/// The detail of the alarm `submission_waits`, about the first of `open` that is overdue.
pub fn first_complaint(
    campaigns: &[Arc<Campaign>],
    open: &[Submission],
    head: BlockNumber,
) -> Option<String> {
    open.iter().find_map(|submission| {
        let campaign = campaigns
            .iter()
            .find(|campaign| campaign.id == submission.campaign)?;
        complaint(campaign, submission, head)
    })
}

fn complaint(campaign: &Campaign, submission: &Submission, head: BlockNumber) -> Option<String> {
    let id = submission.id;
    if setbacks(submission) >= SETBACKS_BEFORE_AN_ALARM {
        let reason = submission.setbacks().last()?.reason;
        return Some(format!("submission {id} keeps failing, last with {reason}"));
    }

    // `cannot_fetch` tells of one whose bytes are awaited.
    if !submission.was_fetched() {
        return None;
    }
    let waited = head.since(submission.first_fetch?);
    let limit = campaign
        .round
        .longest_wait_blocks
        .saturating_add(BLOCKS_BEFORE_AN_ALARM);
    (waited > limit).then(|| format!("submission {id} has had no verdict for over {limit} blocks"))
}
