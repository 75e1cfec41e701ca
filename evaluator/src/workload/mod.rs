//! Draws prompts from the pool by a seed, the same on every machine.

mod answers;
mod chat;
mod compose;
mod pool;
mod shared;
mod split_pattern;
#[cfg(test)]
mod tests;
mod tiktoken;
mod vocabulary;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use scrutineer_config::{Campaign, Digest, Model, Workload};
use scrutineer_report::{Failure, Job};
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::draws::Draws;
use crate::load::poisson_schedule;
pub use answers::Flaw;
use chat::ChatTemplate;
use compose::Recipe;
use pool::Row;
pub(crate) use pool::Table;
pub(crate) use shared::Shared;
use vocabulary::VocabularyFormat;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct PromptBatch {
    /// As token ids.
    pub prompts: Vec<Vec<u32>>,
    /// When each is due; empty for a closed loop.
    pub schedule: Vec<Duration>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct PromptSet {
    /// Shaped like a timed batch, so that nothing is compiled on the clock.
    pub warm_up: PromptBatch,
    pub timed: Vec<PromptBatch>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pool {
    Public,
    HeldOut,
}

impl Pool {
    /// The pool's location, and the rows that the campaign drops from it.
    fn terms(self, workload: &Workload) -> (&str, &BTreeSet<u32>) {
        match (self, &workload.held_out) {
            (Self::HeldOut, Some(held_out)) => (held_out.pool.as_str(), &held_out.dropped_rows),
            _ => (workload.pool.as_str(), &workload.dropped_rows),
        }
    }
}

fn about(location: &str, problem: &str) -> String {
    format!("the prompt pool {location}: {problem}")
}

impl Table {
    pub fn read(campaign: &Campaign, pool: Pool, bytes: Vec<u8>) -> Result<Self, Failure> {
        let (location, dropped) = pool.terms(&campaign.workload);
        let column = campaign.workload.column.as_deref().unwrap_or("prompt");
        pool::read(bytes, column, dropped)
            .map_err(|problem| Failure::host(about(location, &problem)))
    }

    /// Whether [`Self::read`] would accept the same file and column for this campaign.
    pub fn suits(&self, campaign: &Campaign, pool: Pool) -> bool {
        let (_, dropped) = pool.terms(&campaign.workload);
        self.unusable.is_subset(dropped)
    }
}

/// A pool's rows, less the dropped ones.
pub(crate) struct Rows {
    kept: Vec<Arc<Row>>,
    /// Other campaigns can find the table for as long as it is held.
    _table: Arc<Table>,
}

impl Rows {
    /// As [`Self::of`], for a pool that is not shared.
    pub fn read(
        campaign: &Campaign,
        pool: Pool,
        bytes: Vec<u8>,
    ) -> Result<(Self, Option<String>), Failure> {
        Self::of(
            campaign,
            pool,
            Arc::new(Table::read(campaign, pool, bytes)?),
        )
    }

    /// Also returns a warning for a format 1 campaign, which is not refused for a pool that can be memorised.
    pub fn of(
        campaign: &Campaign,
        pool: Pool,
        table: Arc<Table>,
    ) -> Result<(Self, Option<String>), Failure> {
        let workload = &campaign.workload;
        let (location, dropped) = pool.terms(workload);
        let kept = Vec::from_iter(
            table
                .rows
                .iter()
                .filter(|row| !dropped.contains(&row.number))
                .cloned(),
        );
        if kept.len() < set_size(workload) {
            let problem = format!(
                "it has {} rows, and one start needs {}",
                kept.len(),
                set_size(workload)
            );
            return Err(Failure::host(about(location, &problem)));
        }

        let weakness = pool::memorisable(&kept, workload).filter(|_| pool == Pool::Public);
        match weakness.map(|problem| about(location, &problem)) {
            Some(problem) if campaign.format > 1 => Err(Failure::host(problem)),
            warning => Ok((
                Self {
                    kept,
                    _table: table,
                },
                warning,
            )),
        }
    }

    pub fn count(&self) -> usize {
        self.kept.len()
    }
}

fn set_size(workload: &Workload) -> usize {
    ((workload.batches + 1) * workload.requests_per_batch) as usize
}

pub(crate) struct Prompts {
    workload: Workload,
    public: Rows,
    held_out: Option<Rows>,
    tokenizer: Arc<Tokenizer>,
    format: VocabularyFormat,
    chat: Option<ChatTemplate>,
    end_tokens: Vec<u32>,
    /// How many ids there are, where that is known.
    vocabulary: Option<u64>,
}

impl Prompts {
    /// `folder` holds the model's files, and need not hold its weights.
    pub fn new(
        workload: Workload,
        public: Rows,
        held_out: Option<Rows>,
        model: &Model,
        folder: &Path,
    ) -> Result<Self, Failure> {
        let (tokenizer, format) = vocabulary::load(model, folder).map_err(Failure::host)?;
        let chat = workload
            .chat
            .then(|| ChatTemplate::of(&workload, folder))
            .transpose()
            .map_err(Failure::host)?;
        let end_tokens = end_tokens(folder);
        let vocabulary = vocabulary_size(folder, &tokenizer, format);
        Ok(Self {
            workload,
            public,
            held_out,
            tokenizer,
            format,
            chat,
            end_tokens,
            vocabulary,
        })
    }

    fn rows(&self, pool: Pool) -> &[Arc<Row>] {
        &self
            .held_out
            .as_ref()
            .filter(|_| pool == Pool::HeldOut)
            .unwrap_or(&self.public)
            .kept
    }

    fn shuffled(&self, pool: Pool, seed: Digest) -> Vec<&Row> {
        let mut order: Vec<&Row> = self.rows(pool).iter().map(Arc::as_ref).collect();
        order.sort_by_cached_key(|row| Digest::of(format!("{seed}:row:{}", row.number)));
        order
    }

    /// Sets take successive rows of one shuffle of the pool. Where it runs out and wraps, the nonces still differ.
    pub fn draw(&self, seed: Digest, set: u32) -> Result<PromptSet, Failure> {
        let pool = if set >= Job::FIRST_HELD_OUT_SET {
            Pool::HeldOut
        } else {
            Pool::Public
        };
        let (order, per_set) = (
            self.shuffled(pool, seed),
            self.workload.batches as usize + 1,
        );
        let batches = (0..per_set)
            .map(|batch| self.batch(pool, &order, seed, set as usize * per_set + batch));
        let mut timed = batches
            .collect::<Result<Vec<_>, _>>()
            .map_err(cannot_draw)?;
        Ok(PromptSet {
            warm_up: timed.remove(0),
            timed,
        })
    }

    fn batch(
        &self,
        pool: Pool,
        order: &[&Row],
        seed: Digest,
        number: usize,
    ) -> Result<PromptBatch, String> {
        let (workload, rows, mut draws) = (
            &self.workload,
            self.rows(pool),
            Draws::new(seed, "batch", number),
        );
        let tiers = workload.tiers.iter().zip(workload.tier_counts());
        let mut lengths: Vec<_> = tiers
            .flat_map(|(tier, count)| (0..count).map(|_| tier.input_tokens))
            .collect();
        draws.shuffle(&mut lengths);
        let groups = workload
            .shared_prefix
            .iter()
            .flat_map(|prefix| (0..prefix.groups).map(|_| prefix.tokens));
        let prefixes =
            groups.map(|tokens| self.filled(String::new(), tokens as usize, rows, &mut draws));
        let prefixes = prefixes.collect::<Result<Vec<_>, _>>()?;

        let size = workload.requests_per_batch as usize;
        let prompts = (0..size).map(|place| {
            let (number, input_tokens) = (number * size + place, lengths.get(place).copied());
            let shared_prefix = prefixes
                .get(place % prefixes.len().max(1))
                .map_or("", String::as_str);
            self.compose(&Recipe {
                rows,
                row: order[number % order.len()],
                seed,
                number,
                input_tokens,
                shared_prefix,
            })
        });
        let schedule = workload
            .requests_per_s
            .map(|rate| poisson_schedule(rate, draws.shares().take(size)));
        Ok(PromptBatch {
            prompts: prompts.collect::<Result<_, _>>()?,
            schedule: schedule.unwrap_or_default(),
        })
    }

    pub fn count_rows(&self, pool: Pool) -> usize {
        self.rows(pool).len()
    }

    /// The rows at these places of a shuffle, by their numbers, each as a prompt no longer than a timed one could be.
    pub fn one_for_each_row(
        &self,
        pool: Pool,
        seed: Digest,
        places: Range<usize>,
    ) -> impl Iterator<Item = Result<(u32, Vec<u32>), Failure>> {
        let input_tokens = self
            .workload
            .tiers
            .iter()
            .map(|tier| tier.input_tokens)
            .min();
        let chosen = self
            .shuffled(pool, seed)
            .into_iter()
            .enumerate()
            .take(places.end)
            .skip(places.start);
        chosen.map(move |(number, row)| {
            let recipe = Recipe {
                rows: self.rows(pool),
                row,
                seed,
                number,
                input_tokens,
                shared_prefix: "",
            };
            Ok((row.number, self.compose(&recipe).map_err(cannot_draw)?))
        })
    }
}

fn cannot_draw(problem: String) -> Failure {
    Failure::host(format!("cannot make a prompt from the pool: {problem}"))
}

fn end_tokens(folder: &Path) -> Vec<u32> {
    let ends = ["generation_config.json", "config.json"]
        .map(|name| model_json(folder, name)["eos_token_id"].clone());
    let ends = ends.iter().flat_map(|ids| {
        ids.as_array()
            .map_or(std::slice::from_ref(ids), Vec::as_slice)
    });
    ends.filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

fn vocabulary_size(folder: &Path, tokenizer: &Tokenizer, format: VocabularyFormat) -> Option<u64> {
    let config = model_json(folder, "config.json");
    let stated = config["text_config"]["vocab_size"]
        .as_u64()
        .or(config["vocab_size"].as_u64());
    if stated.is_some() || format == VocabularyFormat::TokenizerJson {
        return stated;
    }
    // The ids between added tokens are reserved ones, which only the model's code names.
    let highest = tokenizer.get_vocab(true).into_values().max()?;
    Some(u64::from(highest) + 1)
}

/// Null where the model has no such file.
fn model_json(model: &Path, name: &str) -> Value {
    let text = vocabulary::read_text(&model.join(name)).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}
