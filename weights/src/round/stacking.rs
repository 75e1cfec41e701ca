//! What a race does otherwise where gains stack, since a challenger then runs with winners' code
//! and must not be blamed for it.

use scrutineer_config::SubmissionId;
use scrutineer_report::{Failure, Reason};

use super::stages::Stage;
use super::{Decision, Footing, Outcome, Round};
use crate::emission::from_billionths;
use crate::pair_noise::least_gain;
use crate::step::Contender;
use crate::strikes::Mark;

impl Round<'_> {
    /// The leader, if all of the winners' code in this challenger's tree is in the leader's too.
    pub(super) fn control_of(&self, challenger: SubmissionId) -> Option<SubmissionId> {
        let is_shared = match self.entrants.footing_of(challenger)? {
            Footing::OnTheLeader | Footing::Merged => true,
            Footing::AsWritten {
                is_under_the_leader,
                ..
            } => is_under_the_leader,
        };
        self.entrants.leader.filter(|_| is_shared)
    }

    /// Whether the code that it shares with the leader has failed in this stage without it too.
    pub(super) fn is_excused(&self, challenger: SubmissionId, stage: &Stage) -> bool {
        let control = self.control_of(challenger).map(Contender::Entry);
        let start = control.and_then(|leader| stage.start_of(leader));
        start.is_some_and(|start| self.replay.assess(start).is_err())
    }

    /// What becomes of an entry that has failed too often.
    pub(super) fn outcome_of_failing(&self, id: SubmissionId, failure: Failure) -> Outcome {
        // The failure's own words could be the winners', so only its code is told.
        let code = failure.reason;
        let control = self.control_of(id);
        // Code that fails only now and then need not fail in the same stages.
        if control.is_some_and(|leader| self.has_failed_at_all(leader)) {
            let detail = format!("it failed as {code}, and the leader's tree failed too");
            return requeued(Reason::LeaderFailing, detail);
        }

        match self.entrants.footing_of(id) {
            Some(Footing::Merged) => requeued(Reason::MergeFailed, format!("it failed as {code}")),
            Some(_) if control.is_some_and(|leader| !self.is_in(leader)) => {
                let detail = format!("it failed as {code}, and the leader's tree could not run");
                requeued(Reason::NeedsRebase, detail)
            }
            Some(Footing::AsWritten {
                on: Some(_),
                is_under_the_leader: false,
                ..
            }) => {
                let detail = format!("it failed as {code}, on a tree that no longer leads");
                requeued(Reason::NeedsRebase, detail)
            }
            _ => Outcome::Disqualified(failure),
        }
    }

    fn has_failed_at_all(&self, id: SubmissionId) -> bool {
        self.marks(id).iter().any(|mark| *mark != Mark::Passed)
    }

    /// No race can be fair until it is known which winner has broken the leader's tree. A leader that
    /// only sits the round out stops nobody, since the baseline stands in for its record.
    pub(super) fn send_back_if_the_leader_is_out(&mut self) {
        let leader = self.entrants.leader;
        if !leader.is_some_and(|leader| self.is_disqualified(leader)) {
            return;
        }
        for challenger in &self.entrants.challengers {
            if challenger.footing.is_some() && self.is_in(challenger.id) {
                let outcome = requeued(Reason::LeaderFailing, "the leader's tree cannot run");
                self.outcomes.insert(challenger.id, outcome);
            }
        }
    }

    /// Sends back each challenger whose lost race is not the last word on its patch.
    pub(super) fn review_the_losses(&mut self) {
        let lost = self.races.iter().filter(|race| {
            !matches!(race.decision, Decision::Won | Decision::Open) && self.is_in(race.challenger)
        });
        let reviewed = lost.filter_map(|race| {
            let outcome = self.outcome_of_losing(race.challenger)?;
            Some((race.challenger, outcome))
        });
        let reviewed = Vec::from_iter(reviewed);
        self.outcomes.extend(reviewed);
    }

    /// `None` if its loss stands.
    pub(super) fn outcome_of_losing(&self, id: SubmissionId) -> Option<Outcome> {
        let footing = self.entrants.footing_of(id)?;
        if self.is_the_leader_slow() {
            let detail = "the leader's tree was slower than its record";
            return Some(requeued(Reason::LeaderFailing, detail));
        }
        match footing {
            Footing::OnTheLeader => None,
            Footing::Merged => Some(requeued(Reason::MergeFailed, "it was no faster")),
            Footing::AsWritten { speed, .. } => {
                let own = self.usual_gain(&self.gains(id, Contender::Baseline));
                let gains = own.value > from_billionths(speed) + least_gain(self.terms.round);
                let detail = "it gains on the tree that it was written on, but not on the leader's";
                gains.then(|| requeued(Reason::NeedsRebase, detail))
            }
        }
    }

    /// Whether most of its pairs with the baseline in this round are short.
    fn is_the_leader_slow(&self) -> bool {
        let (Some(leader), Some(least)) = (self.entrants.leader, self.bar.leaders_least_gain)
        else {
            return false;
        };
        let gains = self.gains(leader, Contender::Baseline);
        let short = gains.iter().filter(|gain| **gain < least).count();
        2 * short > gains.len()
    }
}

fn requeued(reason: Reason, detail: impl std::fmt::Display) -> Outcome {
    Outcome::Requeued(Failure::new(reason, detail))
}
