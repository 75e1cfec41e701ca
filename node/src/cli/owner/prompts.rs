//! `scrutineer campaign prompts`.

use std::path::PathBuf;

use clap::Args;
use scrutineer_config::printable;
use scrutineer_evaluator::ShownPrompt;

use crate::cli::Output;
use crate::host::errors::CommandError;
use crate::owner;
use crate::owner::prompts::{Lengths, Options, Requests};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The campaign's manifest
    file: PathBuf,
    /// A folder with the model's tokenizer and chat template [default: they are downloaded]
    #[arg(long, value_name = "DIR")]
    model_dir: Option<PathBuf>,
    /// How many requests to show, up to 1,000,000 and 256 MiB
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// A round's seed, or any text, to draw other requests [default: the pool's hash]
    #[arg(long)]
    seed: Option<String>,
    /// A node file, whose cache, hub and private pools to use [default: the user's cache folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            file: self.file.clone(),
            model_dir: self.model_dir.clone(),
            count: self.count as usize,
            seed: self.seed.clone(),
            config: self.config.clone(),
        }
    }
}

pub(in crate::cli) async fn prompts(arguments: &Arguments) -> Result<Output, CommandError> {
    let requests = owner::prompts::prompts(&arguments.options()).await?;

    let mut paragraphs = Vec::from_iter(requests.prompts.iter().enumerate().map(describe));
    paragraphs.push(summary(&requests));
    for warning in &requests.warnings {
        paragraphs.push(format!("Warning: {warning}"));
    }
    Ok(Output::of(&requests, paragraphs.join("\n\n")))
}

fn describe((index, prompt): (usize, &ShownPrompt)) -> String {
    let mut heading = format!(
        "--- request {}: row {}, {} tokens, asks for {}",
        index + 1,
        prompt.row,
        prompt.tokens,
        prompt.output_tokens
    );
    if let Some(due_ms) = prompt.due_ms {
        heading += &format!(", due at {due_ms} ms");
    }
    if prompt.later_turn {
        heading += ", a later turn";
    }
    if prompt.warm_up {
        heading += ", warm-up";
    }

    // A pool is a stranger's text, and could steer the terminal.
    let lines = prompt.text.split('\n');
    let lines = Vec::from_iter(lines.map(|line| printable(line, usize::MAX)));
    format!("{heading}\n{}", lines.join("\n"))
}

fn summary(requests: &Requests) -> String {
    format!(
        "These are {} requests from a pool of {} rows.\nInput tokens: {}.\nOutput tokens: {}.",
        requests.prompts.len(),
        requests.pool_rows,
        spread(&requests.lengths),
        spread(&requests.output_lengths)
    )
}

fn spread(lengths: &Lengths) -> String {
    format!(
        "min {}, median {}, p90 {}, p99 {}, max {}, mean {:.1}",
        lengths.min, lengths.p50, lengths.p90, lengths.p99, lengths.max, lengths.mean
    )
}
