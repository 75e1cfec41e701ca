//! Keeps the server from disturbing a timing, however hard it is asked.
//!
//! Priority protects the node's own clock, but not an engine, which is in another control group.
//! So the server also keeps off the engines' cores and, unless two are left, spends little CPU
//! while a round runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use super::site::Site;

/// Of one core: half of the usual minimum gain.
const SHARE: f64 = 0.005;
/// Enough for a page, or a miner's few requests, with no wait.
const BURST_S: f64 = 0.05;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The debt that requests which skip the line may run up.
const OVERDRAFT: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Pacer {
    /// `None` where the server and the node each have a core that no engine uses.
    site: Option<Arc<Site>>,
    account: Mutex<Account>,
    line: tokio::sync::Mutex<()>,
}

/// The CPU time that the server may still spend. It earns [`SHARE`] of each second.
struct Account {
    credit_s: f64,
    /// What the thread had used in all at `settled_at`.
    cpu_s: f64,
    settled_at: Instant,
    is_measuring: bool,
}

fn thread_cpu_s() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl Account {
    /// Returns how long it takes to earn what has been overspent.
    fn settle(&mut self, cpu_s: f64, now: Instant) -> Duration {
        let earned = (now - self.settled_at).as_secs_f64() * SHARE;
        let spent = cpu_s - self.cpu_s;
        self.credit_s = if self.is_measuring {
            (self.credit_s + earned).min(BURST_S) - spent
        } else {
            BURST_S
        };
        self.cpu_s = cpu_s;
        self.settled_at = now;
        Duration::from_secs_f64((-self.credit_s / SHARE).max(0.0))
    }
}

/// Moves this thread off the engines' cores, if any is left. Returns whether it is now apart from
/// both the engines and the node.
fn move_off(engine_cores: &[u16]) -> bool {
    if engine_cores.is_empty() {
        return false;
    }
    let Ok(mut cores) = sched_getaffinity(None) else {
        return false;
    };
    for core in engine_cores.iter().copied().map(usize::from) {
        if core < CpuSet::MAX_CPU {
            cores.unset(core);
        }
    }
    if cores.count() == 0 {
        return false;
    }

    let has_moved = sched_setaffinity(None, &cores).is_ok();
    // With one core to spare, it would still share that with the node's clock.
    has_moved && cores.count() > 1
}

impl Pacer {
    /// On Linux, priority and affinity belong to a thread, and those that it starts inherit them.
    pub fn for_this_thread(site: Arc<Site>, engine_cores: &[u16]) -> Self {
        let _ = rustix::process::nice(19);
        let is_apart = move_off(engine_cores);
        let account = Account {
            credit_s: BURST_S,
            cpu_s: thread_cpu_s(),
            settled_at: Instant::now(),
            is_measuring: false,
        };
        Self {
            site: (!is_apart).then_some(site),
            account: account.into(),
            line: Default::default(),
        }
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn debt(&self) -> Duration {
        self.account().settle(thread_cpu_s(), Instant::now())
    }

    /// Readers wait in line, while the thread stays free for monitors and uploads.
    pub async fn wait_in_line(&self) {
        let _first = self.line.lock().await;
        let pause = self.debt().min(OVERDRAFT + LONGEST_PAUSE);
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
    }

    /// It stops the whole thread, since accepting and refusing a flood costs CPU too.
    pub fn pause_if_overdrawn(&self) {
        std::thread::sleep(self.debt().saturating_sub(OVERDRAFT).min(LONGEST_PAUSE));
    }

    /// Keeps track of whether a round is running. It never ends.
    pub async fn keep_pace(&self) {
        let Some(site) = &self.site else {
            return std::future::pending().await;
        };
        loop {
            let is_measuring = site.is_measuring().unwrap_or(true);
            self.account().is_measuring = is_measuring;
            self.pause_if_overdrawn();
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_a_flood_it_uses_its_share_while_a_round_runs_and_never_pauses_otherwise() {
        let share_used = |is_measuring| {
            let began = Instant::now();
            let mut account = Account {
                credit_s: BURST_S,
                cpu_s: 0.0,
                settled_at: began,
                is_measuring,
            };
            let mut now = began;
            for request in 1..=10_000 {
                now += Duration::from_millis(1);
                now += account.settle(f64::from(request) / 1000.0, now);
            }
            10.0 / (now - began).as_secs_f64()
        };
        assert!((share_used(true) - SHARE).abs() < 0.0001 && share_used(false) == 1.0);
    }
}
