//! The limits on a workload's keys, and the rules on which of them go together.

use super::{MAX_TEXT_TOKENS, MAX_TIERS, MAX_TURNS, PoolSource, Sampling, Workload};
use crate::validate::{require, within};

/// Bounds the memory of one start's samples.
const MAX_TOKENS_PER_START: u64 = 4_000_000;

impl Workload {
    pub(crate) fn check(&self) -> Result<(), String> {
        self.check_pools()?;
        self.check_prompts()?;
        self.check_load()?;
        if let Some(sampling) = self.sampling {
            sampling.check()?;
        }
        self.check_chat()?;
        self.check_lengths()?;
        self.check_output_lengths()?;
        self.check_turns()?;
        if let Some(trace) = &self.trace {
            trace.check(self)?;
        }
        self.check_tokens_per_start()
    }

    fn check_pools(&self) -> Result<(), String> {
        if let Some(held_out) = &self.held_out {
            check_pool_location("workload.held_out.pool", &held_out.pool)?;
        }
        check_pool_location("workload.pool", &self.pool)?;
        if let Some(column) = &self.column {
            let has_any = !column.paths().is_empty();
            require(has_any, "workload.column", "must name a column")?;
        }

        let are_different = self
            .held_out
            .as_ref()
            .is_none_or(|held_out| held_out.pool_hash != self.pool_hash);
        require(
            are_different,
            "workload.held_out.pool_hash",
            "is that of the public pool",
        )
    }

    fn check_prompts(&self) -> Result<(), String> {
        for variable in ["{prompt}", "{nonce}"] {
            let rule = format!("must hold {variable}");
            require(self.template.contains(variable), "workload.template", rule)?;
        }
        if let Some(share) = self.perturbation {
            within("workload.perturbation", share, 0.0..=0.5)?;
        }
        Ok(())
    }

    fn check_load(&self) -> Result<(), String> {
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
        if let Some(rate) = self.requests_per_s {
            within("workload.requests_per_s", rate, 0.01..=100_000.0)?;
        }
        within("workload.output_tokens", self.output_tokens, 2..=100_000)
    }

    fn check_chat(&self) -> Result<(), String> {
        if !self.chat {
            let rule = "has no use without `chat = true`";
            require(self.chat_template.is_none(), "workload.chat_template", rule)?;
            require(
                self.template_args.is_empty(),
                "workload.template_args",
                rule,
            )?;
        }
        for name in ["messages", "add_generation_prompt"] {
            let is_set = self.template_args.contains_key(name);
            let rule = format!("may not set `{name}`, which the node fills");
            require(!is_set, "workload.template_args", rule)?;
        }
        Ok(())
    }

    fn check_lengths(&self) -> Result<(), String> {
        let most_tiers = self.requests_per_batch.min(MAX_TIERS) as usize;
        let rule = format!("may be {most_tiers} at most, since every batch holds each of them");
        require(self.tiers.len() <= most_tiers, "workload.tiers", rule)?;

        if let Some(tokens) = self.max_input_tokens {
            let key = "workload.max_input_tokens";
            within(key, tokens, 1..=MAX_TEXT_TOKENS)?;
            require(self.tiers.is_empty(), key, "has no use beside `tiers`")?;
        }
        for tier in &self.tiers {
            within(
                "workload.tiers.input_tokens",
                tier.input_tokens,
                1..=MAX_TEXT_TOKENS,
            )?;
            within("workload.tiers.weight", tier.weight, 1..=1_000_000)?;
        }
        if let Some(prefix) = self.shared_prefix {
            within(
                "workload.shared_prefix.tokens",
                prefix.tokens,
                1..=MAX_TEXT_TOKENS,
            )?;
            within(
                "workload.shared_prefix.groups",
                prefix.groups,
                1..=self.requests_per_batch,
            )?;
        }
        Ok(())
    }

    fn check_output_lengths(&self) -> Result<(), String> {
        for tokens in self.tiers.iter().filter_map(|tier| tier.output_tokens) {
            let key = "workload.tiers.output_tokens";
            within(key, tokens, 2..=self.output_tokens)?;
            require(
                !self.answer_lengths,
                key,
                "has no use beside `answer_lengths`",
            )?;
        }
        if let Some(tokens) = self.min_output_tokens {
            let key = "workload.min_output_tokens";
            within(key, tokens, 2..=self.output_tokens)?;
            let rule = "has no use without `answer_lengths` or `trace`";
            require(self.has_recorded_lengths(), key, rule)?;
        }
        require(
            self.answer_lengths || self.answer_column.is_none(),
            "workload.answer_column",
            "has no use without `answer_lengths = true`",
        )
    }

    fn check_turns(&self) -> Result<(), String> {
        let Some(turns) = self.max_turns else {
            return Ok(());
        };
        let key = "workload.max_turns";
        within(key, turns, 2..=MAX_TURNS)?;

        let rule = "is more than `requests_per_batch`, and a conversation stays in its batch";
        require(turns <= self.requests_per_batch, key, rule)?;
        let rule = "cannot go with `tiers`, which would cut each turn's history anew";
        require(self.tiers.is_empty(), key, rule)?;
        let rule = "needs `max_input_tokens`, at which a conversation ends";
        require(self.max_input_tokens.is_some(), key, rule)
    }

    /// It must come last: the other checks bound the factors, so that no product overflows.
    fn check_tokens_per_start(&self) -> Result<(), String> {
        let requests = u64::from(self.batches * self.requests_per_batch);
        let output_tokens = requests * u64::from(self.output_tokens);
        check_total("tokens", output_tokens, MAX_TOKENS_PER_START)?;

        let mut input_tokens: u64 = 0;
        for (tier, count) in self.tiers.iter().zip(self.tier_counts()) {
            input_tokens += u64::from(tier.input_tokens) * u64::from(count * self.batches);
        }
        if let Some(prefix) = self.shared_prefix {
            input_tokens += u64::from(prefix.tokens) * requests;
        }
        if self.max_turns.is_some() {
            input_tokens += u64::from(self.max_input_tokens.unwrap_or(0)) * requests;
        }
        check_total(
            "input tokens",
            input_tokens,
            Self::MAX_INPUT_TOKENS_PER_START,
        )
    }
}

impl Sampling {
    fn check(&self) -> Result<(), String> {
        within("workload.sampling.temperature", self.temperature, 0.1..=2.0)?;
        within("workload.sampling.top_p", self.top_p, 0.1..=1.0)?;
        require(
            self.top_k != 1,
            "workload.sampling.top_k",
            "is 1, which is greedy: leave `sampling` out",
        )
    }
}

pub(crate) fn check_pool_location(key: &str, location: &str) -> Result<(), String> {
    let rule = "must be hf://datasets/OWNER/NAME@REVISION/FILE, with a full revision";
    require(PoolSource::of(location).is_some(), key, rule)
}

fn check_total(kind: &str, tokens: u64, limit: u64) -> Result<(), String> {
    let rule = format!("asks for {tokens} {kind} in each start, past the limit of {limit}");
    require(tokens <= limit, "workload", rule)
}
