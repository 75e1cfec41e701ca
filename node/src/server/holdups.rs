//! Where gains stack: who seems to be in the queue and is not, and what the rest wait for.

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_config::{Campaign, CampaignId, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::api::stacking::Holdup;

use super::embargo::Embargo;
use super::error::Result;
use super::progress::Queue;
use super::site::{Listed, Site};
use crate::host::clock::unix_ms;

/// It is empty where gains do not stack.
#[derive(Clone, Default)]
pub(crate) struct Holdups {
    pub parked: BTreeSet<SubmissionId>,
    /// A withheld round has sent them back. Their place in the queue would tell how it went.
    sealed: BTreeSet<SubmissionId>,
    /// That of all who are in line.
    pub of_the_line: Option<Holdup>,
}

impl Holdups {
    fn read(
        ledger: &Reader,
        campaign: &Campaign,
        embargo: &Embargo,
    ) -> std::result::Result<Self, LedgerError> {
        let mut holdups = Self::default();
        for id in embargo.sealed() {
            if ledger.submission(id)?.is_waiting() {
                holdups.sealed.insert(id);
            }
        }

        // Only a winner that is not crowned parks anyone, and it may be a sealed finding.
        if embargo.sealed().next().is_some() {
            holdups.of_the_line = Some(Holdup::Verdict);
        } else {
            holdups.parked = ledger.parked(campaign)?;
        }
        if ledger.holds_races(campaign)? {
            holdups.of_the_line = Some(Holdup::LeadersTree);
        }
        Ok(holdups)
    }

    /// How many are in line, of so many that the ledger has as waiting.
    pub fn count_in_line(&self, waiting: u64) -> u64 {
        waiting.saturating_sub((self.parked.len() + self.sealed.len()) as u64)
    }

    /// In chain order.
    pub fn in_line(
        &self,
        ledger: &Reader,
        campaign: CampaignId,
    ) -> impl Iterator<Item = std::result::Result<SubmissionId, LedgerError>> {
        ledger.waiting(campaign).filter(move |row| match row {
            Ok(id) => !self.parked.contains(id) && !self.sealed.contains(id),
            Err(_) => true,
        })
    }
}

impl Site {
    pub fn holdups(&self, listed: &Listed) -> Result<Holdups> {
        let campaign = &*listed.terms;
        if !campaign.emission.stacks {
            return Ok(Holdups::default());
        }
        let embargo = listed.embargo.get(&self.ledger, campaign)?;
        let read = || Holdups::read(&self.ledger, campaign, &embargo);
        Ok(listed.holdups.get_or_read(&self.ledger, read)?)
    }

    /// Its waits are at most a block old.
    pub fn queue(&self, listed: &Listed) -> Result<Arc<Queue>> {
        let campaign = &*listed.terms;
        let holdups = self.holdups(listed)?;
        let host = self.capacity.host_for(campaign);
        let read = || {
            let in_force = self.in_force()?;
            Queue::read(&self.ledger, campaign, holdups, &in_force, host, unix_ms()).map(Arc::new)
        };
        Ok(listed.queue.get_or_read(&self.ledger, read)?)
    }
}
