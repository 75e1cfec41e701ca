//! The changes by which a seat's own standing has come in line with its panel's.

use scrutineer_config::CampaignId;
use scrutineer_protocol::panel::Alignment;
use scrutineer_protocol::standing::Standing;

use crate::error::Result;
use crate::reader::Reader;
use crate::records::Fact;
use crate::tables::{ALIGNMENTS, CREDIT_HISTORIES, IMPORTED};
use crate::update::Update;

impl Reader {
    pub fn alignment(&self, campaign: CampaignId, number: u64) -> Result<Option<Alignment>> {
        self.store.get(&ALIGNMENTS.of(campaign).row(number))
    }

    pub fn newest_alignment(&self, campaign: CampaignId) -> Result<Option<Alignment>> {
        self.store.last(&ALIGNMENTS.of(campaign))
    }
}

impl Update<'_> {
    /// The campaign's rounds so far are another validator's.
    pub fn imported(&mut self, campaign: CampaignId) {
        self.batch.put(&IMPORTED.row(campaign), &true);
    }

    /// With the standing that it leaves. The submissions that it sends back go in the same update.
    pub fn alignment(&mut self, alignment: &Alignment, before: &Standing, now: &Standing) {
        let campaign = alignment.campaign;
        let row = ALIGNMENTS.of(campaign).row(alignment.number);
        self.batch.put(&row, alignment);
        self.attest(Fact::Alignment(campaign, alignment.number));

        if alignment.kept == 0 {
            self.batch.delete(&IMPORTED.row(campaign));
        }
        self.leader_and_credits(campaign, before, now);
        for (_, dropped) in before.credits.iter().skip(alignment.kept) {
            let history = CREDIT_HISTORIES.of(campaign).row(dropped.submission);
            self.batch.delete(&history);
        }
    }
}
