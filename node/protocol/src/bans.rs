//! What a ban does to the lead between two rounds. [`Swaps::ban_on`] says which ban binds a miner.

use scrutineer_config::{BlockNumber, Campaign};

use crate::standing::Leader;
use crate::swaps::Swaps;

/// The recorded leader, under the key that it has now. One that is banned at `block` leads no
/// longer, though only the next round records that.
pub fn present_leader(
    campaign: &Campaign,
    recorded: Leader,
    swaps: &Swaps,
    block: BlockNumber,
) -> Option<Leader> {
    let hotkey = swaps.present_key(recorded.hotkey, recorded.submission);
    match swaps.ban_on(campaign, hotkey, block) {
        Some(_) => None,
        None => Some(Leader { hotkey, ..recorded }),
    }
}
