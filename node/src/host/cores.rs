//! Keeps the node's own work, such as the gates and the git that they start, off the engines' cores.

use anyhow::Context;
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

/// Threads and processes that start later inherit it.
pub(crate) fn keep_off(reserved: impl Iterator<Item = u16>) -> anyhow::Result<()> {
    let (all, mut others) = (sched_getaffinity(None)?, sched_getaffinity(None)?);
    reserved
        .map(usize::from)
        .filter(|core| *core < CpuSet::MAX_CPU)
        .for_each(|core| others.unset(core));
    if others == all {
        return Ok(());
    }
    anyhow::ensure!(
        others.count() > 0,
        "`docker.engine_cpus` leaves the node itself no core"
    );
    for thread in std::fs::read_dir("/proc/self/task").context("cannot list the node's threads")? {
        let id = thread?
            .file_name()
            .to_string_lossy()
            .parse()
            .ok()
            .and_then(Pid::from_raw);
        // A thread may have ended since it was listed.
        let _ = sched_setaffinity(id, &others);
    }
    Ok(())
}
