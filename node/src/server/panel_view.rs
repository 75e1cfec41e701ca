//! What the panel has said of a submission, and how a seat has served, for the API and the pages.

use std::sync::Arc;

use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_protocol::panel::{Ballot, Finding, Panel, Ruling, Verdict};
use scrutineer_protocol::submission::Submission;
use scrutineer_report::Reason;

use super::error::{ApiError, Result};
use super::site::{Listed, Site};

const RECENT_VERDICTS: usize = 20;

/// How far the panel has got with one submission.
pub(super) struct Hearing {
    /// False where this node is the lone seat.
    pub decides: bool,
    /// Whether a verdict is still to come.
    pub is_pending: bool,
    pub seats: Vec<Hotkey>,
    pub ballot: Option<Ballot>,
    pub verdict: Option<Verdict>,
}

/// A hotkey's seat in one campaign.
pub(super) struct HeldSeat {
    pub campaign: Arc<Listed>,
    pub panel: Panel,
    /// The hotkey by which it is listed.
    pub seat: Hotkey,
    /// Those on the newest submissions, newest first.
    pub verdicts: Vec<Verdict>,
}

impl Site {
    /// The one at which seats are alive or silent.
    pub fn next_block(&self) -> Result<BlockNumber> {
        Ok(self.ledger.cursor()?.unwrap_or_default())
    }

    /// `None` if intake refused it, or the node has not joined the campaign's panel.
    pub fn hearing(&self, submission: &Submission, campaign: &Campaign) -> Result<Option<Hearing>> {
        if submission.was_refused() {
            return Ok(None);
        }
        let Some(mut panel) = self.ledger.panel(campaign)? else {
            return Ok(None);
        };

        // In this order, so that a verdict which comes in between is not taken for none at all.
        let is_decided = self.ledger.is_decided(campaign.id, &panel, submission.id)?;
        let verdict = self.ledger.verdict(campaign.id, submission.id)?;

        let is_open = panel.founding.is_some() && !is_decided && verdict.is_none();
        let ballot = panel.ballots.remove(&submission.id);
        Ok(Some(Hearing {
            decides: !self.ledger.judges_alone(campaign)?,
            is_pending: is_open && !campaign.has_ended_at(self.ledger.head()?),
            seats: panel.seating.seats,
            ballot: ballot.filter(|_| is_open),
            verdict,
        }))
    }

    /// By the hotkey that is listed, or the one that it was swapped for.
    pub fn seats_of(&self, hotkey: Hotkey) -> Result<Vec<HeldSeat>> {
        let swaps = self.ledger.swaps()?;
        let mut held = Vec::new();
        for campaign in self.campaigns()? {
            let Some(panel) = self.ledger.panel(&campaign.terms)? else {
                continue;
            };
            let listed = panel.seating.seats.contains(&hotkey).then_some(hotkey);
            let Some(seat) = listed.or_else(|| panel.seating.seat_of(hotkey, &swaps)) else {
                continue;
            };
            let id = campaign.terms.id;
            held.push(HeldSeat {
                verdicts: self.ledger.newest_verdicts(id, RECENT_VERDICTS)?,
                campaign,
                panel,
                seat,
            });
        }

        if held.is_empty() {
            return Err(ApiError::not_found("seat"));
        }
        Ok(held)
    }
}

/// The middle one of the seats' scores, or the lower of the middle two. `None` unless the ruling
/// rests on scores.
pub(super) fn panels_score(verdict: &Verdict) -> Option<f64> {
    if !matches!(verdict.ruling, Ruling::Crowned | Ruling::NoGain) {
        return None;
    }
    let findings = verdict.seats.iter().filter_map(|it| it.finding.as_ref());
    let mut scores = Vec::from_iter(findings.filter_map(Finding::score));
    scores.sort_by(f64::total_cmp);
    scores.get(scores.len().saturating_sub(1) / 2).copied()
}

/// `None` unless all the seats behind a failure name the same reason, and this release knows it.
pub(super) fn panels_reason(verdict: &Verdict) -> Option<Reason> {
    if !matches!(verdict.ruling, Ruling::Disqualified | Ruling::Rejected) {
        return None;
    }
    let seats = verdict.seats.iter();
    let backers = seats.filter(|it| !it.is_outvoted(verdict.ruling));
    let mut codes = backers.filter_map(|it| it.finding.as_ref()?.reason());
    let first = codes.next()?;
    if codes.any(|code| code != first) {
        return None;
    }
    serde_json::from_value(first.into()).ok()
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;
    use scrutineer_protocol::panel::{Millionths, SeatFinding};

    use super::*;

    fn verdict(ruling: Ruling, findings: [Finding; 3]) -> Verdict {
        let seats = findings.map(|finding| SeatFinding {
            seat: Hotkey(Account([1; 32])),
            finding: Some(finding),
            is_late: false,
        });
        Verdict {
            submission: "9-1".parse().unwrap(),
            block: BlockNumber(10),
            ruling,
            seats: seats.into(),
        }
    }

    fn scored(score: f64) -> Finding {
        let score = Millionths::of(score);
        Finding::NoGain { score }
    }

    fn failed(code: &str) -> Finding {
        let reason = code.into();
        Finding::Disqualified { reason }
    }

    #[test]
    fn the_panels_score_is_the_middle_one_and_a_split_has_none() {
        let findings = [scored(0.9), scored(0.125), scored(0.25)];
        let agreed = verdict(Ruling::NoGain, findings.clone());
        assert_eq!(panels_score(&agreed), Some(0.25));
        assert_eq!(panels_score(&verdict(Ruling::Split, findings)), None);
    }

    #[test]
    fn the_panels_reason_is_one_that_its_seats_share_and_this_release_knows() {
        for (one, other, expected) in [
            ("wrong_output", "wrong_output", Some(Reason::WrongOutput)),
            ("wrong_output", "engine_crashed", None),
            ("from_the_future", "from_the_future", None),
        ] {
            let findings = [scored(0.1), failed(one), failed(other)];
            let verdict = verdict(Ruling::Disqualified, findings);
            assert_eq!(panels_reason(&verdict), expected, "{one} {other}");
        }
    }
}
