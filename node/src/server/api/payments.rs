//! Fees that have been paid and not used, so that a miner who has lost track of one pays no other.

use axum::Json;
use scrutineer_chain::Transfer;
use scrutineer_config::CampaignId;
use scrutineer_protocol::admission::{is_citable_fee, payment_of};
use scrutineer_protocol::api::submissions::{UnusedPayment, UnusedPayments};
use scrutineer_protocol::submission::Binding;

use crate::server::error::{InPath, Result};
use crate::server::site::{Shared, Site};

/// Fees that have been paid and not yet used, oldest first.
///
/// These are transfers that could pay the campaign's fee now, and that no patch is bound to.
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
        }));
    }

    let next_block = site.ledger.cursor()?.unwrap_or_default();
    let fees = site.citable_fees(next_block)?;
    let has_had_a_split = site.ledger.stored_panel(id)?.newest_split.is_some();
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
        if has_had_a_split && binding.campaign == id && is_split(&site, transfer, binding)? {
            split_payments.push(unused_payment(transfer));
        }
    }
    Ok(Json(UnusedPayments {
        next_block: next_block.0,
        payments,
        split_payments,
    }))
}

/// Whether the panel has split over the newest submission that the transfer paid for.
fn is_split(site: &Site, transfer: &Transfer, binding: Binding) -> Result<bool> {
    let ledger = &site.ledger;
    let of_the_patch = ledger.submissions_of_patch(binding.campaign, binding.patch_hash)?;
    let payment = Some(payment_of(transfer));
    match of_the_patch.iter().rfind(|it| it.payment == payment) {
        Some(newest) => Ok(ledger.is_split(newest)?),
        None => Ok(false),
    }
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
