//! The traffic that a campaign times. docs/workloads.md describes each key.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::terms::is_default;
use crate::validate::{require, within};
use crate::{Digest, GitCommit};

/// Bounds the memory of one start's samples.
const MAX_TOKENS_PER_START: u64 = 4_000_000;
const MAX_INPUT_TOKENS_PER_START: u64 = 64_000_000;
const USUAL_PERTURBATION: f64 = 0.03;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Workload {
    /// A JSONL or Parquet file: see [`PoolSource`].
    pub pool: String,
    pub pool_hash: Digest,
    /// The field of a row that holds its text or its messages; `prompt` if none is given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub column: Option<String>,
    /// Counted from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped_rows: BTreeSet<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub accept_small_pool: bool,
    /// A private pool for confirmations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_out: Option<HeldOut>,
    /// Wraps each row. It holds `{prompt}` and `{nonce}`, which the round's seed fills.
    #[serde(default = "nonce_first")]
    pub template: String,
    /// Whether a chat template wraps the result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chat: bool,
    /// A Jinja template to use in place of the model's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chat_template: Option<String>,
    /// Variables for the chat template, such as `enable_thinking`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template_args: BTreeMap<String, serde_json::Value>,
    /// The share of a row's words that the seed drops, doubles or swaps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub perturbation: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tiers: Vec<Tier>,
    /// Where there are no tiers, a longer row loses its beginning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_input_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_prefix: Option<SharedPrefix>,
    pub batches: u32,
    pub requests_per_batch: u32,
    pub concurrency: u32,
    /// Poisson arrivals at this rate; a closed loop if there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests_per_s: Option<f64>,
    pub output_tokens: u32,
    /// Greedy if there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sampling: Option<Sampling>,
}

fn nonce_first() -> String {
    "[{nonce}] {prompt}".into()
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HeldOut {
    pub pool: String,
    pub pool_hash: Digest,
    #[serde(default)]
    pub dropped_rows: BTreeSet<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tier {
    /// The length of a request's own text and earlier turns, before templates and any shared prefix.
    pub input_tokens: u32,
    pub weight: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SharedPrefix {
    pub tokens: u32,
    /// How many different prefixes a batch has.
    pub groups: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Sampling {
    pub temperature: f64,
    pub top_p: f64,
    /// 0 keeps every token.
    pub top_k: u32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_p: 1.0,
            top_k: 0,
        }
    }
}

/// Where a pool's bytes are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolSource<'a> {
    /// From the manifest's folder.
    Path(&'a str),
    Url(&'a str),
    /// Written `hf://datasets/OWNER/NAME@REVISION/FILE`.
    Hub {
        dataset: &'a str,
        revision: GitCommit,
        file: &'a str,
    },
}

impl<'a> PoolSource<'a> {
    /// `None` for an `hf://` address that does not pin a data set's file to a full revision.
    pub fn of(location: &'a str) -> Option<Self> {
        let Some(address) = location.strip_prefix("hf://") else {
            let is_url = location.starts_with("https://") || location.starts_with("http://");
            return Some(if is_url {
                Self::Url(location)
            } else {
                Self::Path(location)
            });
        };
        let (dataset, rest) = address.strip_prefix("datasets/")?.split_once('@')?;
        let (revision, file) = rest.split_once('/')?;
        Some(Self::Hub {
            dataset,
            revision: revision.parse().ok()?,
            file,
        })
    }
}

impl Workload {
    /// How many of a batch's requests each tier gets: one, and the rest by Sainte-Laguë's method.
    pub fn tier_counts(&self) -> Vec<u32> {
        let mut counts = vec![1_u32; self.tiers.len()];
        for _ in self.tiers.len()..self.requests_per_batch as usize {
            let claim =
                |tier: usize| f64::from(self.tiers[tier].weight) / f64::from(2 * counts[tier] + 1);
            let next = (0..counts.len()).min_by(|one, other| claim(*other).total_cmp(&claim(*one)));
            next.into_iter().for_each(|tier| counts[tier] += 1);
        }
        counts
    }

    /// Leaves one form for each meaning, so that writing a default out does not change the hash.
    pub(crate) fn fill_defaults(&mut self, format: u32) {
        let usual = (format > 1).then_some(USUAL_PERTURBATION);
        self.perturbation = self
            .perturbation
            .or(usual)
            .filter(|share| *share != 0.0 || usual.is_some());
        self.column.take_if(|column| column == "prompt");
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        let held_out = self
            .held_out
            .iter()
            .map(|held_out| ("workload.held_out.pool", &held_out.pool));
        for (key, location) in held_out.chain([("workload.pool", &self.pool)]) {
            let form = "must be hf://datasets/OWNER/NAME@REVISION/FILE, with a full revision";
            require(PoolSource::of(location).is_some(), key, form)?;
        }
        let is_apart = self
            .held_out
            .iter()
            .all(|held_out| held_out.pool_hash != self.pool_hash);
        require(
            is_apart,
            "workload.held_out.pool_hash",
            "is that of the public pool",
        )?;
        for slot in ["{prompt}", "{nonce}"] {
            require(
                self.template.contains(slot),
                "workload.template",
                format!("must hold {slot}"),
            )?;
        }
        within(
            "workload.perturbation",
            self.perturbation.unwrap_or(0.0),
            0.0..=0.5,
        )?;
        within("workload.batches", self.batches, 2..=1000)?;
        within(
            "workload.requests_per_batch",
            self.requests_per_batch,
            1..=10_000,
        )?;
        within(
            "workload.concurrency",
            self.concurrency,
            1..=self.requests_per_batch,
        )?;
        within(
            "workload.requests_per_s",
            self.requests_per_s.unwrap_or(1.0),
            0.01..=100_000.0,
        )?;
        within("workload.output_tokens", self.output_tokens, 2..=100_000)?;
        if let Some(sampling) = self.sampling {
            within(
                "workload.sampling.temperature",
                sampling.temperature,
                0.1..=2.0,
            )?;
            within("workload.sampling.top_p", sampling.top_p, 0.1..=1.0)?;
            require(
                sampling.top_k != 1,
                "workload.sampling.top_k",
                "is 1, which is greedy: leave `sampling` out",
            )?;
        }
        self.validate_chat()?;
        self.validate_lengths()
    }

    fn validate_chat(&self) -> Result<(), String> {
        let needs_chat = "has no use without `chat = true`";
        require(
            self.chat || self.chat_template.is_none(),
            "workload.chat_template",
            needs_chat,
        )?;
        require(
            self.chat || self.template_args.is_empty(),
            "workload.template_args",
            needs_chat,
        )?;
        for name in ["messages", "add_generation_prompt"] {
            let rule = format!("may not set `{name}`, which the node fills");
            require(
                !self.template_args.contains_key(name),
                "workload.template_args",
                rule,
            )?;
        }
        Ok(())
    }

    fn validate_lengths(&self) -> Result<(), String> {
        let most_tiers = self.requests_per_batch.min(32);
        let rule = format!("may be {most_tiers} at most, since every batch holds each of them");
        require(
            self.tiers.len() <= most_tiers as usize,
            "workload.tiers",
            rule,
        )?;
        within(
            "workload.max_input_tokens",
            self.max_input_tokens.unwrap_or(1),
            1..=2_000_000,
        )?;
        let is_alone = self.max_input_tokens.is_none() || self.tiers.is_empty();
        require(
            is_alone,
            "workload.max_input_tokens",
            "has no use beside `tiers`",
        )?;
        for tier in &self.tiers {
            within(
                "workload.tiers.input_tokens",
                tier.input_tokens,
                1..=2_000_000,
            )?;
            within("workload.tiers.weight", tier.weight, 1..=1_000_000)?;
        }
        if let Some(prefix) = self.shared_prefix {
            within(
                "workload.shared_prefix.tokens",
                prefix.tokens,
                1..=2_000_000,
            )?;
            within(
                "workload.shared_prefix.groups",
                prefix.groups,
                1..=self.requests_per_batch,
            )?;
        }
        let requests = u64::from(self.batches * self.requests_per_batch);
        let tiers = self.tiers.iter().zip(self.tier_counts());
        let own: u64 = tiers
            .map(|(tier, count)| u64::from(tier.input_tokens) * u64::from(count * self.batches))
            .sum();
        let shared = self
            .shared_prefix
            .map_or(0, |prefix| u64::from(prefix.tokens) * requests);
        for (kind, tokens, limit) in [
            (
                "tokens",
                requests * u64::from(self.output_tokens),
                MAX_TOKENS_PER_START,
            ),
            ("input tokens", own + shared, MAX_INPUT_TOKENS_PER_START),
        ] {
            let rule = format!("asks for {tokens} {kind} in each start, past the limit of {limit}");
            require(tokens <= limit, "workload", rule)?;
        }
        Ok(())
    }
}
