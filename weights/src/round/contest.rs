//! The contest: each claim to the lead is put to fresh pairs of starts.

use scrutineer_config::SubmissionId;
use scrutineer_report::{Failure, Reason};

use super::{Confirmation, Outcome, Round};
use crate::crown::{CrownRule, Decision};
use crate::replay::{Contender, Halt, Start};

/// After this many faults of the host in one confirmation, the challenger goes back into the queue.
const MOST_HOST_FAULTS: usize = 10;

impl Round<'_> {
    /// Challengers go in chain order, each against whoever leads by then. So a later one takes the
    /// lead only by beating an earlier one, just as if they had come in different rounds.
    pub(super) fn contest(&mut self) -> Result<(), Halt> {
        let challengers: Vec<_> = self
            .entrants
            .challengers
            .iter()
            .map(|challenger| challenger.id)
            .collect();
        let rule = self.crown_rule();
        loop {
            let leader = self.leaders.last().map(|leader| Contender::Entry(*leader));
            let is_faster =
                |leader: &Contender| self.relative_time(*leader).is_some_and(|time| time < 1.0);
            let against = leader.filter(is_faster).unwrap_or(Contender::Baseline);
            let has_claim = |id: &SubmissionId| {
                let was_tried = |done: &Confirmation| {
                    done.challenger == *id && self.relative_time(done.against).is_some()
                };
                let times = self
                    .relative_time(against)
                    .zip(self.relative_time(Contender::Entry(*id)));
                times.is_some_and(|(theirs, its)| rule.is_claim(libm::log(theirs / its)))
                    && !self.confirmations.iter().any(was_tried)
            };
            let Some(challenger) = challengers.iter().copied().find(has_claim) else {
                return Ok(());
            };
            // Otherwise a copy of a patch that has to wait could take the lead, and the credit,
            // ahead of it.
            let is_waiting =
                |id: &&SubmissionId| matches!(self.outcomes.get(id), Some(Outcome::Requeued(_)));
            if let Some(earlier) = challengers
                .iter()
                .take_while(|id| **id != challenger)
                .find(is_waiting)
            {
                let failure = Failure::new(
                    Reason::Deferred,
                    format!("it waits for submission {earlier}"),
                );
                self.outcomes.insert(challenger, Outcome::Requeued(failure));
            } else if let Some(confirmation) = self.confirm(&rule, challenger, against)? {
                self.leaders
                    .extend((confirmation.decision == Decision::Confirmed).then_some(challenger));
                self.confirmations.push(confirmation);
            }
        }
    }

    /// The screen's time as a share of the baseline's; `None` for an entry that is out.
    fn relative_time(&self, contender: Contender) -> Option<f64> {
        let Contender::Entry(id) = contender else {
            return Some(1.0);
        };
        self.outcomes
            .get(&id)?
            .score()
            .and(self.levelled_times.get(&id).copied())
    }

    /// `None` if either side was put out on the way.
    fn confirm(
        &mut self,
        rule: &CrownRule,
        challenger: SubmissionId,
        against: Contender,
    ) -> Result<Option<Confirmation>, Halt> {
        let sides = [Contender::Entry(challenger), against];
        let (mut gains, mut host_faults) = (Vec::new(), 0);
        loop {
            match self.time_pairs(rule, sides, &gains) {
                Ok(pairs) => gains.extend(
                    pairs
                        .into_iter()
                        .filter_map(|pair| self.gain_of(sides, pair)),
                ),
                Err(Halt::Spoilt(failure)) => {
                    host_faults += usize::from(failure.reason != Reason::Interrupted);
                    if host_faults == MOST_HOST_FAULTS {
                        self.outcomes.insert(challenger, Outcome::Requeued(failure));
                    }
                }
                Err(run) => return Err(run),
            }
            if sides.iter().any(|side| self.relative_time(*side).is_none()) {
                return Ok(None);
            } else if let Some(decision) = rule.decide(&gains) {
                let gain = 1.0 - libm::exp(-rule.estimate(&gains));
                return Ok(Some(Confirmation {
                    challenger,
                    against,
                    pairs: gains.len(),
                    gain,
                    decision,
                }));
            }
        }
    }

    /// Times pairs until one fails or the rule would decide, and only then spends a start on
    /// verifying them.
    /// The sides take turns to go first, which cancels a steady drift.
    fn time_pairs(
        &mut self,
        rule: &CrownRule,
        sides: [Contender; 2],
        gains: &[f64],
    ) -> Result<Vec<[Start; 2]>, Halt> {
        let (mut gains, mut pairs) = (gains.to_vec(), Vec::new());
        while rule.decide(&gains).is_none() {
            let (prompts, mut pair) = (self.replay.fresh_held_out_prompts(), [0; 2]);
            for side in [gains.len() % 2, 1 - gains.len() % 2] {
                pair[side] = self.replay.time(sides[side], prompts)?;
            }
            pairs.push(pair);
            let [Some(challenger), Some(reference)] =
                pair.map(|start| self.replay.provisional_time(start))
            else {
                break;
            };
            gains.push(libm::log(reference / challenger));
        }
        self.replay.close().map(|()| pairs)
    }

    fn gain_of(&mut self, sides: [Contender; 2], pair: [Start; 2]) -> Option<f64> {
        let [challenger, reference] =
            [0, 1].map(|side| self.time_if_passed(sides[side], pair[side]));
        Some(libm::log(reference? / challenger?))
    }

    fn time_if_passed(&mut self, contender: Contender, start: Start) -> Option<f64> {
        let assessment = self.replay.assess(start).map(|timing| timing.total());
        if let (Contender::Entry(id), Err(fault)) = (contender, &assessment)
            && !self.strikes.excuses(id, fault)
            && let Some(failure) = self.strikes.count(id, fault.clone())
        {
            self.outcomes.insert(id, Outcome::Disqualified(failure));
            self.leaders.retain(|leader| *leader != id);
        }
        assessment.ok()
    }
}
