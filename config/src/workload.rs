//! The traffic that a campaign times.

mod check;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

pub(crate) use self::check::check_pool_location;
use crate::terms::is_default;
use crate::{Column, Digest, GitCommit, Trace};

/// The longest that a request's own text, or a shared prefix, may be.
const MAX_TEXT_TOKENS: u32 = 2_000_000;
const MAX_TIERS: u32 = 32;
const MAX_TURNS: u32 = 64;
/// In a shorter answer, one honest rounding error is a large mean gap, which widens the limits.
const USUAL_MIN_OUTPUT_TOKENS: u32 = 16;
/// The default from format 2 on. In format 1 there is none.
const USUAL_PERTURBATION: f64 = 0.03;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Workload {
    /// A file, or a data set's shards: see [`PoolSource`].
    pub pool: String,
    pub pool_hash: Digest,
    /// The field of a row that holds its text or its messages; `prompt` if none is given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub column: Option<Column>,
    /// The field of a row that holds its system prompt, where that is not among its messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system_column: Option<String>,
    /// Whether rows that cannot be sent are left out. Otherwise each must be listed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drop_unusable_rows: bool,
    /// The rows of the pool that are never used, counted from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped_rows: BTreeSet<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub accept_small_pool: bool,
    /// A private pool for races and retimings.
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
    /// Sends a row's conversation turn by turn, in up to this many requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_turns: Option<u32>,
    /// Recorded traffic, which gives each request its arrival, its lengths and its prefix.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<Trace>,
    pub batches: u32,
    pub requests_per_batch: u32,
    pub concurrency: u32,
    /// Poisson arrivals at this rate; a closed loop if there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests_per_s: Option<f64>,
    /// What a request asks for. Where requests have lengths of their own, it is the most.
    pub output_tokens: u32,
    /// The least that a request asks for, where a stored answer or a trace gives its length.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_output_tokens: Option<u32>,
    /// Whether each request asks for as many tokens as its stored answer has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer_lengths: bool,
    /// The field of a row that holds its answer, where that is not among its messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer_column: Option<String>,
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

/// One size of request, which some requests of every batch have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tier {
    /// The length of a request's own text and earlier turns, before templates and any shared
    /// prefix.
    pub input_tokens: u32,
    /// The workload's own if none is given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_tokens: Option<u32>,
    /// Its share of a batch's requests, against the other tiers' weights.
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
    /// Relative to the manifest's folder.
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
        if location.starts_with("https://") || location.starts_with("http://") {
            return Some(Self::Url(location));
        }
        let Some(address) = location.strip_prefix("hf://") else {
            return Some(Self::Path(location));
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
    /// Bounds the memory of one start's prompts.
    pub const MAX_INPUT_TOKENS_PER_START: u64 = 64_000_000;

    /// Whether requests arrive at times of their own, however fast the engine answers.
    pub fn is_paced(&self) -> bool {
        self.requests_per_s.is_some() || self.trace.is_some()
    }

    /// The most seconds by which a trace, if there is one, can draw a batch out.
    pub fn longest_replay_s(&self) -> u32 {
        if self.trace.is_some() {
            Trace::LONGEST_BATCH_S
        } else {
            0
        }
    }

    /// How many tokens a request may ask for.
    pub fn output_lengths(&self) -> RangeInclusive<u32> {
        let longest = self.output_tokens;
        if self.has_recorded_lengths() {
            let shortest = self.min_output_tokens.unwrap_or(USUAL_MIN_OUTPUT_TOKENS);
            return shortest.min(longest)..=longest;
        }
        let of_tiers = self.tiers.iter().filter_map(|tier| tier.output_tokens);
        of_tiers.fold(longest, u32::min)..=longest
    }

    /// What a request asks for, if its stored or recorded answer had this many tokens.
    pub fn output_length_for(&self, recorded: usize) -> u32 {
        let lengths = self.output_lengths();
        let recorded = u32::try_from(recorded).unwrap_or(u32::MAX);
        recorded.clamp(*lengths.start(), *lengths.end())
    }

    /// What the tier's requests ask for, unless stored answers give their lengths.
    pub fn output_tokens_of(&self, tier: &Tier) -> u32 {
        tier.output_tokens.unwrap_or(self.output_tokens)
    }

    fn has_recorded_lengths(&self) -> bool {
        self.answer_lengths || self.trace.is_some()
    }

    /// How many of a batch's requests each tier gets: one, and the rest by Sainte-Laguë's method.
    pub fn tier_counts(&self) -> Vec<u32> {
        let mut counts = vec![1_u32; self.tiers.len()];
        for _ in self.tiers.len()..self.requests_per_batch as usize {
            if let Some(tier) = self.most_deserving_tier(&counts) {
                counts[tier] += 1;
            }
        }
        counts
    }

    /// The index of the tier with the highest Sainte-Laguë quotient, given what each has so far.
    fn most_deserving_tier(&self, counts: &[u32]) -> Option<usize> {
        let quotients = self
            .tiers
            .iter()
            .zip(counts)
            .map(|(tier, &count)| f64::from(tier.weight) / f64::from(2 * count + 1));
        // A tie goes to the first tier. `max_by` would give it to the last.
        let (index, _) = quotients
            .enumerate()
            .min_by(|(_, one), (_, other)| other.total_cmp(one))?;
        Some(index)
    }

    /// Leaves one form for each meaning, so that writing a default out does not change the hash.
    pub(crate) fn fill_defaults(&mut self, format: u32) {
        if format > 1 {
            self.perturbation = self.perturbation.or(Some(USUAL_PERTURBATION));
        } else if self.perturbation == Some(0.0) {
            self.perturbation = None;
        }
        let column = self.column.take();
        let column = column.map(|column| Column::of(column.paths().to_vec()));
        self.column = column.filter(|column| *column != Column::One("prompt".to_owned()));
    }
}
