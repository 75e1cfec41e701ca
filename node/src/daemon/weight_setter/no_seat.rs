//! Tells a follower that has no seat to follow, which waiting will not mend, from one that is
//! catching up.

use scrutineer_config::BlockNumber;
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::pay::Earners;

/// Words for the operator. `None` if any paying campaign has a seat, or has yet to be joined.
pub(super) fn explain(
    ledger: &Reader,
    earners: &Earners,
    epoch_start: BlockNumber,
) -> Result<Option<String>, LedgerError> {
    let mut seatless = Vec::new();
    for campaign in earners.campaigns().filter(|it| it.pays_at(epoch_start)) {
        match ledger.panel(campaign)? {
            Some(panel) if panel.seating.seats.is_empty() => seatless.push(campaign.id),
            _ => return Ok(None),
        }
    }
    Ok(seatless.first().map(|id| {
        format!(
            "the node knows no seat whose verdicts it could pay by, since campaign {id} lists no \
             panel and no publisher has reported on it; its owner must add `[[panels]]`, or \
             `follow.evaluators` must name one validator"
        )
    }))
}
