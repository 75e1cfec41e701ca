//! Small questions to the file system that several parts of the evaluator ask.

use std::io::{self, ErrorKind};
use std::path::Path;

/// As much as a user other than root may still write there.
pub(crate) fn free_bytes(folder: &Path) -> io::Result<u64> {
    let stats = rustix::fs::statvfs(folder)?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}

/// For a removal or a move, which has nothing to do if its file is not there.
pub(crate) fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
