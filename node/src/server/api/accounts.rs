//! A campaign's accounts, as JSON and as CSV.

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use scrutineer_config::{BlockNumber, CampaignId, Hotkey};
use scrutineer_protocol::BLOCKS_IN_A_DAY;
use scrutineer_protocol::api::accounts::{Accounts, DayAccount};
use serde::Serialize;

use crate::server::error::{ApiError, InPath, Result};
use crate::server::site::Shared;

/// What a campaign has taken in, cost and paid out, in all and by the day.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/accounts", tag = "campaigns",
    params(("campaign_id" = String, Path, format = "uuid")),
    responses((status = 200, body = Accounts))
)]
pub(super) async fn accounts(
    site: Shared,
    InPath(id): InPath<CampaignId>,
) -> Result<Json<Accounts>> {
    let listed = site.campaign(id)?;
    Ok(Json(site.accounts(&listed)?))
}

/// A campaign's accounts, for a spreadsheet.
///
/// The columns are `entry`, `from_block`, `to_block`, `hotkey`, `count` and `value`. One row has
/// the entry `gpu_hours`, with the campaign's GPU hours as its value. Each day has a `fees_tao`
/// row, with the count of its payments and their TAO. Each day and miner has a `share` row, with
/// the count of the day's epochs and the miner's mean share.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/accounts.csv", tag = "campaigns",
    params(("campaign_id" = String, Path, format = "uuid")),
    responses((status = 200, body = String, content_type = "text/csv"))
)]
pub(super) async fn accounts_csv(
    site: Shared,
    InPath(id): InPath<CampaignId>,
) -> Result<impl IntoResponse> {
    let listed = site.campaign(id)?;
    let table = as_csv(&site.accounts(&listed)?);
    let table = table.map_err(|error| ApiError::unavailable("accounts", error))?;
    let download = format!("attachment; filename=\"accounts-{id}.csv\"");
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, download),
    ];
    Ok((headers, table))
}

/// One row. No field is a user's text, so a spreadsheet finds no formula in it.
#[derive(Default, Serialize)]
struct Line {
    entry: &'static str,
    from_block: Option<BlockNumber>,
    to_block: Option<BlockNumber>,
    hotkey: Option<Hotkey>,
    /// Of payments or of epochs.
    count: Option<u64>,
    value: String,
}

impl Line {
    fn of_a_day(entry: &'static str, day: &DayAccount) -> Self {
        let to_block = day.from_block.0.saturating_add(BLOCKS_IN_A_DAY - 1);
        Self {
            entry,
            from_block: Some(day.from_block),
            to_block: Some(BlockNumber(to_block)),
            ..Self::default()
        }
    }
}

fn as_csv(books: &Accounts) -> anyhow::Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.serialize(Line {
        entry: "gpu_hours",
        value: books.gpu_hours.to_string(),
        ..Line::default()
    })?;

    for day in &books.days {
        table.serialize(Line {
            count: Some(day.payments),
            value: day.fees_tao.to_string(),
            ..Line::of_a_day("fees_tao", day)
        })?;
        for miner in &day.shares {
            table.serialize(Line {
                hotkey: Some(miner.hotkey),
                count: Some(day.epochs),
                value: miner.share.to_string(),
                ..Line::of_a_day("share", day)
            })?;
        }
    }
    Ok(table.into_inner().map_err(|error| error.into_error())?)
}
