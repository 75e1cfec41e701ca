//! Draws prompts from the pool by a seed, the same on every machine.

mod answers;
mod chat;
mod compose;
mod conversation;
mod log_side;
mod model_files;
mod pool;
mod replay;
mod request;
mod rows;
mod shared;
mod shown;
mod split_pattern;
#[cfg(test)]
mod tests;
mod tiktoken;
mod trace;
mod traffic_log;
mod vocabulary;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use answers::Flaw;
use chat::ChatTemplate;
use compose::Recipe;
pub use log_side::HELD_OUT_PART;
pub use pool::Proposal;
pub(crate) use pool::progress::Progress;
pub(crate) use pool::{Layout, PoolFile, Table, bundle, lines, propose};
use request::Composed;
pub(crate) use request::{PromptBatch, PromptSet, Request};
pub(crate) use rows::Rows;
pub use rows::{Pool, fewest_public_rows};
use scrutineer_config::{Digest, Model, Tier, Workload};
use scrutineer_report::Failure;
pub(crate) use shared::Shared;
pub use shown::ShownPrompt;
use tokenizers::Tokenizer;
pub(crate) use trace::Recording;
pub use traffic_log::{LeftOut, LogLengths, LogPart, LogSplit, TrafficLog};
use vocabulary::VocabularyFormat;

use crate::draws::Draws;
use crate::load::{Release, poisson_schedule};

/// What is drawn once for a whole batch.
struct BatchPlan<'a> {
    rows: &'a Rows,
    /// The seed's shuffle of them.
    order: &'a [u32],
    seed: Digest,
    /// It counts on through all the sets of a seed.
    number: usize,
    tiers: Vec<Tier>,
    prefixes: Vec<String>,
    /// Empty unless arrivals are drawn.
    schedule: Vec<Duration>,
}

/// A campaign's pools with its model's tokenizer: all that it takes to make prompts and to read
/// answers.
pub(crate) struct Prompts {
    workload: Workload,
    public: Rows,
    held_out: Option<Rows>,
    /// That of the workload's trace, if it has one.
    recording: Option<Recording>,
    tokenizer: Arc<Tokenizer>,
    format: VocabularyFormat,
    chat: Option<ChatTemplate>,
    end_tokens: Vec<u32>,
    /// How many ids there are, where that is known.
    vocabulary_size: Option<u64>,
}

impl Prompts {
    /// `folder` holds the model's files, and need not hold its weights.
    pub fn new(
        workload: Workload,
        public: Rows,
        held_out: Option<Rows>,
        recording: Option<Recording>,
        model: &Model,
        folder: &Path,
    ) -> Result<Self, Failure> {
        let (tokenizer, format) = vocabulary::load(model, folder).map_err(Failure::host)?;
        let chat = workload
            .chat
            .then(|| ChatTemplate::of(&workload, folder))
            .transpose()
            .map_err(Failure::host)?;
        let end_tokens = model_files::end_tokens(folder);
        let vocabulary_size = vocabulary::size(folder, &tokenizer, format);
        Ok(Self {
            workload,
            public,
            held_out,
            recording,
            tokenizer,
            format,
            chat,
            end_tokens,
            vocabulary_size,
        })
    }

    fn rows(&self, pool: Pool) -> &Rows {
        match (pool, &self.held_out) {
            (Pool::HeldOut, Some(held_out)) => held_out,
            _ => &self.public,
        }
    }

    /// Sets take successive rows of one shuffle of the pool. Where it runs out and wraps, the
    /// nonces still differ.
    pub fn draw(&self, seed: Digest, set: u32) -> Result<PromptSet, Failure> {
        let rows = self.rows(Pool::of_set(set));
        let order = rows.shuffled(seed);

        let batches_per_set = self.workload.batches as usize + 1;
        let first_batch = set as usize * batches_per_set;
        let mut timed = (0..batches_per_set)
            .map(|batch| self.batch(rows, &order, seed, first_batch + batch))
            .collect::<Result<Vec<_>, _>>()
            .map_err(cannot_draw)?;
        let warm_up = timed.remove(0);
        Ok(PromptSet { warm_up, timed })
    }

    fn batch(
        &self,
        rows: &Rows,
        order: &[u32],
        seed: Digest,
        batch_number: usize,
    ) -> Result<PromptBatch, String> {
        let plan = self.plan(rows, order, seed, batch_number)?;
        let mut requests = Vec::new();
        for conversation in self.conversations(&plan) {
            requests.extend(conversation?.into_iter().map(|composed| composed.request));
        }
        Ok(PromptBatch { requests })
    }

    fn plan<'a>(
        &self,
        rows: &'a Rows,
        order: &'a [u32],
        seed: Digest,
        number: usize,
    ) -> Result<BatchPlan<'a>, String> {
        let size = self.workload.requests_per_batch as usize;

        // These three take from one stream of draws, so their order is part of what a seed means.
        let mut draws = Draws::new(seed, "batch", number);
        let tiers = self.shuffled_tiers(&mut draws);
        let prefixes = self.shared_prefixes(rows, &mut draws)?;
        let schedule = match self.workload.requests_per_s {
            Some(rate) => poisson_schedule(rate, draws.shares().take(size)),
            None => Vec::new(),
        };
        Ok(BatchPlan {
            rows,
            order,
            seed,
            number,
            tiers,
            prefixes,
            schedule,
        })
    }

    /// A batch's requests in their order, a conversation at a time. Without `max_turns`, each
    /// conversation is one request.
    fn conversations<'a>(
        &'a self,
        plan: &'a BatchPlan<'a>,
    ) -> impl Iterator<Item = Result<Vec<Composed>, String>> {
        let size = self.workload.requests_per_batch as usize;
        let mut place = 0;
        (0..size).map_while(move |ordinal| {
            if place >= size {
                return None;
            }
            let requests = self.conversation_at(plan, ordinal, place);
            place += requests.as_ref().map_or(size, Vec::len);
            Some(requests)
        })
    }

    /// `ordinal` counts a batch's conversations, and `place` its requests.
    fn conversation_at(
        &self,
        plan: &BatchPlan,
        ordinal: usize,
        place: usize,
    ) -> Result<Vec<Composed>, String> {
        let size = self.workload.requests_per_batch as usize;
        let number = plan.number * size + place;
        let group = ordinal % plan.prefixes.len().max(1);
        let tier = plan.tiers.get(place);
        let recipe = Recipe {
            rows: plan.rows,
            row: plan
                .rows
                .get(plan.order[number % plan.order.len()] as usize),
            seed: plan.seed,
            number,
            input_tokens: tier.map(|tier| tier.input_tokens),
            output_tokens: tier.and_then(|tier| tier.output_tokens),
            shared_prefix: plan.prefixes.get(group).map_or("", String::as_str),
            release: Release::in_schedule(&plan.schedule, place),
        };

        if let Some(recording) = &self.recording {
            return Ok(vec![self.replay(recording, plan.number, recipe)?]);
        }
        match self.workload.max_turns {
            Some(turns) => self.compose_turns(recipe, (turns as usize).min(size - place)),
            None => Ok(vec![self.compose(&recipe)?]),
        }
    }

    /// The tier of each of a batch's requests. Empty if the workload has none.
    fn shuffled_tiers(&self, draws: &mut Draws) -> Vec<Tier> {
        let counted = self.workload.tiers.iter().zip(self.workload.tier_counts());
        let mut tiers: Vec<Tier> = counted
            .flat_map(|(tier, count)| std::iter::repeat_n(*tier, count as usize))
            .collect();
        draws.shuffle(&mut tiers);
        tiers
    }

    /// One for each group of a batch's prompts. Empty if the workload has no shared prefix.
    fn shared_prefixes(&self, rows: &Rows, draws: &mut Draws) -> Result<Vec<String>, String> {
        let Some(prefix) = &self.workload.shared_prefix else {
            return Ok(Vec::new());
        };
        (0..prefix.groups)
            .map(|_| self.fit_to_length(String::new(), prefix.tokens as usize, rows, draws))
            .collect()
    }

    pub fn count_rows(&self, pool: Pool) -> usize {
        self.rows(pool).count()
    }

    /// Makes a request of each row at these places of a shuffle, and gives it with the row's
    /// number. Where there are tiers, each has the shortest input and the longest output, since a
    /// row may meet any tier.
    pub fn one_for_each_row(
        &self,
        pool: Pool,
        seed: Digest,
        places: Range<usize>,
    ) -> impl Iterator<Item = Result<(u32, Request), Failure>> {
        let (input_tokens, output_tokens) = self.lengths_for_any_row();
        let rows = self.rows(pool);
        let chosen = rows
            .shuffled(seed)
            .into_iter()
            .enumerate()
            .take(places.end)
            .skip(places.start);

        chosen.map(move |(number, index)| {
            let recipe = Recipe {
                rows,
                row: rows.get(index as usize),
                seed,
                number,
                input_tokens,
                output_tokens,
                shared_prefix: "",
                release: Release::AtOnce,
            };
            let composed = self.compose(&recipe).map_err(cannot_draw)?;
            Ok((composed.row, composed.request))
        })
    }

    /// The input and the output with which a row is tried by itself, as a [`Recipe`] has them.
    fn lengths_for_any_row(&self) -> (Option<u32>, Option<u32>) {
        if let Some(recording) = &self.recording {
            let input_tokens = recording.most_own_tokens();
            return (Some(input_tokens), Some(recording.mean_output_tokens()));
        }
        let tiers = &self.workload.tiers;
        let inputs = tiers.iter().map(|tier| tier.input_tokens);
        let outputs = tiers
            .iter()
            .map(|tier| self.workload.output_tokens_of(tier));
        let longest_output = outputs.max().filter(|_| !self.workload.answer_lengths);
        (inputs.min(), longest_output)
    }
}

fn cannot_draw(problem: String) -> Failure {
    Failure::host(format!("cannot make a prompt from the pool: {problem}"))
}
