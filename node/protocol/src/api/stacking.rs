//! Where gains stack: on which tree a challenger has raced, and what has become of each winner.

use std::fmt::{self, Display, Formatter};

use scrutineer_config::SubmissionId;
use scrutineer_weights::{Footing, LayerState, Stack, Winner};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::trees::LeadersTree;
use crate::round::Round;

/// The leader's tree, which is the same on every validator, and where each winner stands.
#[derive(Serialize, ToSchema)]
pub struct TreeView {
    #[serde(flatten)]
    pub tree: LeadersTree,
    /// One for each of `winners`, in the same order.
    pub states: Vec<WinnerState>,
}

/// What has become of one winner's code.
#[derive(Debug, Clone, Copy, Serialize, ToSchema)]
pub struct WinnerState {
    /// Its submission's id.
    #[schema(value_type = String)]
    pub submission_id: SubmissionId,
    /// It is `in_the_tree`, `replaced` by a patch that won on a tree without it, or `evicted`.
    /// While a seat looks for the winner that has broken the tree, that seat alone may call one
    /// `on_trial` or `blamed`. Both are still in the tree.
    #[schema(value_type = String)]
    pub state: TreeState,
    /// What that means, in words.
    pub message: &'static str,
}

impl WinnerState {
    /// As [`TreeState::of`].
    pub fn of(id: SubmissionId, stack: &Stack, own: &[Winner]) -> Option<Self> {
        let state = TreeState::of(id, stack, own)?;
        Some(Self {
            submission_id: id,
            state,
            message: state.sentence(),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TreeState {
    InTheTree,
    OnTrial,
    Blamed,
    Replaced,
    Evicted,
}

impl Display for TreeState {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl TreeState {
    pub const ALL: [Self; 5] = [
        Self::InTheTree,
        Self::OnTrial,
        Self::Blamed,
        Self::Replaced,
        Self::Evicted,
    ];

    /// `None` unless it is one of the stack's winners. `own` are the node's own, which alone know
    /// of trials.
    pub fn of(id: SubmissionId, stack: &Stack, own: &[Winner]) -> Option<Self> {
        if !stack.has_won(id) {
            return None;
        }
        if stack.evicted.contains(&id) {
            return Some(Self::Evicted);
        }
        let tree = stack.leaders_tree();
        if !tree.holds(id) {
            return Some(Self::Replaced);
        }

        let winner = own.iter().find(|winner| winner.id() == id);
        let layer = winner.and_then(|winner| winner.layer.as_ref());
        Some(match layer.map(|layer| layer.state) {
            // A trial of the top would tell of a winner above it that is not crowned yet.
            Some(LayerState::OnTrial { .. }) if tree.top() != Some(id) => Self::OnTrial,
            Some(LayerState::Blamed { .. }) => Self::Blamed,
            _ => Self::InTheTree,
        })
    }

    pub fn sentence(self) -> &'static str {
        match self {
            Self::InTheTree => "Its code is in the leader's tree.",
            Self::OnTrial => {
                "Its code is in the leader's tree, and is on trial: a tree above it has turned slow \
                 or keeps failing, so this validator times it again to find the cause."
            }
            Self::Blamed => {
                "This validator has found that it slows or breaks the leader's tree, or adds nothing \
                 to it. It is evicted once enough seats agree."
            }
            Self::Replaced => {
                "A later patch has won on a tree without it, and so has replaced its code. Its \
                 credit stands."
            }
            Self::Evicted => {
                "The panel has evicted it, so its code is in no tree, and it is paid no more. Its \
                 patch stays public."
            }
        }
    }

    /// Whether it has lost its pay, at least by this node's price.
    pub fn is_condemned(self) -> bool {
        matches!(self, Self::Blamed | Self::Evicted)
    }
}

/// A submission's part in a campaign whose gains stack.
#[derive(Serialize, ToSchema)]
pub struct StackingView {
    /// The tree that it has raced on in each of its newest 50 rounds, oldest first. A withheld round
    /// is left out.
    pub rounds: Vec<RacedOn>,
    /// It is null unless the panel has crowned it.
    pub winner: Option<WinnerState>,
}

/// The tree on which a challenger races in one round.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct RacedOn {
    /// The round's number in its campaign.
    pub ordinal: u64,
    /// It is `on_the_leader` for a patch that was written on the leader's tree, and `merged` for one
    /// that was merged onto it. It is `as_written` for one that runs on the older tree that it was
    /// written on, since it did not merge or did not win so.
    pub footing: &'static str,
    /// The newest winner in the tree beneath it, or null for the baseline.
    #[schema(value_type = Option<String>)]
    pub on: Option<SubmissionId>,
    /// The same, in words.
    pub message: String,
}

impl RacedOn {
    /// `None` unless gains stack, and it is one of the round's challengers.
    pub fn of(round: &Round, challenger: SubmissionId) -> Option<Self> {
        let on = round.entrants.beneath(challenger);
        let tree = match on {
            Some(winner) => format!("the tree of submission {winner}"),
            None => "the baseline".to_owned(),
        };
        let (footing, message) = match round.entrants.footing_of(challenger)? {
            Footing::OnTheLeader => (
                "on_the_leader",
                format!("It races on {tree}, on which it was written."),
            ),
            Footing::Merged => ("merged", format!("It races merged onto {tree}.")),
            Footing::AsWritten { .. } => (
                "as_written",
                format!("It races as it was written, on {tree}, to replace the leader's tree."),
            ),
        };
        Some(Self {
            ordinal: round.ordinal,
            footing,
            on,
            message,
        })
    }
}

/// What a submission waits for, besides its turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holdup {
    /// It has no tree to race on, and cannot be rejected until the node's tree is the panel's.
    Parked,
    /// No race opens while the leader's tree is in question.
    LeadersTree,
    /// The node's findings are sealed, so it does not say whether the submission is parked.
    Verdict,
}

impl Holdup {
    pub fn sentence(self) -> &'static str {
        match self {
            Self::Parked => {
                "It cannot race on this validator's newest tree, and waits for the panel. If the \
                 panel confirms that tree, it is rejected. Otherwise it is tried again."
            }
            Self::LeadersTree => {
                "Races wait while the leader's tree is timed again, or a winner is taken out of it."
            }
            Self::Verdict => {
                "A patch awaits the panel's verdict, which may change the leader's tree, so the \
                 wait may be longer."
            }
        }
    }
}
