//! A tree of winners, with the patches that a node's ledger has to make its files from.

use std::collections::BTreeMap;

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_report::Failure;
use scrutineer_weights::{Stack, Tree};

use crate::host::errors::Refusal;
use crate::runner::stacked::{Layer, Merger, TreeFiles};

pub(crate) struct StoredTree {
    pub stack: Stack,
    pub tree: Tree,
    /// Of all the winners, since one in the tree may have been written on one that is not.
    patches: BTreeMap<SubmissionId, Layer>,
}

impl StoredTree {
    pub fn read(ledger: &Reader, stack: Stack, tree: Tree) -> Result<Self, LedgerError> {
        let mut patches = BTreeMap::new();
        for winner in &stack.winners {
            let submission = ledger.find_submission(winner.submission)?;
            let Some(commitment) = submission.and_then(|it| it.commitment) else {
                continue;
            };
            if let Some(patch) = ledger.sound_patch(commitment.patch_hash)? {
                let written_on = commitment.baseline_commit;
                patches.insert(winner.submission, Layer { patch, written_on });
            }
        }
        Ok(Self {
            stack,
            tree,
            patches,
        })
    }

    /// Refuses if the ledger lacks a patch that the tree is made from.
    pub fn require_its_patches(&self, campaign: &Campaign) -> Result<(), Refusal> {
        let named_by = |id| Some(self.patches.get(&id)?.written_on);
        let steps = self
            .stack
            .merges_for(campaign, &self.tree, named_by, |_| false);
        steps.map(drop).map_err(|id| missing_patch(&id.to_string()))
    }

    /// For each layer, oldest first, the tree up to it as one patch to the baseline.
    pub async fn files_by_layer(
        &self,
        campaign: &Campaign,
        merger: &dyn Merger,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        let mut made = TreeFiles::default();
        let mut so_far = Tree::default();
        let mut files = Vec::new();
        for layer in self.tree.layers() {
            so_far = so_far.with(*layer);
            let composing = made.compose(campaign, &self.stack, &so_far, &self.patches, merger);
            files.push(composing.await?);
        }
        Ok(files)
    }
}

pub(super) fn missing_patch(name: &str) -> Refusal {
    let why = format!("this node does not have the patch of {name}; run it on a seat that has");
    Refusal::new("patch_missing", why)
}
