//! Gives the files that each entrant runs. Where gains stack, those are merged from the winners'
//! patches, and the winners' own trees are kept in the ledger.

use std::collections::BTreeMap;

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::submission::Submission;
use scrutineer_report::{Failure, Merge, Merged, Reason};
use scrutineer_weights::{Entrants, Stack, Tree};

use crate::daemon::ports::Fetch;
use crate::daemon::shared::Records;
use crate::daemon::stored_patches;
use crate::runner::Evaluate;

/// One campaign's trees, by the node's own standing at one moment.
pub(super) struct Trees<'a> {
    pub records: &'a Records,
    pub evaluator: &'a dyn Evaluate,
    pub patch_sources: &'a dyn Fetch,
    pub campaign: &'a Campaign,
    pub stack: Stack,
}

impl Trees<'_> {
    /// The tree that its patch was written on.
    pub fn base_of(&self, submission: &Submission) -> Result<Tree, Failure> {
        let name = submission.commitment.as_ref().map(|it| it.baseline_commit);
        let base = name.and_then(|name| self.stack.base_of(self.campaign, submission.id, name));
        match base {
            Some(base) if !self.is_secret(&base).map_err(Failure::host)? => Ok(base),
            // This is public, and the name of the node's own tree would give a sealed win away.
            _ => Err(Failure::new(
                Reason::BaselineMismatch,
                "no tree of that name has led",
            )),
        }
    }

    /// Whether it holds a winner of this seat's that the other seats have not crowned. Anyone can work
    /// out such a tree's name, and could learn a sealed finding by committing on it.
    fn is_secret(&self, tree: &Tree) -> Result<bool, LedgerError> {
        if tree.top().is_none() {
            return Ok(false);
        }
        let Some(panel) = self.records.ledger.panel(self.campaign)? else {
            return Ok(false);
        };
        Ok(tree.layers().iter().any(|id| panel.is_a_secret_winner(*id)))
    }

    /// A tree of winners, as one patch to the baseline. Any failure is the host's.
    pub async fn files_of(&self, tree: &Tree) -> Result<Vec<u8>, Failure> {
        if let Some(files) = self.stored(tree)? {
            return Ok(files);
        }
        let winners = self.winners().map_err(Failure::host)?;
        let named_by = |id| Some(winners.get(&id)?.commitment.as_ref()?.baseline_commit);
        let is_stored = |tree: &Tree| matches!(self.stored(tree), Ok(Some(_)));
        let steps = self
            .stack
            .merges_for(self.campaign, tree, named_by, is_stored);
        let steps = steps.map_err(|id| Failure::host(format!("winner {id} has no known base")))?;

        for step in steps {
            let patch = self.patch_of(step.layer).await?;
            let base = self.required(&step.base)?;
            let onto = self.required(&step.onto)?;
            let merged = self
                .merge(&patch, &base, &onto)
                .await
                .map_err(Failure::host)?;

            let mut update = self.records.update();
            update.tree_files(self.campaign, &step.result(), &merged.or_unchanged(&onto));
            update.commit().map_err(Failure::host)?;
        }
        self.required(tree)
    }

    /// Those of a winner, or of a challenger on its footing in the round.
    pub async fn files_of_an_entrant(
        &self,
        entrants: &Entrants,
        id: SubmissionId,
    ) -> Result<Vec<u8>, Failure> {
        if !self.campaign.emission.stacks {
            return self.patch_of(id).await;
        }
        if entrants.footing_of(id).is_none() {
            return self.files_of(&self.stack.tree_of(Some(id))).await;
        }

        let submission = self.records.ledger.submission(id).map_err(Failure::host)?;
        let patch = self.patch_of(id).await?;
        let base = self.files_of(&self.base_of(&submission)?).await?;
        let onto = self
            .files_of(&self.stack.tree_of(entrants.beneath(id)))
            .await?;
        match self.merge(&patch, &base, &onto).await? {
            Merged::Tree(files) => Ok(files),
            _ => Err(Failure::host(format!("submission {id} no longer merges"))),
        }
    }

    pub async fn merge(&self, patch: &[u8], base: &[u8], onto: &[u8]) -> Result<Merged, Failure> {
        let merge = Merge { patch, base, onto };
        self.evaluator.merge(self.campaign, merge).await
    }

    /// It is fetched again if the ledger lacks it.
    pub async fn patch_of(&self, id: SubmissionId) -> Result<Vec<u8>, Failure> {
        let submission = self.records.ledger.submission(id).map_err(Failure::host)?;
        stored_patches::mended(self.records, self.patch_sources, self.campaign, &submission).await
    }

    fn winners(&self) -> Result<BTreeMap<SubmissionId, Submission>, LedgerError> {
        let ids = self.stack.winners.iter().map(|winner| winner.submission);
        ids.map(|id| Ok((id, self.records.ledger.submission(id)?)))
            .collect()
    }

    fn stored(&self, tree: &Tree) -> Result<Option<Vec<u8>>, Failure> {
        let files = self.records.ledger.tree_files(self.campaign, tree);
        files.map_err(Failure::host)
    }

    fn required(&self, tree: &Tree) -> Result<Vec<u8>, Failure> {
        let files = self.stored(tree)?;
        files.ok_or_else(|| Failure::host("the ledger has lost a tree that was just merged"))
    }
}
