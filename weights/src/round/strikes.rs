//! Counts the faults that an entry is forgiven within one round.

use scrutineer_config::SubmissionId;
use scrutineer_report::{Blame, Failure, Reason};

use super::Entrants;
use crate::replay::Fault;

/// A leader is vacated when this many of its starts in one round fail beside a healthy baseline.
pub(super) const LEADER_STRIKES: usize = 3;
/// Lag is most likely the host's, but an engine that shares its cores could cause it for ever.
const FREE_LAGS: usize = 2;

/// Unclear faults are all of one kind, or a patch could drop a slow start once for each way of dying.
#[derive(PartialEq)]
enum Strike {
    Unclear,
    For(Reason),
}

pub(super) struct Strikes {
    leader: Option<SubmissionId>,
    strikes: Vec<(SubmissionId, Strike)>,
    lags: Vec<SubmissionId>,
}

impl Strikes {
    pub fn new(entrants: &Entrants) -> Self {
        let requeued = entrants
            .challengers
            .iter()
            .filter(|challenger| challenger.was_requeued);
        let strikes = requeued
            .map(|challenger| (challenger.id, Strike::Unclear))
            .collect();
        Self {
            leader: entrants.leader,
            strikes,
            lags: Vec::new(),
        }
    }

    /// Whether the start is simply repeated, because it was the validator that lagged.
    pub fn excuses(&mut self, id: SubmissionId, fault: &Fault) -> bool {
        let is_lag =
            matches!(fault, Fault::Doubtful(failure) if failure.reason == Reason::ValidatorLagged);
        self.lags.extend(is_lag.then_some(id));
        is_lag && self.lags.iter().filter(|lagged| **lagged == id).count() <= FREE_LAGS
    }

    /// Counts a fault, and returns it if it puts the entry out.
    pub fn count(&mut self, id: SubmissionId, fault: Fault) -> Option<Failure> {
        let is_certain = matches!(fault, Fault::Certain(_));
        let (Fault::Certain(failure) | Fault::Doubtful(failure)) = fault;
        let strike = if failure.reason.blame() == Blame::Unclear {
            Strike::Unclear
        } else {
            Strike::For(failure.reason)
        };
        let is_repeat = self
            .strikes
            .iter()
            .any(|earlier| earlier.0 == id && earlier.1 == strike);
        self.strikes.push((id, strike));
        let is_out = if self.leader == Some(id) {
            self.strikes
                .iter()
                .filter(|(struck, _)| *struck == id)
                .count()
                >= LEADER_STRIKES
        } else {
            is_certain || is_repeat
        };
        is_out.then_some(failure)
    }
}
