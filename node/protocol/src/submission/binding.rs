//! Ties a payment to one patch, so that it cannot pay for another.

use scrutineer_chain_types::Usage;
use scrutineer_config::{CampaignId, Hotkey, PatchHash};
use serde::{Deserialize, Serialize};

/// What a transfer has paid for. A [rebased try](crate::rebased_try) leaves it as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub campaign: CampaignId,
    pub hotkey: Hotkey,
    pub patch_hash: PatchHash,
}

impl Binding {
    /// Whether a transfer can pay for this. `bound` is what it has paid for so far, if anything.
    pub fn usage(self, bound: Option<Self>) -> Usage {
        match bound {
            None => Usage::Unused,
            Some(earlier) if earlier == self => Usage::SamePatch,
            Some(_) => Usage::OtherPatch,
        }
    }
}
