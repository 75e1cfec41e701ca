//! How much faster a campaign has made its engine.

use scrutineer_config::{CampaignId, Hotkey, PatchHash, SubmissionId};
use serde::Serialize;
use utoipa::ToSchema;

/// How many times as fast as the stock engine the leader is, over a campaign and those that it
/// succeeds.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Speedup {
    /// It is 1 while there is no winner. At 2, the leader takes half the time.
    pub value: f64,
    /// The low end of its 95% interval.
    pub low: f64,
    /// The high end of that interval.
    pub high: f64,
    /// How many inherited patches the figure leaves out, since this validator knows no win by them.
    pub uncounted_patches: usize,
    /// Whether the generations were timed on different models, GPUs or workloads.
    pub mixes_workloads: bool,
    /// How fast the stock engine is. It is null unless this validator has timed it.
    pub before: Option<Serving>,
    /// How fast the leader is. It is null unless this validator has timed it.
    pub after: Option<Serving>,
    /// The line of campaigns, oldest first. The last is the campaign itself, and the one before it
    /// is its parent.
    pub generations: Vec<Generation>,
}

/// The medians of an engine's newest starts on this validator, to three digits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
pub struct Serving {
    /// Output tokens a second, over all requests together.
    pub tokens_per_second: f64,
    /// The median request's time to its first token. Null if all the prompts were held out.
    pub first_token_ms: Option<f64>,
    /// The median time between tokens. Null if all the prompts were held out.
    pub inter_token_ms: Option<f64>,
}

/// One campaign in a line of successors.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Generation {
    /// Null if no manifest names it.
    #[schema(value_type = Option<String>)]
    pub campaign_id: Option<CampaignId>,
    /// Null if this validator has never had the campaign.
    pub name: Option<String>,
    /// The patch that its successor's baseline has from it. Null in the last generation.
    #[schema(value_type = Option<String>)]
    pub inherited_patch_hash: Option<PatchHash>,
    /// Its paid winners, oldest first, up to the one that is inherited or leads. The engine has
    /// that one's code, so it is here even if it is not paid. Where gains stack, these are just the
    /// winners in the tree that is inherited or leads, paid or not.
    pub winners: Vec<WinnerStep>,
}

/// How fast the engine was with one winner.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
pub struct WinnerStep {
    #[schema(value_type = String)]
    pub submission_id: SubmissionId,
    /// The key that its miner has now.
    #[schema(value_type = String)]
    pub hotkey: Hotkey,
    /// How many times as fast as the stock engine it is.
    pub value: f64,
    /// The low end of the 95% interval of `value`.
    pub low: f64,
    /// The high end of that interval.
    pub high: f64,
    /// Its speed as a multiple of that of the winner before it.
    pub step: f64,
    /// How many pairs of starts it has had with the baseline. It is null where only a price is
    /// known, which counts as one pair.
    pub pairs: Option<usize>,
    /// Null unless its gain is in doubt.
    pub doubt: Option<WinnerDoubt>,
}

/// Why a winner's gain may not be real, though the engine has its code. With `banned`, its miner is
/// banned in the campaign that it won. With `no_credit`, it has failed since its win, or its gain
/// was not borne out. With `evicted`, the parent has evicted it since it was inherited, and the
/// figure leaves its gain out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WinnerDoubt {
    /// Its miner is banned in the campaign that it won.
    Banned,
    /// It has failed since its win, or its gain was not borne out.
    NoCredit,
    /// The parent has evicted it since it was inherited, and the figure leaves its gain out.
    Evicted,
}

impl Speedup {
    /// Oldest first, across all generations.
    pub fn winners(&self) -> impl Iterator<Item = &WinnerStep> {
        self.generations.iter().flat_map(|it| &it.winners)
    }

    /// `None` unless the campaign is a successor.
    pub fn parent(&self) -> Option<&Generation> {
        self.generations.iter().rev().nth(1)
    }
}
