//! The newest weight vectors, for the API and the pages.

use scrutineer_config::BlockNumber;
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};

use super::error::Result;
use super::site::Site;

/// Each of at most 16 mechanisms gets a vector in every epoch, and some are tried again.
const RECORDS_SEARCHED: u64 = 64;

impl Site {
    /// Newest first.
    pub fn recent_weights(&self, mechanism: u8, count: usize) -> Result<Vec<WeightRecord>> {
        let mut recent = Vec::new();
        for first in (0..RECORDS_SEARCHED).step_by(count) {
            let mut records = self
                .ledger
                .weight_history(first..first + count as u64)?
                .rows;
            records.retain(|record| record.mechanism == mechanism);
            recent.extend(records);
            if recent.len() >= count {
                break;
            }
        }
        recent.truncate(count);
        Ok(recent)
    }

    pub fn newest_weights(&self, mechanism: u8) -> Result<Option<WeightRecord>> {
        Ok(self.recent_weights(mechanism, 1)?.pop())
    }
}

/// The block at which the vector was read back from the chain, if it has been.
pub(super) fn read_back_at(record: &WeightRecord) -> Option<BlockNumber> {
    match record.status {
        WeightStatus::Set { block, .. } => Some(block),
        _ => None,
    }
}
