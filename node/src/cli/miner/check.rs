//! The flags of `scrutineer check`.

use std::path::PathBuf;

use clap::Args;
use scrutineer_evaluator::Reuse;

use super::flags::{CampaignFlags, PatchFlags};
use super::tools::{self, ToolFlags};
use super::{findings, outlook};
use crate::cli::Output;
use crate::host::errors::CommandError;
use crate::miner::check::{Checked, Options};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    patch: PatchFlags,
    /// Write the patch that was made from a checkout to this file, even if it fails
    #[arg(long, value_name = "FILE")]
    save_patch: Option<PathBuf>,
    /// Build and prime the patch from nothing, as a validator does, and profile the baseline anew.
    /// Otherwise a patch that differs from an earlier check's only in Python modules takes over that
    /// one's build and caches
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    tools: ToolFlags,
    #[command(flatten)]
    campaign: CampaignFlags,
}

pub(in crate::cli) async fn check(
    arguments: &Arguments,
    as_json: bool,
) -> Result<Output, CommandError> {
    let mut rehearsal = arguments.patch.options()?;
    rehearsal.reuse = if arguments.fresh {
        Reuse::Nothing
    } else {
        Reuse::AcrossEdits
    };
    let campaign = arguments
        .campaign
        .choice()
        .or_that_of(&rehearsal.patch.path)?;
    let options = Options {
        rehearsal,
        save_patch: arguments.save_patch.clone(),
        campaign,
        tools: arguments.tools.choice(),
    };
    let on_serving = |checked: &Checked| output_of(checked).print(as_json);
    let checked = crate::miner::check::check(&options, on_serving).await?;

    let mut output = output_of(&checked);
    output.is_printed = checked.tools.serving.is_some();
    Ok(output)
}

fn output_of(checked: &Checked) -> Output {
    let mut text = findings::text(&checked.findings);
    if let Some(found) = &checked.outlook {
        text += &outlook::text(found);
    }
    text += &tools::text(&checked.tools);

    let mut output = Output::of(checked, text);
    output.is_no = !checked.findings.ok;
    output.has_error = checked.tools.error.is_some();
    output
}
