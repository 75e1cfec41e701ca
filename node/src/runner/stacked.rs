//! Makes the files of a tree of winners from their patches, in memory. A miner, an auditor and a
//! release so get the very files that the seats race.

use std::collections::BTreeMap;

use scrutineer_config::{Campaign, GitCommit, SubmissionId};
use scrutineer_report::{Failure, Merge, Merged};
use scrutineer_weights::{Stack, Tree};

/// A submission's patch, and the name of the tree that it was written on.
pub(crate) struct Layer {
    pub patch: Vec<u8>,
    pub written_on: GitCommit,
}

/// The trees that have been made so far, each as one patch to the baseline.
#[derive(Default)]
pub(crate) struct TreeFiles(BTreeMap<Tree, Vec<u8>>);

impl TreeFiles {
    /// `layers` must hold the tree's own, and those of the trees that they were written on.
    pub async fn compose(
        &mut self,
        campaign: &Campaign,
        stack: &Stack,
        tree: &Tree,
        layers: &BTreeMap<SubmissionId, Layer>,
        merger: &dyn Merger,
    ) -> Result<Vec<u8>, Failure> {
        let named_by = |id| Some(layers.get(&id)?.written_on);
        let steps = stack.merges_for(campaign, tree, named_by, |it| self.0.contains_key(it));
        let steps = steps.map_err(|id| {
            Failure::host(format!("the patch of winner {id}, or its base, is unknown"))
        })?;

        for step in steps {
            let merge = Merge {
                patch: &layers[&step.layer].patch,
                base: self.of(&step.base),
                onto: self.of(&step.onto),
            };
            let files = merger.merge(merge).await?.or_unchanged(merge.onto);
            self.0.insert(step.result(), files);
        }
        Ok(self.of(tree).to_vec())
    }

    /// The baseline is never stored, and its patch is empty.
    fn of(&self, tree: &Tree) -> &[u8] {
        self.0.get(tree).map_or(&[], Vec::as_slice)
    }
}

/// Merges on one campaign's baseline: a validator's evaluator does, and so does a miner's source.
#[async_trait::async_trait]
pub(crate) trait Merger: Sync {
    async fn merge(&self, merge: Merge<'_>) -> Result<Merged, Failure>;
}

#[async_trait::async_trait]
impl Merger for scrutineer_evaluator::BaselineSource {
    async fn merge(&self, merge: Merge<'_>) -> Result<Merged, Failure> {
        self.merge(merge).await
    }
}
