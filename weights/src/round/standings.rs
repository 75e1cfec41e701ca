//! How each challenger's race stands after the stages so far, and who must run next.
//!
//! A challenger's pairs with the leader must show the gain at the campaign's confidence. Its pairs
//! with the baseline must then bear out that it beats the record too, or a leader that turned slow
//! would let its own copy win.

use std::collections::BTreeMap;

use scrutineer_config::SubmissionId;

use super::{Challenger, Decision, Race, Round};
use crate::estimate::{Estimate, Pairs};
use crate::pair_noise::least_gain;
use crate::sequential::{Bounds, Ending, Test};
use crate::step::Contender;

/// A challenger's starts in one round, besides one for each pair of its race. They leave room for
/// failures on either side and for pairs with the baseline.
const SPARE_STARTS: usize = 10;
/// One start of the baseline may have been disturbed.
const FEWEST_PAIRS_FOR_THE_RECORD: usize = 2;
/// In standard errors. With any fewer, one disturbed start of two could carry a copy past the record,
const ERRORS_ABOVE: f64 = 2.5;
/// or cost a true gain its race.
const ERRORS_BELOW: f64 = 2.0;
/// With no leader nothing cross-checks the baseline, and on a rough host two of its starts may be
/// disturbed alike.
const FEWEST_PAIRS_WITH_NO_LEADER: usize = 3;

#[derive(Default)]
pub(super) struct Standings {
    pub races: Vec<Race>,
    /// Each challenger that needs another pair, and with whom.
    pub wanted: Vec<(SubmissionId, Contender)>,
    /// Those that may well be faster, each with the earlier commitment that it must wait for.
    pub deferred: BTreeMap<SubmissionId, SubmissionId>,
}

/// Whom a challenger must beat.
#[derive(Clone, Copy)]
struct Opponent {
    contender: Contender,
    /// The speed over the baseline that it must beat as well.
    record: f64,
}

/// How one race stands.
enum Position {
    Needs(Contender),
    Ahead,
    Lost(Decision),
}

/// The most starts that one challenger gets in a round.
pub(super) fn most_own_starts(bounds: Bounds) -> usize {
    bounds.most_pairs + SPARE_STARTS
}

impl Round<'_> {
    /// Challengers go in commit order, and one that wins is the opponent of those after it. So the
    /// lead goes just as if they had come in different rounds.
    pub(super) fn standings(&mut self) -> Standings {
        let leader = self.entrants.leader.filter(|id| self.is_in(*id));
        let record = match self.entrants.leader {
            Some(id) if self.is_disqualified(id) => self.bar.record_without_the_leader,
            _ => self.bar.record,
        };
        let mut opponents = vec![Opponent {
            contender: leader.map_or(Contender::Baseline, Contender::Entry),
            record,
        }];

        // Where gains stack, the patches after a winner must first be merged onto its tree.
        let mut new_tree = None;
        // And one that is sent back may yet win on another footing, so it keeps its place.
        let mut sent_back = None;

        let mut standings = Standings::default();
        for challenger in &self.entrants.challengers {
            let id = challenger.id;
            if !self.is_in(id) {
                if challenger.footing.is_some() && !self.is_disqualified(id) {
                    sent_back = sent_back.or(Some(id));
                }
                continue;
            }
            let Some((mut race, position)) = self.last_race(challenger, &opponents) else {
                continue;
            };
            let awaited = new_tree.or(challenger.waits_for).or(sent_back);
            match position {
                Position::Lost(decision) => {
                    race.decision = decision;
                    sent_back = sent_back.or(self.outcome_of_losing(id).map(|_| id));
                }
                Position::Needs(reference) if new_tree.is_none() => {
                    standings.wanted.push((id, reference));
                }
                _ if awaited.is_some() => standings.deferred.extend(awaited.map(|it| (id, it))),
                // An earlier challenger may yet win, and would be the one to beat.
                _ if !standings.wanted.is_empty() => {}
                _ if challenger.footing.is_some() => {
                    race.decision = Decision::Won;
                    new_tree = Some(id);
                }
                _ => {
                    race.decision = Decision::Won;
                    opponents.push(self.as_opponent(id, &opponents));
                }
            }
            standings.races.push(race);
        }
        standings
    }

    /// Its race against the newest opponent, unless it has lost to an earlier and slower one.
    fn last_race(
        &mut self,
        challenger: &Challenger,
        opponents: &[Opponent],
    ) -> Option<(Race, Position)> {
        let mut last = None;
        for opponent in opponents {
            let (race, position) = self.race_against(challenger, *opponent);
            let has_lost = matches!(position, Position::Lost(Decision::NoGain));
            last = Some((race, position));
            if has_lost {
                break;
            }
        }
        last
    }

    fn race_against(&mut self, challenger: &Challenger, opponent: Opponent) -> (Race, Position) {
        let id = challenger.id;
        let mut bounds = self.bounds();
        if challenger.waits_for.is_some() {
            // It cannot win in this round, so proof would be wasted.
            bounds = bounds.until_likelier_than_not();
        }

        // With no leader to race, the baseline stands in for the record.
        let is_the_baseline = opponent.contender == Contender::Baseline;
        let handicap = if is_the_baseline {
            opponent.record
        } else {
            0.0
        };
        let fewest_pairs = if is_the_baseline {
            FEWEST_PAIRS_WITH_NO_LEADER
        } else {
            1
        };
        let mut evidence = self.evidence(id, opponent.contender, handicap);
        let ending = bounds.ending(&evidence, fewest_pairs);
        if let Some((pairs, _)) = ending {
            evidence.truncate(pairs);
        }

        let position = match ending.map(|(_, ending)| ending) {
            None => Position::Needs(opponent.contender),
            Some(Ending::OutOfReach) => Position::Lost(Decision::NoGain),
            Some(Ending::OutOfPairs) => Position::Lost(Decision::Undecided),
            Some(Ending::Shown) if is_the_baseline => Position::Ahead,
            Some(Ending::Shown) if challenger.waits_for.is_some() => Position::Ahead,
            Some(Ending::Shown) => self.position_to_the_record(id, opponent.record),
        };

        let gains = self.gains(id, opponent.contender);
        let seen = &gains[..evidence.len()];
        let gain = self.usual_gain(seen).value;
        let race = Race {
            challenger: id,
            against: opponent.contender,
            pairs: seen.len(),
            gain: -libm::expm1(-gain),
            decision: Decision::Open,
            evidence,
        };
        let position = self.with_its_score(id, position);
        (race, self.within_its_starts(id, position))
    }

    /// It is timed against the baseline until its speed is clearly above or below the record and
    /// the minimum gain. At the last pair, its mean decides.
    fn position_to_the_record(&self, id: SubmissionId, record: f64) -> Position {
        let to_beat = record + least_gain(self.terms.round);
        let most_pairs = self.bounds().most_pairs;
        let gains = self.gains(id, Contender::Baseline);

        // A seat takes its share of this risk as it does of the race's. Evidence grows with the square
        // of the standard errors.
        let share_of_the_proof = self.bounds().upper / Bounds::of(self.terms.round).upper;
        let errors_above = ERRORS_ABOVE * libm::sqrt(share_of_the_proof);

        for pairs in FEWEST_PAIRS_FOR_THE_RECORD..=gains.len() {
            let speed = self.usual_gain(&gains[..pairs]);
            let error = if pairs < most_pairs { speed.error } else { 0.0 };
            if speed.value > to_beat + errors_above * error {
                return Position::Ahead;
            }
            if speed.value <= to_beat - ERRORS_BELOW * error {
                return Position::Lost(Decision::BelowRecord);
            }
        }
        Position::Needs(Contender::Baseline)
    }

    /// Every challenger is owed a score, however its race stands.
    fn with_its_score(&self, id: SubmissionId, position: Position) -> Position {
        let is_decided = !matches!(position, Position::Needs(_));
        if is_decided && self.gains(id, Contender::Baseline).is_empty() {
            return Position::Needs(Contender::Baseline);
        }
        position
    }

    /// No challenger gets starts without end.
    fn within_its_starts(&self, id: SubmissionId, position: Position) -> Position {
        let stages = self.stages.iter();
        let starts = stages.filter_map(|stage| stage.start_of(Contender::Entry(id)));
        let has_had_its_starts = starts.count() >= most_own_starts(self.bounds());
        match position {
            Position::Needs(_) if has_had_its_starts => Position::Lost(Decision::Undecided),
            _ => position,
        }
    }

    /// Nothing, if there are no gains.
    pub(super) fn usual_gain(&self, gains: &[f64]) -> Estimate {
        let pairs = Pairs::of(gains, self.terms.calibration);
        pairs.map(|it| it.usual_gain()).unwrap_or_default()
    }

    fn as_opponent(&self, winner: SubmissionId, earlier: &[Opponent]) -> Opponent {
        let gains = self.gains(winner, Contender::Baseline);
        let [proved, _] = self.usual_gain(&gains).interval();
        Opponent {
            contender: Contender::Entry(winner),
            record: earlier.iter().map(|it| it.record).fold(proved, f64::max),
        }
    }

    /// After each of its pairs with `reference`.
    fn evidence(&mut self, id: SubmissionId, reference: Contender, handicap: f64) -> Vec<f64> {
        let gains = self.gains(id, reference);
        if gains.is_empty() {
            return Vec::new();
        }
        let kept = self.tests.remove(&(id, reference));
        let mut test = kept
            .filter(|test| test.can_go_on_with(&gains, handicap))
            .unwrap_or_else(|| {
                Test::new(
                    self.terms.round,
                    self.terms.calibration,
                    handicap,
                    self.bar.quorum,
                )
            });
        let evidence = test.evidence(&gains).to_vec();
        self.tests.insert((id, reference), test);
        evidence
    }
}
