//! Campaigns, their leaders and their queues.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, EmissionRule, Fee};
use scrutineer_ledger::List;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::paging::{Paged, Paging};
use super::submissions::{SubmissionRow, image_of};
use super::{CACHED, time};
use crate::server::error::{ApiError, Asked, At, Result};
use crate::server::progress::{MOST_COUNTED, Place, Queue};
use crate::server::site::{CampaignStatus, Listed, Shared};

/// The reference's fields, and then ours. The engine's environment and any held-out pool are left out.
#[derive(Serialize, ToSchema)]
pub(super) struct CampaignView {
    campaign_id: String,
    profile_id: Option<String>,
    baseline_repo: Option<String>,
    baseline_commit: String,
    base_image_digest: String,
    gpu_skus: Vec<String>,
    sla: Value,
    scoring_config_sha256: Option<String>,
    scoring_config_url: Option<String>,
    allowed_paths: Vec<String>,
    denied_paths: Vec<String>,
    priority_metric: &'static str,
    success_threshold: String,
    scoring_rule: Value,
    bench: Value,
    engine: Value,
    emission_rule: Value,
    sampling_rule: Value,
    manifest_hash: String,
    status: CampaignStatus,
    /// When this node first had it.
    created_at: Option<String>,
    customer_signoff: Option<Value>,
    submission_fee: FeeView,
    submission_fee_history: Vec<FeeView>,
    submission_fee_at_block: u64,
    patch_visibility: Value,
    name: String,
    opens_at_block: u64,
    closes_at_block: Option<u64>,
    pays_until_block: Option<u64>,
    bans: Value,
    validators: Value,
    calibration: Value,
}

#[derive(Default, Serialize, ToSchema)]
struct FeeView {
    amount_tao: String,
    recipient: Option<String>,
    effective_from_block: u64,
}

pub(super) fn scoring_rule(campaign: &Campaign) -> Value {
    let (round, drift_limit) = (&campaign.round, campaign.calibration.drift_limit);
    json!({"name": "paired_time_saved", "min_gain": round.min_gain, "confidence": round.confidence, "baseline_drift_ceiling": drift_limit})
}

pub(super) fn patch_visibility(campaign: &Campaign) -> Value {
    let delayed = |delay| json!({"mode": "public_after_reveal", "reveal_delay_s": delay});
    campaign
        .intake
        .reveal_after_s
        .map_or(json!({"mode": "private"}), delayed)
}

fn view(listed: &Listed, head: BlockNumber) -> CampaignView {
    let terms @ Campaign {
        engine,
        workload,
        emission,
        latency,
        ..
    } = &*listed.terms;
    let fee = |fee: &Fee| FeeView {
        amount_tao: fee.amount.to_string(),
        recipient: Some(fee.recipient.to_string()),
        effective_from_block: fee.from_block.0,
    };
    let model = |model: &scrutineer_config::Model| json!({"hf_repo": model.repository, "hf_revision": model.revision});
    let mut timed_model = model(&terms.model);
    (timed_model["dtype"], timed_model["quantization"]) = (
        json!(engine.flag(&["--dtype"])),
        json!(engine.flag(&["--quantization"])),
    );
    timed_model["max_model_len"] = json!(
        engine
            .flag(&["--max-model-len", "--context-length"])
            .and_then(|it| it.parse::<u64>().ok())
    );
    let is_by_leader = emission.rule == EmissionRule::Leader;
    CampaignView {
        campaign_id: terms.id.to_string(),
        profile_id: None,
        baseline_repo: engine.repository.clone(),
        baseline_commit: engine.baseline_commit.to_string(),
        base_image_digest: engine.base_image.clone(),
        gpu_skus: terms.hardware.gpu_names.clone(),
        sla: json!({
            "p99_ttft_ms": latency.p99_ttft_ms, "p99_itl_ms": latency.p99_itl_ms,
            "quality_floor_spec": format!("mean gap to the baseline <= {}", terms.calibration.mean_gap_limit),
        }),
        scoring_config_sha256: None,
        scoring_config_url: None,
        allowed_paths: terms.patch.allowed().into(),
        denied_paths: terms.patch.denied().into(),
        priority_metric: if workload.requests_per_s.is_some() {
            "latency"
        } else {
            "gpu_hours"
        },
        success_threshold: format!(
            "a confirmed gain of {:.1}% over the leader",
            terms.round.min_gain * 100.0
        ),
        scoring_rule: scoring_rule(terms),
        bench: json!({
            "model": timed_model, "draft_model": terms.draft_model.as_ref().map(model), "baseline_engine_image_digest": engine.base_image,
            "gpu_count": terms.hardware.gpu_count, "serve_args": engine.args,
            "correctness": {"thresholds": {}, "num_prompts": workload.batches * workload.requests_per_batch, "serve_args": engine.scorer_args},
        }),
        engine: json!({
            "name": engine.kind, "install_cmd": engine.install.join(" "), "entrypoint": engine.entrypoint,
            "cache_dir": engine.cache_paths.first(),
        }),
        emission_rule: json!({
            "name": if is_by_leader { "linear_decay" } else { "contribution" }, "start_weight": emission.start_weight,
            "floor_weight": emission.floor_weight, "decay_blocks": emission.decay_blocks, "mechanism": emission.mechanism,
            "rate": (!is_by_leader).then_some(emission.rate), "cap": (!is_by_leader).then_some(emission.cap),
        }),
        sampling_rule: json!({
            "type": "pool", "pool_hash": workload.pool_hash, "n_prompts": workload.batches * workload.requests_per_batch,
            "max_tokens": workload.output_tokens, "ignore_eos": true, "request_concurrency": workload.concurrency,
            "temperature": workload.sampling.map_or(0.0, |sampling| sampling.temperature),
            "request_timeout_s": terms.time_limits.request_s, "requests_per_s": workload.requests_per_s,
        }),
        manifest_hash: listed.manifest_hash.to_string(),
        status: listed.status(head),
        created_at: listed.since_ms.map(time),
        customer_signoff: None,
        submission_fee: terms.fee_at(head).map_or(
            FeeView {
                amount_tao: "0".into(),
                ..FeeView::default()
            },
            fee,
        ),
        submission_fee_history: terms.fees.iter().map(fee).collect(),
        submission_fee_at_block: head.0,
        patch_visibility: patch_visibility(terms),
        name: terms.name.clone(),
        opens_at_block: terms.opens_at_block.0,
        closes_at_block: terms.closes_at_block.map(|block| block.0),
        pays_until_block: terms.pays_until_block.map(|block| block.0),
        bans: json!(terms.bans),
        validators: json!(terms.validators),
        calibration: json!(terms.calibration),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ByStatus {
    /// `open` if none is given.
    #[param(inline, nullable = false)]
    status: Option<CampaignStatus>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Campaigns {
    campaigns: Vec<CampaignView>,
}

/// The campaigns that have one status.
#[utoipa::path(get, path = "/v1/campaigns", tag = "campaigns", params(ByStatus), responses((status = 200, body = Campaigns)))]
pub(super) async fn campaigns(
    site: Shared,
    Asked(asked): Asked<ByStatus>,
) -> Result<impl IntoResponse> {
    let (head, mut listed) = (site.ledger.head()?, site.campaigns()?);
    listed.retain(|campaign| campaign.status(head) == asked.status.unwrap_or(CampaignStatus::Open));
    Ok((
        CACHED,
        Json(Campaigns {
            campaigns: listed.iter().map(|campaign| view(campaign, head)).collect(),
        }),
    ))
}

/// A campaign's terms, schedule and fee.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}", tag = "campaigns",
    params(("campaign_id" = String, Path, format = "uuid")), responses((status = 200, body = CampaignView)))]
pub(super) async fn campaign(site: Shared, At(id): At<CampaignId>) -> Result<impl IntoResponse> {
    Ok((
        CACHED,
        Json(view(&*site.campaign(id)?, site.ledger.head()?)),
    ))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Stats {
    campaigns: CampaignCounts,
    submissions: SubmissionCounts,
    /// They are not among the submissions.
    refused_commitments: u64,
}

#[derive(Serialize, ToSchema)]
struct CampaignCounts {
    total: usize,
    #[schema(value_type = BTreeMap<String, u64>)]
    by_status: BTreeMap<CampaignStatus, u64>,
}

#[derive(Serialize, ToSchema)]
struct SubmissionCounts {
    total: u64,
    by_latest_state: BTreeMap<String, u64>,
}

/// How many campaigns and submissions there are.
#[utoipa::path(get, path = "/v1/stats", tag = "campaigns", responses((status = 200, body = Stats)))]
pub(super) async fn stats(site: Shared) -> Result<impl IntoResponse> {
    let (head, listed, mut by_status, mut by_latest_state) = (
        site.ledger.head()?,
        site.campaigns()?,
        BTreeMap::new(),
        BTreeMap::new(),
    );
    listed
        .iter()
        .for_each(|listed| *by_status.entry(listed.status(head)).or_default() += 1);
    site.ledger
        .tallies()?
        .states
        .into_values()
        .flatten()
        .for_each(|(state, count)| *by_latest_state.entry(state).or_default() += count);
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

#[derive(Serialize, ToSchema)]
pub(super) struct LeaderView {
    campaign_id: String,
    submission_id: String,
    patch_hash: String,
    hotkey: String,
    engine_image_ref: Option<String>,
    won_at_round_id: String,
    won_at_ordinal: u64,
    last_score: Option<f64>,
    last_scored_round_id: String,
    updated_at: String,
}

/// Who leads. It is 404 while the lead is vacant.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/leader", tag = "campaigns",
    params(("campaign_id" = String, Path, format = "uuid")), responses((status = 200, body = LeaderView)))]
pub(super) async fn leader(site: Shared, At(id): At<CampaignId>) -> Result<Json<LeaderView>> {
    let vacant = || ApiError::new(StatusCode::NOT_FOUND, "leader is vacant");
    let leading = site.leader(&site.campaign(id)?.terms)?.ok_or_else(vacant)?;
    let (submission, last) = (
        site.ledger.submission(leading.submission)?,
        site.last_score(id, leading.submission)?,
    );
    let last = last.as_ref();
    Ok(Json(LeaderView {
        campaign_id: id.to_string(),
        submission_id: submission.id.to_string(),
        patch_hash: leading.patch_hash.to_string(),
        hotkey: leading.hotkey.to_string(),
        engine_image_ref: image_of(&submission),
        won_at_round_id: format!("{id}-{}", leading.won_at_ordinal),
        won_at_ordinal: leading.won_at_ordinal,
        last_score: last
            .map(|(_, score)| score.value)
            .or(submission.last().score()),
        last_scored_round_id: format!(
            "{id}-{}",
            last.map_or(leading.won_at_ordinal, |(round, _)| round.ordinal)
        ),
        updated_at: time(
            last.and_then(|(round, _)| round.ended_ms)
                .unwrap_or(submission.changed_at_ms()),
        ),
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct QueueView {
    campaign_id: String,
    #[serde(flatten)]
    paged: Paged,
    running_round_id: Option<String>,
    submissions: Vec<Queued>,
}

#[derive(Serialize, ToSchema)]
struct Queued {
    #[serde(flatten)]
    submission: SubmissionRow,
    #[serde(flatten)]
    place: Place,
}

/// The submissions on their way to a round, first in line first.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/queue", tag = "campaigns",
    params(("campaign_id" = String, Path, format = "uuid"), Paging), responses((status = 200, body = QueueView)))]
pub(super) async fn queue(
    site: Shared,
    At(id): At<CampaignId>,
    Asked(paging): Asked<Paging>,
) -> Result<Json<QueueView>> {
    let (ledger, listed, rows) = (&site.ledger, site.campaign(id)?, paging.rows()?);
    if rows.start > MOST_COUNTED as u64 {
        return Err(ApiError::invalid(format!(
            "`offset` in a queue must be at most {MOST_COUNTED}"
        )));
    }
    let (waits, mut submissions) = (
        Queue::read(ledger, &listed.terms, site.block_time)?,
        Vec::new(),
    );
    for (before, waiting) in rows.clone().zip(
        ledger
            .waiting(id)
            .skip(rows.start.min(waits.waiting) as usize),
    ) {
        let submission = SubmissionRow::of(&site, &ledger.submission(waiting?)?, &listed.terms)?;
        submissions.push(Queued {
            submission,
            place: waits.place(before.min(waits.waiting) + 1),
        });
    }
    let running = ledger
        .briefs(id, 0..1)?
        .rows
        .into_iter()
        .find(|round| round.ended_ms.is_none());
    let running_round_id = running.map(|round| format!("{id}-{}", round.ordinal));
    Ok(Json(QueueView {
        campaign_id: id.to_string(),
        paged: paging.of(waits.waiting),
        running_round_id,
        submissions,
    }))
}
