//! `scrutineer campaign publish`.

use std::path::PathBuf;

use clap::Args;
use scrutineer_protocol::lists::MOST_CAMPAIGNS;
use scrutineer_protocol::words;

use super::describe_panel;
use crate::cli::Output;
use crate::cli::keys::WalletFlags;
use crate::cli::network::ChainFlags;
use crate::host::errors::CommandError;
use crate::owner;
use crate::owner::publish::{Options, Publication};
use crate::owner::when::When;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// Every manifest that the list is to hold, not only those that have changed
    #[arg(required = true, num_args = 1..=MOST_CAMPAIGNS)]
    files: Vec<PathBuf>,
    /// A node file, which gives the chain and the hotkey
    ///
    /// The files go into that node's store, and it must be running to serve them. A `--wallet` goes
    /// before the node's own, but must have the hotkey that the node follows.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A folder to write the files into, in place of a node's store
    ///
    /// One that holds the held-out prompts is refused.
    #[arg(
        long,
        value_name = "DIR",
        requires = "url",
        required_unless_present = "config"
    )]
    out: Option<PathBuf>,
    /// The URL at which your web server shows that folder
    #[arg(long, requires = "out")]
    url: Option<String>,
    /// First schedule the opening of each campaign that is not yet published
    ///
    /// Give a number of blocks from now, a duration such as `6h`, or a date in UTC. It must lie at
    /// least 150 blocks ahead. The opening is written into the manifest.
    #[arg(long, value_name = "WHEN", value_parser = When::parse_either)]
    #[arg(conflicts_with_all = ["dry_run", "force"])]
    open: Option<When>,
    /// Check everything, and write and commit nothing
    #[arg(long)]
    dry_run: bool,
    /// Publish even if `campaign check` finds a campaign unfair or impossible to run
    ///
    /// A secret or a placeholder is refused all the same, unless the list in force has it already.
    #[arg(long)]
    ignore_findings: bool,
    /// Do not check that the list may follow the one in force
    ///
    /// Validators still check that. Use it to publish a campaign that is already open in their node
    /// files.
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    chain: ChainFlags,
    #[command(flatten)]
    wallet: WalletFlags,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            files: self.files.clone(),
            config: self.config.clone(),
            out: self.out.clone(),
            url: self.url.clone(),
            open: self.open,
            dry_run: self.dry_run,
            ignore_findings: self.ignore_findings,
            force: self.force,
            chain: self.chain.choice(),
            wallet: self.wallet.choice(),
        }
    }
}

pub(in crate::cli) async fn publish(arguments: &Arguments) -> Result<Output, CommandError> {
    let publication = owner::publish::publish(&arguments.options()).await?;
    Ok(Output::of(&publication, describe(&publication)))
}

fn describe(publication: &Publication) -> String {
    let Publication { url, publisher, .. } = publication;
    let count = publication.campaigns.len();
    let mut text = match publication.block {
        None => format!("Dry run. It would publish {count} campaign(s) at {url}."),
        Some(block) => format!(
            "The list of {count} campaign(s) is on chain since block {block}: {url}\n\
             Validators follow it with: campaigns_from = \"{publisher}\""
        ),
    };

    for campaign in &publication.campaigns {
        let id = campaign.id;
        let opening = campaign.opens_at_block;
        if publication.block.is_some()
            && let Some(wait_s) = campaign.opens_in_s
        {
            let wait = words::duration(wait_s);
            text += &format!("\nCampaign {id} opens at block {opening}, in about {wait}.");
        }
        if campaign.changes_panels {
            text += &format!("\nThis list changes the panel of campaign {id}.");
        }
        if let Some(panel) = campaign.panels.last() {
            text += &format!("\nCampaign {id}: {}", describe_panel(panel));
        }
    }
    text
}
