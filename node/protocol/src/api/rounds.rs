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
use super::stacking::RacedOn;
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

/// A series of engine starts, in which patches are timed.
#[derive(Serialize, ToSchema)]
pub struct RoundRow {
    /// The campaign's id, a hyphen, and `ordinal`.
    pub id: String,
    /// Its number in its campaign.
    pub ordinal: u64,
    /// It is `running`, `complete`, or `void` if it counts for nothing. A round stays `running`
    /// until every earlier one has ended.
    #[schema(value_type = String)]
    pub status: RoundStatus,
    /// The code of the failure that made it void.
    pub void_reason: Option<&'static str>,
    /// The first of the campaign's GPU names.
    pub gpu_sku: Option<String>,
    /// The block whose hash seeds its prompts.
    pub seed_block: u64,
    pub seed_block_hash: String,
    /// How many engines it has, with the baseline.
    pub entry_count: usize,
    /// Whether the campaign has another leader after it.
    pub leader_changed: bool,
    /// When it opened.
    pub created_at: String,
    /// When it ended, or null.
    pub completed_at: Option<String>,
    /// It is `race` where challengers try for the lead, `retiming` where a winner is timed again,
    /// and `screen` for a round of release 819258e.
    #[schema(value_type = String)]
    pub kind: RoundKind,
    /// The time of its starts so far, times the campaign's number of GPUs. It is null if that time
    /// was not recorded.
    pub gpu_hours: Option<f64>,
}

/// A campaign's scores over time, with one point for each round.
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
    /// It is `running`, `complete`, or `void` if it counts for nothing.
    #[schema(value_type = String)]
    pub status: RoundStatus,
    /// The score of whoever leads after the round.
    pub leader_score: Option<f64>,
    /// When the round opened.
    pub created_at: String,
    /// All but that leader and the baseline.
    pub entries: Vec<PointEntry>,
}

#[derive(Serialize, ToSchema)]
pub struct PointEntry {
    pub submission_id: String,
    /// The first 16 characters of the miner's hotkey.
    pub hotkey: String,
    /// It is `baseline`, `leader`, `challenger`, or `winner` for every patch in a retiming.
    #[schema(value_type = String)]
    pub role: Role,
    /// It is `pending`, `running`, `scored`, `disqualified`, or `infra_failed` if it is queued
    /// again.
    #[schema(value_type = String)]
    pub status: EntryState,
    pub score: Option<f64>,
}

#[derive(Serialize, ToSchema)]
pub struct RoundDetail {
    #[serde(flatten)]
    pub row: RoundRow,
    pub campaign_id: String,
    /// The particulars of the failure that made it void.
    pub void_detail: Option<String>,
    /// The seed that its prompts are drawn with.
    pub seed_hex: String,
    /// It is always null, since the seed and the pool's hash decide the prompts.
    pub sampled_trace_sha256: Option<String>,
    /// Its `name` is `paired_time_saved`. A challenger must save `min_gain` of the leader's time,
    /// with this `confidence`. `baseline_drift_ceiling` is null, except in a screen.
    #[schema(value_type = Value)]
    pub scoring_rule: ScoringRule,
    /// The leader that its challengers had to beat. In a retiming, it is whoever led when the round
    /// opened.
    pub incumbent_submission_id: Option<String>,
    /// Who leads after it, once it is complete. The lead can fall back to an earlier winner that is
    /// not among its entries.
    pub winner_submission_id: Option<String>,
    /// It is true if an earlier round that ran beside it kept its challengers from the lead.
    pub overtaken: bool,
    /// ln(the closing baseline's time / the opening baseline's time). Only a screen has it.
    pub baseline_drift: Option<f64>,
    /// It is `sla_bench` while a start is timed, `correctness` while one only verifies, and
    /// otherwise null.
    #[schema(value_type = Option<String>)]
    pub phase: Option<StartPurpose>,
    /// When the present start began.
    pub phase_started_at: Option<String>,
    /// When the node last read a block, while a start runs.
    pub heartbeat_at: Option<String>,
    /// Its `engine_starts` says how many starts have ended.
    #[schema(value_type = Value)]
    pub progress: RoundProgress,
    /// When it opened.
    pub started_at: String,
    pub entries: Vec<EntryView>,
    /// Those of its `races` that are decided, without their `evidence`.
    #[schema(value_type = Value)]
    pub confirmations: Vec<RaceSummary>,
    /// It has a race for each challenger that is neither out nor queued again.
    ///
    /// A race has the id of its `challenger`, and whom it runs `against`: `"baseline"` or
    /// `{"entry": ID}`. `pairs` says how many pairs of starts count, and `gain` is the share of its
    /// opponent's time that it saved in them. `evidence` has the natural logarithm of the odds that
    /// it is faster, after each pair. `decision` is `open` while its round has starts left, and
    /// then `confirmed` if it won, `no_gain`, `undecided` if its pairs ran out, or `below_record`
    /// if it beat the leader but not the record.
    #[schema(value_type = Value)]
    pub races: Vec<RaceView>,
    /// A race ends when its evidence passes `lower` or `upper`, or after `most_pairs`. It is null
    /// in other kinds of round.
    #[schema(value_type = Option<Value>)]
    pub bounds: Option<Bounds>,
    /// The campaign's `record_score` when it opened. It is null in other kinds of round.
    pub record: Option<f64>,
    /// For how many seconds its starts held the GPUs, in the parts `container`, `model_load`,
    /// `compilation`, `warm_up`, `timed` and `verification`. A start that left no record of its
    /// parts is under `failed`, and builds are not counted. It is null if no time was recorded.
    ///
    /// A patch could signal held-out prompts in these figures. So each part of its starts on those
    /// prompts is rounded to a second, and their compilation counts as `model_load`. So it is in a
    /// round in which a winner's code runs together with a challenger's.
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
    /// Its place in the round. The baseline is 0.
    pub id: usize,
    #[serde(flatten)]
    pub entry: EntryFields,
    /// The code of the failure that put it out.
    pub disqualify_reason: Option<&'static str>,
    /// The code for which it was queued again, if it was.
    pub requeue_reason: Option<&'static str>,
    /// The tree that it races on. It is null unless it is a challenger, and gains stack.
    pub tree: Option<RacedOn>,
}

/// One engine in a round.
#[derive(Serialize, ToSchema)]
pub struct EntryFields {
    /// It is null for the baseline, as are `patch_hash` and `hotkey`.
    pub submission_id: Option<String>,
    pub patch_hash: Option<String>,
    pub hotkey: Option<String>,
    /// It is `baseline`, `leader`, `challenger`, or `winner` for every patch in a retiming.
    #[schema(value_type = String)]
    pub role: Role,
    /// The image that it ran from.
    pub engine_image_ref: Option<String>,
    /// It is `pending`, `running`, `scored`, `disqualified`, or `infra_failed` if it is queued again.
    /// A leader stays `pending` if every challenger failed before its turn.
    #[schema(value_type = String)]
    pub status: EntryState,
    /// The share of the baseline's time that it saved.
    pub score: Option<f64>,
    /// The 95% interval of that score.
    pub interval: Option<Vec<f64>>,
    /// When its first start began.
    pub started_at: Option<String>,
    /// When the round's scores were given.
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
    /// The code of its failure, if it has one.
    pub reason: Option<&'static str>,
    /// It is true if that code is `engine_crashed`.
    pub engine_crashed: bool,
    /// Its `name` is `paired_time_saved`. A challenger must save `min_gain` of the leader's time,
    /// with this `confidence`. `baseline_drift_ceiling` is null, except in a screen.
    #[schema(value_type = Value)]
    pub scoring_rule: ScoringRule,
    /// Its `scored` and `total` both count the requests of a start. No request is ever scored as
    /// zero, so `below_tolerance`, `zeroed` and `zeroed_by_reason` are 0 or empty.
    #[schema(value_type = Value)]
    pub prompt_summary: PromptSummary,
    /// Up to 1,000 requests of the entry's first whole start. The score comes from the total time,
    /// and not from these.
    pub prompts: Vec<Prompt>,
    /// How fast it was, or null. `timings` has the `seconds` of each `start`, `ceilings` has the
    /// limits on latency, and `role` is the entry's. `cross_rep_variance` is always null.
    ///
    /// `metrics` is of its first whole start. It has `output_tokens_per_s` and `requests_per_s`,
    /// and percentiles from `p5` to `p99` of `ttft_ms` (to the first token), `itl_ms` (between
    /// tokens) and `e2e_ms` (to the last token). Its `sla_goodput_ratio` is always null.
    #[schema(value_type = Option<Value>)]
    pub sla: Option<SlaReport>,
    /// How far its output strayed from the baseline's, or null. A gap is how much less likely the
    /// baseline finds a token than it should be, in log-probability. `mean_gap`,
    /// `worst_request_gap` and `squared_gap` are the worst in its verified `starts`. They stand
    /// beside `mean_gap_limit`, `mean_gap_floor`, `request_gap_limit` and `squared_gap_limit`.
    #[schema(value_type = Option<Value>)]
    pub correctness: Option<CorrectnessReport>,
    /// The workload's `batches`, `concurrency` and `pool_hash`.
    #[schema(value_type = Value)]
    pub workload: WorkloadSummary,
}

/// One request, beside the baseline's time for the same prompt.
#[derive(Serialize, ToSchema)]
pub struct Prompt {
    pub request_id: String,
    /// The share of the baseline's time that the entry saved on it.
    pub speedup: Option<f64>,
    /// How many tokens it asked for. Where requests have lengths of their own, it is the most that
    /// one may have.
    pub aligned_tokens: u32,
    /// The baseline's seconds for it.
    pub baseline_e2e_s: Option<f64>,
    /// The entry's seconds for it.
    pub candidate_e2e_s: f64,
    /// It is always null.
    pub reason: Option<String>,
    /// It is always false.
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
