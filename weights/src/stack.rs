//! Stacked gains: which winners' code is in which tree.
//!
//! Each winner **lies on** an earlier one, or on the baseline. Its **tree** is its own patch on top of
//! all that lie beneath it. A winner that is **evicted** comes out of every tree, and what it had
//! beaten takes its place.

use std::collections::BTreeSet;

use scrutineer_config::{Campaign, Digest, GitCommit, SubmissionId};
use serde::{Deserialize, Serialize};

/// The baseline with these submissions' patches, each merged onto those before it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tree(Vec<SubmissionId>);

impl Tree {
    /// Oldest first.
    pub fn layers(&self) -> &[SubmissionId] {
        &self.0
    }

    /// `None` for the baseline.
    pub fn top(&self) -> Option<SubmissionId> {
        self.0.last().copied()
    }

    pub fn holds(&self, winner: SubmissionId) -> bool {
        self.0.contains(&winner)
    }

    #[must_use]
    pub fn with(&self, layer: SubmissionId) -> Self {
        Self([self.layers(), &[layer]].concat())
    }

    fn without_its_top(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(1)].to_vec())
    }

    /// What a commitment calls it, in place of the baseline's commit. It follows from the chain
    /// alone, so it is not the id of any git commit.
    pub fn name(&self, campaign: &Campaign) -> GitCommit {
        let baseline = campaign.engine.baseline_commit;
        if self.0.is_empty() {
            return baseline;
        }
        let mut text = format!("scrutineer.tree.v1|{baseline}");
        for layer in &self.0 {
            text += &format!("|{layer}");
        }
        GitCommit::abridging(Digest::of(text))
    }
}

/// Where one winner lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackedWinner {
    pub submission: SubmissionId,
    /// As it was when it won. `None` is the baseline.
    pub on: Option<SubmissionId>,
}

/// All that decides a campaign's trees, past and present.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    /// In the order in which they won.
    pub winners: Vec<StackedWinner>,
    /// In the order in which they came out.
    pub evicted: Vec<SubmissionId>,
}

/// One merge on the way to a tree's files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MergeStep {
    /// Its patch is merged,
    pub layer: SubmissionId,
    /// from the tree that it was written on,
    pub base: Tree,
    /// onto this one.
    pub onto: Tree,
}

impl MergeStep {
    pub fn result(&self) -> Tree {
        self.onto.with(self.layer)
    }
}

impl Stack {
    /// As it stood while only so many winners had been evicted.
    #[must_use]
    pub fn after_evictions(&self, count: usize) -> Self {
        let mut earlier = self.clone();
        earlier.evicted.truncate(count);
        earlier
    }

    /// Whether it is one of the winners, in a tree or not.
    pub fn has_won(&self, id: SubmissionId) -> bool {
        self.winners.iter().any(|winner| winner.submission == id)
    }

    /// That of the newest winner that is not evicted.
    pub fn leaders_tree(&self) -> Tree {
        self.tree_of(self.winners.last().map(|winner| winner.submission))
    }

    /// The present tree of this winner. For one that is evicted, it is the tree that took its place.
    /// For `None`, or one that has not won, it is the baseline.
    pub fn tree_of(&self, winner: Option<SubmissionId>) -> Tree {
        let mut layers = Vec::new();
        let mut wanted = winner;
        let mut takes_the_next = false;
        for winner in self.winners.iter().rev() {
            if !takes_the_next && wanted != Some(winner.submission) {
                continue;
            }
            takes_the_next = self.evicted.contains(&winner.submission);
            if !takes_the_next {
                layers.push(winner.submission);
                wanted = winner.on;
            }
        }
        layers.reverse();
        Tree(layers)
    }

    /// The winner that this one lies on now. `None` is the baseline.
    pub fn beneath(&self, winner: SubmissionId) -> Option<SubmissionId> {
        self.tree_of(Some(winner)).without_its_top().top()
    }

    /// Whether it is still some winner's tree, or the baseline.
    pub fn stands(&self, tree: &Tree) -> bool {
        self.tree_of(tree.top()) == *tree
    }

    /// The tree with just these layers, if it ever was a winner's.
    pub fn find_tree(&self, layers: &[SubmissionId]) -> Option<Tree> {
        let top = layers.last().copied();
        let mut trees = (0..=self.evicted.len()).map(|it| self.after_evictions(it).tree_of(top));
        trees.find(|tree| tree.layers() == layers)
    }

    /// The tree that a commitment has named as its base: the baseline, or any winner's tree as it
    /// ever was. Only earlier commitments can be in it.
    pub fn base_of(&self, campaign: &Campaign, id: SubmissionId, name: GitCommit) -> Option<Tree> {
        if name == campaign.engine.baseline_commit {
            return Some(Tree::default());
        }
        for evictions in (0..=self.evicted.len()).rev() {
            let stack = self.after_evictions(evictions);
            let winners = stack.winners.iter().rev();
            let mut trees = winners.map(|winner| stack.tree_of(Some(winner.submission)));
            if let Some(tree) = trees.find(|tree| tree.name(campaign) == name) {
                let is_earlier = tree.layers().iter().all(|layer| *layer < id);
                return is_earlier.then_some(tree);
            }
        }
        None
    }

    /// The merges that make `tree`, in order, from the baseline and the trees that are `known`.
    /// `named_by` gives the base in a layer's commitment. The error is a layer whose base is unknown.
    pub fn merges_for(
        &self,
        campaign: &Campaign,
        tree: &Tree,
        named_by: impl Fn(SubmissionId) -> Option<GitCommit>,
        is_known: impl Fn(&Tree) -> bool,
    ) -> Result<Vec<MergeStep>, SubmissionId> {
        let mut steps = Vec::new();
        let mut planned = BTreeSet::new();
        let mut wanted = vec![tree.clone()];
        while let Some(tree) = wanted.pop() {
            let is_at_hand =
                |tree: &Tree| tree.top().is_none() || planned.contains(tree) || is_known(tree);
            let Some(layer) = tree.top().filter(|_| !is_at_hand(&tree)) else {
                continue;
            };
            let name = named_by(layer).ok_or(layer)?;
            let base = self.base_of(campaign, layer, name).ok_or(layer)?;
            let onto = tree.without_its_top();

            // This ends, since `onto` is shorter than the tree, and `base` has only older layers.
            if is_at_hand(&base) && is_at_hand(&onto) {
                steps.push(MergeStep { layer, base, onto });
                planned.insert(tree);
            } else {
                wanted.extend([tree, base, onto]);
            }
        }
        Ok(steps)
    }
}
