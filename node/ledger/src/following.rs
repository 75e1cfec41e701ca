//! What a follower keeps: the commitments that its evaluators' evidence must account for, and the
//! verdicts that are due an audit.

use scrutineer_config::{BlockNumber, CampaignId, SubmissionId};
use scrutineer_protocol::evidence::AuditedVerdict;
use scrutineer_protocol::standing::Standing;

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::{AGREED, AUDITS_DUE, AuditKey, EVIDENCE_SIGNER, FOLLOWS, SIGHTINGS, start_of};
use crate::update::Update;

impl Reader {
    /// Whether this is a follower's ledger.
    pub fn follows(&self) -> Result<bool> {
        self.store.get_or_default(&FOLLOWS)
    }

    /// The standing that other validators last decided. It is paid while the node has no founded
    /// panel for the campaign.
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

    pub fn agreed(&mut self, campaign: CampaignId, standing: Option<&Standing>) {
        self.batch.put_or_delete(&AGREED.row(campaign), standing);
    }

    pub fn sighting(&mut self, campaign: CampaignId, id: SubmissionId) {
        self.batch.put(&SIGHTINGS.of(campaign).row(id), &id);
    }

    pub fn audit(&mut self, verdict: &AuditedVerdict, is_due: bool) {
        let row = AUDITS_DUE.row(AuditKey::of(verdict));
        self.batch.put_or_delete(&row, is_due.then_some(verdict));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use scrutineer_config::{Account, Campaign, Hotkey, PatchHash};
    use scrutineer_protocol::panel::{Founding, Joined, LoneSeats, Panel};
    use scrutineer_protocol::standing::Leader;

    use super::*;
    use crate::Ledger;

    #[test]
    fn an_upgraded_follower_pays_what_it_had_stored_until_the_panel_is_founded() {
        let sample = include_str!("../../../config/tests/format-2.toml");
        let campaign = Arc::new(Campaign::parse(sample, "sample".as_ref()).unwrap());
        let miner = Hotkey(Account([1; 32]));
        let leader = Leader {
            submission: SubmissionId {
                block: BlockNumber(100),
                event: 0,
            },
            hotkey: miner,
            patch_hash: PatchHash::of(b"patch"),
            won_at_ordinal: 1,
        };
        let stored = Standing {
            leader: Some(leader),
            ..Standing::default()
        };
        let joined = Joined {
            lone: LoneSeats::default(),
            from_block: campaign.opens_at_block,
            is_assumed: false,
        };

        let data_dir = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(data_dir.path()).unwrap();
        let mut update = ledger.update(0);
        update.follows(true);
        update.batch.put(&AGREED.row(campaign.id), &stored);
        update.join(campaign.id, &joined);
        update.cursor(BlockNumber(300));
        update.commit().unwrap();
        assert_eq!(ledger.paid_standing(&campaign).unwrap(), stored);

        let mut panel = Panel::default();
        panel.founding = Some(Founding {
            block: BlockNumber(200),
            judged_until: BlockNumber(200),
        });
        let mut update = ledger.update(0);
        update.panel(campaign.id, &panel);
        update.commit().unwrap();

        for (epoch_start, paid) in [(199, vec![miner]), (200, Vec::new())] {
            let earners = ledger.earners(vec![campaign.clone()], 0, BlockNumber(epoch_start));
            assert_eq!(Vec::from_iter(earners.unwrap().hotkeys()), paid);
        }
    }
}
