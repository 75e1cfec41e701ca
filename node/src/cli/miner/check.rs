//! The flags of `scrutineer check`.

use std::path::PathBuf;

use clap::Args;

use super::flags::{CampaignFlags, PatchFlags};
use super::{findings, outlook};
use crate::cli::Output;
use crate::host::errors::CommandError;
use crate::miner::check::Options;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    patch: PatchFlags,
    /// Write the patch that was made from a checkout to this file, even if it fails
    #[arg(long, value_name = "FILE")]
    save_patch: Option<PathBuf>,
    #[command(flatten)]
    campaign: CampaignFlags,
}

pub(in crate::cli) async fn check(arguments: &Arguments) -> Result<Output, CommandError> {
    let rehearsal = arguments.patch.options()?;
    let campaign = arguments
        .campaign
        .choice()
        .or_that_of(&rehearsal.patch.path)?;
    let options = Options {
        rehearsal,
        save_patch: arguments.save_patch.clone(),
        campaign,
    };
    let checked = crate::miner::check::check(&options).await?;

    let mut text = findings::text(&checked.findings);
    if let Some(found) = &checked.outlook {
        text += &outlook::text(found);
    }
    let mut output = Output::of(&checked, text);
    output.is_no = !checked.findings.ok;
    Ok(output)
}
