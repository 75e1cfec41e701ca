//! The rules of a round. It is a race for the lead, or a retiming of a winner.
//!
//! Either is a series of **stages**. In a stage, a few engines each start once on the same fresh
//! prompts, and any two of those starts are a pair.

mod entrants;
mod faults;
mod judgement;
mod overtaking;
mod race;
mod retiming;
mod stacking;
mod stages;
mod standings;

use std::borrow::Borrow;
use std::collections::BTreeMap;

pub use entrants::{Bar, Challenger, Entrants, Footing, Purpose, Retiming};
pub use judgement::{Decision, Judgement, Next, Outcome, Race, Timings};
pub use overtaking::overtaken;
pub use race::most_starts;
pub(crate) use retiming::most_starts_to_retime;
pub use retiming::{most_retiming_starts, retiming_starts};
use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_report::Report;
use stages::Stage;

use crate::reading::read;
use crate::replay::{Answers, Halt, Replay, Terms};
use crate::sequential::{Bounds, Test};
use crate::step::{Contender, Step};

/// Plays a round from its beginning, as far as its reports go.
///
/// `reports` answers, in order, the steps that earlier calls asked for.
pub fn judge(campaign: &Campaign, entrants: &Entrants, reports: &[Report]) -> Judgement {
    retrace(campaign, entrants, reports).0
}

/// As [`judge`], with every step that the rules asked for on the way, the next one included.
///
/// It takes each report only when its step is asked for, and keeps none.
pub fn retrace(
    campaign: &Campaign,
    entrants: &Entrants,
    reports: impl IntoIterator<Item = impl Borrow<Report>>,
) -> (Judgement, Vec<Step>) {
    let mut reports = reports.into_iter().fuse();
    let mut asked = Vec::new();
    let judgement = play(campaign.into(), entrants, &mut |step| {
        asked.push(step.clone());
        let report = reports.next()?;
        Some(read(campaign, step, report.borrow()))
    });
    (judgement, asked)
}

/// As [`judge`], with answers from anywhere: real reports, or a simulated host.
pub(crate) fn play<'a>(
    terms: Terms<'a>,
    entrants: &'a Entrants,
    answers: Answers<'a>,
) -> Judgement {
    let bar = match entrants.purpose {
        Purpose::Race(bar) => bar,
        Purpose::Retiming(_) | Purpose::Screen => Bar::default(),
    };
    let mut round = Round {
        terms,
        entrants,
        bar,
        replay: Replay::new(terms, answers, entrants.is_confidential()),
        stages: Vec::new(),
        outcomes: BTreeMap::new(),
        races: Vec::new(),
        tests: BTreeMap::new(),
    };

    let played = match entrants.purpose {
        Purpose::Retiming(retiming) => round.retime(retiming),
        Purpose::Race(_) | Purpose::Screen => round.race(),
    };
    round.into_judgement(played)
}

/// A round while it is played.
struct Round<'a> {
    terms: Terms<'a>,
    entrants: &'a Entrants,
    bar: Bar,
    replay: Replay<'a>,
    /// Those that have run to their end.
    stages: Vec<Stage>,
    outcomes: BTreeMap<SubmissionId, Outcome>,
    /// As they stood before the newest stage began.
    races: Vec<Race>,
    /// By challenger and reference, so that no pair is weighed twice.
    tests: BTreeMap<(SubmissionId, Contender), Test>,
}

impl Round<'_> {
    fn into_judgement(mut self, played: Result<(), Halt>) -> Judgement {
        let mut timings = BTreeMap::new();
        let next = match played {
            Ok(()) => {
                timings = self.winners_timings();
                Next::Done
            }
            Err(Halt::Run(step)) => {
                // Tokens that are still to be verified can undo any decision.
                for race in &mut self.races {
                    race.decision = Decision::Open;
                }
                Next::Run(step)
            }
            Err(Halt::Spoilt(failure)) => {
                self.races.clear();
                Next::Void(failure)
            }
        };

        let sitting = self.entrants.leader.filter(|id| !self.is_disqualified(*id));
        let last_win = self.races.iter().rfind(|it| it.decision == Decision::Won);
        Judgement {
            next,
            leader: last_win.map(|win| win.challenger).or(sitting),
            outcomes: self.outcomes,
            races: self.races,
            drift: None,
            timings,
        }
    }

    fn winners_timings(&self) -> BTreeMap<SubmissionId, Timings> {
        let mut predecessors = BTreeMap::new();
        for winner in self.entrants.winners() {
            predecessors.insert(winner, None);
        }
        if let Purpose::Retiming(retiming) = self.entrants.purpose {
            predecessors.insert(retiming.winner, retiming.predecessor);
        }
        for win in self.races.iter().filter(|it| it.decision == Decision::Won) {
            predecessors.insert(win.challenger, win.against.entry());
        }

        let timings = predecessors.into_iter().map(|(winner, predecessor)| {
            let over_predecessor = predecessor.map(|id| self.gains(winner, Contender::Entry(id)));
            let timings = Timings {
                over_baseline: self.gains(winner, Contender::Baseline),
                over_predecessor: over_predecessor.unwrap_or_default(),
                marks: self.marks(winner),
            };
            (winner, timings)
        });
        timings.collect()
    }

    fn bounds(&self) -> Bounds {
        Bounds::of_a_seat(self.terms.round, self.bar.quorum)
    }

    fn is_disqualified(&self, id: SubmissionId) -> bool {
        matches!(self.outcomes.get(&id), Some(Outcome::Disqualified(_)))
    }

    /// Whether it is neither out nor queued again.
    fn is_in(&self, id: SubmissionId) -> bool {
        matches!(self.outcomes.get(&id), None | Some(Outcome::Scored(_)))
    }
}
