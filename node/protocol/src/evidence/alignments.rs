//! The rules for an alignment in the evidence, by which a seat takes over its panel's winners.

use std::collections::BTreeSet;

use scrutineer_config::CampaignId;

use super::{Fault, Log, require};
use crate::panel::{Alignment, PricedWinner};
use crate::submission::Event;

impl Log {
    pub(super) fn apply_alignment(
        &mut self,
        alignment: &Alignment,
        unix_ms: u64,
    ) -> Result<(), Fault> {
        let known = self.summary.campaign(alignment.campaign)?;
        require(
            alignment.number == known.alignments + 1 && alignment.after_round == known.rounds,
            "it is out of order",
        )?;
        require(
            alignment.kept <= known.standing.credits.len(),
            "it keeps more winners than there are",
        )?;
        require(
            alignment.evicted.is_empty() || known.terms.emission.stacks,
            "it evicts a winner, and the campaign's gains do not stack",
        )?;
        for winner in &alignment.adopted {
            require(winner.price.is_well_formed(), "a credit is out of range")?;
            self.check_authorship(alignment.campaign, winner)?;
        }

        let standing = known.standing.aligned(&known.terms, alignment);
        let winners = BTreeSet::from_iter(standing.credits.iter().map(|(_, it)| it.submission));
        require(
            winners.len() == standing.credits.len(),
            "a winner comes twice",
        )?;

        // These are copies, so the log is unchanged until the last check has passed.
        let mut sent_back = Vec::new();
        for id in &alignment.sent_back {
            let mut submission = self.known_submission(*id)?;
            let is_scored = matches!(submission.last(), Event::Scored { .. });
            require(
                is_scored && submission.campaign == alignment.campaign && !winners.contains(id),
                "it sends back a winner, or a submission that has no score in its campaign",
            )?;
            for event in Alignment::sending_back() {
                submission.append(event, unix_ms).map_err(Fault::wrong)?;
            }
            sent_back.push(submission);
        }

        let known = self.summary.campaign_mut(alignment.campaign)?;
        known.set_standing(standing);
        known.alignments = alignment.number;
        known.adopted += alignment.adopted.len() as u64;
        for submission in sent_back {
            self.keep(submission);
        }
        Ok(())
    }

    pub(super) fn check_authorship(
        &self,
        campaign: CampaignId,
        winner: &PricedWinner,
    ) -> Result<(), Fault> {
        let submission = self.known_submission(winner.submission)?;
        require(
            submission.campaign == campaign
                && submission.hotkey == winner.entry.hotkey
                && submission.patch_hash() == Some(winner.entry.patch_hash),
            "a winner differs from its intake",
        )
    }
}
