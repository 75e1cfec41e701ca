//! `scrutineer campaign init`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use scrutineer_config::{Account, EngineKind, Rao, printable};

use super::describe_new_manifest;
use crate::cli::Output;
use crate::host::errors::CommandError;
use crate::owner;
use crate::owner::from_log::LogSummary;
use crate::owner::init::{Options, Prompts};
use crate::owner::overrides::Override;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The manifest to write
    #[arg(default_value = "campaign.toml")]
    file: PathBuf,
    /// The engine that miners will patch
    #[arg(long, ignore_case = true)]
    engine: Engine,
    /// The engine's image, such as `vllm/vllm-openai:v0.32.0`
    ///
    /// It is pulled if it is not here. One that is in no registry is pinned by its local id.
    #[arg(long)]
    image: String,
    /// The model on the hub, with `@BRANCH`, `@TAG` or `@COMMIT` if it is not `main`
    #[arg(long, value_name = "OWNER/NAME")]
    model: String,
    /// The prompts, as a JSONL, JSON, CSV or Parquet file or its shards
    ///
    /// Give a path, a URL or `hf://datasets/OWNER/NAME@REVISION/FILE`. A file outside the
    /// manifest's folder is copied into it. The column that holds the prompts is guessed from the
    /// first 100 rows, unless `--set` gives `workload.column`.
    #[arg(long, required_unless_present = "log")]
    pool: Option<String>,
    /// A log of real requests to make the workload from, in place of `--pool`
    ///
    /// It may have any form that a pool may, and up to 1 GiB. Most of its text will be published.
    #[arg(long, value_name = "FILE", conflicts_with = "pool")]
    log: Option<String>,
    /// A GPU that validators may use, as nvidia-smi names it; repeat it for several [default: none,
    /// for the CPU]
    #[arg(long = "gpu", value_name = "NAME")]
    gpu_names: Vec<String>,
    /// How many GPUs one engine gets. More than 1 turns on tensor parallelism
    #[arg(long, default_value_t = 1, requires = "gpu_names")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    gpu_count: u16,
    /// What a submission costs. With 0, anyone can fill the queue for free
    #[arg(long, value_name = "TAO", default_value = "0.15")]
    fee_tao: Rao,
    /// The account that gets the fees [default: a placeholder, which you must replace]
    #[arg(long, value_name = "ADDRESS")]
    recipient: Option<Account>,
    /// Your validator's node file
    ///
    /// The campaign then lists that validator, and its server takes the miners' uploads.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A URL under which miners' patches may lie; repeat it for several
    ///
    /// It is needed unless `--config` names a node with a server.
    #[arg(
        long = "url-prefix",
        value_name = "URL",
        required_unless_present = "config"
    )]
    url_prefixes: Vec<String>,
    /// The campaign's name, for people to read [default: the engine and the model]
    #[arg(long)]
    name: Option<String>,
    /// The image's Python, in which the engine is installed
    #[arg(long, default_value = "python3")]
    python: String,
    /// Set any other key of the manifest, such as `workload.output_tokens=512`; repeat it for
    /// several
    ///
    /// A value that is not TOML is taken as text.
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = Override::parse)]
    settings: Vec<Override>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Engine {
    Vllm,
    Sglang,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            file: self.file.clone(),
            engine: match self.engine {
                Engine::Vllm => EngineKind::Vllm,
                Engine::Sglang => EngineKind::Sglang,
            },
            image: self.image.clone(),
            model: self.model.clone(),
            prompts: match &self.log {
                Some(log) => Prompts::Log(log.clone()),
                None => Prompts::Pool(self.pool.clone().unwrap_or_default()),
            },
            gpu_names: self.gpu_names.clone(),
            gpu_count: self.gpu_count,
            fee: self.fee_tao,
            recipient: self.recipient,
            config: self.config.clone(),
            url_prefixes: self.url_prefixes.clone(),
            name: self.name.clone(),
            python: self.python.clone(),
            overrides: self.settings.clone(),
            force: self.force,
        }
    }
}

pub(in crate::cli) async fn init(arguments: &Arguments) -> Result<Output, CommandError> {
    let written = owner::init::init(&arguments.options()).await?;

    let mut text = written.log.as_ref().map(describe_log).unwrap_or_default();
    for problem in &written.problems {
        text += &format!("Warning: {}.\n", printable(problem, 2000));
    }
    text += &describe_new_manifest(&arguments.file, written.campaign_id, &written.next_steps);
    Ok(Output::of(&written, text))
}

fn describe_log(log: &LogSummary) -> String {
    let mut text = format!(
        "The log gives {} public rows, and {} that are held out. A request asks for {} tokens.\n",
        log.pool_rows, log.held_out_rows, log.output_tokens
    );
    if let Some(column) = &log.column {
        let column = printable(&column.to_string(), 200);
        text += &format!("Prompts come from {column}; --set workload.column=NAME names another.\n");
    }
    if let Some(column) = &log.system_column {
        let column = printable(column, 200);
        text += &format!(
            "System prompts come from {column}; with --set workload.column=NAME, none is guessed.\n"
        );
    }
    let total: u32 = log.tiers.iter().map(|tier| tier.weight).sum();
    for tier in &log.tiers {
        let percent = 100.0 * f64::from(tier.weight) / f64::from(total);
        text += &format!(
            "  {percent:.0}% of prompts have {} tokens\n",
            tier.input_tokens
        );
    }
    text += &format!(
        "Publishing makes these public, word for word: {}.\n",
        log.public_contents.join(", ")
    );
    text
}
