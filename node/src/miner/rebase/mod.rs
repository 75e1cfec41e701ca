//! `scrutineer rebase`: moves a checkout's work onto the present leader's tree, or onto another
//! campaign.

mod git;
mod moving;
mod unfinished;

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use git::UsersGit;
use moving::{Move, Moved};
use scrutineer_config::{CampaignId, GitCommit};
use scrutineer_evaluator::{BaselineSource, Lineage};
use serde::Serialize;
pub(super) use unfinished::refuse_during_a_rebase;

use super::destination::{DestinationChoice, Ground};
use super::origin::Origin;
use crate::host::errors::{CommandError, Refusal};
use crate::host::hint;

pub(crate) struct Options {
    pub dir: PathBuf,
    /// The commit that the work began from. `None` takes it from the checkout's history.
    pub from: Option<String>,
    pub destination: DestinationChoice,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    UpToDate,
    Moved,
    /// Git's rebase has stopped, and waits for the miner.
    Conflicts,
}

#[derive(Serialize)]
pub(crate) struct Rebased {
    pub ok: bool,
    pub status: Status,
    pub dir: String,
    pub campaign_id: CampaignId,
    /// Whether the checkout remembered another campaign before, or none.
    #[serde(skip)]
    pub has_switched: bool,
    #[serde(flatten)]
    pub ground: Ground,
    #[serde(flatten)]
    pub moved: Moved,
}

pub(crate) async fn rebase(options: &Options) -> Result<Rebased, CommandError> {
    let dir = options.dir.as_path();
    if !dir.join(".git").exists() {
        return Err(CommandError::bad_input(anyhow!(
            "{} is no git checkout; make one with `scrutineer checkout DIR`, and apply your patch \
             there with `git apply --3way`",
            dir.display()
        )));
    }
    let git = UsersGit::open(dir).await?;
    unfinished::refuse_during_any_merge(dir, &git).await?;

    let destination = options.destination.find(Some(dir)).await?;
    if destination.ground.may_be_behind {
        // What this machine remembers may be older than the checkout.
        return Err(anyhow!(
            "no validator says which tree leads, so nothing was moved; try again later, name one \
             with --api, or do without the winners' code with --baseline-only"
        )
        .into());
    }

    let source = &destination.source;
    let from = match &options.from {
        Some(revision) => named_start(&git, revision).await?,
        None => start_in_history(source, dir).await?,
    };
    let onto = source.store_in(dir, destination.tree.as_ref()).await?;

    let mut status = Status::UpToDate;
    let mut moved = Moved::default();
    if from != onto {
        moved = Move { git, from, onto }.run().await?;
        status = if moved.conflicts.is_empty() {
            Status::Moved
        } else {
            Status::Conflicts
        };
    }

    // A linked work tree has no folder of its own to note it in.
    let campaign_id = destination.campaign.id;
    let mut has_switched = false;
    if dir.join(".git").is_dir() {
        has_switched = Origin::campaign_of(dir) != Some(campaign_id);
        Origin::new(campaign_id, &options.destination.campaign).write(dir)?;
    }
    Ok(Rebased {
        ok: status != Status::Conflicts,
        status,
        dir: dir.to_string_lossy().into_owned(),
        campaign_id,
        has_switched,
        ground: destination.ground,
        moved,
    })
}

async fn named_start(git: &UsersGit, revision: &str) -> Result<GitCommit, CommandError> {
    git.commit(revision).await.map_err(|_| {
        CommandError::bad_input(anyhow!(
            "--from {} is no commit of this checkout; `git log` lists them",
            hint::word(revision)
        ))
    })
}

async fn start_in_history(source: &BaselineSource, dir: &Path) -> Result<GitCommit, CommandError> {
    match source.lineage(dir).await? {
        Lineage::ThisBaseline { start } | Lineage::Winners { start, .. } => Ok(start),
        // The first commit of a shallow clone may hold the miner's own work.
        Lineage::Another { start: Some(start) } if Origin::is_in(dir) => Ok(start),
        Lineage::Another { .. } | Lineage::Unknown => {
            let why = "the checkout's history does not show where your work begins; give the last \
                       commit that is not yours with --from COMMIT";
            Err(Refusal::new("start_unknown", why).into())
        }
    }
}
