//! The recorded traffic that a workload may replay.

use serde::{Deserialize, Serialize};

use crate::validate::{require, within};
use crate::workload::check_pool_location;
use crate::{Digest, Workload};

/// A file of arrivals, lengths and shared prefixes, in Mooncake's format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Trace {
    /// It is found as a pool is: see [`crate::PoolSource`].
    pub file: String,
    pub hash: Digest,
    /// How many tokens each of a request's `hash_ids` stands for.
    #[serde(default = "mooncakes_block_tokens")]
    pub block_tokens: u32,
    /// At 2, requests arrive twice as fast as they were recorded.
    #[serde(default = "as_recorded")]
    pub speed: f64,
}

fn mooncakes_block_tokens() -> u32 {
    512
}

fn as_recorded() -> f64 {
    1.0
}

impl Trace {
    /// The longest time from a batch's first arrival to its last. A node that has not read the file
    /// knows from this how long a start may take.
    pub const LONGEST_BATCH_S: u32 = 1800;

    pub(crate) fn check(&self, workload: &Workload) -> Result<(), String> {
        check_pool_location("workload.trace.file", &self.file)?;
        within("workload.trace.block_tokens", self.block_tokens, 16..=8192)?;
        within("workload.trace.speed", self.speed, 0.001..=1000.0)?;

        let rivals = [
            ("workload.tiers", !workload.tiers.is_empty()),
            ("workload.shared_prefix", workload.shared_prefix.is_some()),
            ("workload.max_turns", workload.max_turns.is_some()),
            ("workload.requests_per_s", workload.requests_per_s.is_some()),
            ("workload.answer_lengths", workload.answer_lengths),
        ];
        for (key, is_set) in rivals {
            let rule = "has no use beside `trace`, which gives arrivals, lengths and prefixes";
            require(!is_set, key, rule)?;
        }
        require(
            workload.max_input_tokens.is_some(),
            "workload.trace",
            "needs `max_input_tokens`, to which a longer request is cut",
        )
    }
}
