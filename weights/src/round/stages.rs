//! Runs a stage, and reads pairs and scores from the stages that have run.

use scrutineer_config::SubmissionId;
use scrutineer_report::Reason;

use super::{Outcome, Round};
use crate::pair_noise::gain_between;
use crate::replay::{Halt, Turn};
use crate::score::Score;
use crate::step::{Contender, Start};
use crate::timing::Timing;

/// A winner's pairs go round this many caches of each image. More would cost disk and starts, and
/// take little more of the caches' luck out of its mean.
pub(super) const PRIMINGS: u32 = 16;

pub(super) struct Stage {
    pub turn: Turn,
    /// False where a failed start was repeated only for its log. Its times then count for nothing.
    pub counts: bool,
    pub starts: Vec<(Contender, Start)>,
    /// False once the host has failed, since the round may go on in another slot.
    pub can_grow: bool,
}

impl Stage {
    pub fn start_of(&self, contender: Contender) -> Option<Start> {
        let found = self.starts.iter().find(|(who, _)| *who == contender);
        found.map(|(_, start)| *start)
    }
}

impl Round<'_> {
    /// Times `order` on fresh prompts, from the held-out pool if there is one.
    pub(super) fn run_stage(&mut self, order: &[Contender], priming: u32) -> Result<(), Halt> {
        let turn = Turn {
            prompt_set: self.replay.fresh_held_out_prompts(),
            priming,
        };
        let stage = self.time_all(order, turn, true)?;
        let failed = stage
            .starts
            .iter()
            .filter(|(_, start)| self.replay.has_failed(*start));
        let failed = Vec::from_iter(failed.filter_map(|(who, _)| who.entry()));
        self.stages.push(stage);

        if self.terms.has_held_out_pool {
            self.put_out_the_failing()?;
            self.repeat_on_public_prompts(failed, priming)?;
        }
        Ok(())
    }

    /// The log of a start on held-out prompts is secret, and its miner is owed one.
    fn repeat_on_public_prompts(
        &mut self,
        mut failed: Vec<SubmissionId>,
        priming: u32,
    ) -> Result<(), Halt> {
        failed.retain(|id| self.is_in(*id));
        if failed.is_empty() {
            return Ok(());
        }
        let turn = Turn {
            prompt_set: self.replay.fresh_prompts(),
            priming,
        };
        let order = Vec::from_iter(failed.into_iter().map(Contender::Entry));
        let stage = self.time_all(&order, turn, false)?;
        self.stages.push(stage);
        Ok(())
    }

    /// Anything amiss in a patch's start brings the baseline's on the same prompts, as a control.
    fn time_all(&mut self, order: &[Contender], turn: Turn, counts: bool) -> Result<Stage, Halt> {
        self.replay.begin_stage();
        let mut starts = Vec::new();
        for (place, contender) in order.iter().enumerate() {
            if !self.has_nobody_to_meet(order, place, &starts) {
                starts.push((*contender, self.time_one(*contender, turn)?));
            }
        }
        if let Some(leader) = self.missing_control(&starts) {
            starts.push((leader, self.time_one(leader, turn)?));
        }
        if self.replay.needs_a_control() {
            let control = self.replay.time(Contender::Baseline, turn)?;
            starts.push((Contender::Baseline, control));
        }
        self.replay.end_stage();

        Ok(Stage {
            turn,
            counts,
            starts,
            can_grow: true,
        })
    }

    /// The leader, if it has not run in a stage in which a challenger with its code has failed.
    fn missing_control(&self, starts: &[(Contender, Start)]) -> Option<Contender> {
        let failed = starts.iter().filter(|(_, it)| self.replay.has_failed(*it));
        let mut controls = failed.filter_map(|(who, _)| self.control_of(who.entry()?));
        let leader = Contender::Entry(controls.find(|leader| self.is_in(*leader))?);
        starts
            .iter()
            .all(|(who, _)| *who != leader)
            .then_some(leader)
    }

    /// Whether it is the leader's turn, and every challenger of the stage has failed before it.
    fn has_nobody_to_meet(
        &self,
        order: &[Contender],
        place: usize,
        starts: &[(Contender, Start)],
    ) -> bool {
        let is_the_leader = order[place]
            .entry()
            .is_some_and(|id| self.entrants.leader == Some(id));
        let is_last_patch = order[place + 1..].iter().all(|it| it.entry().is_none());
        let have_all_failed = starts.iter().all(|(_, it)| self.replay.has_failed(*it));
        let is_a_race = !self.entrants.purpose.is_retiming();
        is_a_race && is_the_leader && is_last_patch && !starts.is_empty() && have_all_failed
    }

    /// A winner whose patch this host has lost sits the round out, so that it stops nobody.
    fn time_one(&mut self, contender: Contender, turn: Turn) -> Result<Start, Halt> {
        let outcome = self.replay.time(contender, turn);
        if let (Contender::Entry(id), Err(Halt::Spoilt(failure))) = (contender, &outcome)
            && failure.reason == Reason::PatchUnavailable
            && self.entrants.winners().contains(&id)
        {
            self.outcomes.insert(id, Outcome::Requeued(failure.clone()));
        }
        outcome
    }

    /// Adds a start of the baseline to the newest stage.
    pub(super) fn add_the_baseline(&mut self) -> Result<(), Halt> {
        if let Some(stage) = self.stages.last_mut() {
            let start = self.replay.time(Contender::Baseline, stage.turn)?;
            stage.starts.push((Contender::Baseline, start));
        }
        Ok(())
    }

    /// The entry's gain in each pair with `reference` in which nothing has been found wrong.
    pub(super) fn gains(&self, id: SubmissionId, reference: Contender) -> Vec<f64> {
        let pairs = self.pairs(id, reference);
        let gains = pairs.map(|(own, theirs)| gain_between(theirs.total(), own.total()));
        gains.collect()
    }

    fn pairs(
        &self,
        id: SubmissionId,
        reference: Contender,
    ) -> impl Iterator<Item = (&Timing, &Timing)> {
        let counted = self.stages.iter().filter(|stage| stage.counts);
        counted.filter_map(move |stage| {
            let own = self.replay.assess(stage.start_of(Contender::Entry(id))?);
            let theirs = self.replay.assess(stage.start_of(reference)?);
            own.ok().zip(theirs.ok())
        })
    }

    /// Gives a score to each entry that has none, from its first pair with the baseline. All tokens
    /// must have been verified.
    pub(super) fn score_the_unscored(&mut self) {
        for id in self.entrants.ids() {
            let first_pair = self.pairs(id, Contender::Baseline).next();
            let score = first_pair
                .map(|(own, baseline)| Score::paired(own, baseline, self.terms.calibration));
            if let Some(score) = score {
                self.outcomes.entry(id).or_insert(Outcome::Scored(score));
            }
        }
    }
}
