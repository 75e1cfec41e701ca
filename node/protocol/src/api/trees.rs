//! The leader's tree of a campaign whose gains stack, with all that it takes to make its files.

use scrutineer_config::{Campaign, GitCommit, Hotkey, PatchHash, SubmissionId};
use scrutineer_weights::{Stack, StackedWinner};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The code that leads a campaign: its baseline, with these winners' patches merged onto it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LeadersTree {
    /// What a commitment gives as its baseline commit, if its patch is written on this tree.
    #[schema(value_type = String)]
    pub name: GitCommit,
    /// The winners whose code it holds, oldest first.
    #[schema(value_type = Vec<String>)]
    pub layers: Vec<SubmissionId>,
    /// Every winner that the panel has crowned, oldest first. Those in no tree any more are here too,
    /// since a later patch may have been written on them.
    pub winners: Vec<TreeWinner>,
    /// The winners that have been taken out of every tree, in that order.
    #[schema(value_type = Vec<String>)]
    pub evicted: Vec<SubmissionId>,
}

/// One winner of a campaign whose gains stack.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TreeWinner {
    /// Its submission's id.
    #[schema(value_type = String)]
    pub submission_id: SubmissionId,
    /// The hotkey that committed it.
    #[schema(value_type = String)]
    pub hotkey: Hotkey,
    /// The hash of its patch, which is public.
    #[schema(value_type = String)]
    pub patch_hash: PatchHash,
    /// The name of the tree that its patch was written on. It is null on a validator that joined
    /// after its commitment.
    #[schema(value_type = Option<String>)]
    pub written_on: Option<GitCommit>,
    /// The winner on whose tree it has won, or null for the baseline.
    #[schema(value_type = Option<String>)]
    pub on: Option<SubmissionId>,
}

impl LeadersTree {
    pub fn new(campaign: &Campaign, winners: Vec<TreeWinner>, evicted: Vec<SubmissionId>) -> Self {
        let tree = stack_of(&winners, &evicted).leaders_tree();
        Self {
            name: tree.name(campaign),
            layers: tree.layers().to_vec(),
            winners,
            evicted,
        }
    }

    pub fn stack(&self) -> Stack {
        stack_of(&self.winners, &self.evicted)
    }
}

fn stack_of(winners: &[TreeWinner], evicted: &[SubmissionId]) -> Stack {
    let winners = winners.iter().map(|winner| StackedWinner {
        submission: winner.submission_id,
        on: winner.on,
    });
    Stack {
        winners: winners.collect(),
        evicted: evicted.to_vec(),
    }
}
