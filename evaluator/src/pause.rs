//! Notices when the whole node has stood still: stopped by a signal, frozen with its virtual
//! machine, or suspended.
//!
//! A thread sleeps in short steps beside the work. It also wakes late when an engine hogs the
//! cores, but the kernel counts that wait, so it is taken off. No patch can therefore fake a pause,
//! and be tried again for ever.

use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use scrutineer_report::{Blame, Failure};

use crate::blocking;

const STEP: Duration = Duration::from_millis(100);
/// A healthy virtual machine stalls for less. In a timing, such a stall counts as lag.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Where the kernel does not count waits. No scheduler keeps a thread that mostly sleeps waiting
/// this long.
const SHORTEST_UNPROVEN_PAUSE: Duration = Duration::from_secs(5);

/// Runs `work`. A failure of work that spans a pause is the host's: a time limit may have run out,
/// or a peer given up.
pub(crate) async fn excusing<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let (outcome, pause) = watch(work).await?;
    match (outcome, pause) {
        (Err(failure), Some(pause)) if failure.reason.blame() != Blame::Host => {
            // The reason alone, since the rest may be a patch's words, and a host's fault is
            // public.
            let consequence = format!("so {} does not count", failure.reason);
            Err(paused(pause, &consequence))
        }
        (outcome, _) => outcome,
    }
}

/// Runs `work`, and fails if it spans a pause. It is for work in which even a success then means
/// nothing, such as a timing.
pub(crate) async fn forbidding<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    match watch(work).await? {
        (_, Some(pause)) => Err(paused(pause, "so the work that spanned it does not count")),
        (outcome, None) => outcome,
    }
}

fn paused(pause: Duration, consequence: &str) -> Failure {
    Failure::host(format!(
        "this machine or process was paused for {pause:.1?}, {consequence}"
    ))
}

/// Runs `work`, and returns its outcome and the longest pause in it, if there was any.
async fn watch<T>(work: impl Future<Output = T>) -> Result<(T, Option<Duration>), Failure> {
    // Nothing is ever sent: dropping the sender tells the watcher to stop.
    let (still_working, until_done) = mpsc::channel();
    let watcher = blocking(move || Ok(longest_pause(&until_done)));
    let work = async move {
        let outcome = work.await;
        drop(still_working);
        outcome
    };

    let (pause, outcome) = tokio::join!(watcher, work);
    Ok((outcome, pause?))
}

/// It reads the clock once more when the work is done, so a pause that has just ended the work is
/// not missed.
fn longest_pause(until_done: &Receiver<Infallible>) -> Option<Duration> {
    let mut longest = None;
    let mut earlier = Reading::now();
    loop {
        let is_done = until_done.recv_timeout(STEP) != Err(RecvTimeoutError::Timeout);
        let later = Reading::now();
        longest = longest.max(later.pause_since(&earlier));
        if is_done {
            return longest;
        }
        earlier = later;
    }
}

/// The thread may have to wait between two reads, so its waits are read on both sides of the clock.
struct Reading {
    waited_before: Option<Duration>,
    /// Unlike the clock of timers, it runs on while the machine is suspended.
    since_boot: Duration,
    waited_after: Option<Duration>,
}

impl Reading {
    fn now() -> Self {
        let waited_before = waited_for_a_core();
        let since_boot = clock_gettime(ClockId::Boottime)
            .try_into()
            .unwrap_or_default();
        Self {
            waited_before,
            since_boot,
            waited_after: waited_for_a_core(),
        }
    }

    fn pause_since(&self, earlier: &Self) -> Option<Duration> {
        let gap = self.since_boot.saturating_sub(earlier.since_boot);
        let (Some(before), Some(after)) = (earlier.waited_before, self.waited_after) else {
            return (gap >= SHORTEST_UNPROVEN_PAUSE).then_some(gap);
        };
        let waited = after.saturating_sub(before);
        let stood_still = gap.saturating_sub(waited);
        (stood_still >= SHORTEST_PAUSE).then_some(stood_still)
    }
}

/// For how long in all this thread has been ready to run while others had the cores.
fn waited_for_a_core() -> Option<Duration> {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    let nanoseconds = figures.split_whitespace().nth(1)?.parse().ok()?;
    Some(Duration::from_nanos(nanoseconds))
}

#[cfg(test)]
mod tests {
    use scrutineer_report::Reason;

    use super::*;

    fn reading(seconds: u64, waited_seconds: Option<u64>) -> Reading {
        let waited = waited_seconds.map(Duration::from_secs);
        Reading {
            waited_before: waited,
            since_boot: Duration::from_secs(seconds),
            waited_after: waited,
        }
    }

    #[test]
    fn waiting_for_a_busy_core_is_no_pause_however_long_it_lasts() {
        let earlier = reading(100, Some(7));
        assert_eq!(reading(160, Some(67)).pause_since(&earlier), None);
        assert_eq!(
            reading(160, Some(9)).pause_since(&earlier),
            Some(Duration::from_secs(58))
        );
    }

    #[test]
    fn where_waits_are_not_counted_only_a_long_gap_is_a_pause() {
        let earlier = reading(100, None);
        assert_eq!(reading(102, None).pause_since(&earlier), None);
        assert_eq!(
            reading(108, None).pause_since(&earlier),
            Some(Duration::from_secs(8))
        );
    }

    #[tokio::test]
    async fn slow_work_that_spans_no_pause_keeps_its_blame() {
        let too_slow = async {
            tokio::time::sleep(SHORTEST_PAUSE + STEP).await;
            Err::<(), _>(Failure::new(Reason::StartTimeout, "the limit is 1 s"))
        };
        assert_eq!(
            excusing(too_slow).await.unwrap_err().reason,
            Reason::StartTimeout
        );
    }
}
