//! The winners' code, where it is public: the leader's tree of a campaign whose gains stack, or a
//! leader's patch that has been revealed.
//!
//! Every patch is checked against its hash, and trees are merged here. Which patches have won is
//! the word of the validators' servers, since the chain gives that only to one who replays the
//! panel. [`leading`] says how many must agree.

mod leading;
mod store;

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use futures::future::{join_all, select_ok};
pub(crate) use leading::Backing;
pub(super) use leading::Leading;
use leading::Witnesses;
use scrutineer_config::{BlockNumber, Campaign, Digest, GitCommit, PatchHash, SubmissionId};
use scrutineer_evaluator::{BaselineSource, Settings, Traces};
use scrutineer_protocol::api::trees::LeadersTree;
use scrutineer_weights::Tree;
use store::Store;
use url::Url;

use super::api::Api;
use crate::runner::stacked::{Layer, TreeFiles};

/// For a miner who is about to have winners' code on its machine.
pub(crate) const UNREVIEWED: &str = "The winners' code was written by strangers, and nobody has \
    reviewed it: a race shows only that it is fast and answers correctly. Outside Docker it can do \
    all that you can, such as read your wallet.";

/// A patch that is yet to be committed comes after every winner.
const NOT_YET_COMMITTED: SubmissionId = SubmissionId {
    block: BlockNumber(u64::MAX),
    event: u32::MAX,
};

pub(super) struct Winners<'a> {
    campaign: &'a Campaign,
    servers: Vec<Api>,
    store: Store,
    /// `None` where gains do not stack, or no validator has ever said which tree leads.
    pub leading: Option<Leading>,
}

/// What a challenger races against.
pub(super) struct LeadersCode {
    pub submission: SubmissionId,
    /// As one patch to the baseline.
    pub files: Vec<u8>,
}

impl<'a> Winners<'a> {
    /// Asks `api`, or else the campaign's validators, which tree leads.
    pub async fn find(
        campaign: &'a Campaign,
        api: Option<&Url>,
        settings: &Settings,
        traces: Traces,
    ) -> anyhow::Result<Self> {
        let mut winners = Self {
            campaign,
            servers: Vec::new(),
            store: Store::new(settings, traces),
            leading: None,
        };
        let stacks = campaign.emission.stacks;
        if stacks || campaign.intake.reveal_after_s.is_some() {
            winners.servers = Api::all(api, Some(campaign))?;
        }
        if stacks {
            let witnesses = match api {
                Some(_) => Witnesses::named(),
                None => Witnesses::listed_in(campaign),
            };
            winners.leading = winners.ask(&witnesses).await;
        }
        Ok(winners)
    }

    async fn ask(&self, witnesses: &Witnesses) -> Option<Leading> {
        let campaign = self.campaign;
        let questions = self.servers.iter().map(|api| api.leaders_tree(campaign.id));
        let mut answers = Vec::new();
        for answer in join_all(questions).await {
            if let Err(error) = &answer {
                tracing::debug!("cannot read the leader's tree: {error:#}");
            }
            answers.push(answer.ok());
        }
        self.weigh(&answers, witnesses)
    }

    fn weigh(&self, answers: &[Option<LeadersTree>], witnesses: &Witnesses) -> Option<Leading> {
        let campaign = self.campaign;
        let leading = match Leading::among(campaign, answers, witnesses) {
            Some(leading) => leading,
            None => Leading::remembered(campaign, self.store.answer(campaign.id)?)?,
        };
        // What may be a lie must not come back later as something that is known.
        if leading.backing == Backing::Agreed {
            self.store.keep_answer(campaign.id, leading.answer());
        }
        if let Some(doubt) = leading.backing.doubt() {
            tracing::warn!("{doubt}");
        }
        Some(leading)
    }

    /// Whether a validator has answered just now.
    pub fn is_up_to_date(&self) -> bool {
        let leading = self.leading.as_ref();
        leading.is_some_and(|leading| leading.backing != Backing::Remembered)
    }

    /// The baseline, or any tree that is known to have led.
    pub fn tree_named(&self, name: GitCommit) -> Option<Tree> {
        if name == self.campaign.engine.baseline_commit {
            return Some(Tree::default());
        }
        let stack = &self.leading.as_ref()?.stack;
        stack.base_of(self.campaign, NOT_YET_COMMITTED, name)
    }

    /// Whether the tree is known, and no lying server can have made it up.
    pub fn confirms(&self, name: GitCommit) -> bool {
        let leading = self.leading.as_ref();
        let may_be_a_lie = leading.is_some_and(|leading| leading.backing == Backing::Unconfirmed);
        let tree = self.tree_named(name);
        tree.is_some_and(|tree| tree.top().is_none() || !may_be_a_lie)
    }

    /// As one patch to the baseline, which is empty for the baseline itself.
    pub async fn files_of(&self, tree: &Tree, source: &BaselineSource) -> anyhow::Result<Vec<u8>> {
        let Some(leading) = self.leading.as_ref().filter(|_| tree.top().is_some()) else {
            return Ok(Vec::new());
        };
        let campaign = self.campaign;
        let recipe = leading.recipe_for(campaign, tree)?;
        let key = Digest::of(format!("{} {recipe:?}", campaign.engine.baseline_commit));
        if let Some(files) = self.store.tree(key) {
            return Ok(files);
        }

        let mut layers = BTreeMap::new();
        for ingredient in &recipe {
            let id = ingredient.step.layer;
            let patch = self.patch(ingredient.patch_hash).await;
            let layer = Layer {
                patch: patch.with_context(|| format!("cannot get the patch of winner {id}"))?,
                written_on: ingredient.written_on,
            };
            layers.insert(id, layer);
        }

        let mut trees = TreeFiles::default();
        let composing = trees.compose(campaign, &leading.stack, tree, &layers, source);
        let files = Box::pin(composing).await?;
        self.store.keep_tree(key, &files);
        Ok(files)
    }

    /// Where gains do not stack. `None` if nobody leads, or its patch is still private.
    pub async fn revealed_leader(&self) -> Option<LeadersCode> {
        let questions = self.servers.iter().map(|api| api.leader(self.campaign.id));
        let answers = join_all(questions).await;
        let leaders = answers.into_iter().filter_map(Result::ok).flatten();
        let leader = leaders.max_by(|one, other| one.score().total_cmp(&other.score()))?;
        Some(LeadersCode {
            submission: leader.submission_id,
            files: self.patch(leader.patch_hash?).await.ok()?,
        })
    }

    /// From the cache, or else from the first server that gives the right bytes.
    async fn patch(&self, hash: PatchHash) -> anyhow::Result<Vec<u8>> {
        if let Some(patch) = self.store.patch(hash) {
            return Ok(patch);
        }
        if self.servers.is_empty() {
            return Err(anyhow!("the campaign lists no server to ask; see --api"));
        }

        let servers = self.servers.iter();
        let downloads = servers.map(|api| Box::pin(api.public_patch(self.campaign.id, hash)));
        let (patch, _) = select_ok(downloads).await?;
        self.store.keep_patch(&patch);
        Ok(patch)
    }
}

#[cfg(test)]
mod tests {
    use super::leading::tests::{answer, campaign};
    use super::*;

    #[test]
    fn a_tree_that_no_seat_backs_is_neither_confirmed_nor_remembered() {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings::new(dir.path().into(), dir.path().into());
        let campaign = campaign();
        let mut winners = Winners {
            campaign: &campaign,
            servers: Vec::new(),
            store: Store::new(&settings, Traces::Cached),
            leading: None,
        };
        let name = answer(2).unwrap().name;

        // One run after another. Only the first server is a seat.
        for (answers, is_confirmed) in [
            ([None, answer(2)], false),
            ([None, None], false),
            ([answer(2), None], true),
            ([None, None], true),
        ] {
            winners.leading = winners.weigh(&answers, &Witnesses::named());
            assert_eq!(winners.confirms(name), is_confirmed, "{answers:?}");
            assert!(winners.confirms(campaign.engine.baseline_commit));
        }
    }
}
