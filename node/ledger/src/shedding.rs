//! Takes bulk out of the ledger: patches, reports and bundles. The records of what happened stay.

use scrutineer_config::{Campaign, CampaignId, Hotkey, PatchHash};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::shedding::needs_its_patch;

use crate::blocking::blocking;
use crate::error::Result;
use crate::reader::Reader;
use crate::store::Batch;
use crate::tables::{BUNDLES_SHED, PATCHES, REPORTS, ROUNDS_SHED};
use crate::update::Update;
use crate::writer::Ledger;

impl Reader {
    /// The first stored patch after this one, in the order of their hashes.
    pub fn patch_after(&self, last: Option<PatchHash>) -> Result<Option<PatchHash>> {
        blocking(|| self.store.key_after(&PATCHES, last))
    }

    /// The campaign's rounds up to this ordinal have lost their reports.
    pub fn rounds_shed(&self, campaign: CampaignId) -> Result<u64> {
        self.store.get_or_default(&ROUNDS_SHED.row(campaign))
    }

    /// The signer's bundles up to this number are only in the mirror.
    pub fn bundles_shed(&self, signer: Hotkey) -> Result<u64> {
        self.store.get_or_default(&BUNDLES_SHED.row(signer))
    }
}

impl Ledger {
    /// Deletes a patch that has submissions in these campaigns, unless one [`needs_its_patch`].
    pub fn shed_patch(
        &self,
        hash: PatchHash,
        campaigns: &[Campaign],
        before_ms: u64,
    ) -> Result<()> {
        // In one turn, so that nothing can come to need it between the look and the removal.
        self.in_turn(|_| {
            if !self.may_shed_patch(hash, campaigns, before_ms)? {
                return Ok(());
            }
            let mut batch = Batch::default();
            batch.delete(&PATCHES.row(hash));
            self.write_unnumbered(batch)
        })
    }

    fn may_shed_patch(
        &self,
        hash: PatchHash,
        campaigns: &[Campaign],
        before_ms: u64,
    ) -> Result<bool> {
        let mut has_submissions = false;
        for campaign in campaigns {
            for submission in self.submissions_of_patch(campaign.id, hash)? {
                let mut winners = self.winners(campaign.id)?;
                // A node with no seat has no winners of its own.
                let crowned = self.stored_panel(campaign.id)?.winners;
                winners.extend(crowned.iter().map(|winner| winner.submission));
                let running = self.running_rounds(campaign.id)?;
                if needs_its_patch(&submission, campaign, &winners, &running, before_ms) {
                    return Ok(false);
                }
                has_submissions = true;
            }
        }
        Ok(has_submissions)
    }
}

impl Update<'_> {
    /// A campaign's rounds must be shed in order.
    pub fn shed_reports(&mut self, round: &Round) {
        let reports = REPORTS.of(round.campaign).of(round.ordinal);
        for start in 1..=round.steps.len() as u64 {
            self.batch.delete(&reports.row(start));
        }
        self.batch
            .put(&ROUNDS_SHED.row(round.campaign), &round.ordinal);
    }

    /// A signer's bundles must be shed in order.
    pub fn shed_bundle(&mut self, signer: Hotkey, number: u64, file: &[u8]) {
        self.delete_bundle(signer, number, file);
        self.batch.put(&BUNDLES_SHED.row(signer), &number);
    }
}
