//! Reads what a seat's own rounds have found, for its reports and its alignments.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Campaign, CampaignId};
use scrutineer_protocol::panel::{OwnWork, Panel};
use scrutineer_protocol::placement::Placed;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_weights::{Purpose, Quorum};

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::IMPORTED;

impl Reader {
    /// No round may end while it reads.
    pub fn own_work(&self, campaign: &Campaign, panel: &Panel) -> Result<OwnWork> {
        // Read first, since they are about to be accepted, and none may pass for invented.
        let missed_tries = self.missed_rebased_tries(campaign, panel)?;
        let standing = self.standing(campaign.id)?;
        let own = standing.credits.iter().map(|(_, credit)| credit.submission);
        let crowned = panel.winners.iter().map(|winner| winner.submission);

        let mut submissions = BTreeMap::new();
        for id in own.chain(crowned) {
            if !submissions.contains_key(&id)
                && let Some(submission) = self.find_submission(id)?
                && submission.campaign == campaign.id
            {
                submissions.insert(id, submission);
            }
        }

        let mut undecided = Vec::new();
        for submission in self.undecided(campaign.id, panel)? {
            if panel.seating.quorum().is_lone() || !self.is_disqualified_by_import(&submission)? {
                undecided.push(submission);
            }
        }
        let mut quorums = BTreeMap::new();
        for winner in undecided
            .iter()
            .filter(|it| submissions.contains_key(&it.id))
        {
            quorums.insert(winner.id, self.quorum_of_its_race(winner)?);
        }

        let block = self.cursor()?.unwrap_or_default();
        let banned = standing.banned(campaign, &self.swaps()?, block);
        let is_banned = |id| banned.contains(&id);
        let running = self.running_rounds(campaign.id)?;
        let mut placed = self.placed(campaign, &undecided)?;
        placed.retain(|_, outcome| matches!(outcome, Placed::Refused(_)));
        let mut work = OwnWork {
            undecided,
            refused: placed.into_keys().collect(),
            is_imported: self.store.contains(&IMPORTED.row(campaign.id))?,
            first_running: running.first().map(|round| round.ordinal),
            ..OwnWork::new(&standing, panel, &submissions, &quorums, is_banned)
        };
        for (missed, _) in &missed_tries {
            work.invented_winners.retain(|id| *id != missed.id);
        }
        Ok(work)
    }

    /// It cannot race again, and another seat's finding is not this one's to report.
    fn is_disqualified_by_import(&self, submission: &Submission) -> Result<bool> {
        if !matches!(submission.last(), Event::Disqualified(_)) {
            return Ok(false);
        }
        let last_round = self.rounds_of(submission)?.pop();
        Ok(last_round.is_some_and(|round| round.imported_from.is_some()))
    }

    fn quorum_of_its_race(&self, winner: &Submission) -> Result<Quorum> {
        let Some(ordinal) = winner.ordinals().last() else {
            return Ok(Quorum::LONE);
        };
        let round = self.round(winner.campaign, ordinal)?;
        Ok(match round.map(|round| round.entrants.purpose) {
            Some(Purpose::Race(bar)) => bar.quorum,
            _ => Quorum::LONE,
        })
    }

    /// The node's own rounds have had their last word on every commitment before this block.
    pub fn own_judging_until(&self, campaign: CampaignId) -> Result<BlockNumber> {
        // Read first, so that no commitment can slip in between.
        let mut until = self.seen_until(campaign)?.unwrap_or_default();
        for open in self.open_submissions()? {
            if open.campaign == campaign {
                until = until.min(open.id.block);
            }
        }
        for round in self.running_rounds(campaign)? {
            for challenger in &round.entrants.challengers {
                until = until.min(challenger.id.block);
            }
        }
        Ok(until)
    }
}
