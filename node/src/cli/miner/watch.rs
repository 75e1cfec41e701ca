//! The flags of `scrutineer watch`, and what it prints.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use scrutineer_config::{Hotkey, SubmissionId};
use url::Url;

use super::flags::http_url;
use super::timeline::{Timeline, verdict};
use crate::cli::Output;
use crate::cli::keys::WalletFlags;
use crate::cli::network::ChainFlags;
use crate::host::errors::CommandError;
use crate::miner::watch::Options;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The submission's id, as `submit` printed it [default: the newest that the wallet's hotkey
    /// has on chain]
    submission: Option<SubmissionId>,
    /// The validator's server to ask [default: the first that answers, of those that the published
    /// campaigns list]
    #[arg(long, value_name = "URL", alias = "api-base", env = "SCRUTINEER_API")]
    #[arg(hide_env_values = true, value_parser = http_url)]
    api: Option<Url>,
    /// At the end, save the logs of your build and your engine in this folder
    ///
    /// They are private, so this needs the submission's hotkey.
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Show where it stands now, and do not wait for the verdict
    ///
    /// It exits with 2 if the server has not yet read the commitment's block.
    #[arg(long)]
    once: bool,
    /// The hotkey that publishes the campaigns [default: the subnet owner's]
    #[arg(long, value_name = "HOTKEY")]
    publisher: Option<Hotkey>,
    #[command(flatten)]
    chain: ChainFlags,
    #[command(flatten)]
    wallet: WalletFlags,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            submission: self.submission,
            api: self.api.clone(),
            logs: self.logs.clone(),
            once: self.once,
            publisher: self.publisher,
            chain: self.chain.choice(),
            wallet: self.wallet.choice(),
        }
    }
}

pub(in crate::cli) async fn watch(arguments: &Arguments) -> Result<Output, CommandError> {
    let options = arguments.options();
    let mut timeline = Timeline::default();
    let mut watched = crate::miner::watch::watch(&options, |view| {
        for line in timeline.news(view) {
            eprintln!("{line}");
        }
    })
    .await?;

    let mut text = verdict(&watched.view);
    let logs = watched.logs.take();
    if let Some(logs) = logs {
        // The error takes the place of the output, so it carries the verdict.
        let saved = logs.with_context(|| format!("{text}\ncannot fetch the logs"))?;
        let count = saved.files.len();
        text += &format!("\n{count} log(s) are in {}.", saved.folder.display());
    } else if watched.has_failed_on_the_server() {
        text += "\nFor your private logs, add --logs DIR.";
    }

    let mut output = Output::of(&watched, text);
    output.is_no = watched.has_failed();
    Ok(output)
}
