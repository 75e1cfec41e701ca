//! Whether a node is already bound to a campaign that it is given again.

use scrutineer_config::{BlockNumber, Campaign};

/// Whether miners may have paid under the id of `offered`, which the node has run as `stored` up to
/// the block `seen_until`.
///
/// Other terms for a campaign that has opened count too: they are refused as such, before anything
/// is signed.
pub fn is_taken_in(offered: &Campaign, stored: &Campaign, seen_until: BlockNumber) -> bool {
    let has_opened = stored.opens_at_block < seen_until;
    has_opened || stored.manifest_hash() == offered.manifest_hash()
}
