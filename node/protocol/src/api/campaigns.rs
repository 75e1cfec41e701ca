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

/// A campaign is a `draft` until its opening block, then `open`, and then `closed`. It is
/// `archived` once the node no longer runs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CampaignStatus {
    // The front page lists campaigns in this order.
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

/// A campaign's terms, under the reference system's names, with its schedule and its results.
///
/// It leaves out `engine.env` and the name of any held-out pool, but a published manifest and the
/// evidence show both.
#[derive(Serialize, ToSchema)]
pub struct CampaignView {
    pub campaign_id: String,
    /// It is always null.
    pub profile_id: Option<String>,
    /// The engine's git repository, if the manifest names one.
    pub baseline_repo: Option<String>,
    /// The commit that patches are written against. Where gains stack, they may also be written on
    /// the leader's tree.
    pub baseline_commit: String,
    /// The image that holds the baseline.
    pub base_image_digest: String,
    /// The names of the GPUs that it may run on.
    pub gpu_skus: Vec<String>,
    /// The ceilings on latency, `p99_ttft_ms` to the first token and `p99_itl_ms` between tokens.
    /// `quality_floor_spec` states the limit on output in words.
    #[schema(value_type = Value)]
    pub sla: SlaTerms,
    /// It is always null.
    pub scoring_config_sha256: Option<String>,
    /// It is always null.
    pub scoring_config_url: Option<String>,
    /// Globs of the files that a patch may change.
    pub allowed_paths: Vec<String>,
    /// Globs of the files that it may not change.
    pub denied_paths: Vec<String>,
    /// It is `latency` where requests arrive at a set pace, and otherwise `gpu_hours`.
    pub priority_metric: &'static str,
    /// The gain that takes the lead, in words.
    pub success_threshold: String,
    /// Its `name` is `paired_time_saved`. A challenger must save `min_gain` of the leader's time,
    /// with this `confidence`. `baseline_drift_ceiling` is null, except in a screen.
    #[schema(value_type = Value)]
    pub scoring_rule: ScoringRule,
    /// What is timed: `model`, `draft_model`, `gpu_count`, the engine's `serve_args`,
    /// `baseline_engine_image_digest`, and under `correctness` how output is verified.
    #[schema(value_type = Value)]
    pub bench: BenchTerms,
    /// The engine's `name`, `entrypoint`, `install_cmd` and `cache_dir`.
    #[schema(value_type = Value)]
    pub engine: EngineTerms,
    /// How it pays: `name`, `mechanism`, `start_weight`, `floor_weight`, `decay_blocks`, `rate` and
    /// `cap`. The name is `contribution`, or `linear_decay` where only the leader is paid. The last
    /// two are then null. `stacks` is true where each patch is merged onto the leader's tree before
    /// it races, so that gains add up. Each winner's patch is then published.
    #[schema(value_type = Value)]
    pub emission_rule: EmissionTerms,
    /// The workload: `type`, `pool_hash`, `n_prompts`, `max_tokens`, `ignore_eos`, `temperature`,
    /// `request_concurrency`, `requests_per_s` and `request_timeout_s`.
    #[schema(value_type = Value)]
    pub sampling_rule: SamplingTerms,
    /// The hash of its terms.
    pub manifest_hash: String,
    pub status: CampaignStatus,
    /// When this node first had it.
    pub created_at: Option<String>,
    /// It is always null.
    pub customer_signoff: Option<Value>,
    /// The fee that is due now.
    pub submission_fee: FeeView,
    /// Every fee that it has had or has scheduled.
    pub submission_fee_history: Vec<FeeView>,
    /// The block for which `submission_fee` is given.
    pub submission_fee_at_block: u64,
    /// Its `mode` is `private`, or `public_after_reveal` with the delay in `reveal_delay_s`.
    /// Where gains stack it also has `winners_are_public`, which is true: whatever the mode, a patch
    /// is public once the panel has crowned it.
    #[schema(value_type = Value)]
    pub patch_visibility: PatchVisibility,
    pub name: String,
    pub opens_at_block: u64,
    /// It is null if no closing is set.
    pub closes_at_block: Option<u64>,
    /// It is null if no end of pay is set.
    pub pays_until_block: Option<u64>,
    /// The manifest's `[[bans]]`.
    pub bans: Value,
    /// The manifest's `[[validators]]`.
    pub validators: Value,
    /// The manifest's `[calibration]`.
    pub calibration: Value,
    /// The best score that a winner has proved, which a challenger must beat as well as the leader.
    /// It is 0 while there is none. Except on a lone seat, it comes from the panel's prices.
    pub record_score: f64,
    /// What its races and retimings have cost on this node.
    pub gpu_hours: f64,
    /// The GPU hours of its races alone, over the challengers that they scored or disqualified. It
    /// is null until there is one.
    pub gpu_hours_per_verdict: Option<f64>,
    /// How much faster its leader is than the stock engine.
    pub speedup: Speedup,
}

#[derive(Serialize, ToSchema)]
pub struct FeeView {
    /// A decimal number, as text.
    pub amount_tao: String,
    /// The account to pay. It is null if no fee is set.
    pub recipient: Option<String>,
    /// The first block in which it is due.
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
    pub stacks: bool,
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
    /// How many commitments were refused as they were read. They are not among the submissions.
    pub refused_commitments: u64,
}

#[derive(Serialize, ToSchema)]
pub struct CampaignCounts {
    pub total: usize,
    /// How many have each status.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub by_status: BTreeMap<CampaignStatus, u64>,
}

#[derive(Serialize, ToSchema)]
pub struct SubmissionCounts {
    pub total: u64,
    /// How many have each state.
    pub by_latest_state: BTreeMap<String, u64>,
}

#[derive(Serialize, ToSchema)]
pub struct LeaderView {
    pub campaign_id: String,
    pub submission_id: String,
    pub patch_hash: String,
    pub hotkey: String,
    /// The digest of its image, if this validator has built it.
    pub engine_image_ref: Option<String>,
    /// The round in which it won. It is null, like the other rounds here, if this validator has not
    /// raced it.
    pub won_at_round_id: Option<String>,
    /// That round's number.
    pub won_at_ordinal: Option<u64>,
    /// Its newest score. It is the panel's, unless this validator is the lone seat.
    pub last_score: Option<f64>,
    /// The last round that scored it here.
    pub last_scored_round_id: Option<String>,
    /// When it was last scored or changed. It is null if this validator lacks its submission.
    pub updated_at: Option<String>,
    /// The best score that a winner has proved, which a challenger must beat.
    pub record_score: f64,
}

#[derive(Serialize, ToSchema)]
pub struct QueueView {
    pub campaign_id: String,
    #[serde(flatten)]
    pub paged: Paged,
    /// The seconds until a score, for a patch that a new coldkey commits now. It is worked out as
    /// `expected_wait_s` is, and is null when that is.
    pub newcomers_wait_s: Option<u64>,
    /// The round that is running, if one is.
    pub running_round_id: Option<String>,
    pub submissions: Vec<Queued>,
}

/// A submission with its place in the queue.
#[derive(Serialize, ToSchema)]
pub struct Queued {
    #[serde(flatten)]
    pub submission: SubmissionRow,
    #[serde(flatten)]
    pub place: Place,
}
