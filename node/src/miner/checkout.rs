//! `scrutineer checkout`: a campaign's baseline as a git checkout to work in, and its terms.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use scrutineer_config::{Campaign, CampaignId, Digest, GitCommit};
use scrutineer_evaluator::{Evaluator, Traces, launch_command};
use scrutineer_report::Failure;
use serde::Serialize;

use super::cache;
use super::installed::InstalledEngine;
use super::origin::Origin;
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
        .await
        .map_err(|failure| no_source(&campaign, &failure))?;
    source.check_out(dir).await?;
    Origin::new(campaign.id, &options.campaign).write(dir)?;

    Ok(Checkout {
        dir: dir.to_string_lossy().into_owned(),
        campaign_id: campaign.id,
        manifest_hash: campaign.manifest_hash(),
        baseline_commit: campaign.engine.baseline_commit,
        engine_command: launch_command(&campaign.engine),
        manifest: campaign,
    })
}

fn no_source(campaign: &Campaign, failure: &Failure) -> anyhow::Error {
    let advice = match campaign.engine.repository {
        Some(_) => "",
        None => {
            "; the campaign names no repository, so its source lies in its image: run this where \
             Docker works, or add --no-docker where that engine is installed"
        }
    };
    anyhow!(
        "cannot get the baseline's source: {}{advice}",
        failure.detail
    )
}

fn is_an_empty_folder(path: &Path) -> bool {
    path.read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
}
