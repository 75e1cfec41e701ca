//! The hashed sections of a manifest. docs/campaigns.md describes each key.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{CampaignId, Digest, GitCommit, Globs};

/// A term that has its default is left out of the hash wherever the first manifests did not know it.
pub(crate) fn is_default<T: Default + PartialEq>(term: &T) -> bool {
    *term == T::default()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Vllm,
    Sglang,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Engine {
    pub kind: EngineKind,
    /// `name@sha256:…`, or the `sha256:…` id of a local image.
    pub base_image: String,
    /// Absent when the baseline commit is made from the image's own files.
    #[serde(default)]
    pub repository: Option<String>,
    pub baseline_commit: GitCommit,
    /// Earlier winners, whose patches the baseline includes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherits: Option<Inheritance>,
    /// The folder of the image that patch paths start from.
    pub source_root: String,
    /// The parts of the source root that make up the baseline.
    pub source_paths: Vec<String>,
    /// Run once, on the baseline alone and with a network, for what `install` needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fetch: Vec<String>,
    #[serde(default)]
    pub install: Vec<String>,
    /// Where `install` finds ccache's or sccache's folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compiler_cache: Option<String>,
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub import_check: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    python: Option<String>,
    pub entrypoint: Vec<String>,
    #[serde(default)]
    pub args: Vec<String>,
    /// Added to `args` for teacher forcing.
    #[serde(default)]
    pub scorer_args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub cache_paths: Vec<String>,
    #[serde(default = "nobody")]
    pub user: String,
    pub memory_mib: u32,
    #[serde(default = "usual::<1024>")]
    pub shared_memory_mib: u32,
    /// The size of `/tmp` and of each cache path.
    #[serde(default = "usual::<1024>")]
    pub scratch_mib: u32,
    #[serde(default = "usual::<32_768>", skip_serializing_if = "is::<32_768>")]
    pub build_disk_mib: u32,
    /// Threads count too.
    #[serde(default = "usual::<16_384>", skip_serializing_if = "is::<16_384>")]
    pub max_processes: u32,
    /// How much memory an engine may lock. Docker's own limit holds if none is given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub locked_memory_mib: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Inheritance {
    /// The commit that the base image holds.
    pub origin_commit: GitCommit,
    /// Oldest first.
    pub patches: Vec<InheritedPatch>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct InheritedPatch {
    pub file: String,
    pub hash: Digest,
    /// The one in which it won.
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<CampaignId>,
}

impl Engine {
    /// The commit that the base image holds.
    pub fn origin_commit(&self) -> GitCommit {
        self.inherits
            .as_ref()
            .map_or(self.baseline_commit, |inherits| inherits.origin_commit)
    }

    /// The hash of the terms that decide what a build of the baseline makes. A calibration changes none of them.
    pub fn build_hash(&self) -> Digest {
        let inherited = self.inherits.iter().flat_map(|inherits| &inherits.patches);
        let inputs = BuildInputs {
            base_image: &self.base_image,
            origin_commit: self.origin_commit(),
            baseline_commit: self.baseline_commit,
            inherited: inherited.map(|patch| patch.hash).collect(),
            source_root: &self.source_root,
            source_paths: &self.source_paths,
            fetch: &self.fetch,
            install: &self.install,
            compiler_cache: self.compiler_cache.as_deref(),
            env: &self.env,
        };
        Digest::of(json!(inputs).to_string())
    }

    /// The value that `args` last gives to any of these flags.
    pub fn flag(&self, flags: &[&str]) -> Option<&str> {
        let words = Vec::from_iter(
            self.args
                .iter()
                .flat_map(|argument| argument.splitn(2, '=')),
        );
        Some(words.windows(2).rfind(|pair| flags.contains(&pair[0]))?[1])
    }

    /// Whether teacher forcing takes a start of its own. A baseline with miners' code in it never judges output.
    pub fn needs_a_scorer(&self) -> bool {
        !self.scorer_args.is_empty() || self.inherits.is_some()
    }

    /// The engine's own Python.
    pub fn interpreter(&self) -> &str {
        let is_python = |program: &&String| {
            program
                .rsplit('/')
                .next()
                .is_some_and(|name| name.starts_with("python"))
        };
        self.python
            .as_ref()
            .or(self.entrypoint.first().filter(is_python))
            .map_or("python3", String::as_str)
    }
}

#[derive(Serialize)]
struct BuildInputs<'a> {
    base_image: &'a str,
    origin_commit: GitCommit,
    baseline_commit: GitCommit,
    inherited: Vec<Digest>,
    source_root: &'a str,
    source_paths: &'a [String],
    fetch: &'a [String],
    install: &'a [String],
    compiler_cache: Option<&'a str>,
    env: &'a BTreeMap<String, String>,
}

fn yes() -> bool {
    true
}

fn usual<const VALUE: u32>() -> u32 {
    VALUE
}

fn is<const VALUE: u32>(term: &u32) -> bool {
    *term == VALUE
}

/// What a patch must leave working besides the timed workload.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Api {
    /// Python files that must keep their public names and parameters.
    pub modules: Globs,
    pub probes: BTreeSet<Probe>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Probe {
    Chat,
    Sampling,
    Stop,
    Logprobs,
}

impl std::fmt::Display for Probe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

fn nobody() -> String {
    "65534:65534".into()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Model {
    pub repository: String,
    pub revision: GitCommit,
    /// Whether the revision's Python files are fetched too. Only the engine's container runs them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote_code: bool,
    /// For a tiktoken vocabulary: the regular expression that splits text into pieces.
    #[serde(default, skip_serializing_if = "is_default")]
    pub split_pattern: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Hardware {
    pub gpu_count: u16,
    #[serde(default)]
    pub gpu_names: Vec<String>,
    /// On any one GPU, beyond the baseline's peak.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_extra_memory_mib: Option<u32>,
}

impl Hardware {
    pub fn accepts(&self, gpu_name: &str) -> bool {
        self.gpu_names
            .iter()
            .any(|accepted| accepted.eq_ignore_ascii_case(gpu_name))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Calibration {
    /// The standard deviation of ln(time) between starts of the baseline.
    pub noise: f64,
    /// How many starts `noise` was estimated from.
    pub noise_starts: u32,
    /// The largest |ln(closing time / opening time)| of the baseline in a valid round.
    pub drift_limit: f64,
    /// The largest mean gap, in nats, over all of a start's tokens.
    pub mean_gap_limit: f64,
    /// The largest mean gap over one request's tokens.
    pub request_gap_limit: f64,
    /// A ceiling is never below the baseline's own figure times this.
    pub latency_margin: f64,
    /// For a sampled workload: the lowest mean gap, which greedy or cooled sampling falls below.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mean_gap_floor: Option<f64>,
    /// For a sampled workload: the largest mean squared gap, which a worse model passes even if it is cooled to match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub squared_gap_limit: Option<f64>,
    /// The chance that these limits disqualify an honest submission. It informs, and decides nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub false_disqualification_rate: Option<f64>,
    /// How long one start takes, from its container's creation to its removal. It informs, and decides nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seconds_per_start: Option<f64>,
}

impl Calibration {
    /// The widest limits that a manifest may have, for a calibration to start from.
    pub fn lenient(is_sampled: bool) -> Self {
        Self {
            noise: 1.0,
            noise_starts: 3,
            drift_limit: 10.0,
            mean_gap_limit: 10.0,
            request_gap_limit: 10.0,
            latency_margin: 100.0,
            mean_gap_floor: is_sampled.then_some(-10.0),
            squared_gap_limit: is_sampled.then_some(1000.0),
            false_disqualification_rate: None,
            seconds_per_start: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Latency {
    pub p99_ttft_ms: f64,
    pub p99_itl_ms: f64,
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            p99_ttft_ms: 2000.0,
            p99_itl_ms: 50.0,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct RoundRules {
    /// A round waits for this many challengers, or for `longest_wait_blocks` after the oldest commitment.
    pub cohort: u32,
    pub longest_wait_blocks: u64,
    pub max_challengers: u32,
    pub min_gain: f64,
    pub confidence: f64,
    /// Timed starts that one challenger's confirmation may use, two to a pair.
    pub max_confirmation_starts: u32,
}

impl RoundRules {
    /// Those of a format 2 manifest that gives none: room for a few disturbed pairs in a confirmation.
    pub fn usual() -> Self {
        Self {
            max_confirmation_starts: 24,
            ..Self::default()
        }
    }
}

/// Format 1's, which its hashes hold.
impl Default for RoundRules {
    fn default() -> Self {
        Self {
            cohort: 1,
            longest_wait_blocks: 300,
            max_challengers: 5,
            min_gain: 0.01,
            confidence: 0.999,
            max_confirmation_starts: 16,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct TimeLimits {
    pub build_s: u32,
    pub priming_start_s: u32,
    pub start_s: u32,
    pub request_s: u32,
}

impl Default for TimeLimits {
    fn default() -> Self {
        Self {
            build_s: 7200,
            priming_start_s: 3600,
            start_s: 900,
            request_s: 300,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EmissionRule {
    Leader,
    #[default]
    Contribution,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Emission {
    #[serde(default)]
    pub rule: EmissionRule,
    /// The subnet's mechanism in which the campaign pays.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mechanism: u8,
    /// For `contribution`: the share that one unit of credit earns at first.
    #[serde(default = "usual_rate", skip_serializing_if = "is_usual_rate")]
    pub rate: f64,
    /// For `contribution`: the most that the campaign's shares add up to.
    #[serde(default = "usual_cap", skip_serializing_if = "is_usual_cap")]
    pub cap: f64,
    #[serde(default = "start_weight")]
    pub start_weight: f64,
    #[serde(default = "floor_weight")]
    pub floor_weight: f64,
    #[serde(default = "four_weeks")]
    pub decay_blocks: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub remainder: Remainder,
}

/// Where the emission goes that no share has earned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Remainder {
    #[default]
    Burn,
    Earners,
}

fn usual_rate() -> f64 {
    1.0
}

pub(crate) fn is_usual_rate(rate: &f64) -> bool {
    *rate == usual_rate()
}

fn usual_cap() -> f64 {
    1.0
}

pub(crate) fn is_usual_cap(cap: &f64) -> bool {
    *cap == usual_cap()
}

fn start_weight() -> f64 {
    0.10
}

fn floor_weight() -> f64 {
    0.02
}

fn four_weeks() -> u64 {
    201_600
}
