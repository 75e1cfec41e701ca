//! Rounds, their entries and their reports.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use scrutineer_config::{Campaign, Digest};
use scrutineer_weights::{Bounds, Purpose};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::paging::Paged;
use super::races::{RaceSummary, RaceView};
use crate::round::RoundStatus;

/// What a round is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RoundKind {
    Race,
    Retiming,
    /// It ran under the rule that came before the race.
    Screen,
}

impl RoundKind {
    pub fn of(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Race(_) => Self::Race,
            Purpose::Retiming(_) => Self::Retiming,
            Purpose::Screen => Self::Screen,
        }
    }
}

impl Display for RoundKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What an entry was when its round opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Baseline,
    Leader,
    Challenger,
    /// Each patch in a retiming, whether it leads or not.
    Winner,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryState {
    /// Its round has not started its engine. A leader stays so if no challenger came to meet it.
    Pending,
    Running,
    Scored,
    Disqualified,
    InfraFailed,
}

impl Display for EntryState {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a round's present start is for, in the reference system's words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum StartPurpose {
    #[serde(rename = "sla_bench")]
    Timing,
    #[serde(rename = "correctness")]
    Verification,
}

#[derive(Serialize)]
pub struct ScoringRule {
    pub baseline_drift_ceiling: Option<f64>,
    pub confidence: f64,
    pub min_gain: f64,
    pub name: &'static str,
}

impl ScoringRule {
    pub fn of(campaign: &Campaign) -> Self {
        Self {
            baseline_drift_ceiling: None,
            confidence: campaign.round.confidence,
            min_gain: campaign.round.min_gain,
            name: "paired_time_saved",
        }
    }

    /// Only a screen was held to the manifest's drift limit.
    pub fn of_a_round(campaign: &Campaign, purpose: Purpose) -> Self {
        let limit = campaign.calibration.drift_limit;
        Self {
            baseline_drift_ceiling: limit.filter(|_| purpose.is_screen()),
            ..Self::of(campaign)
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Rounds {
    pub campaign_id: String,
    #[serde(flatten)]
    pub paged: Paged,
    pub rounds: Vec<RoundRow>,
}

#[derive(Serialize, ToSchema)]
pub struct RoundRow {
    pub id: String,
    pub ordinal: u64,
    #[schema(value_type = String)]
    pub status: RoundStatus,
    pub void_reason: Option<&'static str>,
    pub gpu_sku: Option<String>,
    pub seed_block: u64,
    pub seed_block_hash: String,
    /// The baseline counts.
    pub entry_count: usize,
    pub leader_changed: bool,
    pub created_at: String,
    pub completed_at: Option<String>,
    /// `race`, `retiming`, or `screen` for a round under the earlier rule.
    #[schema(value_type = String)]
    pub kind: RoundKind,
    /// Of its starts so far. Null if their time was not recorded.
    pub gpu_hours: Option<f64>,
}

// A campaign's scores over time, with one point for each round.
#[derive(Serialize, ToSchema)]
pub struct Progress {
    pub campaign_id: String,
    #[serde(flatten)]
    pub paged: Paged,
    pub points: Vec<Point>,
}

#[derive(Serialize, ToSchema)]
pub struct Point {
    pub round_id: String,
    pub ordinal: u64,
    #[schema(value_type = String)]
    pub status: RoundStatus,
    pub leader_score: Option<f64>,
    pub created_at: String,
    /// All but the winner and the baseline.
    pub entries: Vec<PointEntry>,
}

#[derive(Serialize, ToSchema)]
pub struct PointEntry {
    pub submission_id: String,
    /// Its first 16 characters.
    pub hotkey: String,
    #[schema(value_type = String)]
    pub role: Role,
    #[schema(value_type = String)]
    pub status: EntryState,
    pub score: Option<f64>,
}

#[derive(Serialize, ToSchema)]
pub struct RoundDetail {
    #[serde(flatten)]
    pub row: RoundRow,
    pub campaign_id: String,
    pub void_detail: Option<String>,
    pub seed_hex: String,
    /// Always null: the seed and the pool's hash decide the prompts.
    pub sampled_trace_sha256: Option<String>,
    #[schema(value_type = Value)]
    pub scoring_rule: ScoringRule,
    pub incumbent_submission_id: Option<String>,
    pub winner_submission_id: Option<String>,
    /// Whether an earlier round that ran beside it kept it from deciding the lead.
    pub overtaken: bool,
    /// ln(closing baseline's time / opening baseline's time). Only a screen has it.
    pub baseline_drift: Option<f64>,
    #[schema(value_type = Option<String>)]
    pub phase: Option<StartPurpose>,
    pub phase_started_at: Option<String>,
    pub heartbeat_at: Option<String>,
    #[schema(value_type = Value)]
    pub progress: RoundProgress,
    pub started_at: String,
    pub entries: Vec<EntryView>,
    /// The races that are decided.
    #[schema(value_type = Value)]
    pub confirmations: Vec<RaceSummary>,
    /// All of its races, each with its `evidence` after each pair.
    #[schema(value_type = Value)]
    pub races: Vec<RaceView>,
    /// Where the evidence ends a race: `lower`, `upper` and `most_pairs`. Only a race has them.
    #[schema(value_type = Option<Value>)]
    pub bounds: Option<Bounds>,
    /// The best score that had been proved when it opened. Only a race has it.
    pub record: Option<f64>,
    /// For how many seconds its starts held a slot, by part. Null if that was not recorded.
    #[schema(value_type = Option<Value>)]
    pub time_spent: Option<BTreeMap<&'static str, f64>>,
}

#[derive(Serialize)]
pub struct RoundProgress {
    /// Those that have ended.
    pub engine_starts: usize,
}

#[derive(Serialize, ToSchema)]
pub struct EntryView {
    pub id: usize,
    #[serde(flatten)]
    pub entry: EntryFields,
    pub disqualify_reason: Option<&'static str>,
}

#[derive(Serialize, ToSchema)]
pub struct EntryFields {
    pub submission_id: Option<String>,
    pub patch_hash: Option<String>,
    pub hotkey: Option<String>,
    #[schema(value_type = String)]
    pub role: Role,
    pub engine_image_ref: Option<String>,
    #[schema(value_type = String)]
    pub status: EntryState,
    pub score: Option<f64>,
    /// The score's, at 95%.
    pub interval: Option<Vec<f64>>,
    pub started_at: Option<String>,
    pub completed_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct EntryReport {
    pub round_id: String,
    pub round_ordinal: u64,
    pub entry_id: usize,
    #[serde(flatten)]
    pub entry: EntryFields,
    pub image_digest: Option<String>,
    pub reason: Option<&'static str>,
    pub engine_crashed: bool,
    #[schema(value_type = Value)]
    pub scoring_rule: ScoringRule,
    #[schema(value_type = Value)]
    pub prompt_summary: PromptSummary,
    /// Of the entry's first whole start, up to 1,000. The score is of total time, not of these.
    pub prompts: Vec<Prompt>,
    #[schema(value_type = Option<Value>)]
    pub sla: Option<SlaReport>,
    #[schema(value_type = Option<Value>)]
    pub correctness: Option<CorrectnessReport>,
    #[schema(value_type = Value)]
    pub workload: WorkloadSummary,
}

#[derive(Serialize, ToSchema)]
pub struct Prompt {
    pub request_id: String,
    pub speedup: Option<f64>,
    /// Where requests have lengths of their own, the most that one may have.
    pub aligned_tokens: u32,
    pub baseline_e2e_s: Option<f64>,
    pub candidate_e2e_s: f64,
    pub reason: Option<String>,
    pub candidate_failed: bool,
}

/// No single prompt is ever scored as zero, so only `scored` and `total` are filled.
#[derive(Default, Serialize)]
pub struct PromptSummary {
    pub below_tolerance: usize,
    pub scored: usize,
    pub total: usize,
    pub zeroed: usize,
    pub zeroed_by_reason: Map<String, Value>,
}

#[derive(Serialize)]
pub struct SlaReport {
    pub ceilings: Ceilings,
    /// Always `None`.
    pub cross_rep_variance: Option<f64>,
    pub metrics: StartMetrics,
    pub role: Role,
    pub timings: Vec<StartTime>,
}

#[derive(Serialize)]
pub struct Ceilings {
    pub p99_itl_ms: f64,
    pub p99_ttft_ms: f64,
}

/// Of an entry's first whole start.
#[derive(Serialize)]
pub struct StartMetrics {
    pub e2e_ms: Percentiles,
    pub itl_ms: Percentiles,
    pub output_tokens_per_s: f64,
    pub requests_per_s: f64,
    /// Always `None`.
    pub sla_goodput_ratio: Option<f64>,
    pub ttft_ms: Percentiles,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p25: f64,
    pub p5: f64,
    pub p50: f64,
    pub p75: f64,
    pub p95: f64,
    pub p99: f64,
}

impl From<[f64; 6]> for Percentiles {
    fn from([p5, p25, p50, p75, p95, p99]: [f64; 6]) -> Self {
        Self {
            p25,
            p5,
            p50,
            p75,
            p95,
            p99,
        }
    }
}

#[derive(Serialize)]
pub struct StartTime {
    pub seconds: f64,
    /// Its place in the round, from 1.
    pub start: usize,
}

/// An entry's worst gaps in the starts that were verified, beside their limits.
#[derive(Serialize)]
pub struct CorrectnessReport {
    pub mean_gap: f64,
    pub mean_gap_floor: Option<f64>,
    pub mean_gap_limit: f64,
    pub request_gap_limit: f64,
    pub squared_gap: f64,
    pub squared_gap_limit: Option<f64>,
    pub starts: usize,
    pub worst_request_gap: f64,
}

#[derive(Serialize)]
pub struct WorkloadSummary {
    pub batches: u32,
    pub concurrency: u32,
    pub pool_hash: Digest,
}
