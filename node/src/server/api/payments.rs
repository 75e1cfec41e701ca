//! Fees that have been paid and not used, so that a miner who has lost track of one pays no other.

use axum::Json;
use scrutineer_chain::Transfer;
use scrutineer_config::{BlockNumber, Campaign, CampaignId};
use scrutineer_protocol::admission::{is_citable_fee, payment_of};
use scrutineer_protocol::api::submissions::{KeptPayment, UnusedPayment, UnusedPayments};
use scrutineer_protocol::submission::Binding;

use crate::server::error::{InPath, Result};
use crate::server::site::{Shared, Site};

/// Fees that have been paid and not yet used, oldest first.
///
/// These are transfers that could pay the campaign's fee now, and that no patch is bound to. Beside
/// them stand those that a verdict has left good for another try.
/// `scrutineer submit` asks for them so as not to pay twice. A follower may have missed payments,
/// so it lists none, and gives 0 as `next_block`.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/unused-payments", tag = "submissions",
    params(("campaign_id" = String, Path, format = "uuid")),
    responses((status = 200, body = UnusedPayments))
)]
pub(super) async fn unused_payments(
    site: Shared,
    InPath(id): InPath<CampaignId>,
) -> Result<Json<UnusedPayments>> {
    let listed = site.campaign(id)?;

    // A follower may have missed earlier payments, so it can speak for no block.
    if site.ledger.follows()? {
        return Ok(Json(UnusedPayments {
            next_block: 0,
            payments: Vec::new(),
            split_payments: Vec::new(),
            kept_payments: Vec::new(),
        }));
    }

    let next_block = site.ledger.cursor()?.unwrap_or_default();
    let fees = site.citable_fees(next_block)?;
    let has_had_a_split = site.ledger.stored_panel(id)?.newest_split.is_some();
    let may_have_repeats = has_had_a_split || listed.terms.emission.stacks;
    let mut payments = Vec::new();
    let mut split_payments = Vec::new();
    for transfer in &fees {
        if !is_citable_fee(&listed.terms, transfer, next_block) {
            continue;
        }
        let Some(binding) = site.ledger.binding(payment_of(transfer))? else {
            payments.push(unused_payment(transfer));
            continue;
        };
        if may_have_repeats && binding.campaign == id && is_good_again(&site, transfer, binding)? {
            split_payments.push(unused_payment(transfer));
        }
    }
    Ok(Json(UnusedPayments {
        next_block: next_block.0,
        payments,
        split_payments,
        kept_payments: kept_payments(&site, &listed.terms, next_block)?,
    }))
}

/// Whether the newest submission that the transfer paid for may be repeated.
fn is_good_again(site: &Site, transfer: &Transfer, binding: Binding) -> Result<bool> {
    let ledger = &site.ledger;
    let mut paid_for = ledger.submissions_of_patch(binding.campaign, binding.patch_hash)?;
    // A rebased try may have another hash.
    paid_for.extend(ledger.submissions_paid_in(binding.campaign, transfer.position.block)?);
    paid_for.retain(|it| it.payment == Some(payment_of(transfer)));
    match paid_for.iter().max_by_key(|it| it.id) {
        Some(newest) => Ok(ledger.may_be_repeated(newest)?),
        None => Ok(false),
    }
}

fn kept_payments(
    site: &Site,
    campaign: &Campaign,
    next_block: BlockNumber,
) -> Result<Vec<KeptPayment>> {
    if !campaign.emission.stacks || campaign.has_ended_at(next_block) {
        return Ok(Vec::new());
    }
    let swaps = site.ledger.swaps()?;

    let mut kept = Vec::new();
    for (submission, verdict_block) in site.ledger.awaiting_a_rebase(campaign.id)? {
        let present_key = swaps.present_key(submission.hotkey, submission.id);
        let cited = submission.commitment.as_ref().and_then(|it| it.payment);
        let payment = cited.filter(|_| submission.payment.is_some());
        kept.push(KeptPayment {
            submission_id: submission.id.to_string(),
            hotkey: present_key.to_string(),
            patch_hash: submission.patch_hash().map(|hash| hash.to_string()),
            patch_fingerprint: submission.fingerprint.map(|it| it.to_string()),
            verdict_block: verdict_block.0,
            payment_block: payment.map(|position| position.block.0),
            payment_tx: payment.map(|position| position.extrinsic),
        });
    }
    Ok(kept)
}

fn unused_payment(transfer: &Transfer) -> UnusedPayment {
    UnusedPayment {
        payment_block: transfer.position.block.0,
        payment_tx: transfer.position.extrinsic,
        event: transfer.event,
        payer: transfer.from.to_string(),
        recipient: transfer.to.to_string(),
        amount_tao: transfer.amount.to_string(),
    }
}
