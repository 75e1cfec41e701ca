//! The weight vectors that the node has made, why, and what the chain shows of them.

use axum::Json;
use scrutineer_config::BlockNumber;
use scrutineer_ledger::Page;
use scrutineer_protocol::pay::{Note, Part};
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::paging::{Paged, Paging};
use crate::server::error::{ApiError, Asked, Result};
use crate::server::site::{Shared, Site};

/// Each of at most 16 mechanisms gets a vector in every epoch, and some are tried again.
const RECORDS_SEARCHED: u64 = 64;

#[derive(Serialize, ToSchema)]
pub(super) struct WeightsView {
    computed_at_block: u64,
    /// This and `burn_uid` are null, and `breakdown` is empty, for a vector from a release that did not record them.
    version_key: Option<u64>,
    burn_uid: Option<u16>,
    /// By uid. They add up to 1.
    weights: Vec<f64>,
    breakdown: Vec<PartView>,
    #[serde(flatten)]
    record: RecordView,
}

#[derive(Serialize, ToSchema)]
struct PartView {
    campaign_id: String,
    submission_id: Option<String>,
    hotkey: Option<String>,
    uid: Option<u16>,
    blocks_held: Option<u64>,
    credit: Option<f64>,
    weight: f64,
    note: Option<Note>,
}

#[derive(Serialize, ToSchema)]
struct RecordView {
    number: u64,
    mechanism: u8,
    epoch: u64,
    /// `journalled`, `submitted`, `included`, `set` or `failed`. Only `set` has been read back from the chain.
    status: &'static str,
    included_at_block: Option<u64>,
    set_at_block: Option<u64>,
    /// As they were signed.
    values: Vec<ValueView>,
}

#[derive(Serialize, ToSchema)]
struct ValueView {
    uid: u16,
    hotkey: String,
    value: u16,
}

pub(in crate::server) fn status(record: &WeightRecord) -> (&'static str, Option<BlockNumber>) {
    match record.status {
        WeightStatus::Journalled => ("journalled", None),
        WeightStatus::Submitted => ("submitted", None),
        WeightStatus::Included { .. } => ("included", None),
        WeightStatus::Set { block, .. } => ("set", Some(block)),
        WeightStatus::Failed { .. } => ("failed", None),
    }
}

fn record_view(record: &WeightRecord) -> RecordView {
    let (status, set_at) = status(record);
    RecordView {
        number: record.number,
        mechanism: record.mechanism,
        epoch: record.epoch,
        status,
        included_at_block: record.included_at_block.map(|block| block.0),
        set_at_block: set_at.map(|block| block.0),
        values: record
            .weights
            .iter()
            .map(|it| ValueView {
                uid: it.uid,
                hotkey: it.hotkey.to_string(),
                value: it.value,
            })
            .collect(),
    }
}

impl Site {
    /// Newest first.
    pub(in crate::server) fn recent_weights(
        &self,
        mechanism: u8,
        count: usize,
    ) -> Result<Vec<WeightRecord>> {
        let mut recent = Vec::new();
        for first in (0..RECORDS_SEARCHED).step_by(count) {
            let records = self
                .ledger
                .weight_history(first..first + count as u64)?
                .rows;
            recent.extend(
                records
                    .into_iter()
                    .filter(|record| record.mechanism == mechanism),
            );
            if recent.len() >= count {
                break;
            }
        }
        recent.truncate(count);
        Ok(recent)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::server) struct Mechanism {
    #[param(default = 0, maximum = 255, nullable = false)]
    pub mechanism: Option<u8>,
}

/// The newest vector, and each claim's part in it. It is 404 until there is one.
#[utoipa::path(get, path = "/v1/weights", tag = "weights", params(Mechanism), responses((status = 200, body = WeightsView)))]
pub(super) async fn weights(
    site: Shared,
    Asked(asked): Asked<Mechanism>,
) -> Result<Json<WeightsView>> {
    let record = site
        .recent_weights(asked.mechanism.unwrap_or(0), 1)?
        .pop()
        .ok_or_else(|| ApiError::not_found("vector"))?;
    let (reasons, total) = (site.ledger.weight_reasons(&record)?, record.total());
    let mut by_uid = vec![
        0.0;
        record
            .weights
            .iter()
            .map(|weight| usize::from(weight.uid) + 1)
            .max()
            .unwrap_or(0)
    ];
    record
        .weights
        .iter()
        .for_each(|weight| by_uid[usize::from(weight.uid)] = f64::from(weight.value) / total);
    let part = |part: &Part| PartView {
        campaign_id: part.campaign.to_string(),
        submission_id: part.submission.map(|id| id.to_string()),
        hotkey: part.hotkey.map(|hotkey| hotkey.to_string()),
        uid: part.uid,
        blocks_held: part
            .submission
            .zip(reasons.as_ref())
            .map(|(id, reasons)| reasons.epoch_start.since(id.block)),
        credit: part.credit,
        weight: part.weight,
        note: part.note,
    };
    Ok(Json(WeightsView {
        computed_at_block: record.computed_at_block.0,
        version_key: reasons.as_ref().map(|reasons| reasons.version_key),
        burn_uid: reasons.as_ref().map(|reasons| reasons.burn_uid),
        weights: by_uid,
        breakdown: reasons
            .iter()
            .flat_map(|reasons| &reasons.parts)
            .flatten()
            .map(part)
            .collect(),
        record: record_view(&record),
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct History {
    #[serde(flatten)]
    paged: Paged,
    history: Vec<HistoryRow>,
}

#[derive(Serialize, ToSchema)]
struct HistoryRow {
    computed_at_block: u64,
    #[serde(flatten)]
    record: RecordView,
}

/// Every vector in every mechanism, with its status on chain, newest first.
#[utoipa::path(get, path = "/v1/weights/history", tag = "weights", params(Paging), responses((status = 200, body = History)))]
pub(super) async fn weight_history(
    site: Shared,
    Asked(paging): Asked<Paging>,
) -> Result<Json<History>> {
    let Page { total, rows } = site.ledger.weight_history(paging.rows()?)?;
    let row = |record: &WeightRecord| HistoryRow {
        computed_at_block: record.computed_at_block.0,
        record: record_view(record),
    };
    Ok(Json(History {
        paged: paging.of(total),
        history: rows.iter().map(row).collect(),
    }))
}
