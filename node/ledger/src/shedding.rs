//! Takes bulk out of the ledger: patches, reports and bundles. The records of what happened stay.

use std::sync::PoisonError;

use rocksdb::{PrefixRange, ReadOptions};
use scrutineer_config::{Campaign, CampaignId, Hotkey, PatchHash};
use scrutineer_protocol::evidence::FileName;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::Submission;

use crate::{Ledger, Result, Update, keys};

/// Each holds the number up to which all are gone.
fn shed_rounds(campaign: CampaignId) -> String {
    format!("shed/rounds/{campaign}")
}

fn shed_bundles(signer: Hotkey) -> String {
    format!("shed/bundles/{signer}")
}

impl Ledger {
    /// The first stored patch after this one, in the order of their hashes.
    pub fn patch_after(&self, last: Option<PatchHash>) -> Result<Option<PatchHash>> {
        let mut range = ReadOptions::default();
        range.set_iterate_range(PrefixRange(keys::PATCHES));
        range.fill_cache(false);
        let mut rows = self.db.raw_iterator_opt(range);
        rows.seek(last.map_or(keys::PATCHES.into(), |hash| keys::patch(hash) + "~"));
        rows.status()?;
        Ok(rows.key().and_then(|key| {
            str::from_utf8(key)
                .ok()?
                .strip_prefix(keys::PATCHES)?
                .parse()
                .ok()
        }))
    }

    /// It stays if it has ever led, can still run, or has a submission that changed or was revealed at `before_ms` or later.
    pub fn shed_patch(
        &self,
        hash: PatchHash,
        campaigns: &[Campaign],
        before_ms: u64,
    ) -> Result<()> {
        // Nothing can come to need it between the look and the removal.
        let _turn = self.indexing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut is_known = false;
        for campaign in campaigns {
            let secret_for_ms = 1000 * u64::from(campaign.intake.reveal_after_s.unwrap_or(0));
            for claim in self.claims(campaign.id, hash)? {
                if claim.changed_at_ms() + secret_for_ms >= before_ms
                    || self.is_still_wanted(&claim)?
                {
                    return Ok(());
                }
                is_known = true;
            }
        }
        if is_known {
            Ok(self.db.delete(keys::patch(hash))?)
        } else {
            Ok(())
        }
    }

    fn is_still_wanted(&self, submission: &Submission) -> Result<bool> {
        let (id, campaign) = (submission.id, submission.campaign);
        Ok(!submission.last().is_settled()
            || self.winners(campaign)?.contains(&id)
            || self
                .running_rounds(campaign)?
                .iter()
                .flat_map(Round::entrant_ids)
                .any(|entrant| entrant == id))
    }

    /// The campaign's rounds up to this ordinal have lost their reports.
    pub fn rounds_shed(&self, campaign: CampaignId) -> Result<u64> {
        Ok(self.get(&shed_rounds(campaign))?.unwrap_or(0))
    }

    /// The signer's bundles up to this number are only in the mirror.
    pub fn bundles_shed(&self, signer: Hotkey) -> Result<u64> {
        Ok(self.get(&shed_bundles(signer))?.unwrap_or(0))
    }
}

impl Update<'_> {
    pub fn shed_reports(&mut self, round: &Round) {
        let table = keys::reports(round.campaign, round.ordinal);
        (1..=round.steps.len() as u64)
            .for_each(|start| self.batch.delete(keys::numbered(&table, start)));
        self.put(&shed_rounds(round.campaign), &round.ordinal);
    }

    pub fn shed_bundle(&mut self, signer: Hotkey, number: u64, file: &[u8]) {
        self.forget_evidence_file(signer, FileName::Bundle(number), file);
        self.put(&shed_bundles(signer), &number);
    }
}
