//! Fetches a model's files into a folder, several at once. Each goes on from where it stopped, and
//! gets its own name only when it has the hash that its revision lists.

use std::convert::Infallible;
use std::fs::Permissions;
use std::io::{ErrorKind, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::join_all;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use scrutineer_report::Failure;
use tokio::fs::{File, OpenOptions};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::sync::Semaphore;

use super::hub::{Body, Fault, Hub, ListedFile};

const FILES_AT_ONCE: usize = 8;
const MOST_FRUITLESS_ATTEMPTS: u32 = 5;
/// It triples with each fruitless attempt, so an outage of half a minute is ridden out.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const REPORT_EVERY: Duration = Duration::from_secs(30);
/// Each write is a trip to another thread, and the network's chunks are small.
const WRITE_BUFFER_BYTES: usize = 1 << 20;

/// After a failure, the files under way are finished and no other is begun. All that has arrived is
/// kept.
pub(super) async fn fetch_all(
    hub: &Hub,
    files: &[ListedFile],
    folder: &Path,
) -> Result<(), Failure> {
    let total = files
        .iter()
        .map(|file| file.size)
        .fold(0, u64::saturating_add);
    let held = files
        .iter()
        .map(|file| bytes_held(folder, file))
        .fold(0, u64::saturating_add);
    let bar = progress_bar(&hub.name, held, total);

    let download = Download {
        hub,
        folder,
        bar,
        permits: Semaphore::new(FILES_AT_ONCE),
    };
    let mut fetches = Vec::new();
    for file in files {
        fetches.push(download.fetch_with_permit(file));
    }
    let outcomes = tokio::select! {
        outcomes = join_all(fetches) => outcomes,
        never = download.log_progress(total) => match never {},
    };

    download.bar.finish_and_clear();
    outcomes.into_iter().collect()
}

/// Where a file is until it is whole and checked.
pub(super) fn part_path(folder: &Path, file: &ListedFile) -> PathBuf {
    folder.join(format!("{}.part", file.name))
}

/// How much of an unfinished file need not be fetched again.
pub(super) fn bytes_held(folder: &Path, file: &ListedFile) -> u64 {
    let length = part_path(folder, file)
        .metadata()
        .map_or(0, |metadata| metadata.len());
    if length <= file.size { length } else { 0 }
}

pub(super) fn cannot_store(path: &Path, error: std::io::Error) -> Failure {
    let path = path.display();
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Failure::host(format!(
            "cannot store {path}: the disk is full; free some space, or move `cache_dir` to a \
             larger disk. What has been fetched is kept, and the download will go on from there"
        )),
        _ => Failure::host(format!("cannot store {path}: {error}")),
    }
}

fn progress_bar(name: &str, held: u64, total: u64) -> ProgressBar {
    let bar = if std::io::stderr().is_terminal() {
        ProgressBar::new(total)
    } else {
        ProgressBar::hidden()
    };
    let style = ProgressStyle::with_template(
        "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
    );
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = bar
        .with_style(style)
        .with_message(name.to_owned())
        .with_position(held);
    // What was held already says nothing of the speed.
    bar.reset_eta();
    bar
}

struct Download<'a> {
    hub: &'a Hub,
    folder: &'a Path,
    /// It counts the bytes of all the files, even where it is not shown.
    bar: ProgressBar,
    /// One for each file that may be under way. The first failure closes the semaphore.
    permits: Semaphore,
}

impl Download<'_> {
    async fn log_progress(&self, total: u64) -> Infallible {
        loop {
            tokio::time::sleep(REPORT_EVERY).await;
            if self.bar.is_hidden() {
                let fetched = HumanBytes(self.bar.position());
                let total = HumanBytes(total);
                tracing::info!(model = %self.hub.name, %fetched, %total, "downloading");
            }
        }
    }

    async fn fetch_with_permit(&self, file: &ListedFile) -> Result<(), Failure> {
        // The file whose failure closed the semaphore reports why.
        let Ok(_permit) = self.permits.acquire().await else {
            return Ok(());
        };
        let outcome = Box::pin(self.fetch(file)).await;
        if outcome.is_err() {
            self.permits.close();
        }
        outcome
    }

    async fn fetch(&self, file: &ListedFile) -> Result<(), Failure> {
        let mut part = PartFile::open(self.folder, file, self.bar.clone()).await?;
        self.fill(file, &mut part).await?;
        let mut has_right_hash = file.is_at(&part.path).await?;

        // The older bytes may be at fault: a power cut can leave a file with a hole.
        if !has_right_hash && part.was_resumed {
            part.clear().await?;
            self.fill(file, &mut part).await?;
            has_right_hash = file.is_at(&part.path).await?;
        }

        if !has_right_hash {
            part.discard()?;
            let problem = format!(
                "{} is not the file that revision {} lists",
                file.name, self.hub.revision
            );
            return Err(self.hub.failure(&problem));
        }
        part.keep_as(&self.folder.join(&file.name)).await?;
        self.bar
            .suspend(|| tracing::info!("{}: {}, checked", file.name, HumanBytes(file.size)));
        Ok(())
    }

    /// Fetches the rest of the file, and tries again for as long as the attempts get further.
    async fn fill(&self, file: &ListedFile, part: &mut PartFile) -> Result<(), Failure> {
        // Progress is measured against the furthest attempt, as a hub that ignores ranges may send
        // the same first bytes for ever.
        let mut furthest = part.length;
        let mut fruitless_attempts: u32 = 0;
        loop {
            let cause = match self.attempt(file, part).await {
                Ok(()) => return part.flush().await,
                Err(Fault::Permanent(failure)) => return Err(failure),
                Err(Fault::Transient(cause)) => cause,
            };
            part.flush().await?;

            fruitless_attempts = if part.length > furthest {
                0
            } else {
                fruitless_attempts + 1
            };
            furthest = furthest.max(part.length);
            if fruitless_attempts == MOST_FRUITLESS_ATTEMPTS {
                return Err(self.hub.failure(&format!(
                    "{} got no further in {MOST_FRUITLESS_ATTEMPTS} attempts; check the network \
                     and `models.hub`. What has been fetched is kept. The last attempt ended \
                     with: {cause}",
                    file.name
                )));
            }

            tracing::debug!(
                file = %file.name,
                held = part.length,
                ?cause,
                "trying a download again"
            );
            tokio::time::sleep(FIRST_PAUSE * 3_u32.pow(fruitless_attempts)).await;
        }
    }

    /// Succeeds when the hub has no more to send. Whether it sent the right bytes is for the hash
    /// to say.
    async fn attempt(&self, file: &ListedFile, part: &mut PartFile) -> Result<(), Fault> {
        if part.length == file.size {
            return Ok(());
        }
        let mut body = self.request(file, part).await?;

        let start = part.length;
        while let Some(chunk) = body.next_chunk().await? {
            part.append(&chunk).await.map_err(Fault::Permanent)?;
            // A stream with no end must not fill the disk.
            if part.length > file.size {
                return Ok(());
            }
        }

        let is_all_that_was_promised = body.length == Some(part.length - start);
        if part.length == file.size || is_all_that_was_promised {
            return Ok(());
        }
        Err(Fault::Transient("the stream ended early".into()))
    }

    /// Asks for what `part` lacks. Where the hub serves only whole files, `part` is emptied.
    async fn request(&self, file: &ListedFile, part: &mut PartFile) -> Result<Body, Fault> {
        if part.length > 0 {
            let rest = self.hub.read_rest(file, part.length).await?;
            if let Some(rest) = rest {
                part.was_resumed = true;
                return Ok(rest);
            }
            part.clear().await.map_err(Fault::Permanent)?;
        }
        self.hub.read_whole(file).await
    }
}

/// A file that is being fetched.
struct PartFile {
    path: PathBuf,
    writer: BufWriter<File>,
    length: u64,
    /// Whether it holds bytes from before the latest request.
    was_resumed: bool,
    bar: ProgressBar,
}

impl PartFile {
    async fn open(folder: &Path, file: &ListedFile, bar: ProgressBar) -> Result<Self, Failure> {
        let path = part_path(folder, file);
        let length = bytes_held(folder, file);

        // One that a killed process left may be read-only.
        let _ = std::fs::set_permissions(&path, Permissions::from_mode(0o644));
        let opened = OpenOptions::new()
            .create(true)
            .append(true)
            .open(&path)
            .await
            .map_err(|error| cannot_store(&path, error))?;
        opened
            .set_len(length)
            .await
            .map_err(|error| cannot_store(&path, error))?;

        let writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, opened);
        Ok(Self {
            path,
            writer,
            length,
            was_resumed: length > 0,
            bar,
        })
    }

    async fn append(&mut self, chunk: &[u8]) -> Result<(), Failure> {
        self.writer
            .write_all(chunk)
            .await
            .map_err(|error| cannot_store(&self.path, error))?;
        self.length += chunk.len() as u64;
        self.bar.inc(chunk.len() as u64);
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        self.writer
            .flush()
            .await
            .map_err(|error| cannot_store(&self.path, error))
    }

    async fn clear(&mut self) -> Result<(), Failure> {
        self.flush().await?;
        self.writer
            .get_ref()
            .set_len(0)
            .await
            .map_err(|error| cannot_store(&self.path, error))?;
        self.bar.dec(self.length);
        self.length = 0;
        self.was_resumed = false;
        Ok(())
    }

    fn discard(self) -> Result<(), Failure> {
        self.bar.dec(self.length);
        std::fs::remove_file(&self.path).map_err(|error| cannot_store(&self.path, error))
    }

    /// Syncs the file, makes it read-only, and gives it its final name.
    async fn keep_as(self, destination: &Path) -> Result<(), Failure> {
        let file = self.writer.into_inner();
        file.sync_all()
            .await
            .map_err(|error| cannot_store(destination, error))?;
        // Engines run as another user, whatever the node's umask.
        file.set_permissions(Permissions::from_mode(0o444))
            .await
            .map_err(|error| cannot_store(destination, error))?;
        std::fs::rename(&self.path, destination).map_err(|error| cannot_store(destination, error))
    }
}
