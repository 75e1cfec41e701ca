//! The rules of a round: a screen that scores everyone, then a confirmation for each claim to the
//! lead.

mod contest;
mod overtaking;
mod screen;
mod strikes;

use std::collections::BTreeMap;

pub use overtaking::overtaken;
use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_report::{Failure, Report};
use serde::{Deserialize, Serialize};
use strikes::Strikes;

use crate::crown::{CrownRule, Decision};
use crate::reading::read;
use crate::replay::{Answers, Halt, Replay, Terms};
use crate::score::Score;
use crate::step::{Contender, Step};

/// The submissions that run in a round.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entrants {
    pub leader: Option<SubmissionId>,
    /// Oldest commitment first.
    pub challengers: Vec<Challenger>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Challenger {
    pub id: SubmissionId,
    /// It has had its one requeue for an unclear fault.
    pub was_requeued: bool,
}

/// What the reports so far establish.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Judgement {
    pub next: Next,
    /// Until the screen is over, it holds only disqualifications. A failure in a confirmation
    /// replaces a score.
    pub outcomes: BTreeMap<SubmissionId, Outcome>,
    pub confirmations: Vec<Confirmation>,
    /// ln(closing baseline's time / opening baseline's time).
    pub drift: Option<f64>,
    /// Final only when `next` is [`Next::Done`].
    pub leader: Option<SubmissionId>,
}

impl Judgement {
    /// `None` if the entry is out, is queued again or has no outcome yet.
    pub(crate) fn score_of(&self, entry: SubmissionId) -> Option<Score> {
        self.outcomes.get(&entry).and_then(Outcome::score)
    }

    /// The confirmations by which a challenger took the lead, in order.
    pub(crate) fn wins(&self) -> impl Iterator<Item = &Confirmation> {
        self.confirmations
            .iter()
            .filter(|confirmation| confirmation.decision == Decision::Confirmed)
    }
}

/// What the round needs now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Run(Step),
    /// The host or the baseline failed in the screen, so the round gives no scores.
    Void(Failure),
    Done,
}

/// What a round makes of one entry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Scored(Score),
    /// For the round's leader: it is vacated.
    Disqualified(Failure),
    /// It runs again in a later round.
    Requeued(Failure),
}

impl Outcome {
    pub(crate) fn score(&self) -> Option<Score> {
        match self {
            Self::Scored(score) => Some(*score),
            Self::Disqualified(_) | Self::Requeued(_) => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Confirmation {
    pub challenger: SubmissionId,
    pub against: Contender,
    pub pairs: usize,
    /// The share of the reference's time that the pairs saved.
    pub gain: f64,
    pub decision: Decision,
}

/// Plays a round from its beginning, as far as its reports go.
///
/// `reports` answers, in order, the steps that earlier calls asked for.
pub fn judge(campaign: &Campaign, entrants: &Entrants, reports: &[Report]) -> Judgement {
    let mut reports = reports.iter();
    play(campaign.into(), entrants, &mut |step| {
        Some(read(campaign, step, reports.next()?))
    })
}

/// As [`judge`], with every step that the rules asked for on the way, the next one included.
pub fn retrace(
    campaign: &Campaign,
    entrants: &Entrants,
    reports: &[Report],
) -> (Judgement, Vec<Step>) {
    let mut asked = Vec::new();
    let judgement = play(campaign.into(), entrants, &mut |step| {
        let report = reports.get(asked.len());
        asked.push(step.clone());
        Some(read(campaign, step, report?))
    });
    (judgement, asked)
}

/// As [`judge`], with answers from anywhere: real reports, or a simulated host.
pub(crate) fn play<'a>(
    terms: Terms<'a>,
    entrants: &'a Entrants,
    answers: Answers<'a>,
) -> Judgement {
    let mut round = Round {
        terms,
        entrants,
        replay: Replay::new(terms, answers),
        outcomes: BTreeMap::new(),
        confirmations: Vec::new(),
        drift: None,
        levelled_times: BTreeMap::new(),
        leaders: entrants.leader.into_iter().collect(),
        strikes: Strikes::new(entrants),
    };

    let next = match round.screen().and_then(|()| round.contest()) {
        Ok(()) => Next::Done,
        Err(Halt::Run(step)) => Next::Run(step),
        Err(Halt::Spoilt(failure)) => Next::Void(failure),
    };
    Judgement {
        next,
        outcomes: round.outcomes,
        confirmations: round.confirmations,
        drift: round.drift,
        leader: round.leaders.last().copied(),
    }
}

/// A round while it is played.
struct Round<'a> {
    terms: Terms<'a>,
    entrants: &'a Entrants,
    replay: Replay<'a>,
    outcomes: BTreeMap<SubmissionId, Outcome>,
    confirmations: Vec<Confirmation>,
    drift: Option<f64>,
    /// Each entry's best time in the screen, as a share of the baseline's at the same point of its
    /// drift.
    levelled_times: BTreeMap<SubmissionId, f64>,
    /// Those who have led in this round and are not out. The last one leads.
    leaders: Vec<SubmissionId>,
    strikes: Strikes,
}

impl Round<'_> {
    fn crown_rule(&self) -> CrownRule {
        CrownRule::new(
            self.terms.round,
            self.terms.calibration,
            self.entrants.challengers.len(),
        )
        .with_control(self.drift.unwrap_or(0.0))
    }
}
