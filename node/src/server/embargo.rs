//! Keeps what this seat has found from the public while another seat could copy it.
//!
//! From the moment that a sealed submission enters a round, its log stands still. That round and all
//! later ones are withheld, since a later one may name it as the leader or time it again. Routes read
//! submissions, rounds, tallies and costs through the methods here, and not from the ledger.

use std::collections::BTreeSet;
use std::ops::Range;

use scrutineer_config::{Campaign, CampaignId, SubmissionId};
use scrutineer_ledger::{
    Costs, CreditPoint, Defence, LedgerError, List, News, Page, Reader, RoundBrief, Tallies,
};
use scrutineer_protocol::submission::Submission;
use serde::Deserialize;

use super::error::Result;
use super::remembered::Remembered;
use super::site::Site;

/// Where gains stack, one that a round has sent back may then be rejected.
const STATES_AFTER_A_ROUND: [&str; 4] = ["scored", "disqualified", "infra_failed", "rejected"];

/// What one campaign withholds.
#[derive(Clone, Default)]
pub(super) struct Embargo {
    first_round: Option<u64>,
    sealed: BTreeSet<SubmissionId>,
}

/// Finding an embargo reads hours of rounds, so it is kept until the ledger moves on.
#[derive(Default)]
pub(super) struct KnownEmbargo(Remembered<Embargo>);

impl KnownEmbargo {
    pub fn get(&self, ledger: &Reader, campaign: &Campaign) -> Result<Embargo> {
        if campaign.panels.is_empty() {
            return Ok(Embargo::default());
        }
        let read = || Embargo::read(ledger, campaign);
        Ok(self.0.get_or_read(ledger, read)?)
    }
}

impl Embargo {
    fn read(ledger: &Reader, campaign: &Campaign) -> std::result::Result<Self, LedgerError> {
        let sealed = ledger.sealed_rounds(campaign)?;
        Ok(Self {
            first_round: sealed.first,
            sealed: sealed.challengers,
        })
    }

    /// Also true of a round that has yet to open, so that nobody can count the withheld ones.
    pub fn hides_round(&self, ordinal: u64) -> bool {
        self.first_round.is_some_and(|first| first <= ordinal)
    }

    pub fn is_sealed(&self, id: SubmissionId) -> bool {
        self.sealed.contains(&id)
    }

    pub fn sealed(&self) -> impl Iterator<Item = SubmissionId> {
        self.sealed.iter().copied()
    }

    fn show(&self, submission: Submission) -> Submission {
        match self.first_round {
            Some(first) if self.is_sealed(submission.id) => submission.on_entering(first),
            _ => submission,
        }
    }

    /// Of a campaign that has had so many rounds.
    fn rounds_hidden(&self, total: u64) -> u64 {
        self.first_round
            .map_or(0, |first| (total + 1).saturating_sub(first))
    }

    fn hides_news(&self, news: &News) -> bool {
        let data = &news.data;
        if let Some(ordinal) = data["ordinal"].as_u64() {
            return self.hides_round(ordinal);
        }
        let is_an_outcome = STATES_AFTER_A_ROUND.iter().any(|it| data["state"] == *it);
        let id = SubmissionId::deserialize(&data["submission_id"]);
        is_an_outcome && id.is_ok_and(|id| self.is_sealed(id))
    }
}

impl Site {
    pub fn embargo(&self, id: CampaignId) -> Result<Embargo> {
        let campaigns = self.campaigns()?;
        match campaigns.iter().find(|listed| listed.terms.id == id) {
            Some(listed) => listed.embargo.get(&self.ledger, &listed.terms),
            None => Ok(Embargo::default()),
        }
    }

    /// The submissions as anyone may see them.
    pub fn public(&self, mut submissions: Vec<Submission>) -> Result<Vec<Submission>> {
        for listed in self.campaigns()? {
            let embargo = listed.embargo.get(&self.ledger, &listed.terms)?;
            if embargo.first_round.is_some() {
                submissions = submissions.into_iter().map(|it| embargo.show(it)).collect();
            }
        }
        Ok(submissions)
    }

    pub fn public_submission(&self, submission: Submission) -> Result<Submission> {
        if submission.ordinals().next().is_none() {
            return Ok(submission);
        }
        Ok(self.embargo(submission.campaign)?.show(submission))
    }

    pub fn list(&self, list: List, rows: Range<u64>) -> Result<Page<Submission>> {
        let Page { total, rows } = self.ledger.list(list, rows)?;
        let rows = self.public(rows)?;
        Ok(Page { total, rows })
    }

    /// As if the withheld rounds had not opened yet.
    pub fn briefs(&self, campaign: CampaignId, rows: Range<u64>) -> Result<Page<RoundBrief>> {
        let embargo = self.embargo(campaign)?;
        if embargo.first_round.is_none() {
            return Ok(self.ledger.briefs(campaign, rows)?);
        }

        let hidden = embargo.rounds_hidden(self.ledger.briefs(campaign, 0..0)?.total);
        let rows = rows.start.saturating_add(hidden)..rows.end.saturating_add(hidden);
        let mut page = self.ledger.briefs(campaign, rows)?;
        // A round may have opened between the two reads.
        page.rows.retain(|it| !embargo.hides_round(it.ordinal));
        page.total -= embargo.rounds_hidden(page.total);
        Ok(page)
    }

    pub fn defence(&self, submission: &Submission) -> Result<Option<Defence>> {
        let Some(defence) = self.ledger.defence(submission)? else {
            return Ok(None);
        };
        let embargo = self.embargo(submission.campaign)?;
        Ok((!embargo.hides_round(defence.ordinal)).then_some(defence))
    }

    pub fn credit_history(&self, winner: &Submission) -> Result<Vec<CreditPoint>> {
        let embargo = self.embargo(winner.campaign)?;
        let mut history = self.ledger.credit_history(winner.campaign, winner.id)?;
        history.retain(|point| !embargo.hides_round(point.ordinal));
        Ok(history)
    }

    pub fn tallies(&self) -> Result<Tallies> {
        let mut tallies = self.ledger.tallies()?;
        for listed in self.campaigns()? {
            let embargo = listed.embargo.get(&self.ledger, &listed.terms)?;
            for id in &embargo.sealed {
                let whole = self.ledger.submission(*id)?;
                tallies.take_back(&whole, &embargo.show(whole.clone()));
            }
        }
        Ok(tallies)
    }

    /// A race's length hints at its end, and only a winner is timed again.
    pub fn costs(&self, campaign: CampaignId) -> Result<Costs> {
        let embargo = self.embargo(campaign)?;
        let mut costs = self.ledger.costs(campaign)?;
        if embargo.first_round.is_some() {
            let hidden = embargo.rounds_hidden(self.ledger.briefs(campaign, 0..0)?.total);
            for round in self.ledger.briefs(campaign, 0..hidden)?.rows {
                costs.take_back(&round);
            }
        }
        Ok(costs)
    }

    pub fn hides_news(&self, news: &News) -> Result<bool> {
        match CampaignId::deserialize(&news.data["campaign_id"]) {
            Ok(campaign) => Ok(self.embargo(campaign)?.hides_news(news)),
            Err(_) => Ok(false),
        }
    }
}
