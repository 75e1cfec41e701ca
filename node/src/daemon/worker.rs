//! The loop that every worker runs in: bounded steps, a rest when idle, and back-off after an error.

use std::sync::Arc;
use std::time::Duration;

use super::Daemon;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Busy,
    Idle,
}

pub(super) trait Worker: Send {
    /// Completes "cannot …" in the log.
    const JOB: &str;

    /// An error is never fatal: the step is tried again. It may be cancelled at any await.
    fn step(&mut self, daemon: &Daemon) -> impl Future<Output = anyhow::Result<Activity>> + Send;

    fn rest(block_time: Duration) -> Duration {
        (block_time / 2).min(Duration::from_millis(500))
    }
}

pub(super) fn back_off(block_time: Duration, failures: u32) -> Duration {
    (block_time * 2_u32.pow(failures.min(12))).min(LONGEST_BACK_OFF)
}

pub(super) async fn keep_working<W: Worker>(daemon: Arc<Daemon>, mut worker: W) {
    let mut failures = 0;
    loop {
        let outcome = worker.step(&daemon).await;
        let pause = match &outcome {
            Ok(Activity::Busy) => Duration::ZERO,
            Ok(Activity::Idle) => W::rest(daemon.block_time),
            Err(error) => {
                // Kept short: blocks and weights must not wait long after an endpoint returns.
                let pause = back_off(daemon.block_time, failures.min(2));
                tracing::warn!("cannot {}: {error:#}; trying again in {pause:.0?}", W::JOB);
                pause
            }
        };
        failures = if outcome.is_err() { failures + 1 } else { 0 };
        tokio::time::sleep(pause).await;
    }
}
