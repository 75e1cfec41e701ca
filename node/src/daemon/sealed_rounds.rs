//! Tells which rounds the evidence must not show yet, since another seat could copy their findings.

use scrutineer_config::CampaignId;
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::evidence::MOST_SEALED_PATIENCES;
use scrutineer_weights::Outcome;

pub(super) fn is_sealed(
    ledger: &Reader,
    id: CampaignId,
    ordinal: u64,
) -> Result<bool, LedgerError> {
    let Some(campaign) = ledger.campaign(id)?.filter(|it| !it.panels.is_empty()) else {
        return Ok(false);
    };
    let (Some(panel), Some(round)) = (ledger.panel(&campaign)?, ledger.round(id, ordinal)?) else {
        return Ok(false);
    };
    let age = ledger.head()?.since(round.opened_at);
    if age >= MOST_SEALED_PATIENCES * panel.seating.patience_blocks {
        return Ok(false);
    }

    for challenger in &round.entrants.challengers {
        let outcome = round.judgement.outcomes.get(&challenger.id);
        let has_a_finding = matches!(outcome, Some(Outcome::Scored(_) | Outcome::Disqualified(_)));
        if has_a_finding && ledger.is_sealed(id, &panel, challenger.id)? {
            return Ok(true);
        }
    }
    Ok(false)
}
