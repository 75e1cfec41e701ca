//! Which chain and subnet a ledger or a log of evidence is of.

use serde::{Deserialize, Serialize};

/// The chain and subnet that a ledger belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    pub genesis: String,
    pub netuid: u16,
}
