//! The traffic that a campaign times.

mod check;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use schemars::JsonSchema;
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

/// The requests on which engines are timed. Miners tune for exactly this traffic, so make it like
/// your users'. `scrutineer campaign prompts` shows the requests as an engine gets them.
///
/// Each start of an engine answers one untimed batch to warm up, and then the timed batches.
/// Prompts go to `/v1/completions` as token ids. Each asks for a stream of an exact length, and the
/// model's end of text is ignored.
///
/// One start may time 4,000,000 output tokens, with every request counted at `output_tokens`. It
/// may have 64,000,000 input tokens in its tiers, shared prefixes, conversations or trace. Each
/// turn of a conversation is counted at `max_input_tokens`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Workload {
    /// The file of prompts from which requests are drawn. It is a path from the manifest's folder,
    /// an `https://` or `http://` URL, or `hf://datasets/OWNER/NAME@REVISION/FILE` with a full
    /// commit id. A pool that is named by a path is published with the campaign.
    ///
    /// Its format is told from its content, and may be any of these:
    ///
    /// - JSONL, with one object or one list of turns on each line.
    /// - A JSON array of objects, lists of turns or texts.
    /// - CSV whose first row names the columns, parted by commas, semicolons or tabs.
    /// - Parquet, compressed with Snappy, gzip, Zstandard, Brotli or LZ4, or not at all.
    ///
    /// Text is UTF-8, or UTF-16 with a byte-order mark. The whole file may be compressed with gzip,
    /// Zstandard, bzip2 or xz. It may be 1 GiB as it is stored and 4 GiB unpacked, with 2 GiB of
    /// prompts and 32 MiB in one row. It needs `(batches + 1) × requests_per_batch` rows that are
    /// not dropped.
    ///
    /// The last part of the location may name several files, or shards, whose rows are numbered on
    /// through them all:
    ///
    /// - A folder names its JSONL, JSON, CSV, TSV and Parquet files, in the order of their names.
    ///   This works only for a path.
    /// - `train-*.jsonl.gz` names the files that match, in the same order. This too works only for
    ///   a path.
    /// - `train-*-of-00004.parquet` names four shards, numbered from `00000`.
    /// - `part-{08..11}.csv` or `{math,code}.jsonl` names those files, in that order.
    pub pool: String,
    /// The hash of the pool, so that every validator draws from the same prompts. `campaign init`
    /// works it out, and the error for a wrong one gives the right one. For shards, it is the hash
    /// of the one file into which the node joins them.
    ///
    /// JSONL of objects also matches in its tidy form, so it does not matter how an editor or git
    /// has saved it. That form is UTF-8 with no byte-order mark, a line feed after each line, no
    /// empty line, and no space around a line. Every other format, and every shard, must match to
    /// the byte.
    pub pool_hash: Digest,
    /// The field in which a row holds its prompt, either as a text or as a conversation.
    /// `campaign init` proposes it. These are the usual values:
    ///
    /// - `"messages"` for OpenAI's chat format, and `"body.messages"` for its batch format. A dot
    ///   reaches into a nested field, and a number picks from a list, as in `"turns.0"`.
    /// - `"conversations"` for ShareGPT's format.
    /// - `["instruction", "input"]` for several fields, which are joined by blank lines into one
    ///   turn of the user's. A field of messages among them gives the earlier turns.
    ///
    /// A conversation is sent up to the user's last turn, or the last tool result after it. What
    /// follows is a stored answer, and is left out. A row's `tools`, `functions` and `documents` go
    /// with its conversation.
    ///
    /// In a list of plain texts, the user and the assistant take turns, and the user begins. In a
    /// field named `turns`, `prompt`, `prompts` or `questions`, the texts are all the user's, and
    /// are joined.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "prompt"))]
    pub column: Option<Column>,
    /// The field in which a row holds its system prompt, where that is not among its messages.
    /// Without this key, a field such as `system` is left out, with a warning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system_column: Option<String>,
    /// Whether to leave out, with a warning, the rows that cannot be sent and those whose prompt is
    /// empty. Otherwise a row that cannot be sent is an error, unless `dropped_rows` lists it.
    ///
    /// A row cannot be sent if it is broken JSON, or if it holds an image, a sound or a video. Nor
    /// can one with an unknown ShareGPT role, a tool call with no name, or no turn of the user's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drop_unusable_rows: bool,
    /// The rows of the pool that are never used. They are counted from 0, and blank lines do not
    /// count. `campaign calibrate` adds the rows on which the baseline's answer ends early or
    /// loops.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped_rows: BTreeSet<u32>,
    /// Whether to allow a public pool so small that a patch could store the answers to it.
    ///
    /// A patch can hold about 2.5 million tokens of answers, and those would verify perfectly. So
    /// the pool must otherwise have `25,000,000 / output_tokens` different rows, dropped ones
    /// included, which is 97,657 for answers of 256 tokens. Where lengths differ, their mean
    /// counts. A small pool is safe beside `[workload.held_out]`, which then decides every race.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accept_small_pool: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_out: Option<HeldOut>,
    /// The text that wraps each prompt. It must hold `{prompt}`, which becomes the row's text, and
    /// `{nonce}`, which becomes eight random digits. Put the nonce first, so that a prefix cache
    /// does not hold the text. The node adds no special tokens, so without `chat`, write out any
    /// that the model needs.
    #[serde(default = "nonce_first")]
    pub template: String,
    /// Whether a chat template turns each request into the text that the model was trained on.
    /// Without it, a conversation's turns are joined by blank lines, with any tools, documents and
    /// calls as JSON.
    ///
    /// The template is `chat_template`, or else the model's `chat_template.jinja`, or else the one
    /// in its `tokenizer_config.json` or `chat_template.json`. A row with tools gets the model's
    /// `tool_use` template, if it has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chat: bool,
    /// A Jinja template to use in place of the model's own, as for a model that formats chats in
    /// Python. It needs `chat = true`.
    ///
    /// It is rendered as in transformers, and gets `messages`, `add_generation_prompt`, `tools`,
    /// `documents`, the model's special tokens such as `bos_token`, and `template_args`. Its clock
    /// always shows midnight on 1 January 2026, so that every validator makes the same prompts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chat_template: Option<String>,
    /// Variables for the chat template, such as `{ enable_thinking = false }`. Engines call them
    /// `chat_template_kwargs`. They need `chat = true`, and may not set `messages` or
    /// `add_generation_prompt`. Any `tools` or `documents` here serve the rows that have none of
    /// their own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template_args: BTreeMap<String, serde_json::Value>,
    /// The share of a prompt's words that are dropped, doubled or swapped at random, so that a
    /// patch cannot know the exact text. In a conversation, the user's last turn gets the edits.
    /// Above 0, a text of three words or more gets at least one. In Chinese, Japanese and Thai,
    /// each character is a word.
    ///
    /// In format 1, a value of 0 is left out of the hash.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0.0, max = 0.5))]
    #[schemars(extend("default" = USUAL_PERTURBATION, "x-default-in-format-1" = 0))]
    pub perturbation: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MAX_TIERS))]
    pub tiers: Vec<Tier>,
    /// The most tokens that a request's text and earlier turns may have. The latest earlier turns
    /// that fit are kept, and a longer text loses its beginning. Shorter rows keep their own
    /// lengths. It cannot go with `tiers`, and with neither, rows are sent whole.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = MAX_TEXT_TOKENS))]
    pub max_input_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_prefix: Option<SharedPrefix>,
    /// Sends each row's conversation as it took place, in up to this many requests: one wherever
    /// the assistant spoke next. Each prompt begins with the one before, so it can hit the engine's
    /// prefix cache. Without this key, a row makes one request.
    ///
    /// The history holds the pool's answers and never the engine's own, so that all engines get the
    /// same prompts. Each of the user's turns gets `template`, with a nonce and edits of its own. A
    /// turn is sent as soon as the one before has been answered, and is timed from then.
    ///
    /// A conversation ends early before a turn that would pass `max_input_tokens`, or when its
    /// batch is full. So this key needs `max_input_tokens`, and may not be more than
    /// `requests_per_batch`. It cannot go with `tiers`. A pool in which no row has a second turn is
    /// refused.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 2, max = MAX_TURNS))]
    pub max_turns: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<Trace>,
    /// How many timed batches a start has. The warm-up batch comes on top.
    #[schemars(range(min = 2, max = 1000))]
    pub batches: u32,
    /// How many requests a batch has.
    #[schemars(range(min = 1, max = 10_000))]
    pub requests_per_batch: u32,
    /// The most requests in flight at once, or with `max_turns`, the most conversations. It may not
    /// be more than `requests_per_batch`.
    #[schemars(range(min = 1, max = 10_000))]
    pub concurrency: u32,
    /// Makes requests arrive at random times, at this mean rate, however fast the engine answers.
    /// These are Poisson arrivals. Without this key, a request is sent as soon as `concurrency`
    /// allows, and a batch is timed from its first request to its last token.
    ///
    /// Fixed arrivals would decide that span, so with this key a batch's time is the mean time from
    /// a request to its last token. Any wait for a free connection counts. In a conversation, only
    /// the first turn has an arrival time.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0.01, max = 100_000.0))]
    pub requests_per_s: Option<f64>,
    /// How many tokens each request asks for. Where tiers, stored answers or a trace give requests
    /// lengths of their own, this is the most. Keep it below the natural length of the model's
    /// answers: a model that must go on starts to loop, and loops flatter speculative decoding.
    #[schemars(range(min = 2, max = 100_000))]
    pub output_tokens: u32,
    /// The fewest tokens that a request asks for, where a stored answer or a trace gives its
    /// length. So it needs `answer_lengths` or `trace`. It may not be more than `output_tokens`,
    /// and by default it is 16, or `output_tokens` if that is less.
    ///
    /// In a short answer, one honest rounding error is a large part of the whole. So a low value
    /// makes a calibration widen `calibration.request_gap_limit`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 2, max = 100_000))]
    pub min_output_tokens: Option<u32>,
    /// Whether each request asks for as many tokens as the pool's own answer to it has, from
    /// `min_output_tokens` to `output_tokens`. A row with no answer then cannot be sent. Answers
    /// count towards a pool's 2 GiB. If a wordier model wrote them, lower `output_tokens`, since a
    /// calibration drops the rows on which this model ends sooner.
    ///
    /// A request tells the engine its exact length, which real traffic does not. So wherever
    /// lengths differ, a patch can gain by serving requests in order of length. Only `[latency]`
    /// bounds that gain, so read a winner's scheduler before you deploy it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer_lengths: bool,
    /// The field in which a row holds its answer. It needs `answer_lengths = true`. Without this
    /// key, the answer is the assistant's next turn in the row's conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer_column: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sampling: Option<Sampling>,
}

fn nonce_first() -> String {
    "[{nonce}] {prompt}".into()
}

/// A second pool of prompts, which is kept secret from miners. Every start that counts is then
/// timed on it, so a patch that is tuned to the public pool gains nothing. The log of such a start
/// is secret too, so one that fails is repeated on public prompts, to give its miner a log.
///
/// It has the public pool's formats and `column`, and may be small. `campaign init --log` splits
/// one off a log of real traffic.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HeldOut {
    /// A plain name for the file, such as `held-out.jsonl`. It is never published. Each validator
    /// puts its copy beside its node file, or says under `models.pools` where it lies. A URL or a
    /// hub address is refused here, since miners could fetch the prompts from it too.
    pub pool: String,
    /// The hash of that file, made as `workload.pool_hash` is. It must differ from the public
    /// pool's.
    pub pool_hash: Digest,
    /// The rows of this pool that are never used, counted from 0. `campaign calibrate` adds to
    /// them.
    #[serde(default)]
    pub dropped_rows: BTreeSet<u32>,
}

/// The sizes of request that every batch mixes, such as many short prompts and a few long ones.
/// Each tier gets one request of every batch, and the rest are shared out by weight, by
/// Sainte-Laguë's method. So there may be no more tiers than `workload.requests_per_batch`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tier {
    /// How many tokens a request's text and earlier turns have. A longer row loses its beginning,
    /// and a shorter one gets other rows put before it. Templates, tools, documents and any shared
    /// prefix come on top.
    #[schemars(range(min = 1, max = MAX_TEXT_TOKENS))]
    pub input_tokens: u32,
    /// How many tokens the tier's requests ask for. It may not be more than
    /// `workload.output_tokens`, which is the default. It cannot go with `workload.answer_lengths`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 2, max = 100_000))]
    pub output_tokens: Option<u32>,
    /// The tier's share of a batch's requests, against the other tiers' weights.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub weight: u32,
}

/// Puts the same text before several prompts, as a long system prompt does, so that a better prefix
/// cache can win. The text is made of other rows of the pool, and each batch has prefixes of its
/// own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SharedPrefix {
    /// How many tokens each prefix has.
    #[schemars(range(min = 1, max = MAX_TEXT_TOKENS))]
    pub tokens: u32,
    /// How many different prefixes a batch has. Its requests take them in turn. It may not be more
    /// than `workload.requests_per_batch`.
    #[schemars(range(min = 1, max = 10_000))]
    pub groups: u32,
}

/// Makes the engine draw each token at random. Without this table, decoding is greedy: the engine
/// always takes the likeliest token.
///
/// Sampled answers are harder to verify, so a start needs thousands of tokens for tight limits.
/// Calibrate again after you add this table, since `[calibration]` then needs two more keys.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Sampling {
    /// How freely tokens are drawn. At 1 they follow the model's own probabilities, and lower
    /// values favour the likeliest.
    #[schemars(range(min = 0.1, max = 2.0))]
    pub temperature: f64,
    /// Draws only from the likeliest tokens whose probabilities add up to this. At 1, every token
    /// may be drawn.
    #[schemars(range(min = 0.1, max = 1.0))]
    pub top_p: f64,
    /// Draws only from this many of the likeliest tokens. At 0, every token may be drawn. It may
    /// not be 1, which is greedy decoding: leave the table out for that.
    #[schemars(extend("not" = { "const": 1 }))]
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
