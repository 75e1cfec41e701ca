//! Fees that have been paid and not used, so that a miner who has lost track of one pays no other.

use axum::Json;
use scrutineer_chain::Transfer;
use scrutineer_config::CampaignId;
use scrutineer_protocol::admission::{is_citable_fee, payment_of};
use scrutineer_protocol::api::submissions::{UnusedPayment, UnusedPayments};

use crate::server::error::{InPath, Result};
use crate::server::site::Shared;

/// Transfers that could pay the campaign's fee now, and that no patch is bound to. Oldest first.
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

    // A follower binds no payments, so it can speak for no block.
    if site.ledger.follows()? {
        return Ok(Json(UnusedPayments {
            next_block: 0,
            payments: Vec::new(),
        }));
    }

    let next_block = site.ledger.cursor()?.unwrap_or_default();
    let fees = site.citable_fees(next_block)?;
    let mut payments = Vec::new();
    for transfer in &fees {
        if !is_citable_fee(&listed.terms, transfer, next_block) {
            continue;
        }
        let is_used = site.ledger.binding(payment_of(transfer))?.is_some();
        if !is_used {
            payments.push(unused_payment(transfer));
        }
    }
    Ok(Json(UnusedPayments {
        next_block: next_block.0,
        payments,
    }))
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
