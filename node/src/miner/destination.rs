//! The code on which `checkout` and `rebase` put a miner's work: the leader's tree where gains
//! stack, and otherwise the campaign's baseline.

use std::path::Path;

use anyhow::anyhow;
use scrutineer_config::{Campaign, GitCommit};
use scrutineer_evaluator::{BaselineSource, Evaluator, Traces, WinnersTree};
use scrutineer_protocol::api::trees::TreeWinner;
use scrutineer_report::Failure;
use serde::Serialize;
use url::Url;

use super::cache;
use super::installed::InstalledEngine;
use super::terms::{CampaignChoice, ChainTime};
use super::winners::{Backing, Leading, Winners};
use crate::host::errors::CommandError;

pub(crate) struct DestinationChoice {
    pub campaign: CampaignChoice,
    pub installed: Option<InstalledEngine>,
    /// Leave the winners' code out, even where gains stack.
    pub baseline_only: bool,
    /// A validator's server. `None` means those that the campaign lists.
    pub api: Option<Url>,
}

pub(super) struct Destination {
    pub campaign: Campaign,
    /// `None` for a campaign from a file.
    pub time: Option<ChainTime>,
    pub source: BaselineSource,
    /// `None` for the baseline.
    pub tree: Option<WinnersTree>,
    pub ground: Ground,
}

/// What a miner is told of the code beneath its work.
#[derive(Serialize)]
pub(crate) struct Ground {
    /// The name that a commitment gives it.
    pub base: GitCommit,
    /// Those whose code it holds, oldest first.
    pub winners: Vec<TreeWinner>,
    /// `None` if no validator was asked, or none has ever answered.
    pub backing: Option<Backing>,
    /// Whether it may not be the leader's tree, which was wanted, since no validator answers.
    pub may_be_behind: bool,
}

impl DestinationChoice {
    /// `checkout` may hold the baseline's source already.
    pub(super) async fn find(&self, checkout: Option<&Path>) -> Result<Destination, CommandError> {
        let (campaign, time) = self.campaign.load_with_time().await?;
        let settings = cache::settings()?;
        cache::make_private(&settings);
        if let Some(installed) = &self.installed {
            // Only for the baseline's source, which this leaves in the cache.
            installed.find(&settings, &campaign).await?;
        }
        let source = Evaluator::new(settings.clone())
            .baseline_source(&campaign, checkout, Traces::Cached)
            .await
            .map_err(|failure| no_source(&campaign, &failure))?;

        let mut tree = None;
        let mut ground = Ground {
            base: campaign.engine.baseline_commit,
            winners: Vec::new(),
            backing: None,
            may_be_behind: false,
        };
        if campaign.emission.stacks && !self.baseline_only {
            let api = self.api.as_ref();
            let winners = Winners::find(&campaign, api, &settings, Traces::Cached).await?;
            ground.may_be_behind = !winners.is_up_to_date();
            if let Some(leading) = &winners.leading {
                tree = leaders_tree(&winners, leading, &source).await?;
                ground.base = leading.name();
                ground.winners = leading.layers();
                ground.backing = Some(leading.backing);
            }
        }
        Ok(Destination {
            campaign,
            time,
            source,
            tree,
            ground,
        })
    }
}

/// `None` while nobody leads.
async fn leaders_tree(
    winners: &Winners<'_>,
    leading: &Leading,
    source: &BaselineSource,
) -> anyhow::Result<Option<WinnersTree>> {
    let tree = leading.stack.leaders_tree();
    if tree.top().is_none() {
        return Ok(None);
    }
    let files = winners.files_of(&tree, source).await.map_err(|error| {
        anyhow!(
            "cannot make the leader's tree: {error:#}. Try again later, name another validator \
             with --api, or do without the winners' code with --baseline-only"
        )
    })?;
    Ok(Some(WinnersTree {
        name: leading.name(),
        files,
        message: commit_message(leading),
    }))
}

fn commit_message(leading: &Leading) -> String {
    let mut message = format!(
        "The leader's tree {}\n\nNobody has reviewed this code. It merges these winners:\n\n",
        leading.name()
    );
    for winner in leading.layers() {
        message += &format!(
            "{} by {}, {}\n",
            winner.submission_id, winner.hotkey, winner.patch_hash
        );
    }
    message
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
