//! Keeps the logs of builds and starts within their age and their room. A patch decides how much
//! it prints.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use scrutineer_config::LogSettings;

use crate::daemon::worker::{Activity, Wake, Worker};

const DAY: Duration = Duration::from_secs(86_400);
const PAUSE_BETWEEN_SWEEPS: Duration = Duration::from_secs(600);
/// Any other file in the folder is left alone.
const LOG_ENDINGS: [&str; 2] = [".log", ".gpus.json"];
/// Larger logs go first when room is short, so that a flood does not push out ordinary ones.
const LARGE_LOG_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub(in crate::daemon) struct LogCleanup {
    pub folder: PathBuf,
    pub settings: LogSettings,
}

/// Small logs sort before large ones, and then the newest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LogFile {
    is_large: bool,
    age: Duration,
    bytes: u64,
    path: PathBuf,
}

impl Worker for LogCleanup {
    const JOB: &str = "remove old logs";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        if self.folder.exists() {
            let log_cleanup = self.clone();
            tokio::task::spawn_blocking(move || log_cleanup.sweep(SystemTime::now())).await??;
        }
        Ok(Activity::Idle)
    }

    fn wake(&self) -> Wake {
        Wake::After(PAUSE_BETWEEN_SWEEPS)
    }
}

impl LogCleanup {
    fn sweep(&self, now: SystemTime) -> io::Result<()> {
        let longest_age = DAY * self.settings.keep_days;
        let most_bytes = u64::from(self.settings.keep_mib) << 20;

        let mut bytes_so_far = 0;
        for log in self.logs_in_order_of_keeping(now)? {
            let is_too_old = log.age > longest_age;
            if !is_too_old {
                bytes_so_far += log.bytes;
            }
            if is_too_old || bytes_so_far > most_bytes {
                std::fs::remove_file(log.path)?;
            }
        }
        Ok(())
    }

    fn logs_in_order_of_keeping(&self, now: SystemTime) -> io::Result<Vec<LogFile>> {
        let mut logs = Vec::new();
        for entry in self.folder.read_dir()? {
            let path = entry?.path();
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            let is_a_log = LOG_ENDINGS
                .iter()
                .any(|ending| path.to_string_lossy().ends_with(ending));
            if is_a_log && metadata.is_file() {
                let age = now.duration_since(metadata.modified()?).unwrap_or_default();
                logs.push(LogFile {
                    is_large: metadata.len() > LARGE_LOG_BYTES,
                    age,
                    bytes: metadata.len(),
                    path,
                });
            }
        }
        logs.sort();
        Ok(logs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_go_when_they_are_too_old_or_oldest_first_when_room_is_short_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let now = SystemTime::now();
        let files = [
            ("a.log", 0, 60),
            ("b.gpus.json", 1, 60),
            ("c.log", 2, 60),
            ("d.log", 91, 0),
            ("notes.txt", 91, 500),
        ];
        for (name, days, mebibytes) in files {
            let file = std::fs::File::create(folder.path().join(name)).unwrap();
            file.set_len(mebibytes << 20)
                .and_then(|()| file.set_modified(now - DAY * days))
                .unwrap();
        }
        let mut log_cleanup = LogCleanup {
            folder: folder.path().into(),
            settings: LogSettings::default(),
        };
        let left = || files.map(|(name, ..)| folder.path().join(name).exists());
        log_cleanup.sweep(now).unwrap();
        assert_eq!(left(), [true, true, true, false, true]);
        log_cleanup.settings.keep_mib = 128;
        log_cleanup.sweep(now).unwrap();
        assert_eq!(left(), [true, true, false, false, true]);
    }

    #[test]
    fn a_flood_goes_before_older_small_logs_and_an_expired_log_takes_no_room() {
        let folder = tempfile::tempdir().unwrap();
        let now = SystemTime::now();
        let files = [
            ("flood-2.log", 0, 64),
            ("flood-1.log", 1, 64),
            ("small.log", 30, 1),
            ("expired.log", 91, 4),
        ];
        for (name, days, mebibytes) in files {
            let file = std::fs::File::create(folder.path().join(name)).unwrap();
            file.set_len(mebibytes << 20).unwrap();
            file.set_modified(now - DAY * days).unwrap();
        }
        let mut log_cleanup = LogCleanup {
            folder: folder.path().into(),
            settings: LogSettings::default(),
        };
        log_cleanup.settings.keep_mib = 65;

        log_cleanup.sweep(now).unwrap();
        let left = files.map(|(name, ..)| folder.path().join(name).exists());
        assert_eq!(left, [true, false, true, false]);
    }
}
