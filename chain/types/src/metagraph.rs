//! Who holds each uid, how each validator votes, and what Yuma consensus has made of that.

use scrutineer_config::{BlockNumber, Hotkey};

/// One mechanism of a subnet, at one finalized block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Metagraph {
    pub block: BlockNumber,
    pub epoch: Epoch,
    /// By uid.
    pub hotkeys: Vec<Hotkey>,
    /// By uid, in parts of 65535: the share that the majority of the stake backed when the last
    /// epoch ran. The chain mixes all mechanisms in it. It is empty under Null consensus.
    pub consensus: Vec<u16>,
    /// Every uid that has weights in the mechanism, in uid order.
    pub validators: Vec<WeightsOnChain>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    pub index: u64,
    pub started_at: BlockNumber,
    /// Its usual length, in blocks.
    pub tempo: u64,
}

/// What the chain shows of the weights of any one validator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WeightsOnChain {
    pub uid: u16,
    pub hotkey: Hotkey,
    /// Its (uid, value) pairs.
    pub weights: Vec<(u16, u16)>,
    /// The block in which it last set or committed weights.
    pub last_sent: Option<BlockNumber>,
    /// The blocks of its timelocked commits that still wait for their reveal.
    pub unrevealed: Vec<BlockNumber>,
    /// In parts of 65535: how much of its weights the consensus left unclipped. `None` where the
    /// chain has no such figure.
    pub trust: Option<u16>,
}
