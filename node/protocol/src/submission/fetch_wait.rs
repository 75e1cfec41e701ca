//! How long the node waits for a patch's bytes.

use scrutineer_config::Intake;
use serde::{Deserialize, Serialize};

/// How long a patch's bytes have been awaited. Only blocks in which the node was at work count, so
/// its downtime uses up nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchWait {
    /// Blocks in which a healthy node tried, and the miner's URL failed. They run against the fetch
    /// deadline.
    pub failed_blocks: u64,
    /// Blocks in which the trouble was not the miner's.
    pub excused_blocks: u64,
    /// Blocks in which a later commitment had its bytes, and waited for these.
    pub blocks_in_the_way: u64,
}

impl FetchWait {
    /// Enough for the last try at a dead URL to end.
    const BLOCKS_PAST_THE_DEADLINE: u64 = 25;

    /// For how many blocks one commitment may hold up later ones.
    pub fn patience(intake: &Intake) -> u64 {
        intake.fetch_deadline_blocks + Self::BLOCKS_PAST_THE_DEADLINE
    }

    /// Whether later commitments go on without it.
    pub fn has_given_way(&self, intake: &Intake) -> bool {
        self.blocks_in_the_way >= Self::patience(intake)
    }

    pub(super) fn is_unused(&self) -> bool {
        *self == Self::default()
    }
}
