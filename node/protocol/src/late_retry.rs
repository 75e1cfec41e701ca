//! A payment that has grown too old still pays for the patch that it is bound to: three more
//! commitments may cite it, until the campaign ends. Each of those is a **late retry**.
//!
//! A split, or a validator's fault, can come long after the payment. But validators differ on how a
//! submission has ended, and on when they hear of it, so the rule counts commitments instead. It
//! needs no transfer either, since those are dropped once they are old.

use scrutineer_config::{BlockNumber, Campaign};
use scrutineer_report::{Failure, Reason};

use crate::submission::Submission;

/// Each can hold up the queue for a fetch deadline, so one fee must not buy them without end.
pub const MOST_LATE_RETRIES: usize = 3;

/// Whether a payment is too old for a commitment that is not a late retry.
pub fn is_late(campaign: &Campaign, paid_in: BlockNumber, committed_in: BlockNumber) -> bool {
    committed_in.since(paid_in) > campaign.intake.max_payment_age_blocks
}

/// Whether an accepted submission is one.
pub fn is_late_retry(campaign: &Campaign, submission: &Submission) -> bool {
    submission
        .payment
        .is_some_and(|(paid_in, _)| is_late(campaign, paid_in, submission.id.block))
}

/// Whether a payment that has had `earlier_retries` may have another in `block`.
pub fn check_one_is_left(
    campaign: &Campaign,
    block: BlockNumber,
    earlier_retries: usize,
) -> Result<(), Failure> {
    // Validators may drop an ended campaign, and forget its submissions.
    if campaign.has_ended_at(block) {
        return Err(Failure::new(Reason::CampaignNotOpen, "it has ended"));
    }
    if earlier_retries >= MOST_LATE_RETRIES {
        let detail = format!("{MOST_LATE_RETRIES} commitments have cited it since it grew old");
        return Err(Failure::new(Reason::PaymentTooOld, detail));
    }
    Ok(())
}
