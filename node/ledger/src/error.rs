//! What can go wrong with a ledger.

use std::path::{Path, PathBuf};

use scrutineer_protocol::evidence::{Fault, Unreadable};
use scrutineer_protocol::submission::IllegalTransition;

use crate::format::{CURRENT_FORMAT, OLDEST_FORMAT};

pub(crate) type Result<T, E = LedgerError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("another scrutineer is running on the ledger at {}", .0.display())]
    InUse(PathBuf),
    #[error("there is no ledger at {} yet; `scrutineer run` makes it", .0.display())]
    Absent(PathBuf),
    #[error(
        "the ledger has format {0}, and this release reads formats up to {CURRENT_FORMAT}; \
         upgrade scrutineer"
    )]
    Newer(u32),
    #[error(
        "the ledger has format {0}, which was never released, and this release reads formats \
         {OLDEST_FORMAT} to {CURRENT_FORMAT}. It was left as it is. Move it aside, and \
         `scrutineer run` makes a new one"
    )]
    Older(u32),
    #[error("the ledger's store failed: {0}")]
    Store(#[from] rocksdb::Error),
    /// With the record's key, and what is wrong with it.
    #[error("the ledger's record {0} is damaged: {1}")]
    Damaged(String, String),
    /// The ledger as a whole cannot be trusted.
    #[error(
        "the ledger at {} is damaged, and was left as it is: {}. Move it aside, and then run \
         `scrutineer ledger restore` on a backup or `scrutineer evidence import` on the node's \
         own evidence",
        .0.display(),
        .1
    )]
    Unsound(PathBuf, String),
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, std::io::Error),
    #[error(transparent)]
    Illegal(#[from] IllegalTransition),
}

impl LedgerError {
    pub(crate) fn missing(key: &str) -> Self {
        Self::Damaged(key.into(), "it is missing".into())
    }

    pub(crate) fn unsound(folder: &Path, why: impl ToString) -> Self {
        Self::Unsound(folder.into(), why.to_string())
    }

    /// Blames the ledger in `folder` for a failure to read it, unless the host is at fault.
    pub(crate) fn blame_ledger(self, folder: &Path) -> Self {
        match &self {
            Self::Store(cause) if is_the_hosts(cause) => self,
            Self::Store(cause) => Self::unsound(folder, cause),
            Self::Damaged(..) => Self::unsound(folder, self),
            _ => self,
        }
    }
}

/// What the host refuses, such as a descriptor or a permission, is no damage.
fn is_the_hosts(error: &rocksdb::Error) -> bool {
    let text: &str = error.as_ref();
    // RocksDB calls any file that it cannot open at the start corrupt.
    let is_refused = text.contains("Permission denied") || text.contains("Too many open files");
    let is_io_error = error.kind() == rocksdb::ErrorKind::IOError;
    is_refused || (is_io_error && !text.contains("No such file"))
}

impl From<LedgerError> for Unreadable {
    fn from(error: LedgerError) -> Self {
        Self(Box::new(error))
    }
}

impl From<LedgerError> for Fault {
    fn from(error: LedgerError) -> Self {
        Self::Ledger(error.into())
    }
}
