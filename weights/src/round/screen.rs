//! The screen: every entry is timed between two baselines, verified and scored.

use std::collections::BTreeMap;

use scrutineer_config::SubmissionId;
use scrutineer_report::{Blame, Failure, Reason};

use super::strikes::LEADER_STRIKES;
use super::{Outcome, Round};
use crate::Score;
use crate::replay::{Contender, Fault, Halt, Start};

const MOST_LATER_DRIFTS: usize = 2;

impl Round<'_> {
    pub(super) fn screen(&mut self) -> Result<(), Halt> {
        let challengers = self
            .entrants
            .challengers
            .iter()
            .map(|challenger| challenger.id);
        let entries: Vec<_> = self
            .entrants
            .leader
            .into_iter()
            .chain(challengers)
            .collect();
        let (mut waiting, mut outcomes, mut scorings) =
            (entries.clone(), BTreeMap::new(), BTreeMap::new());
        let mut drifts = 0;
        while !waiting.is_empty() {
            let results = match self.heat(&waiting) {
                // The first heat stands, so only this one is run again.
                Err(Halt::Spoilt(failure))
                    if failure.reason == Reason::BaselineDrift
                        && !outcomes.is_empty()
                        && drifts < MOST_LATER_DRIFTS =>
                {
                    drifts += 1;
                    waiting.retain(|id| !self.outcomes.contains_key(id));
                    outcomes.extend(self.outcomes.clone());
                    continue;
                }
                results => results?,
            };
            waiting.clear();
            for (id, result) in results {
                let outcome = match result {
                    Ok(score) => {
                        *scorings.entry(id).or_insert(0) += 1;
                        let earlier = outcomes
                            .get(&id)
                            .and_then(Outcome::score)
                            .filter(|it| it.value > score.value);
                        Some(Outcome::Scored(earlier.unwrap_or(score)))
                    }
                    Err(fault) => self.screen_fault(id, fault),
                };
                match outcome {
                    Some(outcome) => _ = outcomes.insert(id, outcome),
                    None => waiting.push(id),
                }
            }
            let suspect = self.suspect(&entries, &outcomes, &scorings);
            waiting = entries
                .iter()
                .copied()
                .filter(|id| waiting.contains(id) || suspect.contains(id))
                .collect();
        }
        // A leader that has become clearly slower than the baseline has nothing left to be paid
        // for.
        self.leaders.retain(|leader| {
            outcomes
                .get(leader)
                .and_then(Outcome::score)
                .is_some_and(|it| it.high >= 0.0)
        });
        // Scores are published only now: from here on nothing voids the round.
        self.outcomes = outcomes;
        Ok(())
    }

    /// The entries whose start may have been disturbed at the cost of a claim, or of the lead. They
    /// run again.
    fn suspect(
        &self,
        entries: &[SubmissionId],
        outcomes: &BTreeMap<SubmissionId, Outcome>,
        scorings: &BTreeMap<SubmissionId, usize>,
    ) -> Vec<SubmissionId> {
        let (rule, mut time_to_beat, mut suspect) = (self.crown_rule(), 1.0_f64, Vec::new());
        let time_of = |id: &SubmissionId| {
            outcomes
                .get(id)
                .and_then(Outcome::score)
                .and(self.levelled_times.get(id).copied())
        };
        // One that ran just like the baseline or the leader is far likelier to be a copy of it.
        let known_times = [Some(1.0), self.entrants.leader.as_ref().and_then(time_of)];
        for id in entries {
            let Some(time) = time_of(id) else { continue };
            let is_suspect = if self.is_challenger(*id) {
                scorings.get(id) == Some(&1)
                    && known_times
                        .iter()
                        .flatten()
                        .all(|known| rule.is_apparent(libm::log(known / time)))
                    && rule.may_be_disturbed(libm::log(time_to_beat / time))
            } else {
                scorings.get(id) < Some(&LEADER_STRIKES) && time >= 1.0
            };
            suspect.extend(is_suspect.then_some(*id));
            time_to_beat = time_to_beat.min(time);
        }
        suspect
    }

    /// Times `entries` on fresh prompts, with the baseline on either side.
    fn heat(
        &mut self,
        entries: &[SubmissionId],
    ) -> Result<BTreeMap<SubmissionId, Result<Score, Fault>>, Halt> {
        let prompts = self.replay.fresh_prompts();
        let (opening, mut starts) = (self.replay.time(Contender::Baseline, prompts)?, Vec::new());
        self.replay.verify_later(opening);
        for (place, id) in entries.iter().enumerate() {
            let start = self.replay.time(Contender::Entry(*id), prompts)?;
            starts.push((*id, start));
            // The control of a crash runs at once, so that its verdict does not wait for the
            // entries after it.
            if self.is_challenger(*id)
                && self.replay.has_failed_for_certain(start)
                && place + 1 < entries.len()
            {
                self.replay.close()?;
                self.publish_the_certain(opening, &starts)?;
            }
        }
        let closing = self.replay.time(Contender::Baseline, prompts)?;
        self.replay.close()?;

        let calibration = self.terms.calibration;
        let baselines = [
            self.replay.baseline(opening)?.clone(),
            self.replay.baseline(closing)?.clone(),
        ];
        self.publish_the_certain(opening, &starts)?;
        let drift = libm::log(baselines[1].total() / baselines[0].total());
        self.drift = Some(drift);
        if drift.abs() > calibration.drift_limit {
            let detail = format!(
                "the baseline drifted by {drift:+.3} (limit {})",
                calibration.drift_limit
            );
            return Err(Halt::Spoilt(Failure::new(Reason::BaselineDrift, detail)));
        }
        let score = |start| {
            self.replay
                .assess(start)
                .map(|timing| Score::paired(timing, &baselines.each_ref(), calibration))
        };
        let results: BTreeMap<_, _> = starts
            .iter()
            .map(|(id, start)| (*id, score(*start)))
            .collect();
        for (id, start) in starts {
            let Some(Ok(score)) = results.get(&id) else {
                continue;
            };
            let past_the_middle = (start - opening) as f64 / (closing - opening) as f64 - 0.5;
            let time = (1.0 - score.value) * libm::exp(-drift * past_the_middle);
            self.levelled_times
                .entry(id)
                .and_modify(|best| *best = best.min(time))
                .or_insert(time);
        }
        Ok(results)
    }

    fn is_challenger(&self, id: SubmissionId) -> bool {
        self.entrants
            .challengers
            .iter()
            .any(|challenger| challenger.id == id)
    }

    /// Faults that the baseline has not shared are final, even if the machine's speed later voids
    /// the round.
    fn publish_the_certain(
        &mut self,
        opening: Start,
        starts: &[(SubmissionId, Start)],
    ) -> Result<(), Halt> {
        self.replay.baseline(opening)?;
        for (id, start) in starts {
            if let (Err(Fault::Certain(failure)), true) =
                (self.replay.assess(*start), self.is_challenger(*id))
            {
                self.outcomes.insert(*id, Outcome::Disqualified(failure));
            }
        }
        Ok(())
    }

    /// `None` if the entry runs again in this round.
    fn screen_fault(&mut self, id: SubmissionId, fault: Fault) -> Option<Outcome> {
        if self.strikes.excuses(id, &fault) {
            return None;
        }
        match (
            self.entrants
                .challengers
                .iter()
                .find(|challenger| challenger.id == id),
            fault,
        ) {
            (Some(challenger), Fault::Doubtful(failure))
                if failure.reason.blame() == Blame::Unclear =>
            {
                Some(if challenger.was_requeued {
                    Outcome::Disqualified(failure)
                } else {
                    Outcome::Requeued(failure)
                })
            }
            (_, fault) => self.strikes.count(id, fault).map(Outcome::Disqualified),
        }
    }
}
