//! The recorded traffic that a workload may replay.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validate::{require, within};
use crate::workload::check_pool_location;
use crate::{Digest, Workload};

/// Replays recorded traffic. A trace says when each request came, how long it and its answer were,
/// and which blocks of its prompt other requests had too. It holds no text, so the pool supplies
/// that. It needs `workload.max_input_tokens`, and cannot go with `tiers`, `shared_prefix`,
/// `max_turns`, `requests_per_s` or `answer_lengths`.
///
/// Every start replays the first `(batches + 1) × requests_per_batch` requests. A batch's time is
/// the mean time from a request to its last token. Set `workload.concurrency` to
/// `requests_per_batch`, or a request may wait for a connection while its clock runs.
///
/// Within a batch, blocks with the same hash have the same text. Every batch gets other text, so
/// that nothing is cached before its clock starts. So use batches that are long enough to hold the
/// trace's reuse. Each prompt ends with a row's last question and a nonce, so even a repeated
/// request is a new prompt.
///
/// Lengths are brought within `max_input_tokens`, `min_output_tokens` and `output_tokens`, and a
/// warning says how many that changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Trace {
    /// The trace, which is found and published as `workload.pool` is, and may have any of a pool's
    /// formats but CSV. Its rows are in Mooncake's format, such as
    /// `{"timestamp": 105, "input_length": 1200, "output_length": 52, "hash_ids": [0, 1, 2]}`.
    ///
    /// Each row needs `input_length`, and a `timestamp` in milliseconds that is not before the last
    /// one. A row with no `output_length` asks for `workload.output_tokens`, and one with no
    /// `hash_ids` shares nothing.
    ///
    /// A row with aiperf's `session_id`, `delay`, `text_input`, `messages` or `payload` is refused.
    /// Send such traffic from a pool, with `workload.max_turns`.
    pub file: String,
    /// The hash of that file. The error for a wrong one gives the right one.
    pub hash: Digest,
    /// How many tokens each of a request's `hash_ids` stands for. A row is refused if its number of
    /// ids is more than one off what its length needs, since this key must then be wrong.
    #[serde(default = "mooncakes_block_tokens")]
    #[schemars(range(min = 16, max = 8192))]
    pub block_tokens: u32,
    /// How fast the trace is replayed. At 2, requests arrive twice as fast as they were recorded.
    /// At this speed, a batch's last request must come within 1,800 seconds of its first.
    #[serde(default = "as_recorded")]
    #[schemars(range(min = 0.001, max = 1000.0))]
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
