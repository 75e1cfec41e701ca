//! Reads from the ledger which winner a campaign would time again next, by the rules of
//! [`scrutineer_protocol::retimings`].

use scrutineer_config::{BlockNumber, Campaign};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::retimings::{self, NextRetiming};

/// It need not be due yet. `starts_per_day` is the operator's limit.
pub(super) fn read(
    ledger: &Reader,
    campaign: &Campaign,
    tip: BlockNumber,
    starts_per_day: Option<u32>,
) -> Result<Option<NextRetiming>, LedgerError> {
    // The answer is known, and a standing is costly to read. Where gains stack, no limit stops an
    // inquiry.
    let is_turned_off = starts_per_day == Some(0) && !campaign.emission.stacks;
    if is_turned_off || !campaign.pays_at(tip) {
        return Ok(None);
    }
    let standing = ledger.standing(campaign.id)?;
    let swaps = ledger.swaps()?;
    let next = retimings::next(campaign, &standing, &swaps, tip, starts_per_day);
    Ok(next)
}
