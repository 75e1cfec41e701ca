//! Counts the faults that an entry is forgiven within one round.

use scrutineer_config::SubmissionId;
use scrutineer_report::{Blame, Failure, Reason};

use super::Entrants;
use crate::fault::Fault;

/// A leader is vacated when this many of its starts in one round fail beside a healthy baseline.
pub(super) const LEADER_STRIKES: usize = 3;
/// Lag is most likely the host's, but an engine that shares its cores could cause it for ever.
const FREE_LAGS: usize = 2;

struct Strike {
    entry: SubmissionId,
    kind: Kind,
}

/// A challenger is out on its second strike of one kind.
#[derive(PartialEq)]
enum Kind {
    /// Unclear faults are all of one kind, or a patch could drop a slow start once for each way of
    /// dying.
    Unclear,
    For(Reason),
}

impl Kind {
    fn of(reason: Reason) -> Self {
        if reason.blame() == Blame::Unclear {
            Self::Unclear
        } else {
            Self::For(reason)
        }
    }
}

pub(super) struct Strikes {
    leader: Option<SubmissionId>,
    strikes: Vec<Strike>,
    /// The entry of each start in which the validator lagged.
    lags: Vec<SubmissionId>,
}

impl Strikes {
    /// A challenger that was queued again for an unclear fault begins with that strike.
    pub fn new(entrants: &Entrants) -> Self {
        let strikes = entrants
            .challengers
            .iter()
            .filter(|challenger| challenger.was_requeued)
            .map(|challenger| Strike {
                entry: challenger.id,
                kind: Kind::Unclear,
            })
            .collect();
        Self {
            leader: entrants.leader,
            strikes,
            lags: Vec::new(),
        }
    }

    /// Counts the fault if it is the validator's lag, and says whether the start is simply
    /// repeated.
    pub fn excuses(&mut self, id: SubmissionId, fault: &Fault) -> bool {
        let is_lag =
            matches!(fault, Fault::Doubtful(failure) if failure.reason == Reason::ValidatorLagged);
        if !is_lag {
            return false;
        }
        self.lags.push(id);
        self.lags.iter().filter(|lagged| **lagged == id).count() <= FREE_LAGS
    }

    /// Counts a fault, and returns it if it puts the entry out.
    pub fn count(&mut self, id: SubmissionId, fault: Fault) -> Option<Failure> {
        let is_certain = matches!(fault, Fault::Certain(_));
        let failure = fault.into_failure();
        let kind = Kind::of(failure.reason);
        let is_repeat = self.against(id).any(|earlier| earlier.kind == kind);
        self.strikes.push(Strike { entry: id, kind });

        let is_out = if self.leader == Some(id) {
            self.against(id).count() >= LEADER_STRIKES
        } else {
            is_certain || is_repeat
        };
        is_out.then_some(failure)
    }

    fn against(&self, id: SubmissionId) -> impl Iterator<Item = &Strike> {
        self.strikes.iter().filter(move |strike| strike.entry == id)
    }
}
