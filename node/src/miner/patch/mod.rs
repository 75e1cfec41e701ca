//! Reads a miner's patch, or makes it from a checkout, and puts it through the gates.

mod left_out;
mod lineage;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
pub(super) use left_out::notice as left_out_notice;
use scrutineer_config::Campaign;
use scrutineer_evaluator::{BaselineSource, Evaluator, Settings, Traces, inspect_patch};
use scrutineer_report::{Failure, Inspection};

use crate::host::errors::CommandError;
use crate::host::files::read_patch;

/// The patch that a miner has named.
pub(crate) struct PatchChoice {
    /// A patch file, or a checkout of the baseline with the changes in it.
    pub path: PathBuf,
    /// The files and folders of the checkout that are not meant for the patch.
    pub leave_out: Vec<PathBuf>,
    /// The unpatched source, where neither Docker nor a repository can give it.
    pub baseline: Option<PathBuf>,
}

pub(super) struct Gated {
    pub patch: Vec<u8>,
    /// The files of a checkout that are not in the patch, and that the miner may have meant.
    pub left_out: Vec<String>,
    pub outcome: Result<Inspection, Failure>,
}

/// The patch, read or made, and what the gates say of it.
pub(super) async fn gate(
    choice: &PatchChoice,
    campaign: &Campaign,
    settings: &Settings,
    traces: Traces,
) -> Result<Gated, CommandError> {
    let is_checkout = choice.path.is_dir();
    if let Some(folder) = &choice.baseline
        && (is_checkout || !folder.is_dir())
    {
        let misuse = anyhow!("--baseline takes a folder, and goes with a patch, not a checkout");
        return Err(CommandError::bad_input(misuse));
    }

    if is_checkout {
        gate_checkout(choice, campaign, settings, traces).await
    } else {
        gate_file(choice, campaign, settings, traces).await
    }
}

async fn gate_file(
    choice: &PatchChoice,
    campaign: &Campaign,
    settings: &Settings,
    traces: Traces,
) -> Result<Gated, CommandError> {
    let (patch, _) = read_patch(&choice.path)
        .with_context(|| format!("cannot read {}", choice.path.display()))
        .map_err(CommandError::bad_input)?;

    let outcome = match &choice.baseline {
        Some(folder) => gate_against(folder, &patch, campaign, settings).await,
        None => {
            let source = baseline_source(campaign, settings, None, traces).await?;
            source.gate(campaign, &patch).await
        }
    };
    Ok(Gated {
        patch,
        left_out: Vec::new(),
        outcome,
    })
}

async fn gate_checkout(
    choice: &PatchChoice,
    campaign: &Campaign,
    settings: &Settings,
    traces: Traces,
) -> Result<Gated, CommandError> {
    let checkout = choice.path.as_path();
    let source = baseline_source(campaign, settings, Some(checkout), traces).await?;
    let patch = source.diff(campaign, checkout).await.map_err(|failure| {
        CommandError::bad_input(anyhow!(
            "{} is no checkout of the baseline: {}",
            checkout.display(),
            failure.detail
        ))
    })?;

    lineage::check_history(&source, campaign, checkout).await?;
    lineage::check_winners(campaign, settings, &patch, traces).await?;

    let not_in_patch = source.left_out(checkout, left_out::BY_PRODUCTS).await?;
    let left_out = left_out::possibly_meant(
        &not_in_patch,
        &patch,
        &campaign.engine.source_paths,
        &choice.leave_out,
    );

    let outcome = source.gate(campaign, &patch).await;
    Ok(Gated {
        patch,
        left_out,
        outcome,
    })
}

async fn gate_against(
    folder: &Path,
    patch: &[u8],
    campaign: &Campaign,
    settings: &Settings,
) -> Result<Inspection, Failure> {
    // An installed engine, or an old checkout, lacks the inherited winners. The true baseline is
    // better if it is near.
    if campaign.engine.inherits.is_some()
        && let Ok(source) = baseline_source(campaign, settings, Some(folder), Traces::None).await
    {
        return source.gate(campaign, patch).await;
    }
    inspect_patch(patch, folder, &campaign.patch, &campaign.api.modules).await
}

async fn baseline_source(
    campaign: &Campaign,
    settings: &Settings,
    checkout: Option<&Path>,
    traces: Traces,
) -> anyhow::Result<BaselineSource> {
    let source = Evaluator::new(settings.clone())
        .baseline_source(campaign, checkout, traces)
        .await;
    source.map_err(|failure| {
        anyhow!(
            "cannot get the baseline's source: {}; give a checkout that holds the baseline commit, \
             or a patch and --baseline DIR",
            failure.detail
        )
    })
}
