//! What a campaign has taken in, cost and paid out.

use scrutineer_config::{BlockNumber, Hotkey, Rao};
use serde::Serialize;
use utoipa::ToSchema;

/// As far as this validator has read the campaign and set weights for it.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Accounts {
    /// The transfers that have paid for a submission.
    pub payments: u64,
    /// Each payment counts as the fee that was due.
    #[schema(value_type = String)]
    pub fees_tao: Rao,
    /// Of its races and its retimings on this node.
    pub gpu_hours: f64,
    /// The first block of the newest epoch that is counted. Null until there is one.
    #[schema(value_type = Option<u64>)]
    pub last_epoch_start: Option<BlockNumber>,
    /// Those that have earned most come first.
    pub miners: Vec<MinerAccount>,
    /// Oldest first. A day with no payment and no weights is left out.
    pub days: Vec<DayAccount>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
pub struct MinerAccount {
    /// The key that was paid.
    #[schema(value_type = String)]
    pub hotkey: Hotkey,
    /// Of the mechanism's emission, in the newest epoch that is counted.
    pub share: f64,
    /// The sum of its shares in all epochs. 1 is the whole emission of one epoch.
    pub epochs_earned: f64,
}

/// 7,200 blocks.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct DayAccount {
    #[schema(value_type = u64)]
    pub from_block: BlockNumber,
    pub payments: u64,
    #[schema(value_type = String)]
    pub fees_tao: Rao,
    /// Those that began in it, and whose weights were read back from the chain.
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
