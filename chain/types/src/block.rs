//! What a finalized block holds for a validator.

use scrutineer_config::{Account, BlockNumber, Hotkey, Position, Rao};
use serde::{Deserialize, Serialize};

pub type BlockHash = [u8; 32];

/// The most bytes that one commitment holds.
pub const PAYLOAD_LIMIT: usize = 1536;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Block {
    pub number: BlockNumber,
    pub hash: BlockHash,
    /// Transfers that extrinsics made, however they were wrapped. The runtime's own bookkeeping is
    /// left out.
    pub transfers: Vec<Transfer>,
    /// The subnet's commitments in chain order, plain ones and those on any channel. Of two that a
    /// hotkey writes to one place, storage shows only the second. A timelocked one comes in the
    /// block that opens it.
    pub commitments: Vec<CommitmentEvent>,
    /// The mechanisms and validators whose timelocked weights the chain opened and applied.
    pub weights_revealed: Vec<(u8, Hotkey)>,
    /// Swaps on this subnet, and on all subnets at once, in chain order. The old hotkey need not
    /// have a uid here: one that has lost its uid may still be owed pay.
    pub hotkey_swaps: Vec<HotkeySwap>,
}

/// A commitment that a block made or opened.
///
/// A timelocked one is never read if it fails to open, is overwritten first, or its hotkey is
/// evicted by the end of the block that opens it. Its payment then stays unused. Clear fields
/// beside it are a commitment of their own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommitmentEvent {
    pub position: Position,
    /// The index of the event in its block.
    pub event: u32,
    pub hotkey: Hotkey,
    /// The hotkey's owner at this block.
    pub coldkey: Account,
    /// The `Raw` and `BigRaw` fields, joined; or the timelocked ones, once they are open.
    pub payload: Vec<u8>,
}

/// A coldkey has replaced one of its hotkeys with another. Swaps sort in chain order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HotkeySwap {
    pub block: BlockNumber,
    /// The index of the event in its block.
    pub event: u32,
    pub old: Hotkey,
    pub new: Hotkey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Transfer {
    pub position: Position,
    /// The index of the event in its block.
    pub event: u32,
    pub from: Account,
    pub to: Account,
    pub amount: Rao,
}
