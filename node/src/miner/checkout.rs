//! `scrutineer checkout`: a campaign's baseline as a git checkout to work in, and its terms.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use scrutineer_evaluator::{Evaluator, Traces, launch_command};
use serde_json::json;

use super::patch_flags::{InstalledFlags, make_cache_private};
use super::terms::CampaignFlags;
use crate::host::errors::CommandError;
use crate::cli::{Output, table};
use crate::host::hint;
use crate::runner::workbench;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The folder to make
    dir: PathBuf,
    #[command(flatten)]
    campaign: CampaignFlags,
    #[command(flatten)]
    installed: InstalledFlags,
}

pub(in crate::cli) async fn checkout(
    Arguments {
        dir,
        campaign,
        installed,
    }: &Arguments,
) -> Result<Output, CommandError> {
    if dir.exists()
        && !dir
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none())
    {
        return Err(CommandError::bad_input(anyhow!(
            "{} exists, and is not an empty folder",
            dir.display()
        )));
    }
    let campaign = campaign.load().await?;
    let settings = workbench::settings(None, "check")?;
    make_cache_private(&settings);
    installed.find(&settings, &campaign).await?;
    let evaluator = Evaluator::new(settings);
    evaluator
        .baseline_source(&campaign, None, Traces::Cached)
        .await?
        .check_out(dir)
        .await?;

    let (hardware, command) = (&campaign.hardware, launch_command(&campaign.engine));
    let fees = campaign
        .fees
        .iter()
        .map(|fee| format!("{} TAO from block {}", fee.amount, fee.from_block));
    let reveal = campaign
        .intake
        .reveal_after_s
        .map_or("no".into(), |delay| format!("{delay} s after the verdict"));
    let terms = [
        ("campaign", format!("{} ({})", campaign.name, campaign.id)),
        ("opens at block", campaign.opens_at_block.to_string()),
        (
            "closes at block",
            campaign
                .closes_at_block
                .map_or("-".into(), |block| block.to_string()),
        ),
        (
            "fee",
            Some(Vec::from_iter(fees).join(", "))
                .filter(|fees| !fees.is_empty())
                .unwrap_or("none".into()),
        ),
        ("patches are revealed", reveal),
        ("paths to change", campaign.patch.allowed().join(", ")),
        (
            "model",
            format!(
                "{} at {}",
                campaign.model.repository, campaign.model.revision
            ),
        ),
        (
            "GPUs",
            format!("{} {}", hardware.gpu_count, hardware.gpu_names.join(" or ")),
        ),
        ("engine", command.join(" ")),
    ];
    let text = table::render(
        ["TERM", "VALUE"],
        terms.map(|(term, value)| [term.into(), value]),
    );
    let shown = hint::word(dir);
    let text = format!(
        "{text}\nThe baseline is in {shown}. Change it, then run: scrutineer check {shown}"
    );
    let json = json!({
        "dir": dir.to_string_lossy(), "campaign_id": campaign.id, "manifest_hash": campaign.manifest_hash(),
        "baseline_commit": campaign.engine.baseline_commit, "engine_command": command, "manifest": campaign,
    });
    Ok(Output::new(json, text))
}
