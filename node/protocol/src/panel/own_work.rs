//! What a seat's own rounds have found in one campaign.
//!
//! A seat does not wait for the panel between two races. So its own standing may end in winners that
//! the panel has yet to crown, and whatever it raced after the first of those is provisional.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::SubmissionId;
use scrutineer_weights::{CreditStatus, Layer, Quorum, Winner, awaited_winner};

use super::{Authorship, Finding, Millionths, Panel, PanelWinner, Price, PricedWinner};
use crate::standing::Standing;
use crate::submission::{Event, Submission};

/// The caller reads all of it at one moment, in which no round ends.
#[derive(Debug, Clone, Default)]
pub struct OwnWork {
    /// The seat's own winners, each with the price that its own rounds give.
    pub winners: Vec<OwnWinner>,
    /// Those of the panel's winners whose commitments the seat has, in the panel's order. It can
    /// race no other.
    pub panel_winners: Vec<PricedWinner>,
    /// The others. Intake accepted no such commitment, so a founder has made them up.
    pub invented_winners: Vec<SubmissionId>,
    /// Where gains stack, those of its own winners that it has taken out of its tree, in that order.
    pub evicted: Vec<SubmissionId>,
    /// Where gains stack, the winner that it must time before it races again.
    pub awaited: Option<SubmissionId>,
    /// Those that have no tree to race on, and wait for the panel before they are rejected.
    pub refused: BTreeSet<SubmissionId>,
    /// The accepted submissions on which the panel has no verdict, in chain order.
    pub undecided: Vec<Submission>,
    /// The ordinal of the oldest round that has not ended.
    pub first_running: Option<u64>,
    /// Its rounds so far were imported from another validator. One of several seats must drop their
    /// races and pairs, or they would count twice.
    pub is_imported: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct OwnWinner {
    pub winner: PricedWinner,
    /// False for one that the seat has only taken over from the panel, and has yet to time.
    pub is_measured: bool,
    pub race: RacePlace,
    /// That for which its race was run. It is known only while the winner is undecided.
    pub quorum: Option<Quorum>,
}

/// Races are decided in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RacePlace {
    /// 0 if it has had no round on this seat.
    ordinal: u64,
    submission: SubmissionId,
}

impl RacePlace {
    pub(super) fn of(submission: &Submission) -> Self {
        Self {
            ordinal: submission.ordinals().last().unwrap_or(0),
            submission: submission.id,
        }
    }
}

impl OwnWork {
    /// `submissions` must hold those of the seat's own winners and of the panel's, as far as the
    /// seat has them. `quorums` are those of the undecided winners' races. `is_banned` is asked of
    /// winners only.
    pub fn new(
        standing: &Standing,
        panel: &Panel,
        submissions: &BTreeMap<SubmissionId, Submission>,
        quorums: &BTreeMap<SubmissionId, Quorum>,
        is_banned: impl Fn(SubmissionId) -> bool,
    ) -> Self {
        let mut winners = Vec::new();
        for (hotkey, credit) in &standing.credits {
            let id = credit.submission;
            let Some(submission) = submissions.get(&id) else {
                continue;
            };
            let Some(patch_hash) = submission.patch_hash() else {
                continue;
            };

            let leads = standing.leader.is_some_and(|it| it.submission == id);
            let layer = layer_of(standing, id);
            let may_lead = match layer {
                Some(layer) => !layer.is_condemned() && !is_banned(id),
                None => leads || (standing.can_fall_back_to(id) && !is_banned(id)),
            };
            let winner = PricedWinner {
                submission: id,
                entry: Authorship {
                    hotkey: *hotkey,
                    patch_hash,
                    on: layer.and_then(|layer| layer.on),
                },
                price: Price::new(credit.speed, credit.amount, may_lead),
            };
            winners.push(OwnWinner {
                winner,
                is_measured: is_measured(standing, id),
                race: RacePlace::of(submission),
                quorum: quorums.get(&id).copied(),
            });
        }

        let is_known = |winner: &PricedWinner| {
            let submission = submissions.get(&winner.submission);
            submission.is_some_and(|it| {
                !it.was_refused()
                    && it.hotkey == winner.entry.hotkey
                    && it.patch_hash() == Some(winner.entry.patch_hash)
            })
        };
        let panel_winners = panel.winners.iter().map(PanelWinner::to_take_over);
        let (known, invented): (Vec<_>, Vec<_>) = panel_winners.partition(is_known);
        Self {
            winners,
            panel_winners: known,
            invented_winners: invented.iter().map(|winner| winner.submission).collect(),
            evicted: standing.stack().evicted,
            awaited: awaited_winner(&standing.grounds.winners).map(Winner::id),
            refused: BTreeSet::new(),
            undecided: Vec::new(),
            first_running: None,
            is_imported: false,
        }
    }

    /// Its own winners that come after all of the panel's.
    pub fn provisional_winners(&self) -> &[OwnWinner] {
        let crowned = self.panel_winners.len();
        self.winners.get(crowned..).unwrap_or_default()
    }

    /// `None` until the seat has its last word on the submission.
    pub(super) fn finding_on(&self, submission: &Submission) -> Option<Finding> {
        // A score is published before its race is over.
        let newest_round = submission.ordinals().last();
        if self.first_running.is_some() && newest_round >= self.first_running {
            return None;
        }

        match submission.last() {
            Event::Rejected(failure) => Some(Finding::Rejected {
                reason: failure.reason.code().into(),
            }),
            Event::Disqualified(failure) => Some(Finding::Disqualified {
                reason: failure.reason.code().into(),
            }),
            Event::Scored { score, .. } => Some(self.finding_of_a_race(submission.id, *score)),
            _ => None,
        }
    }

    fn finding_of_a_race(&self, id: SubmissionId, score: f64) -> Finding {
        let score = Millionths::of(score);
        match self.winners.iter().find(|it| it.winner.submission == id) {
            Some(own) => Finding::Faster {
                score,
                entry: own.winner.entry,
                price: own.winner.price,
            },
            None => Finding::NoGain { score },
        }
    }
}

fn is_measured(standing: &Standing, id: SubmissionId) -> bool {
    let winner = standing.grounds.winners.iter().find(|it| it.id() == id);
    winner.is_none_or(|it| it.pairs_ever > 0 || it.status != CreditStatus::Settling)
}

fn layer_of(standing: &Standing, id: SubmissionId) -> Option<&Layer> {
    let winner = standing.grounds.winners.iter().find(|it| it.id() == id)?;
    winner.layer.as_ref()
}
