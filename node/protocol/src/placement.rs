//! Where gains stack: on which tree a challenger races next.
//!
//! It is merged onto the leader's tree. If it does not merge, or does not win so, it races as it was
//! written. All that is worked out again whenever the leader's tree changes.

use std::collections::BTreeMap;

use scrutineer_config::{PatchHash, SubmissionId};
use scrutineer_report::{Failure, Reason};
use scrutineer_weights::{Footing, Tree};
use serde::{Deserialize, Serialize};

use crate::standing::Standing;
use crate::submission::Submission;

/// What a challenger's build has made of it, for one tree of the leader's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    leaders_tree: Tree,
    /// How many setbacks the submission had had.
    setbacks: usize,
    /// Merged onto this tree, it has raced and not won.
    has_lost_merged: bool,
    /// The hash of the files that were built last, by which their image and their logs go.
    pub built: Option<PatchHash>,
    pub outcome: Placed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placed {
    Races(Footing),
    /// It is rejected for this, once the leader's tree is the panel's.
    Refused(Failure),
}

/// Files that a challenger has been merged into. Logs that they print may quote any of their code.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Build {
    /// Their hash, by which the logs of their build go.
    pub files: PatchHash,
    /// The tree beneath the challenger.
    pub onto: Tree,
}

/// The footings that are left for a challenger on the leader's present tree.
pub struct Options {
    /// In the order in which to try them.
    pub footings: Vec<Footing>,
    /// Its refusal, should none of them even merge.
    pub last_resort: Failure,
    leaders_tree: Tree,
    setbacks: usize,
    has_lost_merged: bool,
}

impl Options {
    /// `base` is the tree that its patch was written on, and `last` its placement so far.
    pub fn of(
        submission: &Submission,
        base: &Tree,
        standing: &Standing,
        last: Option<&Placement>,
    ) -> Self {
        let stack = standing.stack();
        let leaders_tree = stack.leaders_tree();

        // What a round has found on another tree says nothing of this one.
        let last = last.filter(|last| last.leaders_tree == leaders_tree);
        let news = last.map(|last| Vec::from_iter(submission.setbacks().skip(last.setbacks)));
        let news = news.unwrap_or_default();
        let told = |reason| news.iter().copied().find(|it| it.reason == reason);
        let has_lost_merged =
            last.is_some_and(|last| last.has_lost_merged) || told(Reason::MergeFailed).is_some();

        let mut footings = Vec::new();
        if *base == leaders_tree {
            footings.push(Footing::OnTheLeader);
        } else if told(Reason::NeedsRebase).is_none() {
            footings.extend((!has_lost_merged).then_some(Footing::Merged));
            // As it was written, it would bring an evicted winner's code back.
            footings.extend(
                stack
                    .stands(base)
                    .then(|| as_written(base, &leaders_tree, standing)),
            );
        }

        let is_evicted = "a winner in the tree that it was written on has been evicted";
        let last_resort = told(Reason::NeedsRebase).cloned();
        Self {
            footings,
            last_resort: last_resort.unwrap_or(Failure::new(Reason::NeedsRebase, is_evicted)),
            leaders_tree,
            setbacks: submission.setbacks().count(),
            has_lost_merged,
        }
    }

    /// The tree that a patch from `base` is merged onto.
    pub fn onto<'a>(&'a self, footing: Footing, base: &'a Tree) -> &'a Tree {
        match footing {
            Footing::OnTheLeader | Footing::Merged => &self.leaders_tree,
            Footing::AsWritten { .. } => base,
        }
    }

    pub fn placement(&self, outcome: Placed, built: Option<PatchHash>) -> Placement {
        Placement {
            leaders_tree: self.leaders_tree.clone(),
            setbacks: self.setbacks,
            has_lost_merged: self.has_lost_merged,
            built,
            outcome,
        }
    }
}

fn as_written(base: &Tree, leaders_tree: &Tree, standing: &Standing) -> Footing {
    let on = base.top();
    let mut credits = standing.credits.iter().map(|(_, credit)| credit);
    let credit = credits.find(|credit| Some(credit.submission) == on);
    Footing::AsWritten {
        on,
        speed: credit.map_or(0, |credit| credit.speed),
        is_under_the_leader: on.is_some_and(|top| leaders_tree.holds(top)),
    }
}

impl Placement {
    /// Of a submission whose base is unknown.
    pub fn refused(failure: Failure, submission: &Submission, standing: &Standing) -> Self {
        Self {
            leaders_tree: standing.stack().leaders_tree(),
            setbacks: submission.setbacks().count(),
            has_lost_merged: false,
            built: None,
            outcome: Placed::Refused(failure),
        }
    }

    /// The one that it was made for.
    pub fn leaders_tree(&self) -> &Tree {
        &self.leaders_tree
    }

    /// `None` if the submission must be placed again, as after any round that has sent it back.
    pub fn outcome_on(&self, leaders_tree: &Tree, submission: &Submission) -> Option<&Placed> {
        let still_holds =
            self.leaders_tree == *leaders_tree && self.setbacks == submission.setbacks().count();
        still_holds.then_some(&self.outcome)
    }
}

/// What the schedule must know of a campaign whose gains stack.
#[derive(Debug, Clone, Default)]
pub struct Stacking {
    /// Of the open submissions whose placements hold.
    pub placed: BTreeMap<SubmissionId, Placed>,
    /// Whether the panel has crowned every winner in this node's tree. A rejection cannot be taken
    /// back, so none may rest on a winner that the panel could still refuse.
    pub is_the_panels_tree: bool,
    /// As [`Standing::holds_races`].
    pub holds_races: bool,
}

impl Stacking {
    pub fn refusal_of(&self, id: SubmissionId) -> Option<&Failure> {
        match self.placed.get(&id)? {
            Placed::Refused(failure) => Some(failure),
            Placed::Races(_) => None,
        }
    }

    pub fn footing_of(&self, id: SubmissionId) -> Option<Footing> {
        match self.placed.get(&id)? {
            Placed::Races(footing) => Some(*footing),
            Placed::Refused(_) => None,
        }
    }
}
