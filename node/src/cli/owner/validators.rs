//! `scrutineer campaign add-validator` and `remove-validator`.

use std::path::PathBuf;

use clap::Args;
use scrutineer_config::Hotkey;
use scrutineer_protocol::lists::NOTICE_BLOCKS;
use scrutineer_protocol::words;

use super::describe_panel;
use crate::cli::Output;
use crate::cli::network::ChainFlags;
use crate::host::errors::CommandError;
use crate::owner::validators::{self, Change, Changed, Newcomer, Options};
use crate::owner::when::When;

/// All that `remove-validator` takes.
#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The manifests to change
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The validator's hotkey
    #[arg(long)]
    hotkey: Hotkey,
    /// Change the seats after this many blocks, or after a duration such as `6h` [default: with a
    /// change of seats that is still to come, or else in 300 blocks]
    #[arg(long = "in", value_name = "WAIT", value_parser = When::parse_wait)]
    wait: Option<When>,
    /// Change the seats at a date in UTC, or in the block with this number
    #[arg(long, value_name = "TIME", value_parser = When::parse_moment, conflicts_with = "wait")]
    at: Option<When>,
    /// A node file that gives the chain, in place of `--network` and `--netuid`
    ///
    /// Only a change of seats needs the chain.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    chain: ChainFlags,
}

#[derive(Args)]
pub(in crate::cli) struct AddArguments {
    /// The validator's `age1…` key, as its `scrutineer identity` prints it
    #[arg(long, value_name = "KEY")]
    sealing_key: String,
    /// The URL of the validator's server, if it has one
    #[arg(long)]
    url: Option<String>,
    /// Also give it a seat on the panel that judges patches, for which it needs the campaign's GPUs
    #[arg(long)]
    seat: bool,
    #[command(flatten)]
    shared: Arguments,
}

impl Arguments {
    fn options(&self, change: Change) -> Options {
        Options {
            files: self.files.clone(),
            hotkey: self.hotkey,
            change,
            when: self.at.or(self.wait),
            config: self.config.clone(),
            chain: self.chain.choice(),
        }
    }
}

pub(in crate::cli) async fn add(arguments: &AddArguments) -> Result<Output, CommandError> {
    let newcomer = Newcomer {
        sealing_key: arguments.sealing_key.trim().to_owned(),
        url: arguments.url.clone(),
        gets_a_seat: arguments.seat,
    };
    let changed = validators::change(&arguments.shared.options(Change::Add(newcomer))).await?;

    let opening = format!(
        "{} is listed. A new validator gets patches {NOTICE_BLOCKS} blocks after you publish.",
        changed.hotkey
    );
    Ok(Output::of(&changed, describe(opening, &changed)))
}

pub(in crate::cli) async fn remove(arguments: &Arguments) -> Result<Output, CommandError> {
    let changed = validators::change(&arguments.options(Change::Remove)).await?;

    let mut opening = format!("{} gets no patch once you publish.", changed.hotkey);
    if changed.campaigns.iter().any(|it| it.new_panel.is_some()) {
        opening += " Its seat needs notice, so it counts as one until the panel changes.";
    }
    Ok(Output::of(&changed, describe(opening, &changed)))
}

fn describe(mut text: String, changed: &Changed) -> String {
    for campaign in &changed.campaigns {
        if let Some(panel) = &campaign.new_panel {
            text += &format!("\nCampaign {}: {}", campaign.id, describe_panel(panel));
        }
    }
    text += "\nValidators hear of it when you run `scrutineer campaign publish`.";

    let deadlines = changed
        .campaigns
        .iter()
        .filter_map(|it| it.publish_within_s);
    if let Some(seconds) = deadlines.min() {
        text += &format!(" Do that within {}.", words::duration(seconds));
    }
    text
}
