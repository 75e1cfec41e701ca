//! Holds a build to its share of the disk. Docker can set a quota only on XFS, so its use is
//! watched instead.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bollard::errors::Error as DockerError;
use bollard::models::IdResponse;
use bollard::query_parameters::InspectContainerOptions;
use scrutineer_report::{Failure, Reason};
use tokio::time::Instant;

use crate::sandbox::{Container, Docker, mebibytes};
use crate::{OrHostFault, disk};

/// How often the disk's free space is read, which is cheap.
const GLANCE_EVERY: Duration = Duration::from_millis(100);
/// How often the container's files are measured, where its writes would show in the free space.
const MEASURE_SELDOM: Duration = Duration::from_secs(60);
/// The same where they may not show: Docker may keep its files in a virtual machine, and containerd
/// wherever it is told to.
const MEASURE_OFTEN: Duration = Duration::from_secs(10);
/// Docker does not say where containerd keeps its files. This is its default.
const CONTAINERDS_FOLDER: &str = "/var/lib/containerd";

/// A compiler removes what it could not finish, so a disk that was full may show this much.
const NEARLY_FULL_MIB: u32 = 256;

const DISK_IS_FULL: &str = "Docker's disk ran full during a build";
/// How Docker's errors end when its disk is full. Earlier words may be a miner's file names.
const FULL_DISK_ENDINGS: [&str; 2] = [": no space left on device", ": disk quota exceeded"];

/// What the free space says of a running build.
#[derive(Debug, PartialEq, Eq)]
enum Room {
    Enough,
    MayBeOverTheLimit,
    /// The ledger may be on this disk too, so the build must not take the rest.
    NearlyFull,
}

impl Room {
    /// `allowance` is what the build might still write when it was last measured, and `free_then`
    /// the space then.
    fn judge(allowance: i64, free_then: Option<i64>, free: Option<i64>) -> Self {
        match free_then.zip(free) {
            // This comes first, so that a patch cannot turn its own excess into the host's fault.
            Some((then, now)) if then - now > allowance => Self::MayBeOverTheLimit,
            Some((_, now)) if now < mebibytes(NEARLY_FULL_MIB) => Self::NearlyFull,
            _ => Self::Enough,
        }
    }
}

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
        let measure_every = if free_at_first.is_none() || uses_containerd {
            MEASURE_OFTEN
        } else {
            MEASURE_SELDOM
        };
        Ok(Self {
            docker,
            limit_mib,
            folder,
            measure_every,
            free_at_first,
            was_full: false.into(),
        })
    }

    /// Ends only when the container has written too much, or is about to fill the disk.
    /// Measuring it is slow, so a fall in free space prompts that.
    pub async fn until_exceeded(&self, container: &Container) -> Failure {
        let mut measured_at = Instant::now();
        let mut written = 0;
        let mut free_then = self.free_at_first;
        loop {
            tokio::time::sleep(GLANCE_EVERY).await;
            let free = self.glance();
            let allowance = mebibytes(self.limit_mib) - written;
            let must_measure = match Room::judge(allowance, free_then, free) {
                Room::NearlyFull => return Failure::host(DISK_IS_FULL),
                Room::MayBeOverTheLimit => true,
                Room::Enough => measured_at.elapsed() > self.measure_every,
            };

            if must_measure {
                written = match self.measure(container).await {
                    Ok(bytes) => bytes,
                    Err(failure) => return failure,
                };
                measured_at = Instant::now();
                free_then = free;
            }
        }
    }

    /// A build that fails within its limit, on a disk that had no room left, is not the patch's
    /// fault.
    pub async fn check(
        &self,
        container: &Container,
        outcome: Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.glance();
        self.measure(container).await?;
        if outcome.is_err() && self.was_full.load(Ordering::Relaxed) {
            return Err(Failure::host(DISK_IS_FULL));
        }
        outcome
    }

    /// Waits for a commit, and says whose fault it is if it fails. Docker removes a layer that it
    /// could not finish, so the free space must be read meanwhile.
    pub async fn watch_commit(
        &self,
        commit: impl Future<Output = Result<IdResponse, DockerError>>,
    ) -> Result<(), Failure> {
        let mut commit = Box::pin(commit);
        let mut least_free = self.free_at_first;
        let outcome = loop {
            let finished = tokio::time::timeout(GLANCE_EVERY, &mut commit).await;
            least_free = least_free.min(free_bytes(&self.folder));
            if let Ok(outcome) = finished {
                break outcome;
            }
        };
        let Err(error) = outcome else {
            return Ok(());
        };

        // containerd keeps a layer twice: packed and unpacked.
        let allowance = 2 * mebibytes(self.limit_mib);
        let room = Room::judge(allowance, self.free_at_first, least_free);
        Err(commit_failure(&error.to_string(), room))
    }

    /// Reads the free space, and remembers if the disk is nearly full.
    fn glance(&self) -> Option<i64> {
        let free = free_bytes(&self.folder)?;
        let is_full = free < mebibytes(NEARLY_FULL_MIB);
        self.was_full.fetch_or(is_full, Ordering::Relaxed);
        Some(free)
    }

    /// The bytes that the container has written. It fails if they are over the limit.
    async fn measure(&self, container: &Container) -> Result<i64, Failure> {
        let options = InspectContainerOptions { size: true };
        let found = self
            .docker
            .api
            .inspect_container(&container.id, Some(options))
            .await
            .or_host_fault("measure a build's files")?;

        let written = found.size_rw.unwrap_or(0).max(0);
        if written > mebibytes(self.limit_mib) {
            let detail = format!("it wrote more than the limit of {} MiB", self.limit_mib);
            return Err(Failure::new(Reason::BuildKilled, detail));
        }
        Ok(written)
    }
}

/// An install step can leave files that no layer can hold, so only a full disk is surely the host's
/// fault.
fn commit_failure(error: &str, room: Room) -> Failure {
    let is_disk_full = match room {
        Room::NearlyFull => true,
        Room::MayBeOverTheLimit => false,
        // The disk may be out of sight, or have run out of inodes.
        Room::Enough => FULL_DISK_ENDINGS
            .iter()
            .any(|ending| error.ends_with(ending)),
    };

    let detail = format!("cannot commit the image: {error}");
    if is_disk_full {
        Failure::host(format!("{DISK_IS_FULL}: {detail}"))
    } else {
        Failure::new(Reason::BuildKilled, detail)
    }
}

/// Signed, as Docker's sizes are. `None` if the folder cannot be seen from here.
fn free_bytes(folder: &str) -> Option<i64> {
    disk::free_bytes(Path::new(folder)).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_is_stopped_before_it_fills_the_disk_even_within_its_limit() {
        let free_then = Some(mebibytes(1000));
        for (allowance_mib, free_mib, room) in [
            (2000, 300, Room::Enough),
            (2000, 200, Room::NearlyFull),
            (500, 200, Room::MayBeOverTheLimit),
        ] {
            assert_eq!(
                Room::judge(
                    mebibytes(allowance_mib),
                    free_then,
                    Some(mebibytes(free_mib))
                ),
                room
            );
        }
        assert_eq!(Room::judge(0, None, None), Room::Enough);
    }

    #[test]
    fn a_commit_on_a_full_disk_is_the_hosts_fault_unless_the_layer_was_too_large() {
        let full = "write /var/lib/docker/a: no space left on device";
        let odd_name = "lstat /src/a: no space left on device: invalid argument";
        for (error, room, reason) in [
            (full, Room::Enough, Reason::HostFault),
            ("unexpected EOF", Room::NearlyFull, Reason::HostFault),
            (full, Room::MayBeOverTheLimit, Reason::BuildKilled),
            (odd_name, Room::Enough, Reason::BuildKilled),
        ] {
            assert_eq!(commit_failure(error, room).reason, reason, "{error}");
        }
    }
}
