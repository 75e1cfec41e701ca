//! Holds a build to its share of the disk. Docker can set a quota only on XFS, so its use is watched instead.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bollard::query_parameters::InspectContainerOptions;
use scrutineer_report::{Failure, Reason};

use crate::sandbox::{Container, Docker, mebibytes};
use crate::{OrHostFault, disk};

const GLANCE_EVERY: Duration = Duration::from_millis(100);
/// Where a fall in free space would be seen.
const MEASURE_SELDOM: Duration = Duration::from_secs(60);
/// Where it may not be: Docker may keep its files in a virtual machine, and containerd wherever it is told to.
const MEASURE_OFTEN: Duration = Duration::from_secs(10);
/// Docker does not say where containerd keeps its files. This is its default.
const CONTAINERDS_FOLDER: &str = "/var/lib/containerd";

/// A compiler removes what it could not finish, so a disk that was full may show this much.
const NEARLY_FULL_MIB: u32 = 256;

pub(super) struct DiskLimit<'a> {
    docker: &'a Docker,
    limit_mib: u32,
    /// Where a container's writes go.
    folder: String,
    measure_every: Duration,
    free_at_first: Option<i64>,
    was_full: AtomicBool,
}

impl<'a> DiskLimit<'a> {
    pub async fn from_now(docker: &'a Docker, limit_mib: u32) -> Result<Self, Failure> {
        let info = docker.api.info().await.or_host_fault("reach Docker")?;
        let mut status = info.driver_status.iter().flatten().flatten();
        let uses_containerd = status.any(|value| value.starts_with("io.containerd.snapshotter"));
        let folder = if uses_containerd && free_bytes(CONTAINERDS_FOLDER).is_some() {
            CONTAINERDS_FOLDER.into()
        } else {
            info.docker_root_dir.unwrap_or_default()
        };

        let free_at_first = free_bytes(&folder);
        let measure_every = if free_at_first.is_none() || uses_containerd { MEASURE_OFTEN } else { MEASURE_SELDOM };
        Ok(Self { docker, limit_mib, folder, measure_every, free_at_first, was_full: false.into() })
    }

    /// Ends only when the container has written too much. Measuring it is slow, so a fall in free space prompts that.
    pub async fn passed(&self, container: &Container) -> Failure {
        let (mut measured_at, mut written, mut free_then) = (tokio::time::Instant::now(), 0, self.free_at_first);
        loop {
            tokio::time::sleep(GLANCE_EVERY).await;
            let free = self.glance();
            let may_be_over =
                free_then.zip(free).is_some_and(|(then, now)| written + then - now > mebibytes(self.limit_mib));
            if may_be_over || measured_at.elapsed() > self.measure_every {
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
        let free = free_bytes(&self.folder)?;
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

/// Signed, as Docker's sizes are. `None` if the folder cannot be seen from here.
fn free_bytes(folder: &str) -> Option<i64> {
    disk::free_bytes(Path::new(folder)).ok()?.try_into().ok()
}
