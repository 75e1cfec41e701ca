//! A campaign's record and its winners' credits, for the API and the pages.

use scrutineer_config::Campaign;
use scrutineer_ledger::CreditPoint;
use scrutineer_protocol::submission::Submission;
use scrutineer_weights::Winner;

use super::error::Result;
use super::site::Site;

/// A winner's credit now, and on its way there.
pub(super) struct RunningCredit {
    pub winner: Winner,
    /// Oldest first.
    pub history: Vec<CreditPoint>,
}

impl RunningCredit {
    /// ln(best time before it / its time), or 0 while it is not paid.
    pub fn value(&self) -> f64 {
        self.winner.credit.value()
    }
}

/// The share of the time that a gain of ln(old time / new time) saves. Against the baseline, that
/// is a score.
pub(super) fn time_saved(gain: f64) -> f64 {
    1.0 - (-gain).exp()
}

impl Site {
    /// The score that a challenger must beat now, by the standing that the weights follow from.
    pub fn record_score(&self, campaign: &Campaign) -> Result<f64> {
        let standing = self.ledger.paid_standing(campaign)?;
        let swaps = self.ledger.swaps()?;
        let record = standing.record(campaign, &swaps, self.ledger.head()?);
        Ok(time_saved(record))
    }

    /// `None` unless the submission has won.
    pub fn credit_of(&self, submission: &Submission) -> Result<Option<RunningCredit>> {
        let campaign = self.campaign(submission.campaign)?;
        let Some(winner) = self.ledger.winner(&campaign.terms, submission.id)? else {
            return Ok(None);
        };
        let history = self
            .ledger
            .credit_history(submission.campaign, submission.id)?;
        Ok(Some(RunningCredit { winner, history }))
    }
}
