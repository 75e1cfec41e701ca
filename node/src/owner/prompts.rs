//! `scrutineer campaign prompts`: the first requests of a workload, exactly as an engine gets them.

use std::path::PathBuf;

use scrutineer_config::{Campaign, Digest, redacted};
use scrutineer_evaluator::{ShownPrompt, preview};
use serde::Serialize;

use crate::host::errors::CommandError;
use crate::runner::workbench;

pub(crate) struct Options {
    /// The manifest.
    pub file: PathBuf,
    /// With none, the model's tokenizer is fetched.
    pub model_dir: Option<PathBuf>,
    pub count: usize,
    /// Any text. With none, the seed is the pool's hash.
    pub seed: Option<String>,
    /// A node file, for its cache and the places of its models and pools.
    pub config: Option<PathBuf>,
}

#[derive(Serialize)]
pub(crate) struct Requests {
    pub prompts: Vec<ShownPrompt>,
    pub lengths: Lengths,
    /// Of what the same requests ask for.
    pub output_lengths: Lengths,
    /// The most that any request of the workload may ask for.
    pub output_tokens: u32,
    /// Less the dropped ones.
    pub pool_rows: usize,
    pub seed: Digest,
    pub warnings: Vec<String>,
}

/// Of the prompts that are shown, in tokens.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Lengths {
    pub min: usize,
    pub p50: usize,
    pub p90: usize,
    pub p99: usize,
    pub max: usize,
    pub mean: f64,
}

impl Lengths {
    fn of(mut tokens: Vec<usize>) -> Self {
        tokens.sort_unstable();
        let total: usize = tokens.iter().sum();
        Self {
            min: percentile(&tokens, 0),
            p50: percentile(&tokens, 50),
            p90: percentile(&tokens, 90),
            p99: percentile(&tokens, 99),
            max: percentile(&tokens, 100),
            mean: total as f64 / tokens.len().max(1) as f64,
        }
    }
}

/// By the nearest rank, so that it is a length that some prompt has.
pub(super) fn percentile(sorted: &[usize], percent: usize) -> usize {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(0)
}

pub(crate) async fn prompts(options: &Options) -> Result<Requests, CommandError> {
    let campaign = Campaign::load_uncalibrated(&options.file).map_err(CommandError::bad_input)?;
    let model_dir = options.model_dir.as_deref();
    workbench::check_model_dir(model_dir)?;

    let settings = workbench::settings(options.config.as_deref(), "prepare")?;
    let seed = match &options.seed {
        Some(text) => text.parse::<Digest>().unwrap_or_else(|_| Digest::of(text)),
        None => campaign.workload.pool_hash,
    };
    let shown = preview(&settings, &campaign, model_dir, seed, options.count)
        .await
        .map_err(workbench::preview_error)?;

    let tokens = shown.prompts.iter().map(|prompt| prompt.tokens).collect();
    let asked = shown
        .prompts
        .iter()
        .map(|prompt| prompt.output_tokens as usize);
    let output_lengths = Lengths::of(asked.collect());
    Ok(Requests {
        prompts: shown.prompts,
        lengths: Lengths::of(tokens),
        output_lengths,
        output_tokens: campaign.workload.output_tokens,
        pool_rows: shown.pool_rows,
        seed,
        warnings: shown.warnings.iter().map(|text| redacted(text)).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_percentile_is_a_length_that_some_prompt_has() {
        let expected = Lengths {
            min: 1,
            p50: 5,
            p90: 9,
            p99: 10,
            max: 10,
            mean: 5.5,
        };
        assert_eq!(Lengths::of((1..=10).rev().collect()), expected);
    }
}
