//! `scrutineer demo`: its flags, and its result as text.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::{Output, panel_demo, table};
use crate::demo::{self, Ending, Options, Report};
use crate::host::errors::CommandError;
use crate::host::hint;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The engine that the miners patch
    #[arg(long, default_value = "vllm")]
    engine: Engine,
    /// Show a panel: three validators judge together, a fourth has no GPU, and one stops midway
    #[arg(long, conflicts_with_all = ["engine", "set_up_only"])]
    panel: bool,
    /// Where to leave the node file, the campaign, the ledger and the logs [default:
    /// `~/.cache/scrutineer/demo`]
    ///
    /// An earlier demo's files there are replaced, and no others.
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Where to serve the pages. Port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Keep the pages up at the end, until you press Ctrl-C
    ///
    /// Without `--panel`, the winner is timed again meanwhile, so you can watch its credit settle.
    #[arg(long)]
    serve: bool,
    /// Make the image and write the campaign, but run nothing
    ///
    /// That gives you a real campaign on which to try `check` or `campaign calibrate`.
    #[arg(long, conflicts_with = "serve")]
    set_up_only: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Engine {
    Vllm,
    Sglang,
}

impl Arguments {
    fn into_options(self) -> Options {
        Options {
            engine: match self.engine {
                Engine::Vllm => demo::Engine::Vllm,
                Engine::Sglang => demo::Engine::Sglang,
            },
            dir: self.dir,
            listen: self.listen,
            serve: self.serve,
            set_up_only: self.set_up_only,
        }
    }
}

/// With `--serve`, the result is printed as soon as it is known, and none is returned.
pub(super) async fn demo(
    arguments: Arguments,
    as_json: bool,
) -> Result<Option<Output>, CommandError> {
    if arguments.panel {
        let options = demo::panel::Options {
            dir: arguments.dir,
            listen: arguments.listen,
            serve: arguments.serve,
        };
        return panel_demo::demo(&options, as_json).await;
    }

    let options = arguments.into_options();
    let ending = demo::run(&options, |report| output(report).print(as_json)).await?;
    Ok(match ending {
        Ending::SetUp(set_up) => {
            let text = format!("The campaign is in {}.", set_up.campaign);
            Some(Output::of(&set_up, text))
        }
        Ending::Played(report) => Some(output(&report)),
        Ending::Served => None,
    })
}

fn output(report: &Report) -> Output {
    let named: Vec<_> = report
        .submissions
        .iter()
        .map(|named| (named.name.to_owned(), &named.submission))
        .collect();
    let what_next = match &report.url {
        Some(url) => format!(
            "The pages stay at {url} until you press Ctrl-C. \
             Meanwhile the winner is timed again, and its credit settles."
        ),
        None => format!(
            "To look again: scrutineer serve --config {0}, or scrutineer status --config {0}",
            hint::word(&report.config)
        ),
    };
    let text = format!(
        "\nVerdicts (a score of 0 is baseline speed; 0.5 is half the time)\n\n\
         {verdicts}\n\
         Leader: {leader}\n\n\
         Weights read back from the chain (uid 0 is the owner, whose share is burnt)\n\n\
         {weights}\n\
         It took {seconds} s after set-up.\n\
         {what_next}",
        verdicts = table::verdicts(&named),
        leader = report.leader.unwrap_or("none"),
        weights = table::weights(&report.weights),
        seconds = report.seconds,
    );
    Output {
        is_no: report.leader.is_none(),
        ..Output::of(report, text)
    }
}
