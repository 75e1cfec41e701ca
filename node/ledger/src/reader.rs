//! The handle that only reads, and how a ledger is checked as it is opened.

use std::path::Path;

use rocksdb::DBRecoveryMode;

use crate::blocking::blocking;
use crate::continuity::{check_no_write_is_lost, read_mark};
use crate::error::{LedgerError, Result};
use crate::files::{existing_folder, folder};
use crate::format::{CURRENT_FORMAT, OLDEST_FORMAT};
use crate::store::Store;
use crate::tables::FORMAT;

/// A running node may replace a file just as a reader opens it.
const TRIES_BESIDE_A_WRITER: usize = 5;

/// Reads a ledger. Its clones share one open store, which closes with the last of them.
#[derive(Clone)]
pub struct Reader {
    pub(crate) store: Store,
}

impl Reader {
    /// A view as of now. It works beside a running node, and changes no file.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let store = blocking(|| beside_a_writer(|| open_whole(data_dir)))?;
        Ok(Self { store })
    }

    /// A view that [`Self::catch_up`] brings up to date. It keeps files of its own in `scratch`.
    pub fn open_replica(data_dir: &Path, scratch: &Path) -> Result<Self> {
        // What a plain reader refuses, a replica must refuse too.
        Self::open(data_dir)?;

        let path = folder(data_dir);
        let store = blocking(|| beside_a_writer(|| Store::open_replica(&path, scratch)))?;
        checked_format(&store)?;
        Ok(Self { store })
    }

    /// It does nothing unless this is a replica.
    pub fn catch_up(&self) -> Result<()> {
        blocking(|| self.store.catch_up())
    }
}

fn beside_a_writer(open: impl Fn() -> Result<Store>) -> Result<Store> {
    for _ in 1..TRIES_BESIDE_A_WRITER {
        match open() {
            Err(LedgerError::Unsound(..) | LedgerError::Store(_)) => {}
            outcome => return outcome,
        }
    }
    open()
}

/// Refuses a ledger of another format, or one that has lost writes.
fn open_whole(data_dir: &Path) -> Result<Store> {
    // Read first, since a running node goes on writing.
    let mark = read_mark(data_dir)?;
    let path = existing_folder(data_dir)?;
    open_against_mark(&path, mark).map_err(|error| error.blame_ledger(&path))
}

fn open_against_mark(folder: &Path, mark: Option<u64>) -> Result<Store> {
    // Without a mark, a bad record in the log may be damage as well as a torn write.
    let recovery = match mark {
        Some(_) => DBRecoveryMode::PointInTime,
        None => DBRecoveryMode::TolerateCorruptedTailRecords,
    };
    let store = Store::open_for_reading(folder, recovery)?;
    checked_format(&store)?;
    check_no_write_is_lost(&store, mark)?;
    Ok(store)
}

/// Refuses one that this release cannot read. It is `None` for a ledger with no write yet.
pub(crate) fn checked_format(store: &Store) -> Result<Option<u32>> {
    match store.get(&FORMAT)? {
        Some(format) if format > CURRENT_FORMAT => Err(LedgerError::Newer(format)),
        Some(format) if format < OLDEST_FORMAT => Err(LedgerError::Older(format)),
        format => Ok(format),
    }
}
