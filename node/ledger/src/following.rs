//! What a follower keeps: what its evaluators agreed on, the commitments that their evidence must
//! account for, and the verdicts that are due an audit.

use scrutineer_config::{BlockNumber, CampaignId, SubmissionId};
use scrutineer_protocol::evidence::AuditedVerdict;
use scrutineer_protocol::pay::Lineage;
use scrutineer_protocol::standing::Standing;

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::{
    self, AGREED, AUDITS_DUE, AuditKey, EVIDENCE_SIGNER, FOLLOWS, SIGHTINGS, start_of,
};
use crate::update::Update;

impl Reader {
    /// Whether this is a follower's ledger.
    pub fn follows(&self) -> Result<bool> {
        self.store.get_or_default(&FOLLOWS)
    }

    /// What a follower's evaluators last agreed on.
    pub fn agreed(&self, campaign: CampaignId) -> Result<Option<Standing>> {
        self.store.get(&AGREED.row(campaign))
    }

    /// The campaign's commitments that a follower has seen on chain, from `first` on.
    pub fn sightings(
        &self,
        campaign: CampaignId,
        first: BlockNumber,
    ) -> impl Iterator<Item = Result<SubmissionId>> {
        let sightings = SIGHTINGS.of(campaign);
        self.store.scan_from(&sightings, start_of(first))
    }

    /// Changes of the lead come first.
    pub fn audits_due(&self) -> impl Iterator<Item = Result<AuditedVerdict>> {
        self.store.scan(&AUDITS_DUE)
    }
}

impl Update<'_> {
    /// A node that judges for itself again forgets the standings and winners that others agreed on.
    pub fn follows(&mut self, follows: bool) {
        self.batch.put(&FOLLOWS, &follows);
        if !follows {
            self.batch.clear(&AGREED);
            // Its evidence lacks the submissions that it has read, so they are queued anew.
            self.batch.delete(&EVIDENCE_SIGNER);
        }
    }

    pub fn agreed(&mut self, campaign: CampaignId, standing: &Standing) {
        self.batch.put(&AGREED.row(campaign), standing);
    }

    pub fn agreed_winner(&mut self, lineage: Lineage, winner: SubmissionId) {
        self.batch.put(&tables::agreed_winner(lineage), &winner);
    }

    pub fn sighting(&mut self, campaign: CampaignId, id: SubmissionId) {
        self.batch.put(&SIGHTINGS.of(campaign).row(id), &id);
    }

    pub fn audit(&mut self, verdict: &AuditedVerdict, is_due: bool) {
        let row = AUDITS_DUE.row(AuditKey::of(verdict));
        self.batch.put_or_delete(&row, is_due.then_some(verdict));
    }
}
