//! Raises `submission_waits` for one submission that gets nowhere, which the finished rounds of others would hide.

use scrutineer_config::{BlockNumber, Campaign};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::submission::Submission;

use crate::daemon::Daemon;
use crate::daemon::evaluation::queue;

/// Three make a submission run alone. After three more, the others in its rounds cannot be the cause.
const SETBACKS_BEFORE_AN_ALARM: usize = 6;
/// A day, besides the campaign's longest wait for a cohort.
const BLOCKS_BEFORE_AN_ALARM: u64 = 7200;

pub(super) fn update_alarm(
    daemon: &Daemon,
    open: &[Submission],
    head: BlockNumber,
) -> Result<(), LedgerError> {
    let campaigns = daemon.campaigns();
    let detail = open.iter().find_map(|submission| {
        let campaign = campaigns
            .iter()
            .find(|campaign| campaign.id == submission.campaign)?;
        complaint(campaign, submission, head)
    });
    daemon.alarm(AlarmKind::SubmissionWaits, detail)
}

fn complaint(campaign: &Campaign, submission: &Submission, head: BlockNumber) -> Option<String> {
    let id = submission.id;
    if queue::setbacks(submission) >= SETBACKS_BEFORE_AN_ALARM {
        return Some(format!(
            "submission {id} keeps failing, last with {}",
            submission.setbacks().last()?.reason
        ));
    }

    // `cannot_fetch` tells of one whose bytes are awaited.
    let picked_up_at = submission
        .first_fetch
        .filter(|_| submission.was_fetched())?;
    let limit = campaign
        .round
        .longest_wait_blocks
        .saturating_add(BLOCKS_BEFORE_AN_ALARM);
    (head.since(picked_up_at) > limit)
        .then(|| format!("submission {id} has had no verdict for over {limit} blocks"))
}
