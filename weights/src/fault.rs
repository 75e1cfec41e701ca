//! What is held against a start, and how surely.

use scrutineer_report::{Blame, Failure};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fault {
    /// The patch is to blame.
    Certain(Failure),
    /// It could be bad luck or the host, so it counts only if it happens again.
    Doubtful(Failure),
}

impl Fault {
    /// The fault of a start that ended in `failure`.
    pub fn of(failure: Failure) -> Self {
        match failure.reason.blame() {
            Blame::Miner => Self::Certain(failure),
            Blame::Unclear | Blame::Host => Self::Doubtful(failure),
        }
    }

    pub fn into_failure(self) -> Failure {
        match self {
            Self::Certain(failure) | Self::Doubtful(failure) => failure,
        }
    }
}
