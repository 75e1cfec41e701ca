//! Keeps the logs of builds and starts within their age and their room. A patch decides how much it prints.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use scrutineer_config::LogSettings;

use crate::daemon::Daemon;
use crate::daemon::worker::{Activity, Worker};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub(super) struct LogCleanup {
    pub folder: PathBuf,
    pub settings: LogSettings,
}

impl Worker for LogCleanup {
    const JOB: &str = "remove old logs";

    async fn step(&mut self, _: &Daemon) -> anyhow::Result<Activity> {
        if self.folder.exists() {
            let log_cleanup = self.clone();
            tokio::task::spawn_blocking(move || log_cleanup.sweep(SystemTime::now())).await??;
        }
        Ok(Activity::Idle)
    }

    fn rest(_: Duration) -> Duration {
        Duration::from_secs(600)
    }
}

impl LogCleanup {
    fn sweep(&self, now: SystemTime) -> std::io::Result<()> {
        let mut files = Vec::new();
        for entry in self.folder.read_dir()? {
            let path = entry?.path();
            let is_ours = [".log", ".gpus.json"]
                .iter()
                .any(|end| path.to_string_lossy().ends_with(end));
            if let Some(found) = path
                .symlink_metadata()
                .ok()
                .filter(|found| is_ours && found.is_file())
            {
                files.push((
                    now.duration_since(found.modified()?).unwrap_or_default(),
                    found.len(),
                    path,
                ));
            }
        }
        files.sort();
        let mut bytes_so_far = 0;
        for (age, bytes, path) in files {
            bytes_so_far += bytes;
            if age > DAY * self.settings.keep_days
                || bytes_so_far > u64::from(self.settings.keep_mib) << 20
            {
                std::fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_go_when_they_are_too_old_or_oldest_first_when_room_is_short_and_other_files_stay() {
        let (folder, now) = (tempfile::tempdir().unwrap(), SystemTime::now());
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
}
