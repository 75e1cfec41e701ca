//! A file by which other processes learn whether a node runs, and whether it can write its ledger.
//!
//! Neither can be told through the ledger. The node holds a lock on the file, which ends with the
//! process. The file is one byte long while writes fail: a length takes no room on a full disk.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

const NAME: &str = "run.lock";

pub(crate) struct RunLock(File);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NodeState {
    Stopped,
    Running,
    CannotWrite { since_unix_ms: u64 },
}

impl RunLock {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(data_dir.join(NAME))
            .map(Self)
    }

    /// The caller has the ledger open for writing, so only a reader can be in the way, and only
    /// for a moment.
    pub fn hold(&self) -> io::Result<()> {
        self.0.lock()
    }

    /// As it was last noted, by this process or an earlier one.
    pub fn can_write(&self) -> io::Result<bool> {
        Ok(self.0.metadata()?.len() == 0)
    }

    pub fn note(&self, can_write: bool) -> io::Result<()> {
        self.0.set_len(if can_write { 0 } else { 1 })
    }
}

pub(crate) fn node_state(data_dir: &Path) -> io::Result<NodeState> {
    let file = match File::open(data_dir.join(NAME)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(NodeState::Stopped),
        outcome => outcome?,
    };
    // The lock can be had only if no node holds it.
    match file.try_lock_shared() {
        Ok(()) => return Ok(NodeState::Stopped),
        Err(TryLockError::WouldBlock) => {}
        Err(TryLockError::Error(error)) => return Err(error),
    }

    let metadata = file.metadata()?;
    if metadata.len() == 0 {
        return Ok(NodeState::Running);
    }
    let since = metadata
        .modified()?
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    Ok(NodeState::CannotWrite {
        since_unix_ms: since.as_millis() as u64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_seen_to_start_to_fail_at_writing_and_to_stop() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(node_state(folder.path()).unwrap(), NodeState::Stopped);

        let lock = RunLock::open(folder.path()).unwrap();
        lock.hold().unwrap();
        assert_eq!(node_state(folder.path()).unwrap(), NodeState::Running);
        lock.note(false).unwrap();
        assert!(matches!(
            node_state(folder.path()).unwrap(),
            NodeState::CannotWrite { .. }
        ));

        drop(lock);
        assert_eq!(node_state(folder.path()).unwrap(), NodeState::Stopped);
        assert!(
            !RunLock::open(folder.path()).unwrap().can_write().unwrap(),
            "the next start must clear the alarm"
        );
    }
}
