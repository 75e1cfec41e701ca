//! Keeps the node's own work, such as the gates and the git that they start, off the engines'
//! cores.

use anyhow::Context;
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

/// Threads and processes that start later inherit it.
pub(crate) fn keep_off(reserved: impl Iterator<Item = u16>) -> anyhow::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut others = allowed;
    for core in reserved.map(usize::from) {
        if core < CpuSet::MAX_CPU {
            others.unset(core);
        }
    }
    if others == allowed {
        return Ok(());
    }
    anyhow::ensure!(
        others.count() > 0,
        "`docker.engine_cpus` leaves the node itself no core"
    );

    // Each thread has an affinity of its own, and the runtime has started several by now.
    let threads = std::fs::read_dir("/proc/self/task").context("cannot list the node's threads")?;
    for thread in threads {
        let name = thread?.file_name();
        let id = name.to_string_lossy().parse().ok().and_then(Pid::from_raw);
        // A thread may have ended since it was listed.
        let _ = sched_setaffinity(id, &others);
    }
    Ok(())
}
