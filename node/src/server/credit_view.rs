//! A campaign's leader, its record and its winners' credits, for the API and the pages. They are the
//! panel's, unless this node is its lone seat.

use scrutineer_config::Campaign;
use scrutineer_ledger::CreditPoint;
use scrutineer_protocol::bans;
use scrutineer_protocol::panel::PanelWinner;
use scrutineer_protocol::standing::Leader;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_weights::CreditStatus;

use super::error::Result;
use super::site::Site;

/// A winner's credit now, and on its way there.
pub(super) struct RunningCredit {
    /// The one that is paid: ln(best time before it / its time), or 0.
    pub value: f64,
    /// Whether `value` is the panel's, and not simply this node's.
    pub is_the_panels: bool,
    /// `None` if this node has not timed it.
    pub own: Option<OwnCredit>,
    /// By this node's rounds, oldest first.
    pub history: Vec<CreditPoint>,
    /// It has each seat's price.
    pub reported: Option<PanelWinner>,
}

/// What this node's rounds say of a winner.
#[derive(Clone, Copy)]
pub(super) struct OwnCredit {
    pub value: f64,
    pub interval: [f64; 2],
    pub pairs: u32,
    pub status: CreditStatus,
}

/// Who leads, with what this node knows of it.
pub(super) struct Lead {
    pub leader: Leader,
    /// A follower may lack that of an old winner.
    pub submission: Option<Submission>,
    /// The round in which it won. `None` if it had none on this node.
    pub won_at: Option<u64>,
    pub score: Option<f64>,
    /// The newest round that scored it on this node.
    pub scored_at: Option<u64>,
}

/// The share of the time that a gain of ln(old time / new time) saves. Against the baseline, that
/// is a score.
pub(super) fn time_saved(gain: f64) -> f64 {
    1.0 - (-gain).exp()
}

impl Site {
    /// The score that a challenger must beat now.
    pub fn record_score(&self, campaign: &Campaign) -> Result<f64> {
        let standing = self.ledger.shown_standing(campaign)?;
        let swaps = self.ledger.swaps()?;
        let record = standing.record(campaign, &swaps, self.ledger.head()?);
        Ok(time_saved(record))
    }

    /// Under its present key. `None` also if it is banned.
    pub fn leader(&self, campaign: &Campaign) -> Result<Option<Leader>> {
        if self.ledger.judges_alone(campaign)? {
            return Ok(self.ledger.present_leader(campaign)?);
        }
        let Some(leader) = self.ledger.paid_standing(campaign)?.leader else {
            return Ok(None);
        };
        let swaps = self.ledger.swaps()?;
        let head = self.ledger.head()?;
        Ok(bans::present_leader(campaign, leader, &swaps, head))
    }

    pub fn lead(&self, campaign: &Campaign) -> Result<Option<Lead>> {
        let Some(leader) = self.leader(campaign)? else {
            return Ok(None);
        };
        let mut lead = Lead {
            leader,
            submission: self.ledger.find_submission(leader.submission)?,
            won_at: None,
            score: None,
            scored_at: None,
        };

        if let Some(submission) = &lead.submission
            && let Event::Scored { score, ordinal, .. } = *submission.last()
        {
            let defence = self.defence(submission)?;
            let defence = defence.filter(|it| it.score.is_some());
            lead.won_at = Some(ordinal);
            lead.score = defence.map_or(Some(score), |it| it.score);
            lead.scored_at = Some(defence.map_or(ordinal, |it| it.ordinal));
        }

        if !self.ledger.judges_alone(campaign)? {
            let credits = self.ledger.paid_standing(campaign)?.credits;
            let mut credits = credits.iter().map(|(_, credit)| credit);
            let paid = credits.find(|it| it.submission == leader.submission);
            // A speed is in billionths.
            lead.score = paid.map(|it| time_saved(it.speed as f64 / 1e9));
        }
        Ok(Some(lead))
    }

    /// `None` unless the submission has won.
    pub fn credit_of(&self, submission: &Submission) -> Result<Option<RunningCredit>> {
        let campaign = self.campaign(submission.campaign)?;
        if !self.ledger.judges_alone(&campaign.terms)? {
            return self.panels_credit_of(submission, &campaign.terms);
        }
        let Some(winner) = self.ledger.winner(&campaign.terms, submission.id)? else {
            return Ok(None);
        };

        let own = OwnCredit {
            value: winner.credit.value(),
            interval: winner.interval,
            pairs: winner.pairs_ever,
            status: winner.status,
        };
        Ok(Some(RunningCredit {
            value: own.value,
            is_the_panels: false,
            own: Some(own),
            history: self.credit_history(submission)?,
            reported: None,
        }))
    }

    fn panels_credit_of(
        &self,
        submission: &Submission,
        campaign: &Campaign,
    ) -> Result<Option<RunningCredit>> {
        let id = submission.id;
        let credits = self.ledger.paid_standing(campaign)?.credits;
        let Some((_, paid)) = credits.iter().find(|(_, it)| it.submission == id) else {
            return Ok(None);
        };

        // Its own figures are from the history, which leaves out withheld rounds.
        let history = self.credit_history(submission)?;
        let winner = self.ledger.winner(campaign, id)?;
        let own = winner.zip(history.last()).map(|(winner, point)| OwnCredit {
            value: point.credit,
            interval: point.interval,
            pairs: point.pairs,
            status: winner.status,
        });
        let panel = self.ledger.panel(campaign)?;
        Ok(Some(RunningCredit {
            value: paid.value(),
            is_the_panels: true,
            own,
            history,
            reported: panel.and_then(|panel| panel.winner(id).cloned()),
        }))
    }
}
