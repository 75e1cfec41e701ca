//! `scrutineer checkout`: a campaign's baseline as a git checkout to work in, and its terms.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use scrutineer_config::{Campaign, CampaignId, Digest, GitCommit};
use scrutineer_evaluator::{Evaluator, Traces, launch_command};
use serde::Serialize;

use super::cache;
use super::installed::InstalledEngine;
use super::terms::CampaignChoice;
use crate::host::errors::CommandError;

pub(crate) struct Options {
    /// The folder to make.
    pub dir: PathBuf,
    pub campaign: CampaignChoice,
    pub installed: Option<InstalledEngine>,
}

#[derive(Serialize)]
pub(crate) struct Checkout {
    pub dir: String,
    pub campaign_id: CampaignId,
    pub manifest_hash: Digest,
    pub baseline_commit: GitCommit,
    pub engine_command: Vec<String>,
    pub manifest: Campaign,
}

pub(crate) async fn checkout(options: &Options) -> Result<Checkout, CommandError> {
    let dir = &options.dir;
    if dir.exists() && !is_an_empty_folder(dir) {
        return Err(CommandError::bad_input(anyhow!(
            "{} exists, and is not an empty folder",
            dir.display()
        )));
    }

    let campaign = options.campaign.load().await?;
    let settings = cache::settings()?;
    cache::make_private(&settings);
    if let Some(installed) = &options.installed {
        // Only for the baseline's source, which this leaves in the cache.
        installed.find(&settings, &campaign).await?;
    }

    let evaluator = Evaluator::new(settings);
    let source = evaluator
        .baseline_source(&campaign, None, Traces::Cached)
        .await?;
    source.check_out(dir).await?;

    Ok(Checkout {
        dir: dir.to_string_lossy().into_owned(),
        campaign_id: campaign.id,
        manifest_hash: campaign.manifest_hash(),
        baseline_commit: campaign.engine.baseline_commit,
        engine_command: launch_command(&campaign.engine),
        manifest: campaign,
    })
}

fn is_an_empty_folder(path: &Path) -> bool {
    path.read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
}
