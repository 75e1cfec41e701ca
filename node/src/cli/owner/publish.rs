//! `scrutineer campaign publish`.

use std::path::PathBuf;

use clap::Args;
use scrutineer_protocol::lists::MOST_CAMPAIGNS;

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
    /// A node file. It gives the chain and the hotkey, and its running node serves the files
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A folder to write the files into, in place of the node's store
    #[arg(
        long,
        value_name = "DIR",
        requires = "url",
        required_unless_present = "config"
    )]
    out: Option<PathBuf>,
    /// Where a web server shows that folder
    #[arg(long, requires = "out")]
    url: Option<String>,
    /// Open each campaign that is not yet published, and write that into its manifest: in so many
    /// blocks, after a duration such as 6h, or on a date in UTC
    #[arg(long, value_name = "WHEN", value_parser = When::parse_either)]
    #[arg(conflicts_with_all = ["dry_run", "force"])]
    open: Option<When>,
    /// Check everything, and write and commit nothing
    #[arg(long)]
    dry_run: bool,
    /// Publish a campaign that `campaign check` finds unfair or unrunnable, unless for a secret or
    /// a placeholder
    #[arg(long)]
    ignore_findings: bool,
    /// Do not check the succession from the list in force. Validators still refuse a change to the
    /// list that they follow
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
        if publication.block.is_some_and(|block| block < opening) {
            text += &format!("\nCampaign {id} opens at block {opening}.");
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
