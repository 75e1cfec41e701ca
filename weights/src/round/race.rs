//! Runs stages until every challenger's race is decided, and every timed token is verified.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_report::{Failure, Reason};

use super::stages::PRIMINGS;
use super::standings::{Standings, most_own_starts};
use super::{Outcome, Round};
use crate::replay::Halt;
use crate::sequential::Bounds;
use crate::step::Contender;

/// After this many faults of the host in one round, its challengers go back into the queue.
const MOST_HOST_FAULTS: usize = 10;
/// The same for stops of the node, which say nothing of its health. Evidence must still be finite.
const MOST_STOPS: usize = 100;

/// The most starts that one challenger can add to a round on a healthy host, whatever it does.
/// Each of its own may bring one of its opponent, a control, and a scorer's.
pub fn most_starts(campaign: &Campaign) -> usize {
    let for_each_of_its_own = 3 + usize::from(campaign.engine.needs_a_scorer());
    // With a held-out pool, its last start may be repeated on public prompts.
    let own = most_own_starts(Bounds::longest_in(campaign)) + 1;
    own * for_each_of_its_own
}

impl Round<'_> {
    pub(super) fn race(&mut self) -> Result<(), Halt> {
        let mut host_faults = 0;
        let mut stops = 0;
        let mut is_under_way = false;
        loop {
            let absent_before = self.absent_winners();
            let failure = match self.advance() {
                Ok(ControlFlow::Break(())) => return Ok(()),
                Ok(ControlFlow::Continue(())) => {
                    is_under_way = true;
                    continue;
                }
                Err(Halt::Run(step)) => return Err(Halt::Run(step)),
                Err(Halt::Spoilt(failure)) => failure,
            };

            for stage in &mut self.stages {
                stage.can_grow = false;
            }
            if self.absent_winners() > absent_before {
                continue;
            }
            if !is_under_way {
                return Err(Halt::Spoilt(failure));
            }
            if failure.reason == Reason::Interrupted {
                stops += 1;
            } else {
                host_faults += 1;
            }
            if host_faults == MOST_HOST_FAULTS || stops == MOST_STOPS {
                self.give_up(&failure);
                return Ok(());
            }
        }
    }

    pub(super) fn absent_winners(&self) -> usize {
        let winners = self.entrants.winners().into_iter();
        let outcomes = winners.filter_map(|id| self.outcomes.get(&id));
        outcomes
            .filter(|outcome| matches!(outcome, Outcome::Requeued(_)))
            .count()
    }

    /// Does the next thing that the races need. It breaks once they are over.
    fn advance(&mut self) -> Result<ControlFlow<()>, Halt> {
        self.send_back_if_the_leader_is_out();
        let standings = self.standings();
        self.races.clone_from(&standings.races);

        if standings.wanted.is_empty() && self.replay.is_all_verified() {
            self.conclude(&standings);
            return Ok(ControlFlow::Break(()));
        }

        if standings.wanted.is_empty() {
            self.replay.verify_the_rest()?;
        } else if self.only_lacks_the_baseline(&standings) {
            self.add_the_baseline()?;
        } else {
            let order = self.order(&standings);
            self.run_stage(&order, self.next_priming())?;
        }

        // A miner hears of its score as soon as there is one.
        if self.has_a_score_to_verify() {
            self.replay.verify_the_rest()?;
        }
        self.put_out_the_failing()?;
        if self.replay.is_all_verified() {
            self.score_the_unscored();
        }
        Ok(ControlFlow::Continue(()))
    }

    /// A race begins where the leader's last pair left off, or every race would meet the same one
    /// of its caches first.
    fn next_priming(&self) -> u32 {
        let stages = self.stages.iter().filter(|stage| stage.counts).count() as u32;
        let primings = PRIMINGS.max(self.bounds().most_pairs as u32);
        (self.bar.leaders_pairs % primings + stages) % primings
    }

    fn has_a_score_to_verify(&self) -> bool {
        let mut unscored = self
            .entrants
            .ids()
            .filter(|id| !self.outcomes.contains_key(id));
        unscored.any(|id| !self.gains(id, Contender::Baseline).is_empty())
    }

    /// Whether one of those that run next has no score yet.
    fn has_unscored(&self, standings: &Standings) -> bool {
        let mut runners = runners(standings).into_iter();
        runners.any(|id| !self.outcomes.contains_key(&id))
    }

    /// Whether a start of the baseline on the newest prompts gives everyone the pair it needs.
    fn only_lacks_the_baseline(&self, standings: &Standings) -> bool {
        let Some(stage) = self.stages.last() else {
            return false;
        };
        let has_room =
            stage.counts && stage.can_grow && stage.start_of(Contender::Baseline).is_none();
        let all_ran = standings.wanted.iter().all(|(id, reference)| {
            *reference == Contender::Baseline && stage.start_of(Contender::Entry(*id)).is_some()
        });
        has_room && all_ran
    }

    /// The opponent runs amid its challengers, and every other stage goes backwards, which cancels
    /// a steady drift. The baseline goes last if it can, since it verifies those before it.
    fn order(&self, standings: &Standings) -> Vec<Contender> {
        let has_unscored = self.has_unscored(standings);
        let wanted = &standings.wanted;
        let mut order = Vec::from_iter(wanted.iter().map(|(id, _)| Contender::Entry(*id)));
        let references = BTreeSet::from_iter(wanted.iter().map(|(_, reference)| *reference));
        for opponent in references.iter().filter(|it| it.entry().is_some()) {
            order.insert(order.len().div_ceil(2), *opponent);
        }

        let paired_stages = self.paired_stages();
        let goes_backwards = paired_stages % 2 == 1;
        if goes_backwards {
            order.reverse();
        }

        let has_no_leader = standings
            .races
            .iter()
            .all(|race| race.against == Contender::Baseline);
        let may_be_the_last = paired_stages + 1 >= self.bounds().most_pairs;
        if has_no_leader && goes_backwards && !has_unscored && !may_be_the_last {
            order.insert(0, Contender::Baseline);
        } else if has_unscored || references.contains(&Contender::Baseline) {
            order.push(Contender::Baseline);
        }

        let is_any_troubled = self.entrants.challengers.iter().any(|it| it.is_troubled);
        if is_any_troubled && self.stages.is_empty() {
            order.insert(0, Contender::Baseline);
        }
        order
    }

    /// How many stages have given a pair, which takes two starts that did not fail. A stage that
    /// only repeats a failed start for its log does not count.
    fn paired_stages(&self) -> usize {
        let paired = self.stages.iter().filter(|stage| {
            let starts = stage.starts.iter();
            let passed = starts.filter(|(_, start)| !self.replay.has_failed(*start));
            stage.counts && passed.count() > 1
        });
        paired.count()
    }

    fn conclude(&mut self, standings: &Standings) {
        for challenger in &self.entrants.challengers {
            let id = challenger.id;
            if let Some(earlier) = standings.deferred.get(&id) {
                let detail = format!("it waits for submission {earlier}");
                self.requeue(id, Failure::new(Reason::Deferred, detail));
            } else if !self.outcomes.contains_key(&id) {
                self.requeue(id, Failure::host("none of its starts could be scored"));
            }
        }
        self.review_the_losses();
    }

    /// Nothing that is unverified may count, so the round keeps only its disqualifications.
    fn give_up(&mut self, failure: &Failure) {
        self.stages.clear();
        self.races.clear();
        for challenger in &self.entrants.challengers {
            if self.is_in(challenger.id) {
                self.requeue(challenger.id, failure.clone());
            }
        }
    }

    fn requeue(&mut self, id: SubmissionId, failure: Failure) {
        self.outcomes.insert(id, Outcome::Requeued(failure));
        self.races.retain(|race| race.challenger != id);
    }
}

/// The patches that the wanted pairs need.
fn runners(standings: &Standings) -> BTreeSet<SubmissionId> {
    let wanted = standings.wanted.iter();
    let pairs = wanted.flat_map(|(id, reference)| [Some(*id), reference.entry()]);
    pairs.flatten().collect()
}
