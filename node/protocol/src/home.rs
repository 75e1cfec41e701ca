//! The chain and subnet that a ledger or a log of evidence belongs to.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    /// The hash of the chain's first block.
    pub genesis: String,
    pub netuid: u16,
}
