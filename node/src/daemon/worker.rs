//! What the supervisor asks of a worker: bounded steps, and when to wake it.

use std::time::Duration;

use tokio::time::Instant;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    /// It may have more to do at once.
    Busy,
    Idle,
}

/// When an idle worker takes its next step.
pub(super) enum Wake {
    /// When the ledger, the chain's tip or the campaigns change.
    OnChange,
    /// The same, or at this time if that comes first.
    OnChangeOrAt(Instant),
    /// For a worker that watches what cannot tell it of a change, such as a disk or a peer.
    AfterBlocks(u32),
    /// The same, for one that has nothing to do with the chain's pace.
    After(Duration),
}

pub(super) trait Worker: Send {
    /// Completes "cannot …" in the log and in an alarm.
    const JOB: &str;
    /// Whether it raises an alarm itself when its steps keep failing. `worker_failing` would say
    /// nothing new.
    const HAS_ITS_OWN_ALARM: bool = false;

    /// An error is never fatal: the step is tried again. It may be cancelled at any await.
    fn step(&mut self) -> impl Future<Output = anyhow::Result<Activity>> + Send;

    fn wake(&self) -> Wake {
        Wake::OnChange
    }
}

/// It doubles with each failure in a row.
pub(super) fn back_off(block_time: Duration, failures: u32) -> Duration {
    (block_time * 2_u32.pow(failures.min(12))).min(LONGEST_BACK_OFF)
}
