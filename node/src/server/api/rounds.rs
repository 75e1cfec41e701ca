//! Rounds, their entries and their reports.

use std::collections::BTreeMap;

use axum::Json;
use scrutineer_config::{CampaignId, SubmissionId};
use scrutineer_ledger::{Page, RoundBrief, StartTiming};
use scrutineer_protocol::accounts::gpu_hours;
use scrutineer_protocol::api::races::{RaceSummary, RaceView};
use scrutineer_protocol::api::rounds::{
    Ceilings, CorrectnessReport, EntryFields, EntryReport, EntryState, EntryView, Point,
    PointEntry, Progress, Prompt, PromptSummary, RoundDetail, RoundKind, RoundProgress, RoundRow,
    Rounds, ScoringRule, SlaReport, StartMetrics, StartPurpose, StartTime, WorkloadSummary,
};
use scrutineer_protocol::api::stacking::RacedOn;
use scrutineer_protocol::disclosure::digest_of;
use scrutineer_protocol::round::RoundStatus;
use scrutineer_report::TimeSpent;
use scrutineer_weights::{Contender, Next};

use super::paging::{MOST_ROWS, Paging};
use crate::server::error::{ApiError, InPath, InQuery, Result};
use crate::server::round_view::{Entry, RoundView, role_of, round_id, state_of};
use crate::server::site::{Listed, Shared, Site};
use crate::server::submission_view::image_of;
use crate::server::timestamp::timestamp;

/// A campaign's rounds, newest first.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/rounds", tag = "rounds",
    params(("campaign_id" = String, Path, format = "uuid"), Paging),
    responses((status = 200, body = Rounds))
)]
pub(super) async fn rounds(
    site: Shared,
    InPath(id): InPath<CampaignId>,
    InQuery(paging): InQuery<Paging>,
) -> Result<Json<Rounds>> {
    let campaign = site.campaign(id)?;
    let Page { total, rows } = site.briefs(id, paging.rows()?)?;
    Ok(Json(Rounds {
        campaign_id: id.to_string(),
        paged: paging.of(total),
        rounds: rows
            .iter()
            .map(|brief| round_row(&campaign, brief))
            .collect(),
    }))
}

fn round_row(campaign: &Listed, brief: &RoundBrief) -> RoundRow {
    let slot_ms = brief.time_spent().map(TimeSpent::total_ms);
    RoundRow {
        id: round_id(campaign.terms.id, brief.ordinal),
        ordinal: brief.ordinal,
        status: brief.status,
        void_reason: brief.void_reason.map(|reason| reason.code()),
        gpu_sku: campaign.terms.hardware.gpu_names.first().cloned(),
        seed_block: brief.seed_block.0,
        seed_block_hash: format!("0x{}", brief.seed_block_hash),
        entry_count: 1 + brief.entries.len(),
        leader_changed: brief.changes_the_lead(),
        created_at: timestamp(brief.opened_ms),
        completed_at: brief.ended_ms.map(timestamp),
        kind: RoundKind::of(brief.purpose),
        gpu_hours: slot_ms.map(|ms| gpu_hours(&campaign.terms, ms)),
    }
}

/// A campaign's scores over time, with one point for each round, oldest first.
///
/// With no `limit` it gives the newest 200 rounds. An `offset` goes further back.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/score-progress", tag = "rounds",
    params(("campaign_id" = String, Path, format = "uuid"), Paging),
    responses((status = 200, body = Progress))
)]
pub(super) async fn score_progress(
    site: Shared,
    InPath(id): InPath<CampaignId>,
    InQuery(paging): InQuery<Paging>,
) -> Result<Json<Progress>> {
    site.require_campaign(id)?;
    let paging = Paging {
        limit: paging.limit.or(Some(MOST_ROWS)),
        ..paging
    };
    let Page { total, rows } = site.briefs(id, paging.rows()?)?;
    Ok(Json(Progress {
        campaign_id: id.to_string(),
        paged: paging.of(total),
        points: rows.iter().rev().map(|brief| point(id, brief)).collect(),
    }))
}

fn point(campaign: CampaignId, brief: &RoundBrief) -> Point {
    let winner = winner_of(brief);
    let others = brief
        .entries
        .iter()
        .filter(|entry| Some(entry.submission) != winner);
    let entries = others.map(|entry| PointEntry {
        submission_id: entry.submission.to_string(),
        hotkey: entry.hotkey.chars().take(16).collect(),
        role: role_of(entry.submission, brief),
        status: state_of(entry.status),
        score: entry.score.map(|score| score.value),
    });
    Point {
        round_id: round_id(campaign, brief.ordinal),
        ordinal: brief.ordinal,
        status: brief.status,
        leader_score: brief.leader_score().map(|score| score.value),
        created_at: timestamp(brief.opened_ms),
        entries: entries.collect(),
    }
}

/// Who leads after it. Only a complete round has one.
fn winner_of(brief: &RoundBrief) -> Option<SubmissionId> {
    brief
        .leader
        .filter(|_| brief.status == RoundStatus::Complete)
}

/// A round, its entries and its races.
#[utoipa::path(
    get, path = "/v1/rounds/{round_id}", tag = "rounds",
    params(("round_id" = String, Path)),
    responses((status = 200, body = RoundDetail))
)]
pub(super) async fn round(site: Shared, InPath(id): InPath<String>) -> Result<Json<RoundDetail>> {
    let view = site.round(&id)?;
    let brief = &view.brief;
    let judgement = &view.round.judgement;
    let phase = match &judgement.next {
        Next::Run(step) if step.prompt_set.is_some() => Some(StartPurpose::Timing),
        Next::Run(_) => Some(StartPurpose::Verification),
        Next::Void(_) | Next::Done => None,
    };
    let void_detail = match &judgement.next {
        Next::Void(failure) => Some(failure.detail.clone()),
        Next::Run(_) | Next::Done => None,
    };
    let starts_ended = view.starts.len();
    let entries = view.entries.iter().enumerate();
    let races = &judgement.races;

    Ok(Json(RoundDetail {
        row: round_row(&view.campaign, brief),
        campaign_id: view.round.campaign.to_string(),
        void_detail,
        seed_hex: view.round.seed().hex(),
        sampled_trace_sha256: None,
        scoring_rule: ScoringRule::of_a_round(&view.campaign.terms, brief.purpose),
        incumbent_submission_id: brief.incumbent.map(|id| id.to_string()),
        winner_submission_id: winner_of(brief).map(|id| id.to_string()),
        overtaken: view.is_overtaken(),
        baseline_drift: judgement.drift,
        phase,
        phase_started_at: phase.and(began_ms(&view, starts_ended)).map(timestamp),
        heartbeat_at: phase.and(site.ledger.read_at()?).map(timestamp),
        progress: RoundProgress {
            engine_starts: starts_ended,
        },
        started_at: timestamp(brief.opened_ms),
        entries: entries
            .map(|(id, entry)| entry_view(&view, id, entry))
            .collect(),
        confirmations: races.iter().filter_map(RaceSummary::if_decided).collect(),
        races: races.iter().map(RaceView::of).collect(),
        bounds: view.bounds(),
        record: view.record_score(),
        time_spent: brief.time_spent().map(seconds_by_part),
    }))
}

fn seconds_by_part(spent: TimeSpent) -> BTreeMap<&'static str, f64> {
    let parts = spent.parts().into_iter();
    parts.map(|(part, ms)| (part, ms as f64 / 1000.0)).collect()
}

/// A start begins when the one before it ends.
fn began_ms(view: &RoundView, start: usize) -> Option<u64> {
    match start.checked_sub(1) {
        Some(before) => view.starts.get(before)?.ended_ms,
        None => Some(view.brief.opened_ms),
    }
}

fn entry_view(view: &RoundView, id: usize, entry: &Entry) -> EntryView {
    let is_disqualified = entry.status == EntryState::Disqualified;
    let is_requeued = entry.status == EntryState::InfraFailed;
    let submission = entry.contender.entry();
    EntryView {
        id,
        entry: entry_fields(view, entry),
        disqualify_reason: reason_of(entry).filter(|_| is_disqualified),
        requeue_reason: reason_of(entry).filter(|_| is_requeued),
        tree: submission.and_then(|submission| RacedOn::of(&view.round, submission)),
    }
}

fn reason_of(entry: &Entry) -> Option<&'static str> {
    entry.failure.as_ref().map(|failure| failure.reason.code())
}

fn image_started(view: &RoundView, contender: Contender) -> Option<String> {
    let mut images = view.round.provenance.images.iter();
    let (_, image) = images.rfind(|(whose, _)| *whose == contender)?;
    Some(digest_of(image))
}

fn entry_fields(view: &RoundView, entry: &Entry) -> EntryFields {
    let submission = entry.submission.as_ref();
    let patch_hash = submission.and_then(|submission| submission.patch_hash());
    let engine_image_ref = match submission {
        // It has an image for each tree that it runs on.
        Some(_) if view.campaign.terms.emission.stacks => image_started(view, entry.contender),
        Some(submission) => image_of(submission),
        None => Some(view.campaign.terms.engine.base_image.clone()),
    };
    // A score is the share of the baseline's time that is saved, so the baseline's own is 0.
    let is_scored_baseline =
        entry.contender == Contender::Baseline && entry.status == EntryState::Scored;
    let score = entry
        .score
        .map(|score| score.value)
        .or(is_scored_baseline.then_some(0.0));
    let first_start = view
        .round
        .steps
        .iter()
        .position(|step| step.contender == entry.contender);

    EntryFields {
        submission_id: submission.map(|submission| submission.id.to_string()),
        patch_hash: patch_hash.map(|hash| hash.to_string()),
        hotkey: submission.map(|submission| submission.hotkey.to_string()),
        role: entry.role,
        engine_image_ref,
        status: entry.status,
        score,
        interval: entry.score.map(|score| vec![score.low, score.high]),
        started_at: first_start
            .and_then(|start| began_ms(view, start))
            .map(timestamp),
        completed_at: view.brief.scored_ms.map(timestamp),
    }
}

/// What one entry's starts measured: latencies, gaps and the times of requests.
///
/// Only starts on public prompts are shown, so a campaign with held-out prompts has almost none.
/// Nor is any start of a round in which a winner's code runs together with a challenger's.
#[utoipa::path(
    get, path = "/v1/rounds/{round_id}/entries/{entry_id}/report", tag = "rounds",
    params(
        ("round_id" = String, Path),
        ("entry_id" = u32, Path, description = "The entry's place in the round. The baseline is 0.")
    ),
    responses((status = 200, body = EntryReport))
)]
pub(super) async fn report(
    site: Shared,
    InPath((id, entry_id)): InPath<(String, usize)>,
) -> Result<Json<EntryReport>> {
    let view = site.round(&id)?;
    let entry = view
        .entries
        .get(entry_id)
        .ok_or_else(|| ApiError::not_found("entry"))?;
    let terms = &view.campaign.terms;

    let first = view.first_timing(entry.contender);
    let requests = first.map_or(0, |(_, timing)| timing.requests);
    let prompts = match first {
        Some((start, _)) => prompts_of(&site, &view, start)?,
        None => Vec::new(),
    };

    let fields = entry_fields(&view, entry);
    let reason = reason_of(entry);
    Ok(Json(EntryReport {
        round_id: view.round.id(),
        round_ordinal: view.round.ordinal,
        entry_id,
        image_digest: fields.engine_image_ref.as_deref().map(digest_of),
        entry: fields,
        reason,
        engine_crashed: reason == Some("engine_crashed"),
        scoring_rule: ScoringRule::of_a_round(terms, view.brief.purpose),
        prompt_summary: PromptSummary {
            scored: requests,
            total: requests,
            ..PromptSummary::default()
        },
        prompts,
        sla: first.map(|(_, timing)| sla_report(&view, entry, timing)),
        correctness: correctness_report(&view, entry),
        workload: WorkloadSummary {
            batches: terms.workload.batches,
            concurrency: terms.workload.concurrency,
            pool_hash: terms.workload.pool_hash,
        },
    }))
}

/// Each request of one start, beside the baseline's time for the same prompt.
fn prompts_of(site: &Site, view: &RoundView, start: usize) -> Result<Vec<Prompt>> {
    let own_times = site.ledger.request_times(&view.round, start)?;
    let baseline_times = match view.baseline_beside(start) {
        Some(beside) => site.ledger.request_times(&view.round, beside)?,
        None => Vec::new(),
    };

    let mut prompts = Vec::new();
    for (number, own_ms) in own_times.into_iter().enumerate() {
        let baseline_ms = baseline_times.get(number).copied();
        prompts.push(Prompt {
            request_id: format!("{number:03}"),
            speedup: baseline_ms
                .filter(|ms| *ms > 0.0)
                .map(|ms| 1.0 - own_ms / ms),
            aligned_tokens: view.campaign.terms.workload.output_tokens,
            baseline_e2e_s: baseline_ms.map(|ms| ms / 1000.0),
            candidate_e2e_s: own_ms / 1000.0,
            reason: None,
            candidate_failed: false,
        });
    }
    Ok(prompts)
}

fn sla_report(view: &RoundView, entry: &Entry, first: &StartTiming) -> SlaReport {
    let ceilings = view.ceilings();
    let timings = view
        .timings_of(entry.contender)
        .map(|(start, timing)| StartTime {
            seconds: timing.seconds,
            start: start + 1,
        });
    // It is divided by.
    let seconds = first.seconds.max(1e-6);
    SlaReport {
        ceilings: Ceilings {
            p99_itl_ms: ceilings.between_tokens_ms,
            p99_ttft_ms: ceilings.first_token_ms,
        },
        cross_rep_variance: None,
        metrics: StartMetrics {
            e2e_ms: first.e2e_ms.into(),
            itl_ms: first.itl_ms.into(),
            output_tokens_per_s: first.tokens as f64 / seconds,
            requests_per_s: first.requests as f64 / seconds,
            sla_goodput_ratio: None,
            ttft_ms: first.ttft_ms.into(),
        },
        role: entry.role,
        timings: timings.collect(),
    }
}

fn correctness_report(view: &RoundView, entry: &Entry) -> Option<CorrectnessReport> {
    let worst = view.worst_gaps(entry.contender)?;
    let limits = &view.campaign.terms.calibration;
    Some(CorrectnessReport {
        mean_gap: worst.mean,
        mean_gap_floor: limits.mean_gap_floor,
        mean_gap_limit: limits.mean_gap_limit,
        request_gap_limit: limits.request_gap_limit,
        squared_gap: worst.mean_squared,
        squared_gap_limit: limits.squared_gap_limit,
        starts: view.gaps_of(entry.contender).count(),
        worst_request_gap: worst.worst_request,
    })
}
