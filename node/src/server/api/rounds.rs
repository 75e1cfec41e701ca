//! Rounds, their entries and their reports.

use axum::Json;
use scrutineer_config::CampaignId;
use scrutineer_ledger::{Page, RoundBrief, StartTiming};
use scrutineer_protocol::disclosure::digest_of;
use scrutineer_weights::{Contender, Next};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::campaigns::scoring_rule;
use super::paging::{MOST_ROWS, Paged, Paging};
use super::submissions::image_of;
use super::time;
use crate::server::error::{ApiError, Asked, At, Result};
use crate::server::round_view::{Entry, RoundView};
use crate::server::site::{Listed, Shared};

#[derive(Serialize, ToSchema)]
struct RoundRow {
    id: String,
    ordinal: u64,
    status: String,
    void_reason: Option<&'static str>,
    gpu_sku: Option<String>,
    seed_block: u64,
    seed_block_hash: String,
    /// The baseline counts.
    entry_count: usize,
    leader_changed: bool,
    created_at: String,
    completed_at: Option<String>,
}

fn row(campaign: &Listed, brief: &RoundBrief) -> RoundRow {
    RoundRow {
        id: format!("{}-{}", campaign.terms.id, brief.ordinal),
        ordinal: brief.ordinal,
        status: brief.status.clone(),
        void_reason: brief.void_reason.map(|reason| reason.code()),
        gpu_sku: campaign.terms.hardware.gpu_names.first().cloned(),
        seed_block: brief.seed_block.0,
        seed_block_hash: format!("0x{}", brief.seed_block_hash),
        entry_count: 1 + brief.entries.len(),
        leader_changed: brief.leader != brief.incumbent,
        created_at: time(brief.opened_ms),
        completed_at: brief.ended_ms.map(time),
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Rounds {
    campaign_id: String,
    #[serde(flatten)]
    paged: Paged,
    rounds: Vec<RoundRow>,
}

/// A campaign's rounds, newest first.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/rounds", tag = "rounds",
    params(("campaign_id" = String, Path, format = "uuid"), Paging), responses((status = 200, body = Rounds)))]
pub(super) async fn rounds(
    site: Shared,
    At(id): At<CampaignId>,
    Asked(paging): Asked<Paging>,
) -> Result<Json<Rounds>> {
    let (campaign, Page { total, rows }) =
        (site.campaign(id)?, site.ledger.briefs(id, paging.rows()?)?);
    let rows = rows.iter().map(|brief| row(&campaign, brief)).collect();
    Ok(Json(Rounds {
        campaign_id: id.to_string(),
        paged: paging.of(total),
        rounds: rows,
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Progress {
    campaign_id: String,
    #[serde(flatten)]
    paged: Paged,
    points: Vec<Point>,
}

#[derive(Serialize, ToSchema)]
struct Point {
    round_id: String,
    ordinal: u64,
    status: String,
    leader_score: Option<f64>,
    created_at: String,
    /// All but the winner and the baseline.
    entries: Vec<PointEntry>,
}

#[derive(Serialize, ToSchema)]
struct PointEntry {
    submission_id: String,
    /// Its first 16 characters.
    hotkey: String,
    role: &'static str,
    status: String,
    score: Option<f64>,
}

/// The scores of the newest 200 rounds, oldest first. `offset` goes further back.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/score-progress", tag = "rounds",
    params(("campaign_id" = String, Path, format = "uuid"), Paging), responses((status = 200, body = Progress)))]
pub(super) async fn score_progress(
    site: Shared,
    At(id): At<CampaignId>,
    Asked(paging): Asked<Paging>,
) -> Result<Json<Progress>> {
    let paging = Paging {
        limit: paging.limit.or(Some(MOST_ROWS)),
        ..paging
    };
    let Page { total, rows } = site
        .ledger
        .briefs(site.campaign(id)?.terms.id, paging.rows()?)?;
    let point = |brief: RoundBrief| {
        let winner = brief.leader.filter(|_| brief.status == "complete");
        let entries = brief
            .entries
            .iter()
            .filter(|entry| Some(entry.submission) != winner)
            .map(|entry| PointEntry {
                submission_id: entry.submission.to_string(),
                hotkey: entry.hotkey.chars().take(16).collect(),
                role: if brief.incumbent == Some(entry.submission) {
                    "leader"
                } else {
                    "challenger"
                },
                status: entry.status.clone(),
                score: entry.score.map(|score| score.value),
            });
        Point {
            round_id: format!("{id}-{}", brief.ordinal),
            ordinal: brief.ordinal,
            leader_score: brief.leader_score().map(|score| score.value),
            created_at: time(brief.opened_ms),
            entries: entries.collect(),
            status: brief.status,
        }
    };
    Ok(Json(Progress {
        campaign_id: id.to_string(),
        paged: paging.of(total),
        points: rows.into_iter().rev().map(point).collect(),
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct RoundDetail {
    #[serde(flatten)]
    row: RoundRow,
    campaign_id: String,
    void_detail: Option<String>,
    seed_hex: String,
    /// Always null: the seed and the pool's hash decide the prompts.
    sampled_trace_sha256: Option<String>,
    scoring_rule: Value,
    incumbent_submission_id: Option<String>,
    winner_submission_id: Option<String>,
    /// Whether an earlier round that ran beside it kept it from deciding the lead.
    overtaken: bool,
    /// ln(closing baseline's time / opening baseline's time).
    baseline_drift: Option<f64>,
    phase: Option<&'static str>,
    phase_started_at: Option<String>,
    heartbeat_at: Option<String>,
    progress: Value,
    started_at: String,
    entries: Vec<EntryView>,
    confirmations: Value,
}

#[derive(Serialize, ToSchema)]
struct EntryView {
    id: usize,
    #[serde(flatten)]
    entry: EntryFields,
    disqualify_reason: Option<&'static str>,
}

#[derive(Serialize, ToSchema)]
struct EntryFields {
    submission_id: Option<String>,
    patch_hash: Option<String>,
    hotkey: Option<String>,
    role: &'static str,
    engine_image_ref: Option<String>,
    status: String,
    score: Option<f64>,
    /// The score's, at 95%.
    interval: Option<Vec<f64>>,
    started_at: Option<String>,
    completed_at: Option<String>,
}

/// A start begins when the one before it ends.
fn began_ms(view: &RoundView, start: usize) -> Option<u64> {
    start
        .checked_sub(1)
        .map_or(Some(view.brief.opened_ms), |before| {
            view.starts.get(before)?.ended_ms
        })
}

fn fields(view: &RoundView, entry: &Entry) -> EntryFields {
    let (submission, is_baseline) = (
        entry.submission.as_ref(),
        entry.contender == Contender::Baseline,
    );
    let first_start = view
        .round
        .steps
        .iter()
        .position(|step| step.contender == entry.contender);
    EntryFields {
        submission_id: submission.map(|it| it.id.to_string()),
        patch_hash: submission.and_then(|it| Some(it.patch_hash()?.to_string())),
        hotkey: submission.map(|it| it.hotkey.to_string()),
        role: entry.role,
        engine_image_ref: submission.map_or(
            Some(view.campaign.terms.engine.base_image.clone()),
            image_of,
        ),
        status: entry.status.clone(),
        score: entry
            .score
            .map(|score| score.value)
            .or((is_baseline && entry.status == "scored").then_some(0.0)),
        interval: entry.score.map(|score| vec![score.low, score.high]),
        started_at: first_start
            .and_then(|start| began_ms(view, start))
            .map(time),
        completed_at: view.brief.scored_ms.map(time),
    }
}

/// A round and its entries.
#[utoipa::path(get, path = "/v1/rounds/{round_id}", tag = "rounds", params(("round_id" = String, Path)), responses((status = 200, body = RoundDetail)))]
pub(super) async fn round(site: Shared, At(id): At<String>) -> Result<Json<RoundDetail>> {
    let view = site.round(&id)?;
    let RoundView {
        campaign,
        round: played,
        brief,
        ..
    } = &view;
    let entry = |(id, entry): (usize, &Entry)| EntryView {
        id,
        entry: fields(&view, entry),
        disqualify_reason: entry
            .failure
            .as_ref()
            .filter(|_| entry.status == "disqualified")
            .map(|it| it.reason.code()),
    };
    let (phase, void_detail) = match &played.judgement.next {
        Next::Run(step) => (
            Some(if step.prompt_set.is_some() {
                "sla_bench"
            } else {
                "correctness"
            }),
            None,
        ),
        Next::Void(failure) => (None, Some(failure.detail.clone())),
        Next::Done => (None, None),
    };
    Ok(Json(RoundDetail {
        row: row(campaign, brief),
        campaign_id: played.campaign.to_string(),
        void_detail,
        seed_hex: played.seed().hex(),
        sampled_trace_sha256: None,
        scoring_rule: scoring_rule(&campaign.terms),
        incumbent_submission_id: brief.incumbent.map(|id| id.to_string()),
        winner_submission_id: brief
            .leader
            .filter(|_| brief.status == "complete")
            .map(|id| id.to_string()),
        overtaken: played.overtaken.is_some(),
        baseline_drift: played.judgement.drift,
        phase,
        phase_started_at: phase
            .and_then(|_| began_ms(&view, view.starts.len()))
            .map(time),
        heartbeat_at: phase.and(site.ledger.read_at()?).map(time),
        progress: json!({"engine_starts": view.starts.len()}),
        started_at: time(brief.opened_ms),
        entries: view.entries.iter().enumerate().map(entry).collect(),
        confirmations: json!(played.judgement.confirmations),
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct EntryReport {
    round_id: String,
    round_ordinal: u64,
    entry_id: usize,
    #[serde(flatten)]
    entry: EntryFields,
    image_digest: Option<String>,
    reason: Option<&'static str>,
    engine_crashed: bool,
    scoring_rule: Value,
    prompt_summary: Value,
    /// Of the entry's first whole start, up to 1,000. The score is of total time, not of these.
    prompts: Vec<Prompt>,
    sla: Option<Value>,
    correctness: Option<Value>,
    workload: Value,
}

#[derive(Serialize, ToSchema)]
struct Prompt {
    request_id: String,
    speedup: Option<f64>,
    aligned_tokens: u32,
    baseline_e2e_s: Option<f64>,
    candidate_e2e_s: f64,
    reason: Option<String>,
    candidate_failed: bool,
}

fn sla(view: &RoundView, entry: &Entry, timing: &StartTiming) -> Value {
    let spread = |at: [f64; 6]| json!({"p5": at[0], "p25": at[1], "p50": at[2], "p75": at[3], "p95": at[4], "p99": at[5]});
    let ([ttft, itl], seconds) = (view.ceilings(), timing.seconds.max(1e-6));
    json!({
        "role": entry.role, "cross_rep_variance": null, "ceilings": {"p99_ttft_ms": ttft, "p99_itl_ms": itl},
        "timings": Value::from_iter(view.timings_of(entry.contender).map(|(start, it)| json!({"start": start + 1, "seconds": it.seconds}))),
        "metrics": {
            "ttft_ms": spread(timing.ttft_ms), "itl_ms": spread(timing.itl_ms), "e2e_ms": spread(timing.e2e_ms), "sla_goodput_ratio": null,
            "output_tokens_per_s": timing.tokens as f64 / seconds, "requests_per_s": timing.requests as f64 / seconds,
        },
    })
}

/// What one entry's starts measured.
#[utoipa::path(get, path = "/v1/rounds/{round_id}/entries/{entry_id}/report", tag = "rounds",
    params(("round_id" = String, Path), ("entry_id" = u32, Path)), responses((status = 200, body = EntryReport)))]
pub(super) async fn report(
    site: Shared,
    At((id, entry_id)): At<(String, usize)>,
) -> Result<Json<EntryReport>> {
    let view = site.round(&id)?;
    let entry = view
        .entries
        .get(entry_id)
        .ok_or_else(|| ApiError::not_found("entry"))?;
    let (terms, first) = (&view.campaign.terms, view.first_timing(entry.contender));
    let times = |start: Option<usize>| {
        start.map_or(Ok(Vec::new()), |start| {
            site.ledger.request_times(&view.round, start)
        })
    };
    let (own, baseline) = (
        times(first.map(|(start, _)| start))?,
        times(first.and_then(|(start, _)| view.baseline_beside(start)))?,
    );
    let prompt = |(number, ms): (usize, &f64)| Prompt {
        request_id: format!("{number:03}"),
        speedup: baseline
            .get(number)
            .filter(|theirs| **theirs > 0.0)
            .map(|theirs| 1.0 - ms / theirs),
        aligned_tokens: terms.workload.output_tokens,
        baseline_e2e_s: baseline.get(number).map(|theirs| theirs / 1000.0),
        candidate_e2e_s: ms / 1000.0,
        reason: None,
        candidate_failed: false,
    };
    let (limits, requests) = (
        &terms.calibration,
        first.map_or(0, |(_, timing)| timing.requests),
    );
    let correctness = view.worst_gaps(entry.contender).map(|[mean, squared, worst]| {
        json!({
            "mean_gap": mean, "squared_gap": squared, "worst_request_gap": worst, "starts": view.gaps_of(entry.contender).count(),
            "mean_gap_limit": limits.mean_gap_limit, "request_gap_limit": limits.request_gap_limit,
            "mean_gap_floor": limits.mean_gap_floor, "squared_gap_limit": limits.squared_gap_limit,
        })
    });
    let (entry_fields, reason) = (
        fields(&view, entry),
        entry.failure.as_ref().map(|failure| failure.reason.code()),
    );
    Ok(Json(EntryReport {
        round_id: view.round.id(),
        round_ordinal: view.round.ordinal,
        entry_id,
        image_digest: entry_fields.engine_image_ref.as_deref().map(digest_of),
        entry: entry_fields,
        reason,
        engine_crashed: reason == Some("engine_crashed"),
        scoring_rule: scoring_rule(terms),
        prompt_summary: json!({"total": requests, "scored": requests, "zeroed": 0, "below_tolerance": 0, "zeroed_by_reason": {}}),
        prompts: own.iter().enumerate().map(prompt).collect(),
        sla: first.map(|(_, timing)| sla(&view, entry, timing)),
        correctness,
        workload: json!({"pool_hash": terms.workload.pool_hash, "concurrency": terms.workload.concurrency, "batches": terms.workload.batches}),
    }))
}
