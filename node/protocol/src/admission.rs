//! Whether a commitment becomes a submission, and which transfer pays for it.

use scrutineer_chain_types::{
    CitedPayment, Commitment, CommitmentEvent, PaymentFault, Transfer, Usage,
};
use scrutineer_config::{BlockNumber, Campaign, UrlFault};
use scrutineer_report::{Failure, Reason};

use crate::swaps::Swaps;

/// For a miner, who has no record of swaps.
pub fn admit(
    campaign: &Campaign,
    event: &CommitmentEvent,
    commitment: &Commitment,
    transfers: &[(Transfer, Usage)],
) -> Result<Option<Transfer>, Failure> {
    admit_after(&Swaps::default(), campaign, event, commitment, transfers)
}

/// `swaps` are those before the commitment.
/// The payment is checked last, so that a commitment refused for anything else leaves it unbound.
pub fn admit_after(
    swaps: &Swaps,
    campaign: &Campaign,
    event: &CommitmentEvent,
    commitment: &Commitment,
    transfers: &[(Transfer, Usage)],
) -> Result<Option<Transfer>, Failure> {
    let block = event.position.block;
    if block < campaign.opens_at_block {
        return Err(Failure::new(
            Reason::CampaignNotOpen,
            format!("it opens at block {}", campaign.opens_at_block),
        ));
    } else if let Some(ban) = swaps.ban_on(campaign, event.hotkey, block) {
        return Err(Failure::new(Reason::HotkeyBanned, &ban.reason));
    } else if commitment.baseline_commit != campaign.engine.baseline_commit {
        return Err(Failure::new(
            Reason::BaselineMismatch,
            format!("the baseline is {}", campaign.engine.baseline_commit),
        ));
    }
    campaign
        .intake
        .check_url(&commitment.retrieval_url, event.hotkey)
        .map_err(|fault| {
            let reason = if fault == UrlFault::NotAllowed {
                Reason::UrlNotAllowed
            } else {
                Reason::UrlHotkeyMismatch
            };
            Failure::new(reason, &commitment.retrieval_url)
        })?;

    let mut transfers = transfers.to_vec();
    for (transfer, _) in transfers
        .iter_mut()
        .filter(|(transfer, _)| transfer.from != event.coldkey)
    {
        *transfer = swaps.as_paid_by_present_key(*transfer);
    }
    let claim = CitedPayment {
        campaign,
        commitment: event,
        cited: commitment.payment,
    };
    let payment = claim
        .prove(&transfers)
        .map_err(|fault| Failure::new(payment_reason(fault), fault))?;
    // What was paid for before the closing is still judged.
    match (
        campaign.closes_at_block,
        payment.map_or(block, |transfer| transfer.position.block),
    ) {
        (Some(closing), paid_at) if closing <= paid_at => Err(Failure::new(
            Reason::CampaignNotOpen,
            format!("it closed at block {closing}"),
        )),
        _ => Ok(payment),
    }
}

fn payment_reason(fault: PaymentFault) -> Reason {
    match fault {
        PaymentFault::Missing(_) => Reason::PaymentMissing,
        PaymentFault::AfterCommitment(_) => Reason::PaymentAfterCommitment,
        PaymentFault::BeforeCampaign(_) => Reason::PaymentBeforeCampaign,
        PaymentFault::TooOld { .. } => Reason::PaymentTooOld,
        PaymentFault::NotFound(_) => Reason::PaymentNotFound,
        PaymentFault::WrongRecipient(_) => Reason::PaymentWrongRecipient,
        PaymentFault::WrongPayer(_) => Reason::PaymentWrongPayer,
        PaymentFault::BelowFee { .. } => Reason::PaymentBelowFee,
        PaymentFault::AlreadyUsed => Reason::PaymentAlreadyUsed,
    }
}

/// The oldest block whose transfers can pay in a campaign that has been read up to `seen_until`.
pub fn first_citable(campaign: &Campaign, seen_until: BlockNumber) -> Option<BlockNumber> {
    let oldest = BlockNumber(
        seen_until
            .0
            .saturating_sub(campaign.intake.max_payment_age_blocks),
    );
    (!campaign.has_ended_at(seen_until)).then(|| oldest.max(campaign.opens_at_block))
}
