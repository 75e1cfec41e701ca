//! A campaign's panel, and how each seat has served.

use axum::Json;
use scrutineer_config::{BlockNumber, CampaignId, Hotkey};
use scrutineer_protocol::api::panels::{
    FindingView, PanelView, RecentFinding, SeatDetail, SeatInCampaign, SeatView,
};

use crate::server::error::{ApiError, InPath, Result};
use crate::server::panel_view::HeldSeat;
use crate::server::site::Shared;

/// The seats of a campaign's panel, and its winners with each seat's price.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/panel", tag = "panels",
    params(("campaign_id" = String, Path, format = "uuid")),
    responses((status = 200, body = PanelView))
)]
pub(super) async fn panel(site: Shared, InPath(id): InPath<CampaignId>) -> Result<Json<PanelView>> {
    let listed = site.campaign(id)?;
    let joined = site.ledger.panel(&listed.terms)?;
    let joined = joined.ok_or_else(|| ApiError::not_found("panel"))?;
    Ok(Json(PanelView::of(id, &joined, site.next_block()?)))
}

/// How one seat has served in each campaign.
///
/// It says how often the seat was late or outvoted, and gives its findings in the verdicts on the
/// newest 20 submissions. It is 404 for a hotkey that has no seat.
#[utoipa::path(
    get, path = "/v1/seats/{hotkey}", tag = "panels",
    params(("hotkey" = String, Path)),
    responses((status = 200, body = SeatDetail))
)]
pub(super) async fn seat(site: Shared, InPath(hotkey): InPath<Hotkey>) -> Result<Json<SeatDetail>> {
    let block = site.next_block()?;
    let held = site.seats_of(hotkey)?;
    Ok(Json(SeatDetail {
        hotkey: hotkey.to_string(),
        campaigns: held.iter().map(|it| in_campaign(it, block)).collect(),
    }))
}

fn in_campaign(held: &HeldSeat, block: BlockNumber) -> SeatInCampaign {
    let mut findings = Vec::new();
    for verdict in &held.verdicts {
        if let Some(found) = verdict.seats.iter().find(|it| it.seat == held.seat) {
            findings.push(RecentFinding {
                submission_id: verdict.submission.to_string(),
                ruling: verdict.ruling,
                block: verdict.block.0,
                found: FindingView::of(found, verdict.ruling),
            });
        }
    }
    SeatInCampaign {
        campaign_id: held.campaign.terms.id.to_string(),
        seat: SeatView::of(&held.panel, held.seat, block),
        findings,
    }
}
