//! Fetches, gates and builds what an audit runs. No patch runs here on the evaluator's word that it
//! passed the gates.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use scrutineer_chain::Commitment;
use scrutineer_config::{Campaign, Hotkey, SubmissionId};
use scrutineer_protocol::evidence::{AuditedTrees, AuditedVerdict};
use scrutineer_report::{Blame, Failure, Merge, Merged, Reason};
use scrutineer_weights::{Stack, Tree};

use crate::daemon::ports::Fetch;
use crate::daemon::shared::Records;
use crate::runner::Evaluate;
use crate::runner::comparison::Patch;
use crate::runner::stacked::{Layer, Merger, TreeFiles};

pub(super) struct AuditedFiles<'a> {
    pub records: &'a Records,
    pub evaluator: &'a dyn Evaluate,
    pub patch_sources: &'a dyn Fetch,
    pub campaign: &'a Campaign,
    pub verdict: &'a AuditedVerdict,
}

pub(super) enum Built {
    /// The files of each, as one patch to the baseline.
    Entrants(BTreeMap<SubmissionId, Patch>),
    /// The audited patch cannot have run as the evaluator says.
    Refused(Failure),
}

/// The winners' patches and trees that an audit has needed so far.
#[derive(Default)]
struct Winners {
    patches: BTreeMap<SubmissionId, Layer>,
    files: TreeFiles,
}

impl AuditedFiles<'_> {
    /// An error says nothing of the verdict.
    pub async fn build(&self) -> anyhow::Result<Built> {
        match &self.verdict.trees {
            Some(trees) => self.build_trees(trees).await,
            None => self.build_patches().await,
        }
    }

    async fn build_patches(&self) -> anyhow::Result<Built> {
        let audited = self.verdict.submission;
        let mut patches = BTreeMap::new();
        for id in std::iter::once(audited).chain(self.verdict.entrants().leader) {
            let patch = self.fetch(id).await?.patch;
            let merge = Merge {
                patch: &patch,
                base: &[],
                onto: &[],
            };
            match self.merge_and_build(merge).await {
                Ok(files) => patches.insert(id, files),
                Err(failure) if id == audited => return refused(failure),
                Err(failure) => return Err(failure.into()),
            };
        }
        Ok(Built::Entrants(patches))
    }

    /// The winners' trees are built first, so that a later failure is the audited patch's own.
    async fn build_trees(&self, trees: &AuditedTrees) -> anyhow::Result<Built> {
        let stack = &trees.stack;
        let mut winners = Winners::default();
        let mut patches = BTreeMap::new();
        if let Some(leader) = self.verdict.entrants().leader {
            let tree = stack.tree_of(Some(leader));
            let files = self.files_of(&mut winners, stack, &tree).await?;
            self.evaluator.build(self.campaign, Some(&files)).await?;
            patches.insert(leader, Patch(files));
        }
        let onto = self.files_of(&mut winners, stack, &trees.beneath()).await?;
        if !onto.is_empty() {
            self.evaluator.build(self.campaign, Some(&onto)).await?;
        }

        let audited = self.verdict.submission;
        let own = self.fetch(audited).await?;
        let Some(base) = stack.base_of(self.campaign, audited, own.written_on) else {
            let detail = "no tree of that name had led";
            return refused(Failure::new(Reason::BaselineMismatch, detail));
        };
        let base = self.files_of(&mut winners, stack, &base).await?;

        let merge = Merge {
            patch: &own.patch,
            base: &base,
            onto: &onto,
        };
        match self.merge_and_build(merge).await {
            Ok(files) => patches.insert(audited, files),
            Err(failure) => return refused(failure),
        };
        Ok(Built::Entrants(patches))
    }

    async fn files_of(
        &self,
        winners: &mut Winners,
        stack: &Stack,
        tree: &Tree,
    ) -> anyhow::Result<Vec<u8>> {
        // Only a layer's own commitment says which other trees it needs.
        while let Some(id) = first_missing(self.campaign, stack, tree, &winners.patches) {
            anyhow::ensure!(
                !winners.patches.contains_key(&id),
                "winner {id} was written on no tree that had led"
            );
            winners.patches.insert(id, self.fetch(id).await?);
        }

        let Winners { patches, files } = winners;
        let composed = files.compose(self.campaign, stack, tree, patches, self);
        composed.await.context("a winner's tree cannot be made")
    }

    async fn merge_and_build(&self, merge: Merge<'_>) -> Result<Patch, Failure> {
        let files = match self.merge(merge).await? {
            Merged::Tree(files) => files,
            Merged::AddsNothing => return Err(Failure::new(Reason::AddsNothing, "")),
            Merged::Conflict(why) => return Err(Failure::new(Reason::PatchDoesNotApply, why)),
        };
        self.evaluator.build(self.campaign, Some(&files)).await?;
        Ok(Patch(files))
    }

    /// From a validator that has stored it, or else from the miner's URL.
    async fn fetch(&self, id: SubmissionId) -> anyhow::Result<Layer> {
        let campaign = self.campaign;
        let (miner, commitment) = self.commitment_of(id)?;
        let hash = commitment.patch_hash;

        let patch = match self.patch_sources.ask_peers(campaign, miner, hash).await {
            Ok(patch) => patch,
            Err(refusal) => {
                let url = &commitment.retrieval_url;
                let fetched = self.patch_sources.fetch(campaign, miner, url, hash).await;
                fetched.with_context(|| format!("{}; and at its URL", refusal.detail))?
            }
        };
        Ok(Layer {
            patch,
            written_on: commitment.baseline_commit,
        })
    }

    /// With its miner.
    fn commitment_of(&self, id: SubmissionId) -> anyhow::Result<(Hotkey, Commitment)> {
        let log = self.records.load_log(self.verdict.evaluator)?;
        let submission = log.known_submission(id)?;
        let commitment = submission.commitment;
        let commitment = commitment.ok_or_else(|| anyhow!("submission {id} has no commitment"))?;
        Ok((submission.hotkey, commitment))
    }
}

/// Each patch is first gated on the tree that it was written on.
#[async_trait::async_trait]
impl Merger for AuditedFiles<'_> {
    async fn merge(&self, merge: Merge<'_>) -> Result<Merged, Failure> {
        let evaluator = self.evaluator;
        evaluator
            .gate_on(self.campaign, merge.base, merge.patch)
            .await?;
        if !self.campaign.emission.stacks {
            return Ok(Merged::Tree(merge.patch.to_vec()));
        }
        evaluator.merge(self.campaign, merge).await
    }
}

/// A winner that `tree` is made from, and whose patch or base is not known.
fn first_missing(
    campaign: &Campaign,
    stack: &Stack,
    tree: &Tree,
    patches: &BTreeMap<SubmissionId, Layer>,
) -> Option<SubmissionId> {
    let named_by = |id| Some(patches.get(&id)?.written_on);
    stack.merges_for(campaign, tree, named_by, |_| false).err()
}

/// For a failure of the audited patch.
fn refused(failure: Failure) -> anyhow::Result<Built> {
    match failure.reason.blame() {
        Blame::Miner => Ok(Built::Refused(failure)),
        Blame::Host | Blame::Unclear => Err(failure.into()),
    }
}
