//! The flags and the words that `checkout` and `rebase` share, for the code that they put a miner's
//! work on.

use clap::Args;
use url::Url;

use super::flags::{CampaignFlags, InstalledFlags, http_url};
use crate::miner::destination::{DestinationChoice, Ground};
use crate::miner::winners::UNREVIEWED;

#[derive(Args)]
pub(super) struct DestinationFlags {
    /// Use the campaign's baseline, without the code of its winners
    ///
    /// Where gains stack, validators still merge your patch onto the leader's tree.
    #[arg(long)]
    baseline_only: bool,
    /// The validator's server to trust for the leader's tree [default: those that the campaign
    /// lists]
    #[arg(long, value_name = "URL", env = "SCRUTINEER_API")]
    #[arg(hide_env_values = true, value_parser = http_url)]
    api: Option<Url>,
    #[command(flatten)]
    campaign: CampaignFlags,
    #[command(flatten, next_help_heading = "Without Docker")]
    installed: InstalledFlags,
}

impl DestinationFlags {
    pub fn choice(&self) -> DestinationChoice {
        DestinationChoice {
            campaign: self.campaign.choice(),
            installed: self.installed.engine(),
            baseline_only: self.baseline_only,
            api: self.api.clone(),
        }
    }
}

/// For the middle of a sentence.
pub(super) fn name(ground: &Ground) -> String {
    match ground.winners.len() {
        0 => "the baseline".to_owned(),
        count => format!("the leader's tree {} of {count} winner(s)", ground.base),
    }
}

/// Empty for the baseline.
pub(super) fn warning(ground: &Ground) -> String {
    if ground.winners.is_empty() {
        return String::new();
    }
    format!(
        "{UNREVIEWED}\nRead it before you run or build it yourself: git show tree-{}\n",
        ground.base
    )
}
