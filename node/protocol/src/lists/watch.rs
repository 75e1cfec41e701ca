//! What a node remembers of the lists that it follows, and of the campaigns that it runs.

use std::collections::{BTreeMap, VecDeque};

use scrutineer_chain_types::ListPointer;
use scrutineer_config::{BlockNumber, CampaignId, Hotkey};
use serde::{Deserialize, Serialize};

/// How far the node has followed a hotkey's lists of campaigns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListWatch {
    pub publisher: Hotkey,
    /// The block of the newest list that it has heard of.
    pub block: BlockNumber,
    /// The lists that are neither adopted nor refused yet, oldest first.
    pub pending: VecDeque<(ListPointer, BlockNumber)>,
}

impl ListWatch {
    /// Queues the list if it is newer than any heard of before, and returns whether it is.
    pub fn hear_of(&mut self, pointer: ListPointer, block: BlockNumber) -> bool {
        let is_news = block > self.block;
        if is_news {
            self.block = block;
            self.pending.push_back((pointer, block));
        }
        is_news
    }
}

/// Which campaigns the node runs, and when it first had each that it has ever run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// It grows whenever a manifest may have changed.
    pub revision: u64,
    pub in_force: Vec<CampaignId>,
    pub since_unix_ms: BTreeMap<CampaignId, u64>,
}
