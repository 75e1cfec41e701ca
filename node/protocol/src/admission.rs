//! Whether a commitment becomes a submission, and which transfer pays for it.
//!
//! A validator that was never given one campaign accepts that campaign's payment in another. It
//! cannot tell the first from a mistyped id, whose payment must stay good. If it is given the
//! campaign later, it does not take that verdict back.

use std::sync::Arc;

use scrutineer_chain_types::{
    CitedPayment, Commitment, CommitmentError, CommitmentEvent, PaymentFault, Transfer, Usage,
};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, GitCommit, SubmissionId, UrlFault};
use scrutineer_report::{Failure, Reason};

use crate::late_retry::{check_one_is_left, is_late_retry};
use crate::rebased_try::{PaymentHistory, RebasedTry, SentToRebase};
use crate::submission::{Binding, Submission};
use crate::swaps::Swaps;

/// What a commitment that names a campaign becomes.
pub struct Admission {
    pub submission: Submission,
    /// What its payment pays for, or why it is rejected.
    pub outcome: Result<Binding, Failure>,
}

/// What the node must look up before it can judge a commitment.
#[derive(Default)]
pub struct Precedents {
    /// Any that come after the commitment are ignored.
    pub swaps: Swaps,
    /// Those that the cited extrinsic made.
    pub transfers: Vec<CitedTransfer>,
    /// The accepted submissions of the same patch in the same campaign, in chain order. They are
    /// needed only where the cited payment is old, and any that come after the commitment are
    /// ignored.
    pub of_the_patch: Vec<Submission>,
    /// Where gains stack, the campaign's accepted submissions whose payments are in the cited block,
    /// in chain order.
    pub of_the_payment: Vec<Submission>,
    /// The panel's. It is needed only where there are some of those.
    pub sent_to_rebase: SentToRebase,
}

impl Precedents {
    fn payment_history(&self) -> PaymentHistory<'_> {
        PaymentHistory {
            accepted: &self.of_the_payment,
            sent_to_rebase: &self.sent_to_rebase,
            swaps: &self.swaps,
        }
    }
}

pub struct CitedTransfer {
    pub transfer: Transfer,
    /// What it has paid for already.
    pub bound: Option<Binding>,
}

impl Admission {
    /// `decoded` is the event's payload.
    pub fn of(
        campaign: &Campaign,
        event: &CommitmentEvent,
        decoded: Result<Commitment, CommitmentError>,
        precedents: &Precedents,
        unix_ms: u64,
    ) -> Self {
        let id = submission_id(event);
        let mut submission =
            Submission::new(id, campaign.id, event.hotkey, decoded.clone().ok(), unix_ms);
        submission.coldkey = Some(event.coldkey);

        let commitment = match decoded {
            Ok(commitment) => commitment,
            Err(error) => {
                let outcome = Err(Failure::new(Reason::MalformedCommitment, error));
                return Self {
                    submission,
                    outcome,
                };
            }
        };

        let binding = Binding {
            campaign: campaign.id,
            hotkey: event.hotkey,
            patch_hash: commitment.patch_hash,
        };
        let swaps = precedents.swaps.before(id);
        let mut transfers = Vec::new();
        for cited in &precedents.transfers {
            let usage = swaps.usage(payment_of(&cited.transfer), cited.bound, binding);
            transfers.push((cited.transfer, usage));
        }
        put_smallest_first(&mut transfers);

        let mut payment = match admit_after(&swaps, campaign, event, &commitment, &transfers) {
            Ok(transfer) => Ok(transfer.as_ref().map(payment_of)),
            Err(failure) if failure.reason == Reason::PaymentTooOld => {
                let of_the_patch = &precedents.of_the_patch;
                admit_late(&swaps, campaign, &submission, binding, of_the_patch)
                    .and_then(|payment| payment.ok_or(failure))
                    .map(Some)
            }
            Err(failure) => Err(failure),
        };

        let history = precedents.payment_history();
        if let Some(rebased) = RebasedTry::find(campaign, &submission, &history, &payment) {
            payment = match check_one_is_left(campaign, id.block, rebased.late_retries) {
                Ok(()) => {
                    submission.rebase_of = Some(rebased.of);
                    Ok(Some(rebased.payment))
                }
                Err(failure) => payment.map_err(|_| failure),
            };
        }

        if let Ok(payment) = &payment {
            submission.payment = *payment;
        }
        Self {
            submission,
            outcome: payment.map(|_| binding),
        }
    }
}

/// A node that reads a rebased try before it has joined the panel refuses it. This is what intake
/// would have made of `refused` with these `precedents`, if that is a rebased try.
pub fn admit_after_all(
    campaign: &Campaign,
    refused: &Submission,
    precedents: &Precedents,
) -> Option<(Submission, Binding)> {
    let refusal = refused.last().failure().filter(|_| refused.was_refused())?;
    let history = precedents.payment_history();
    let found = RebasedTry::find(campaign, refused, &history, &Err(refusal.clone()))?;
    check_one_is_left(campaign, refused.id.block, found.late_retries).ok()?;

    let binding = Binding {
        campaign: campaign.id,
        hotkey: refused.hotkey,
        patch_hash: refused.patch_hash()?,
    };
    let mut submission = Submission::new(
        refused.id,
        campaign.id,
        refused.hotkey,
        refused.commitment.clone(),
        refused.committed_at_ms(),
    );
    submission.coldkey = refused.coldkey;
    submission.payment = Some(found.payment);
    submission.rebase_of = Some(found.of);
    Some((submission, binding))
}

/// The old payment that `ours` cites, if that is bound to this miner's patch, so that `ours` is a
/// [late retry](crate::late_retry). It met the other rules for a payment when it was bound.
fn admit_late(
    swaps: &Swaps,
    campaign: &Campaign,
    ours: &Submission,
    wanted: Binding,
    of_the_patch: &[Submission],
) -> Result<Option<(BlockNumber, u32)>, Failure> {
    let mut citations = Vec::from_iter(of_the_patch);
    citations.retain(|other| other.id < ours.id && other.cited_payment() == ours.cited_payment());
    // A rebased try has late retries of its own.
    citations.retain(|other| other.rebase_of.is_none());
    let Some(newest) = citations.last() else {
        return Ok(None);
    };
    let Some(payment) = newest.payment else {
        return Ok(None);
    };

    // Readers of evidence go by the binding. With no payer to check, that alone would let in the
    // next holder of a key that was swapped away.
    let bound = Binding {
        hotkey: newest.hotkey,
        ..wanted
    };
    let is_bound_to_it = swaps.usage(payment, Some(bound), wanted) == Usage::SamePatch;
    if !is_bound_to_it || !swaps.have_one_author(newest, ours) {
        return Ok(None);
    }

    citations.retain(|other| other.payment == Some(payment) && is_late_retry(campaign, other));
    check_one_is_left(campaign, ours.id.block, citations.len())?;
    Ok(Some(payment))
}

/// Of a batch's transfers that would do, the first is bound. A low fee must leave the larger ones
/// for higher fees, so that all are paid in whichever order a node reads their campaigns.
pub fn put_smallest_first(transfers: &mut [(Transfer, Usage)]) {
    transfers.sort_by_key(|(transfer, _)| transfer.amount);
}

pub fn submission_id(event: &CommitmentEvent) -> SubmissionId {
    SubmissionId {
        block: event.position.block,
        event: event.event,
    }
}

/// The block and event index, by which bindings know a transfer.
pub fn payment_of(transfer: &Transfer) -> (BlockNumber, u32) {
    (transfer.position.block, transfer.event)
}

/// A payload that cannot be read still names a campaign whose id is in it, so that its miner
/// learns what was wrong.
pub fn names_campaign(
    event: &CommitmentEvent,
    decoded: &Result<Commitment, CommitmentError>,
    campaign: CampaignId,
) -> bool {
    match decoded {
        Ok(commitment) => commitment.campaign_id == campaign,
        Err(_) => {
            let text = String::from_utf8_lossy(&event.payload).to_lowercase();
            text.contains(&campaign.to_string())
        }
    }
}

/// The campaign in which a follower expects its evaluators to account for the commitment.
pub fn sighted_in(campaigns: &[Arc<Campaign>], event: &CommitmentEvent) -> Option<CampaignId> {
    let commitment = Commitment::decode(&event.payload).ok()?;
    let campaign = campaigns
        .iter()
        .find(|campaign| campaign.id == commitment.campaign_id)?;
    (campaign.opens_at_block <= event.position.block).then_some(campaign.id)
}

/// The block whose transfers have just become too old to be bound in any of the campaigns.
pub fn newly_expired(campaigns: &[Arc<Campaign>], block: BlockNumber) -> Option<BlockNumber> {
    let ages = campaigns
        .iter()
        .map(|campaign| campaign.intake.max_payment_age_blocks);
    let longest_age = ages.max().unwrap_or(0);
    block.0.checked_sub(longest_age + 1).map(BlockNumber)
}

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
/// It knows nothing of [late retries](crate::late_retry) or [rebased tries](crate::rebased_try),
/// and calls their payments too old or used.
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
    } else if !may_be_a_base(campaign, commitment.baseline_commit) {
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
    let cited_payment = CitedPayment {
        campaign,
        commitment: event,
        cited: commitment.payment,
    };
    let payment = cited_payment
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

/// Where gains stack, a patch may be written on any tree that has led. Only a seat knows those, so
/// the gates check the name.
pub fn may_be_a_base(campaign: &Campaign, name: GitCommit) -> bool {
    campaign.emission.stacks || name == campaign.engine.baseline_commit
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

/// Whether a commitment in `block` could cite the transfer as its fee, if it is its sender's and
/// nothing is bound to it.
pub fn is_citable_fee(campaign: &Campaign, transfer: &Transfer, block: BlockNumber) -> bool {
    let paid_at = transfer.position.block;
    let was_open = campaign.opens_at_block <= paid_at && !campaign.is_closed_at(paid_at);
    let is_fresh = block.since(paid_at) <= campaign.intake.max_payment_age_blocks;
    let covers_the_fee = campaign
        .fee_at(paid_at)
        .is_some_and(|fee| transfer.to == fee.recipient && transfer.amount >= fee.amount);
    was_open && is_fresh && covers_the_fee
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
