//! The smaller hashed sections of a manifest.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validate::{is_plain_relative, require, within};
use crate::{GitCommit, Globs};

/// For `skip_serializing_if`. A term that is newer than the first manifests is left out while it
/// has its default, so that their hashes stay the same.
pub(crate) fn is_default<T: Default + PartialEq>(term: &T) -> bool {
    *term == T::default()
}

/// What a patch must leave working besides the timed requests, so that the winning engine still
/// serves your users.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Api {
    /// The Python files whose public names must stay, as globs like those of `patch.allowed_paths`.
    /// A patch may not remove such a file, nor a public name, class member or parameter in it.
    ///
    /// A name is public if it does not start with `_`, or if `__all__` lists it. `__init__` and
    /// `__call__` are public too. An imported name counts only if `__all__` lists it, or if it is
    /// in an `__init__.py` that has no `__all__`. A name may move to another module if it is
    /// imported back, by name or by a `*` that the patch adds.
    ///
    /// Name only the files that your users import, or that define requests. A glob over the whole
    /// server, such as `vllm/entrypoints/**`, also freezes its helpers, and so refuses ordinary
    /// speed patches. A wildcard never reaches a private file or folder, such as `_utils.py`, so
    /// spell its name out to keep it.
    pub modules: Globs,
    /// Small requests that an engine must answer properly after each timing, or that start fails.
    /// The baseline must pass them too.
    pub probes: BTreeSet<Probe>,
}

/// A part of the API that a patched engine must still serve.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Probe {
    /// A chat request gets a message from the assistant. The model needs a chat template.
    Chat,
    /// Four samples at temperature 2 are not all the same.
    Sampling,
    /// The text does not run on past a stop string.
    Stop,
    /// Every token comes with log-probabilities that could be those of a distribution.
    Logprobs,
}

impl std::fmt::Display for Probe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A model on the hub, pinned to one revision.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Model {
    /// The model's name on the Hugging Face hub, such as `Qwen/Qwen2.5-7B-Instruct`. Its weights
    /// must be `.safetensors` files. For a gated or private model, each validator sets `HF_TOKEN`
    /// in its node's environment.
    pub repository: String,
    /// The commit of the model's repository. A branch or a tag will not do, since it could move.
    pub revision: GitCommit,
    /// Whether the engine also gets the revision's Python files, which `--trust-remote-code` needs.
    /// Only the engine's container runs them, and the node never does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote_code: bool,
    /// The regular expression that splits text into pieces, for a served model that has a tiktoken
    /// vocabulary in place of a `tokenizer.json`.
    ///
    /// Without this key, the node reads the model's top-level Python files as text. It looks for
    /// one value of `pat_str` or `PAT_STR`, at module or class level, that is a string literal or a
    /// `"|".join([…])` of literals.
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

/// The GPUs on which patches are timed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Hardware {
    /// How many GPUs one engine gets. With 0, it runs on the CPU.
    pub gpu_count: u16,
    /// The models of GPU that may run the campaign, as `nvidia-smi` prints them, such as
    /// `["NVIDIA H200"]`. Letter case does not count. Give at least one if `gpu_count` is above 0,
    /// and none otherwise.
    #[serde(default)]
    pub gpu_names: Vec<String>,
    /// How much more memory than the baseline's peak a patch may use on any one GPU, in MiB. The
    /// node looks four times a second, so it can miss a shorter peak. It needs at least one GPU.
    /// Without this key, there is no cap.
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

/// Ceilings on how long users wait, so that a patch cannot win by making a few requests very slow.
/// A start that breaks one is repeated, and a second in the same round disqualifies a challenger.
///
/// Each ceiling is raised, where needed, to the baseline's worst figure in that round times
/// `calibration.latency_margin`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Latency {
    /// The ceiling on the 99th percentile of the time to a request's first token, in milliseconds.
    /// The longest wait within any stream is held to it too.
    #[schemars(range(min = 0.001, max = 3_600_000.0))]
    pub p99_ttft_ms: f64,
    /// The ceiling on the 99th percentile of the time between two tokens, in milliseconds. Where
    /// several tokens come in one chunk, they share the wait for it.
    #[schemars(range(min = 0.001, max = 3_600_000.0))]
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

/// When a race begins, and what it takes to win one. A new patch, the challenger, takes turns with
/// the leader on the same prompts, and one start of each makes a pair. Challengers that wait
/// together race in one round, and share the leader's starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct RoundRules {
    /// How many challengers a round waits for. More save GPU time, but miners hear later. It may
    /// not be more than `max_challengers`.
    #[schemars(range(min = 1, max = 32))]
    pub cohort: u32,
    /// How many blocks after the oldest waiting commitment a round begins, even with fewer
    /// challengers than `cohort`. The default is an hour.
    pub longest_wait_blocks: u64,
    /// The most challengers in one round. When more wait, their coldkeys take turns.
    #[schemars(range(min = 1, max = 32))]
    pub max_challengers: u32,
    /// The share of the leader's time that a challenger must save to take the lead, where 0.01 is
    /// 1%. A race can show only a gain that stands out from the noise, and `campaign check` prints
    /// the smallest that it reliably finds.
    #[schemars(range(min = 0.0, max = 0.9))]
    pub min_gain: f64,
    /// How sure a race must be of that gain. At 0.999, a challenger that gains no more than
    /// `min_gain` wins at most once in 1,000 times. That holds for each challenger, and not for a
    /// whole round. A higher value costs more starts.
    #[schemars(range(min = 0.5, max = 0.999_999))]
    pub confidence: f64,
    /// How many timed starts a race may take after its first pair. A pair takes two, so 24 allows
    /// 13 pairs in all. Most races end far sooner, and one that is still open at this limit leaves
    /// the leader in place.
    #[schemars(range(min = 2, max = 128))]
    #[schemars(extend("default" = RoundRules::usual().max_confirmation_starts))]
    #[schemars(extend("x-default-in-format-1" = RoundRules::default().max_confirmation_starts))]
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

/// How long builds, starts and requests may take. These limits also bound what a hostile patch can
/// cost, which `campaign check` prints.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct TimeLimits {
    /// How many seconds each command of a build may take: `engine.fetch`, or `engine.install`.
    #[schemars(range(min = 1, max = 86_400))]
    pub build_s: u32,
    /// How many seconds an engine may take to become ready in the untimed start that fills
    /// `engine.cache_paths`. That start also compiles kernels, so it needs longer than others.
    #[schemars(range(min = 1, max = 86_400))]
    pub priming_start_s: u32,
    /// How many seconds an engine may take to become ready in any other start. The import check
    /// gets as long. `campaign prepare` fails if the baseline needs more than two thirds of it.
    #[schemars(range(min = 1, max = 86_400))]
    pub start_s: u32,
    /// How many seconds one request may take. Allow enough for a request that runs at the ceilings
    /// of `[latency]`.
    #[schemars(range(min = 1, max = 86_400))]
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
