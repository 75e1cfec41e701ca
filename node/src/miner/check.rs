//! `scrutineer check`: what a validator would say of a patch, at no cost.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use scrutineer_evaluator::Traces;

use super::patch_flags::PatchFlags;
use super::rehearsal::Rehearsal;
use super::terms::CampaignFlags;
use crate::host::errors::CommandError;
use crate::cli::Output;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    patch: PatchFlags,
    /// Write the patch that was made from a checkout to this file
    #[arg(long, value_name = "FILE")]
    save_patch: Option<PathBuf>,
    #[command(flatten)]
    campaign: CampaignFlags,
}

pub(in crate::cli) async fn check(arguments: &Arguments) -> Result<Output, CommandError> {
    let campaign = arguments.campaign.load().await?;
    let mut rehearsal = Rehearsal::gate(&arguments.patch, &campaign, Traces::Cached).await?;
    if let Some(path) = &arguments.save_patch {
        scrutineer_config::durable::write(path, &rehearsal.patch)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    // A miner may be looking into a patch that it has submitted already, so the other steps still run.
    if let Some(original) = rehearsal.find_original().await? {
        rehearsal.fail_as_a_copy_of(original);
    }
    rehearsal.run().await?;
    rehearsal.find_bar().await?;
    Ok(rehearsal.report())
}
