//! Adds a log's root cause to a failure. The result may quote the patch, so it is for its miner and
//! the operator.

use scrutineer_report::{Failure, Reason};

use crate::diagnosis::diagnose;
use crate::gates::Change;

pub(crate) fn explained(failure: Failure, log: &[u8], changes: &[Change]) -> Failure {
    let patched_paths = Vec::from_iter(changes.iter().map(|change| change.path.clone()));
    let cause = diagnose(log, &patched_paths).unwrap_or_default();

    let mut detail = failure.detail;
    // An engine or a build that hung leaves no error, so its last activity is the only clue.
    let may_have_hung = matches!(
        failure.reason,
        Reason::StartTimeout | Reason::BuildKilled | Reason::EngineKilled
    );
    match (&cause.message, &cause.last_activity) {
        (Some(_), _) => detail += &format!("; the log says {cause}"),
        (None, Some(activity)) if may_have_hung => {
            detail += &format!("; the log ends on: {activity}")
        }
        (None, _) => return Failure::new(failure.reason, detail),
    }
    Failure::new(failure.reason, detail).with_cause(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_gains_the_logs_cause_and_the_patched_frame() {
        let change = Change {
            path: "pkg/k.py".into(),
            ..Change::default()
        };
        let log = "Traceback (most recent call last):\n  File \"/src/pkg/k.py\", line 2, in f\n    \
                   scale = table[3]\n\
                   KeyError: 3";

        let failure = explained(
            Failure::new(Reason::EngineCrashed, "exit code 1"),
            log.as_bytes(),
            &[change],
        );

        assert_eq!(
            failure.detail,
            "exit code 1; the log says KeyError: 3 (at /src/pkg/k.py:2)"
        );
        assert_eq!(failure.cause.unwrap().patched_frame.unwrap().line, 2);
    }
}
