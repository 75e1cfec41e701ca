//! Notices when the generator's thread is kept from running, by how late a timer fires.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::time::Instant;

const INTERVAL: Duration = Duration::from_millis(100);
/// A busy scheduler is this late without starving anyone.
const ORDINARY_LATENESS: Duration = Duration::from_millis(20);

pub(super) struct Tick {
    pub due: Instant,
    /// The thread's CPU time when the timer was set.
    cpu_time: Duration,
}

impl Tick {
    pub fn next() -> Self {
        Self {
            due: Instant::now() + INTERVAL,
            cpu_time: cpu_time(),
        }
    }

    /// Time spent reading a server's bytes is no lag, or a patch could void a slow start by
    /// flooding it.
    pub fn lag(&self) -> Duration {
        let lateness = self.due.elapsed();
        let time_at_work = cpu_time().saturating_sub(self.cpu_time);
        lateness.saturating_sub(ORDINARY_LATENESS + time_at_work)
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}
