//! The smaller hashed sections of a manifest.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::validate::{is_plain_relative, require, within};
use crate::{GitCommit, Globs};

/// For `skip_serializing_if`. A term that is newer than the first manifests is left out while it
/// has its default, so that their hashes stay the same.
pub(crate) fn is_default<T: Default + PartialEq>(term: &T) -> bool {
    *term == T::default()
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

/// A part of the API that a patched engine must still serve.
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

/// A model on the hub, pinned to one revision.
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

impl Model {
    /// `table` is `model` or `draft_model`.
    pub(crate) fn check(&self, table: &str) -> Result<(), String> {
        let name = &self.repository;
        let is_hub_name = is_plain_relative(name) && name.matches('/').count() <= 1;
        require(
            is_hub_name,
            &format!("{table}.repository"),
            "must be a model hub name such as owner/model",
        )
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Hardware {
    pub gpu_count: u16,
    /// The models of GPU that may run the campaign, as `nvidia-smi` prints them.
    #[serde(default)]
    pub gpu_names: Vec<String>,
    /// How much more memory than the baseline's peak a patch may use on any one GPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_extra_memory_mib: Option<u32>,
}

impl Hardware {
    pub fn accepts(&self, gpu_name: &str) -> bool {
        self.gpu_names
            .iter()
            .any(|accepted| accepted.eq_ignore_ascii_case(gpu_name))
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let has_gpus = self.gpu_count > 0;
        let has_names = !self.gpu_names.is_empty();
        require(
            has_names == has_gpus,
            "hardware.gpu_names",
            "must be given exactly when `gpu_count` is above 0",
        )?;
        require(
            has_gpus || self.max_extra_memory_mib.is_none(),
            "hardware.max_extra_memory_mib",
            "has no use while `gpu_count` is 0",
        )
    }
}

/// The ceilings on latency.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Latency {
    /// For the time to the first token.
    pub p99_ttft_ms: f64,
    /// For the time between tokens.
    pub p99_itl_ms: f64,
}

impl Latency {
    pub(crate) fn check(&self) -> Result<(), String> {
        within("latency.p99_ttft_ms", self.p99_ttft_ms, 0.001..=3_600_000.0)?;
        within("latency.p99_itl_ms", self.p99_itl_ms, 0.001..=3_600_000.0)
    }
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            p99_ttft_ms: 2000.0,
            p99_itl_ms: 50.0,
        }
    }
}

/// When a round begins, and what it takes to win one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct RoundRules {
    /// A round waits for this many challengers, or for `longest_wait_blocks` after the oldest
    /// commitment.
    pub cohort: u32,
    pub longest_wait_blocks: u64,
    pub max_challengers: u32,
    /// The share of the time that a challenger must save to take the lead.
    pub min_gain: f64,
    /// How sure that gain must be.
    pub confidence: f64,
    /// Timed starts that one challenger's race may use after its first pair, two to a pair.
    pub max_confirmation_starts: u32,
}

impl RoundRules {
    /// The defaults of format 2, which leave room for a few disturbed pairs in a race.
    pub fn usual() -> Self {
        Self {
            max_confirmation_starts: 24,
            ..Self::default()
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        within("round.max_challengers", self.max_challengers, 1..=32)?;
        within("round.cohort", self.cohort, 1..=self.max_challengers)?;
        within("round.min_gain", self.min_gain, 0.0..=0.9)?;
        within("round.confidence", self.confidence, 0.5..=0.999_999)?;
        within(
            "round.max_confirmation_starts",
            self.max_confirmation_starts,
            2..=128,
        )
    }
}

/// The defaults of format 1. They are part of its manifests' hashes, so they must not change.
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
    /// For the untimed start that fills an image's caches.
    pub priming_start_s: u32,
    pub start_s: u32,
    pub request_s: u32,
}

impl TimeLimits {
    pub(crate) fn check(&self) -> Result<(), String> {
        for (key, seconds) in [
            ("time_limits.build_s", self.build_s),
            ("time_limits.priming_start_s", self.priming_start_s),
            ("time_limits.start_s", self.start_s),
            ("time_limits.request_s", self.request_s),
        ] {
            within(key, seconds, 1..=86_400)?;
        }
        Ok(())
    }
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
