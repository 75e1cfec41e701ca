//! Holds a build to its share of the disk. Docker can set a quota only on XFS, so its use is watched instead.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bollard::query_parameters::InspectContainerOptions;
use scrutineer_report::{Failure, Reason};

use crate::OrHostFault;
use crate::sandbox::{Container, Docker, mebibytes};

const GLANCE_EVERY: Duration = Duration::from_millis(100);
/// Where free space cannot be read, as when Docker keeps its files in a virtual machine.
const MEASURE_EVERY: Duration = Duration::from_secs(10);

/// A compiler removes what it could not finish, so a disk that was full may show this much.
const NEARLY_FULL_MIB: u32 = 256;

pub(super) struct DiskLimit<'a> {
    docker: &'a Docker,
    limit_mib: u32,
    dockers_folder: String,
    free_at_first: Option<i64>,
    was_full: AtomicBool,
}

impl<'a> DiskLimit<'a> {
    pub async fn from_now(docker: &'a Docker, limit_mib: u32) -> Result<Self, Failure> {
        let dockers_folder = docker.api.info().await.or_host_fault("reach Docker")?.docker_root_dir.unwrap_or_default();
        Ok(Self {
            docker,
            limit_mib,
            free_at_first: free_bytes(&dockers_folder),
            dockers_folder,
            was_full: false.into(),
        })
    }

    /// Ends only when the container has written too much. Measuring it is slow, so a fall in free space prompts that.
    pub async fn passed(&self, container: &Container) -> Failure {
        let (mut measured_at, mut written, mut free_then) = (tokio::time::Instant::now(), 0, self.free_at_first);
        loop {
            tokio::time::sleep(GLANCE_EVERY).await;
            let free = self.glance();
            let may_be_over =
                free_then.zip(free).is_some_and(|(then, now)| written + then - now > mebibytes(self.limit_mib));
            if may_be_over || measured_at.elapsed() > MEASURE_EVERY * if free.is_some() { 6 } else { 1 } {
                match self.written(container).await {
                    Ok(bytes) => (measured_at, written, free_then) = (tokio::time::Instant::now(), bytes, free),
                    Err(failure) => return failure,
                }
            }
        }
    }

    /// A build that fails within its limit, on a disk that had no room left, is not the patch's fault.
    pub async fn check(&self, container: &Container, outcome: Result<(), Failure>) -> Result<(), Failure> {
        self.glance();
        self.written(container).await?;
        let was_full = self.was_full.load(Ordering::Relaxed);
        outcome
            .map_err(|failure| if was_full { Failure::host("Docker's disk ran full during a build") } else { failure })
    }

    fn glance(&self) -> Option<i64> {
        let free = free_bytes(&self.dockers_folder)?;
        self.was_full.fetch_or(free < mebibytes(NEARLY_FULL_MIB), Ordering::Relaxed);
        Some(free)
    }

    async fn written(&self, container: &Container) -> Result<i64, Failure> {
        let found =
            self.docker.api.inspect_container(&container.id, Some(InspectContainerOptions { size: true })).await;
        let written = found.or_host_fault("measure a build's files")?.size_rw.unwrap_or(0).max(0);
        let too_much =
            || Failure::new(Reason::BuildKilled, format!("it wrote more than the limit of {} MiB", self.limit_mib));
        if written > mebibytes(self.limit_mib) { Err(too_much()) } else { Ok(written) }
    }
}

fn free_bytes(folder: &str) -> Option<i64> {
    let stats = rustix::fs::statvfs(folder).ok()?;
    stats.f_bavail.saturating_mul(stats.f_frsize).try_into().ok()
}
