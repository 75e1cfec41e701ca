//! `scrutineer checkout`: a campaign's code as a git checkout to work in, and its terms.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use scrutineer_config::{Campaign, CampaignId, Digest, GitCommit};
use scrutineer_evaluator::launch_command;
use serde::Serialize;

use super::destination::{Destination, DestinationChoice, Ground};
use super::origin::Origin;
use super::terms::ChainTime;
use crate::host::errors::CommandError;

pub(crate) struct Options {
    /// The folder to make.
    pub dir: PathBuf,
    pub destination: DestinationChoice,
}

#[derive(Serialize)]
pub(crate) struct Checkout {
    pub dir: String,
    pub campaign_id: CampaignId,
    pub manifest_hash: Digest,
    pub baseline_commit: GitCommit,
    #[serde(flatten)]
    pub ground: Ground,
    pub engine_command: Vec<String>,
    pub manifest: Campaign,
    /// `None` for a campaign from a file.
    #[serde(skip)]
    pub time: Option<ChainTime>,
}

pub(crate) async fn checkout(options: &Options) -> Result<Checkout, CommandError> {
    let dir = &options.dir;
    if dir.exists() && !is_an_empty_folder(dir) {
        return Err(CommandError::bad_input(anyhow!(
            "{} exists, and is not an empty folder; name a new one",
            dir.display()
        )));
    }

    let Destination {
        campaign,
        time,
        source,
        tree,
        ground,
    } = options.destination.find(None).await?;
    source.check_out(dir, tree.as_ref()).await?;
    Origin::new(campaign.id, &options.destination.campaign).write(dir)?;

    Ok(Checkout {
        dir: dir.to_string_lossy().into_owned(),
        campaign_id: campaign.id,
        manifest_hash: campaign.manifest_hash(),
        baseline_commit: campaign.engine.baseline_commit,
        ground,
        engine_command: launch_command(&campaign.engine),
        manifest: campaign,
        time,
    })
}

fn is_an_empty_folder(path: &Path) -> bool {
    path.read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
}
