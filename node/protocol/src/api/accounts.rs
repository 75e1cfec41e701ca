//! What a campaign has taken in, cost and paid out.

use scrutineer_config::{BlockNumber, Hotkey, Rao};
use serde::Serialize;
use utoipa::ToSchema;

/// What a campaign has taken in, cost and paid out, as far as this validator has read it.
///
/// A share is a fraction of the mechanism's emission in this validator's weights, which the chain's
/// consensus may change. An epoch counts once its weights are read back from the chain, unless the
/// node only repeated earlier ones while it caught up. A follower has only the fees since it
/// joined, and an import brings fees but no shares.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Accounts {
    /// How many transfers have paid for a submission.
    pub payments: u64,
    /// Their sum. Each counts once, as the fee that was due, even if it sent more.
    #[schema(value_type = String)]
    pub fees_tao: Rao,
    /// What its races and retimings have cost on this node.
    pub gpu_hours: f64,
    /// The first block of the newest epoch that is counted. Null until there is one.
    #[schema(value_type = Option<u64>)]
    pub last_epoch_start: Option<BlockNumber>,
    /// Each hotkey that was paid. Those that have earned most come first.
    pub miners: Vec<MinerAccount>,
    /// The same by the day, oldest first. A day with no payment and no weights is left out.
    pub days: Vec<DayAccount>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
pub struct MinerAccount {
    /// The key that was paid.
    #[schema(value_type = String)]
    pub hotkey: Hotkey,
    /// Its share in the newest epoch that is counted.
    pub share: f64,
    /// The sum of its shares in all epochs. 1 is the whole emission of one epoch.
    pub epochs_earned: f64,
}

/// The accounts of one day, which is 7,200 blocks.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct DayAccount {
    /// The day's first block.
    #[schema(value_type = u64)]
    pub from_block: BlockNumber,
    pub payments: u64,
    #[schema(value_type = String)]
    pub fees_tao: Rao,
    /// How many epochs began in it and had their weights read back from the chain.
    pub epochs: u64,
    /// Each miner's mean share in those epochs.
    pub shares: Vec<MinerShare>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
pub struct MinerShare {
    #[schema(value_type = String)]
    pub hotkey: Hotkey,
    pub share: f64,
}

impl DayAccount {
    pub fn share_of(&self, hotkey: Hotkey) -> f64 {
        let own = self.shares.iter().find(|it| it.hotkey == hotkey);
        own.map_or(0.0, |it| it.share)
    }
}
