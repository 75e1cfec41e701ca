//! Which of a seat's rounds must not be shown yet, since another seat could copy their findings.

use std::collections::BTreeSet;

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_protocol::evidence::MOST_SEALED_PATIENCES;

use crate::error::Result;
use crate::reader::Reader;

#[derive(Default)]
pub struct SealedRounds {
    /// The first with a sealed challenger. A later one may name that as the leader or time it again,
    /// so it is withheld too.
    pub first: Option<u64>,
    pub challengers: BTreeSet<SubmissionId>,
}

impl Reader {
    /// It reads hours of rounds.
    pub fn sealed_rounds(&self, campaign: &Campaign) -> Result<SealedRounds> {
        let mut sealed = SealedRounds::default();
        if campaign.panels.is_empty() {
            return Ok(sealed);
        }
        let Some(panel) = self.panel(campaign)? else {
            return Ok(sealed);
        };
        let head = self.head()?;
        let longest_blocks = MOST_SEALED_PATIENCES * panel.seating.patience_blocks;

        let newest = self.briefs(campaign.id, 0..0)?.total;
        for ordinal in (1..=newest).rev() {
            let round = self.round(campaign.id, ordinal)?;
            let Some(round) = round.filter(|it| head.since(it.opened_at) < longest_blocks) else {
                break;
            };
            for challenger in &round.entrants.challengers {
                if self.is_sealed(campaign.id, &panel, challenger.id)? {
                    sealed.challengers.insert(challenger.id);
                    sealed.first = Some(ordinal);
                }
            }
        }
        Ok(sealed)
    }
}
