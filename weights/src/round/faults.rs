//! Counts what went wrong in each entry's starts, and puts out those that it happens to too often.

use scrutineer_config::SubmissionId;
use scrutineer_report::{Failure, Reason};

use super::{Decision, Round};
use crate::fault::Fault;
use crate::replay::Halt;
use crate::step::Contender;
use crate::strikes::{Mark, Strikes};

/// Lag is most likely the host's, but an engine that shares its cores could cause it for ever.
const FREE_LAGS: usize = 2;

impl Round<'_> {
    /// It halts if the baseline's own output has failed, since the limits then prove nothing.
    pub(super) fn put_out_the_failing(&mut self) -> Result<(), Halt> {
        self.replay.require_a_sound_baseline()?;
        for id in self.entrants.ids() {
            if self.is_in(id)
                && let Some(failure) = self.why_out(id)
            {
                let outcome = self.outcome_of_failing(id, failure);
                self.outcomes.insert(id, outcome);
            }
        }
        Ok(())
    }

    pub(super) fn marks(&self, id: SubmissionId) -> Vec<Mark> {
        let faults = self.faults(id);
        faults.iter().map(|it| mark_of(it.as_ref())).collect()
    }

    /// For each of the entry's starts, its fault if it has one. Its first lags are left out.
    fn faults(&self, id: SubmissionId) -> Vec<Option<Fault>> {
        let mut faults = Vec::new();
        let mut lags = 0;
        // A retiming is so short that a winner could drop every slow start as a lag.
        let free_lags = if self.entrants.purpose.is_retiming() {
            0
        } else {
            FREE_LAGS
        };
        for stage in &self.stages {
            let Some(start) = stage.start_of(Contender::Entry(id)) else {
                continue;
            };
            let fault = self.replay.assess(start).err();
            if fault.is_some() && self.is_excused(id, stage) {
                continue;
            }
            let is_lag = fault.as_ref().map(Fault::reason) == Some(Reason::ValidatorLagged);
            lags += usize::from(is_lag);
            if !is_lag || lags > free_lags {
                faults.push(fault);
            }
        }
        faults
    }

    fn why_out(&self, id: SubmissionId) -> Option<Failure> {
        let is_a_winner = self.entrants.winners().contains(&id);
        let mut strikes = match self.entrants.purpose {
            // Only a winner's whole history can put it out, and a retiming is too short to need it.
            _ if self.entrants.purpose.is_retiming() => Strikes::SEASONED,
            _ if is_a_winner => self.bar.leaders_strikes,
            _ => Strikes::default(),
        };

        // Once it has won, it runs only as the opponent of later challengers.
        let mut races = self.races.iter();
        let has_won = races.any(|race| race.challenger == id && race.decision == Decision::Won);

        let mut marginal_reasons = Vec::new();
        for fault in self.faults(id) {
            strikes = strikes.after(&[mark_of(fault.as_ref())]);
            let Some(fault) = fault else { continue };

            let is_proved = match &fault {
                Fault::Certain(_) => true,
                Fault::Marginal(failure) => {
                    let is_a_repeat = marginal_reasons.contains(&failure.reason);
                    marginal_reasons.push(failure.reason);
                    is_a_repeat && !has_won
                }
                Fault::Failed(_) => false,
            };
            if strikes.is_out() || (is_proved && !is_a_winner) {
                return Some(fault.into_failure());
            }
        }
        None
    }
}

fn mark_of(fault: Option<&Fault>) -> Mark {
    match fault {
        None => Mark::Passed,
        Some(Fault::Failed(_) | Fault::Marginal(_)) => Mark::Failed,
        Some(Fault::Certain(_)) => Mark::Wrong,
    }
}
