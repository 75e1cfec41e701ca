//! The weight vectors that the node has made, why, and what the chain shows of them.

use axum::Json;
use scrutineer_ledger::Page;
use scrutineer_protocol::api::weights::{
    History, HistoryRow, PartView, RecordView, ValueView, VectorStatus, WeightsView,
};
use scrutineer_protocol::weight_journal::{WeightReasons, WeightRecord};
use serde::Deserialize;
use utoipa::IntoParams;

use super::paging::Paging;
use crate::server::error::{ApiError, InQuery, Result};
use crate::server::site::Shared;
use crate::server::weight_view::read_back_at;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::server) struct Mechanism {
    /// Which of the subnet's mechanisms to show. Each has weights of its own.
    #[param(default = 0, maximum = 255, nullable = false)]
    pub mechanism: Option<u8>,
}

/// The validator's newest weights, with the arithmetic of each miner's share.
///
/// It also gives the chain's consensus, and the other validators' weights. It is 404 until the node
/// has made a vector.
#[utoipa::path(
    get, path = "/v1/weights", tag = "weights",
    params(Mechanism),
    responses((status = 200, body = WeightsView))
)]
pub(super) async fn weights(
    site: Shared,
    InQuery(query): InQuery<Mechanism>,
) -> Result<Json<WeightsView>> {
    let record = site.newest_weights(query.mechanism.unwrap_or(0))?;
    let record = record.ok_or_else(|| ApiError::not_found("vector"))?;
    let reasons = site.ledger.weight_reasons(&record)?;
    let reasons = reasons.as_ref();
    Ok(Json(WeightsView {
        computed_at_block: record.computed_at_block.0,
        version_key: reasons.map(|reasons| reasons.version_key),
        burn_uid: reasons.map(|reasons| reasons.burn_uid),
        weights: shares_by_uid(&record),
        breakdown: reasons.map(breakdown).unwrap_or_default(),
        ranking: record.ranking(reasons),
        chain: site.ledger.consensus_reading(record.mechanism)?,
        record: record_view(&record),
    }))
}

/// Every vector of weights in every mechanism, with its status on chain, newest first.
#[utoipa::path(
    get, path = "/v1/weights/history", tag = "weights",
    params(Paging),
    responses((status = 200, body = History))
)]
pub(super) async fn weight_history(
    site: Shared,
    InQuery(paging): InQuery<Paging>,
) -> Result<Json<History>> {
    let Page { total, rows } = site.ledger.weight_history(paging.rows()?)?;
    let history = rows.iter().map(|record| HistoryRow {
        computed_at_block: record.computed_at_block.0,
        record: record_view(record),
    });
    Ok(Json(History {
        paged: paging.of(total),
        history: history.collect(),
    }))
}

/// It ends at the highest uid in the vector.
fn shares_by_uid(record: &WeightRecord) -> Vec<f64> {
    let highest_uid = record.weights.iter().map(|weight| weight.uid).max();
    let mut shares = vec![0.0; highest_uid.map_or(0, |uid| usize::from(uid) + 1)];
    let total = record.total();
    for weight in &record.weights {
        shares[usize::from(weight.uid)] = f64::from(weight.value) / total;
    }
    shares
}

fn breakdown(reasons: &WeightReasons) -> Vec<PartView> {
    let parts = reasons.parts.iter().flatten();
    Vec::from_iter(parts.map(|part| {
        PartView {
            campaign_id: part.campaign.to_string(),
            submission_id: part.submission.map(|id| id.to_string()),
            hotkey: part.hotkey.map(|hotkey| hotkey.to_string()),
            uid: part.uid,
            blocks_held: part
                .submission
                .map(|id| reasons.epoch_start.since(id.block)),
            credit: part.credit,
            weight: part.weight,
            note: part.note,
            factors: part.factors,
        }
    }))
}

fn record_view(record: &WeightRecord) -> RecordView {
    let values = record.weights.iter().map(|weight| ValueView {
        uid: weight.uid,
        hotkey: weight.hotkey.to_string(),
        value: weight.value,
    });
    RecordView {
        number: record.number,
        mechanism: record.mechanism,
        epoch: record.epoch,
        status: VectorStatus::from(&record.status),
        included_at_block: record.included_at_block.map(|block| block.0),
        set_at_block: read_back_at(record).map(|block| block.0),
        values: values.collect(),
    }
}
