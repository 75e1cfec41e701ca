//! Campaigns, their leaders and their queues.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use scrutineer_config::CampaignId;
use scrutineer_ledger::List;
use scrutineer_protocol::api::campaigns::{
    CampaignCounts, CampaignStatus, CampaignView, Campaigns, LeaderView, QueueView, Queued, Stats,
    SubmissionCounts,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::CACHED;
use super::campaign_terms::campaign_view;
use super::paging::Paging;
use super::submission_replies::public_row;
use crate::server::error::{ApiError, InPath, InQuery, Result};
use crate::server::progress::MOST_COUNTED;
use crate::server::round_view::round_id;
use crate::server::site::Shared;
use crate::server::submission_view::image_of;
use crate::server::timestamp::timestamp;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ByStatus {
    /// Which campaigns to list. It is `open` if none is given.
    #[param(inline, nullable = false)]
    status: Option<CampaignStatus>,
}

/// The campaigns that are open, or that have another status.
#[utoipa::path(
    get, path = "/v1/campaigns", tag = "campaigns",
    params(ByStatus),
    responses((status = 200, body = Campaigns))
)]
pub(super) async fn campaigns(
    site: Shared,
    InQuery(query): InQuery<ByStatus>,
) -> Result<impl IntoResponse> {
    let wanted = query.status.unwrap_or(CampaignStatus::Open);
    let head = site.ledger.head()?;
    let views = site
        .campaigns()?
        .iter()
        .filter(|listed| listed.status(head) == wanted)
        .map(|listed| campaign_view(&site, listed))
        .collect::<Result<Vec<_>>>()?;
    Ok((CACHED, Json(Campaigns { campaigns: views })))
}

/// A campaign's terms, schedule, fee, record and costs.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}", tag = "campaigns",
    params(("campaign_id" = String, Path, format = "uuid")),
    responses((status = 200, body = CampaignView))
)]
pub(super) async fn campaign(
    site: Shared,
    InPath(id): InPath<CampaignId>,
) -> Result<impl IntoResponse> {
    let listed = site.campaign(id)?;
    let view: CampaignView = campaign_view(&site, &listed)?;
    Ok((CACHED, Json(view)))
}

/// How many campaigns and submissions there are.
#[utoipa::path(get, path = "/v1/stats", tag = "campaigns", responses((status = 200, body = Stats)))]
pub(super) async fn stats(site: Shared) -> Result<impl IntoResponse> {
    let head = site.ledger.head()?;
    let listed = site.campaigns()?;
    let mut by_status = BTreeMap::<CampaignStatus, u64>::new();
    for one in &listed {
        *by_status.entry(one.status(head)).or_default() += 1;
    }

    let mut by_latest_state = BTreeMap::<String, u64>::new();
    for (state, count) in site.tallies()?.states.into_values().flatten() {
        *by_latest_state.entry(state).or_default() += count;
    }

    let counts = Stats {
        campaigns: CampaignCounts {
            total: listed.len(),
            by_status,
        },
        submissions: SubmissionCounts {
            total: by_latest_state.values().sum(),
            by_latest_state,
        },
        refused_commitments: site.ledger.list(List::Refused(None), 0..0)?.total,
    };
    Ok((CACHED, Json(counts)))
}

/// Who leads a campaign.
///
/// It is 404 while nobody does, or the leader is banned. The leader is the panel's, on every
/// validator. Only a lone seat shows its own, which its next report makes the panel's.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/leader", tag = "campaigns",
    params(("campaign_id" = String, Path, format = "uuid")),
    responses((status = 200, body = LeaderView))
)]
pub(super) async fn leader(
    site: Shared,
    InPath(id): InPath<CampaignId>,
) -> Result<Json<LeaderView>> {
    let listed = site.campaign(id)?;
    let Some(lead) = site.lead(&listed.terms)? else {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "leader is vacant"));
    };
    let submission = lead.submission.as_ref();

    let last_round = match lead.scored_at {
        Some(ordinal) => site.ledger.brief(id, ordinal)?,
        None => None,
    };
    let updated_ms = last_round
        .and_then(|round| round.ended_ms)
        .or(submission.map(|it| it.changed_at_ms()));

    Ok(Json(LeaderView {
        campaign_id: id.to_string(),
        submission_id: lead.leader.submission.to_string(),
        patch_hash: lead.leader.patch_hash.to_string(),
        hotkey: lead.leader.hotkey.to_string(),
        engine_image_ref: submission.and_then(image_of),
        won_at_round_id: lead.won_at.map(|ordinal| round_id(id, ordinal)),
        won_at_ordinal: lead.won_at,
        last_score: lead.score,
        last_scored_round_id: lead.scored_at.map(|ordinal| round_id(id, ordinal)),
        updated_at: updated_ms.map(timestamp),
        record_score: site.record_score(&listed.terms)?,
    }))
}

/// The submissions that are on their way to a round, first in line first.
///
/// Its `offset` may be at most 10,000. Where gains stack, a submission that is parked is left out.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/queue", tag = "campaigns",
    params(("campaign_id" = String, Path, format = "uuid"), Paging),
    responses((status = 200, body = QueueView))
)]
pub(super) async fn queue(
    site: Shared,
    InPath(id): InPath<CampaignId>,
    InQuery(paging): InQuery<Paging>,
) -> Result<Json<QueueView>> {
    let ledger = &site.ledger;
    let listed = site.campaign(id)?;
    let rows = paging.rows()?;
    // The rows before the offset have to be read one by one.
    if rows.start > MOST_COUNTED as u64 {
        return Err(ApiError::invalid(format!(
            "`offset` in a queue must be at most {MOST_COUNTED}"
        )));
    }

    let line = site.queue(&listed)?;
    let skipped = rows.start.min(line.waiting) as usize;
    let mut submissions = Vec::new();
    let in_line = line.holdups.in_line(ledger, id);
    for (ahead, waiting) in rows.zip(in_line.skip(skipped)) {
        let submission = site.submission(waiting?)?;
        submissions.push(Queued {
            submission: public_row(&site, &submission, &listed.terms)?,
            place: line.place(ahead.min(line.waiting) + 1, submission.id),
        });
    }

    let embargo = site.embargo(id)?;
    let running = site.running_round(id)?;
    let running = running.filter(|round| !embargo.hides_round(round.ordinal));
    Ok(Json(QueueView {
        campaign_id: id.to_string(),
        paged: paging.of(line.waiting),
        newcomers_wait_s: line.newcomers_wait_s,
        running_round_id: running.map(|round| round_id(id, round.ordinal)),
        submissions,
    }))
}
