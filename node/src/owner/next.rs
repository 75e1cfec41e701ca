//! `scrutineer campaign next`: a campaign's successor, whose baseline includes its winner's patch.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::Args;
use scrutineer_config::{BlockNumber, Campaign, Digest, NodeFile};
use scrutineer_evaluator::{Evaluator, Traces};
use scrutineer_ledger::Ledger;
use scrutineer_protocol::pay::Lineage;
use serde_json::json;

use super::draft::{Draft, refuse_to_replace};
use super::init::new_id;
use crate::host::files::node_file;
use crate::host::errors::{CommandError, Refusal};
use crate::cli::{Output, inspect};
use crate::host::hint;
use crate::runner::workbench;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The manifest of the campaign that is to be succeeded
    file: PathBuf,
    /// The new manifest, in the same folder
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The file of a node that ran the campaign. It may be running
    #[arg(long, value_name = "FILE", required_unless_present = "patch")]
    config: Option<PathBuf>,
    /// The patch to include [default: the leader's, from the node's ledger]
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// For people [default: the old name, with a number]
    #[arg(long)]
    name: Option<String>,
    /// Replace the new manifest if it exists
    #[arg(long)]
    force: bool,
}

pub(in crate::cli) async fn next(arguments: &Arguments) -> Result<Output, CommandError> {
    let old = Campaign::load(&arguments.file).map_err(CommandError::bad_input)?;
    let [file, out] =
        [&arguments.file, &arguments.out].map(|path| std::path::absolute(path).unwrap_or_default());
    let folder_of = |path: &Path| path.parent().and_then(|folder| folder.canonicalize().ok());
    if folder_of(&file) != folder_of(&out) || file.file_name() == out.file_name() {
        return Err(CommandError::bad_input(anyhow!(
            "--out must be another file in the manifest's folder, whose files it shares"
        )));
    }
    refuse_to_replace(&out, arguments.force)?;
    let (patch, warning) = match (&arguments.patch, node_file(arguments.config.as_deref())?) {
        (Some(path), _) => {
            let read =
                inspect::read(path).with_context(|| format!("cannot read {}", path.display()));
            (read.map_err(CommandError::bad_input)?.0, None)
        }
        (None, node) => winner(&node.context("give --config or --patch")?, &old)?,
    };

    let evaluator = Evaluator::new(workbench::settings(arguments.config.as_deref(), "prepare")?);
    let source = evaluator
        .baseline_source(&old, None, Traces::Cached)
        .await?;
    source.gate(&old, &patch).await.map_err(Refusal::from)?;
    let (commit, hash) = (source.commit_with(&patch).await?, Digest::of(&patch));
    let patch_file = format!("winner-{:.12}.diff", hash.hex());
    scrutineer_config::durable::write(&old.resolve(&patch_file), &patch)
        .context("cannot write the winner's patch")?;

    let generation = 2 + old
        .engine
        .inherits
        .as_ref()
        .map_or(0, |inherits| inherits.patches.len());
    let stem = old
        .name
        .strip_suffix(&format!(", part {}", generation - 1))
        .unwrap_or(&old.name);
    let mut draft = Draft::load(&file)?;
    // A calibration is of one baseline, so what marks it as measured goes.
    draft.set_all(json!({
        "id": new_id(), "name": arguments.name.clone().unwrap_or(format!("{stem}, part {generation}")),
        "opens_at_block": old.closes_at_block.unwrap_or(old.opens_at_block), "closes_at_block": null, "pays_until_block": null,
        "fees": null, "engine.baseline_commit": commit, "engine.inherits.origin_commit": old.engine.origin_commit(),
        "calibration.seconds_per_start": null, "calibration.false_disqualification_rate": null,
    }))?;
    draft.push(
        "engine.inherits.patches",
        json!({"file": patch_file, "hash": hash, "campaign": old.id}),
    )?;
    if let Some(fee) = old.fees.last() {
        draft.push(
            "fees",
            json!({"from_block": 0, "amount_tao": fee.amount, "recipient": fee.recipient}),
        )?;
    }
    let new = draft.save(&out)?;

    let (shown, config) = (
        hint::word(&arguments.out),
        hint::config_flag(arguments.config.as_deref()),
    );
    let steps = [
        format!(
            "Read {patch_file}. Every later patch is timed against it, and publishing the campaign publishes it."
        ),
        format!("scrutineer campaign calibrate {shown}"),
        format!("scrutineer campaign schedule {shown}{config} --open"),
    ];
    let mut text = format!(
        "Wrote {shown}, campaign {}. Next:\n- {}",
        new.id,
        steps.join("\n- ")
    );
    text.extend(
        warning
            .iter()
            .map(|warning| format!("\nWarning: {warning}.")),
    );
    let json = json!({
        "file": arguments.out.to_string_lossy(), "campaign_id": new.id, "baseline_commit": commit, "patch_hash": hash,
        "patch_file": patch_file, "warnings": warning.as_slice(), "next_steps": steps,
    });
    Ok(Output::new(json, text))
}

/// Closes each campaign that `successor` succeeds by its opening, and returns a line for each. `next` has put their
/// manifests in one folder.
pub(super) fn close_parent_files(
    successor: &Campaign,
    file: &Path,
) -> Result<String, CommandError> {
    let mut report = String::new();
    if successor.engine.inherits.is_none() {
        return Ok(report);
    }

    let file = std::path::absolute(file)?;
    let folder = file.parent().context("the manifest is in no folder")?;
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        // Opening anything else, such as a pipe, could wait for ever.
        if !path.is_file() {
            continue;
        }
        let Ok(parent) = Campaign::load(&path) else {
            continue;
        };
        if Lineage::between(&parent, successor).is_some_and(Lineage::leaves_the_parent_open) {
            let mut draft = Draft::load(&path)?;
            draft.set("closes_at_block", successor.opens_at_block)?;
            draft.save(&path)?;
            let name = hint::word(entry.file_name());
            report += &format!("\nIts parent, {name}, now closes at that block. Publish both.");
        }
    }
    Ok(report)
}

/// The leader's patch, and why it may not be the last winner's.
fn winner(
    node: &NodeFile,
    campaign: &Campaign,
) -> Result<(Vec<u8>, Option<&'static str>), CommandError> {
    let ledger = Ledger::open_read_only(&node.data_dir)?;
    if ledger
        .campaign(campaign.id)?
        .is_none_or(|ran| ran.manifest_hash() != campaign.manifest_hash())
    {
        return Err(CommandError::bad_input(anyhow!(
            "this node has not run a campaign with that manifest's id and terms"
        )));
    }
    let swaps = ledger.swaps()?;
    // A ban that is only scheduled counts too: the patch would outlast it.
    let leader = ledger.leader(campaign.id)?.filter(|leader| {
        swaps
            .ban_on_author(
                campaign,
                leader.hotkey,
                leader.submission,
                BlockNumber(u64::MAX),
            )
            .is_none()
    });
    let leader = leader.ok_or_else(|| {
        Refusal::new(
            "no_leader",
            "nobody leads, or the leader is banned; see --patch",
        )
    })?;
    let is_over = campaign.is_closed_at(ledger.cursor()?.unwrap_or_default())
        && ledger
            .open_submissions()?
            .iter()
            .all(|open| open.campaign != campaign.id)
        && !ledger
            .newest_rounds(campaign.id, 1)?
            .iter()
            .any(|round| round.is_running());
    let warning = (!is_over).then_some(
        "the campaign is open or has submissions waiting, so its leader may still change",
    );
    Ok((
        ledger.patch(&ledger.submission(leader.submission)?)?,
        warning,
    ))
}
