//! Campaigns, their leaders and their queues.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use scrutineer_config::{Digest, EngineKind, GitCommit};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::paging::Paged;
use super::rounds::ScoringRule;
use super::speedup::Speedup;
use super::submissions::{PatchVisibility, Place, SubmissionRow};

// The front page lists campaigns in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CampaignStatus {
    Open,
    /// Its opening block is still to come.
    Draft,
    Closed,
    /// The node no longer runs it.
    Archived,
}

impl Display for CampaignStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize, ToSchema)]
pub struct Campaigns {
    pub campaigns: Vec<CampaignView>,
}

#[doc = "The reference's fields, and then ours. The engine's environment and any held-out pool \
         are left out."]
#[derive(Serialize, ToSchema)]
pub struct CampaignView {
    pub campaign_id: String,
    pub profile_id: Option<String>,
    pub baseline_repo: Option<String>,
    pub baseline_commit: String,
    pub base_image_digest: String,
    pub gpu_skus: Vec<String>,
    #[schema(value_type = Value)]
    pub sla: SlaTerms,
    pub scoring_config_sha256: Option<String>,
    pub scoring_config_url: Option<String>,
    pub allowed_paths: Vec<String>,
    pub denied_paths: Vec<String>,
    pub priority_metric: &'static str,
    pub success_threshold: String,
    #[schema(value_type = Value)]
    pub scoring_rule: ScoringRule,
    #[schema(value_type = Value)]
    pub bench: BenchTerms,
    #[schema(value_type = Value)]
    pub engine: EngineTerms,
    #[schema(value_type = Value)]
    pub emission_rule: EmissionTerms,
    #[schema(value_type = Value)]
    pub sampling_rule: SamplingTerms,
    pub manifest_hash: String,
    pub status: CampaignStatus,
    /// When this node first had it.
    pub created_at: Option<String>,
    pub customer_signoff: Option<Value>,
    pub submission_fee: FeeView,
    pub submission_fee_history: Vec<FeeView>,
    pub submission_fee_at_block: u64,
    #[schema(value_type = Value)]
    pub patch_visibility: PatchVisibility,
    pub name: String,
    pub opens_at_block: u64,
    pub closes_at_block: Option<u64>,
    pub pays_until_block: Option<u64>,
    // These three are the manifest's own sections.
    pub bans: Value,
    pub validators: Value,
    pub calibration: Value,
    /// The best score that a winner has proved, which a challenger must beat; 0 if there is none.
    pub record_score: f64,
    /// Of its races and its retimings on this node.
    pub gpu_hours: f64,
    /// Those of its races, over their verdicts. Null until there is one.
    pub gpu_hours_per_verdict: Option<f64>,
    pub speedup: Speedup,
}

#[derive(Serialize, ToSchema)]
pub struct FeeView {
    pub amount_tao: String,
    pub recipient: Option<String>,
    pub effective_from_block: u64,
}

#[derive(Serialize)]
pub struct SlaTerms {
    pub p99_itl_ms: f64,
    pub p99_ttft_ms: f64,
    pub quality_floor_spec: String,
}

#[derive(Serialize)]
pub struct BenchTerms {
    pub baseline_engine_image_digest: String,
    pub correctness: CorrectnessTerms,
    pub draft_model: Option<DraftModel>,
    pub gpu_count: u16,
    pub model: TimedModel,
    pub serve_args: Vec<String>,
}

#[derive(Serialize)]
pub struct CorrectnessTerms {
    pub num_prompts: u32,
    /// The scorer's.
    pub serve_args: Vec<String>,
    /// Always empty: the limits are in the campaign's `calibration`.
    pub thresholds: Map<String, Value>,
}

#[derive(Serialize)]
pub struct DraftModel {
    pub hf_repo: String,
    pub hf_revision: GitCommit,
}

/// The optional fields are read from the engine's flags.
#[derive(Serialize)]
pub struct TimedModel {
    pub dtype: Option<String>,
    pub hf_repo: String,
    pub hf_revision: GitCommit,
    pub max_model_len: Option<u64>,
    pub quantization: Option<String>,
}

#[derive(Serialize)]
pub struct EngineTerms {
    pub cache_dir: Option<String>,
    pub entrypoint: Vec<String>,
    pub install_cmd: String,
    pub name: EngineKind,
}

/// `cap` and `rate` are `None` where only the leader is paid.
#[derive(Serialize)]
pub struct EmissionTerms {
    pub cap: Option<f64>,
    pub decay_blocks: u64,
    pub floor_weight: f64,
    pub mechanism: u8,
    pub name: &'static str,
    pub rate: Option<f64>,
    pub start_weight: f64,
}

#[derive(Serialize)]
pub struct SamplingTerms {
    pub ignore_eos: bool,
    pub max_tokens: u32,
    pub n_prompts: u32,
    pub pool_hash: Digest,
    pub request_concurrency: u32,
    pub request_timeout_s: u32,
    pub requests_per_s: Option<f64>,
    pub temperature: f64,
    #[serde(rename = "type")]
    pub kind: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct Stats {
    pub campaigns: CampaignCounts,
    pub submissions: SubmissionCounts,
    /// They are not among the submissions.
    pub refused_commitments: u64,
}

#[derive(Serialize, ToSchema)]
pub struct CampaignCounts {
    pub total: usize,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub by_status: BTreeMap<CampaignStatus, u64>,
}

#[derive(Serialize, ToSchema)]
pub struct SubmissionCounts {
    pub total: u64,
    pub by_latest_state: BTreeMap<String, u64>,
}

#[derive(Serialize, ToSchema)]
pub struct LeaderView {
    pub campaign_id: String,
    pub submission_id: String,
    pub patch_hash: String,
    pub hotkey: String,
    pub engine_image_ref: Option<String>,
    /// Null, like the other rounds here, if this validator has not raced it.
    pub won_at_round_id: Option<String>,
    pub won_at_ordinal: Option<u64>,
    /// The panel's, unless this validator is the lone seat.
    pub last_score: Option<f64>,
    pub last_scored_round_id: Option<String>,
    /// Null if this validator lacks its submission.
    pub updated_at: Option<String>,
    /// The best score that a winner has proved, which a challenger must beat.
    pub record_score: f64,
}

#[derive(Serialize, ToSchema)]
pub struct QueueView {
    pub campaign_id: String,
    #[serde(flatten)]
    pub paged: Paged,
    pub running_round_id: Option<String>,
    pub submissions: Vec<Queued>,
}

#[derive(Serialize, ToSchema)]
pub struct Queued {
    #[serde(flatten)]
    pub submission: SubmissionRow,
    #[serde(flatten)]
    pub place: Place,
}
