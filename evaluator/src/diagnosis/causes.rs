//! Which of the failures in a log is the root of the others.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use scrutineer_report::Diagnosis;

use super::cause::{Cause, Standing};

const MOST_RANKS: usize = 4096;

#[derive(Default)]
pub(super) struct Causes {
    /// The surest cause so far, and among equals the earliest.
    best: Option<Cause>,
    /// The processes or ranks that failed as `best` did.
    processes: BTreeSet<String>,
    /// The message of the first [`Standing::Remark`].
    first_remark: Option<String>,
}

impl Causes {
    pub fn add(&mut self, mut cause: Cause) {
        if cause.is_survived {
            return;
        }
        cause.finish();
        if cause.standing == Some(Standing::Remark) && self.first_remark.is_none() {
            self.first_remark = Some(cause.message.clone());
        }

        let best = self.best.as_ref();
        let is_better = best.is_none_or(|best| precedence(&cause) > precedence(best));
        let is_alike = best.is_some_and(|best| best.is_like(&cause));
        if is_better && !is_alike {
            self.processes.clear();
        }
        if is_better || is_alike {
            self.add_process(&cause.process);
        }
        if is_better {
            self.best = Some(cause);
        }
    }

    fn add_process(&mut self, process: &str) {
        if !process.is_empty() && self.processes.len() < MOST_RANKS {
            self.processes.insert(process.to_owned());
        }
    }

    /// A server that comes up has got over its errors so far, unless a process was killed.
    pub fn forget_the_survived(&mut self) {
        let error_type = self.best.as_ref().and_then(|best| best.error_type.as_ref());
        let was_killed = error_type.is_some_and(|name| name.starts_with("SIG"));
        if !was_killed {
            *self = Self::default();
        }
    }

    /// `stall` is the wait that the log ends on, if any. It counts unless a surer cause was found.
    pub fn into_diagnosis(self, stall: Option<Cause>) -> Diagnosis {
        let candidates = self.best.into_iter().chain(stall);
        let Some(mut cause) = candidates.max_by_key(|cause| cause.standing) else {
            return Diagnosis::default();
        };
        // The kernel's own assertion is printed first, and says more than the error that it leads
        // to.
        if let Some(remark) = self.first_remark
            && cause.message.contains("device-side assert")
        {
            cause.message = format!("{}; {remark}", cause.message);
        }

        let mut diagnosis = cause.into_diagnosis();
        diagnosis.ranks = Some(self.processes.len().max(1) as u32);
        diagnosis
    }
}

/// The surer cause is the greater, and then the earlier.
fn precedence(cause: &Cause) -> (Option<Standing>, Reverse<u64>) {
    (cause.standing, Reverse(cause.line_number))
}
