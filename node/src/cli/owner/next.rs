//! `scrutineer campaign next`.

use std::path::PathBuf;

use clap::Args;

use super::describe_new_manifest;
use crate::cli::Output;
use crate::host::errors::CommandError;
use crate::owner;
use crate::owner::next::Options;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The manifest of the campaign to build on
    file: PathBuf,
    /// The new manifest, which must be in the same folder
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The file of a node that ran the campaign, and so has the leader's patch. It may be running
    #[arg(long, value_name = "FILE", required_unless_present = "patch")]
    config: Option<PathBuf>,
    /// The patch to include [default: the leader's, from the node's ledger]
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// The new campaign's name, for people to read [default: the old name, with "part 2" or the
    /// next number]
    #[arg(long)]
    name: Option<String>,
    /// Replace the new manifest if it exists
    #[arg(long)]
    force: bool,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            file: self.file.clone(),
            out: self.out.clone(),
            config: self.config.clone(),
            patch: self.patch.clone(),
            name: self.name.clone(),
            force: self.force,
        }
    }
}

pub(in crate::cli) async fn next(arguments: &Arguments) -> Result<Output, CommandError> {
    let written = owner::next::next(&arguments.options()).await?;

    let mut text = describe_new_manifest(&arguments.out, written.campaign_id, &written.next_steps);
    for warning in &written.warnings {
        text += &format!("\nWarning: {warning}.");
    }
    Ok(Output::of(&written, text))
}
