//! Tells a whole ledger from one that has lost writes. RocksDB cannot: to it, a log that was cut
//! just ends early.
//!
//! Writes are numbered. Each stores a row with its number and deletes that of the write before, and
//! the first also stores row 0. So a lost beginning takes row 0 with it, and a lost middle leaves a
//! row behind. A lost end shows against the mark: a file beside the ledger, with the number of the
//! last write that waited for the disk.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use scrutineer_config::durable;

use crate::error::{LedgerError, Result};
use crate::files::mark_path;
use crate::store::{Batch, Durability, Store};
use crate::tables::WRITES;

/// `None` if it is missing or damaged.
pub(crate) fn read_mark(data_dir: &Path) -> Result<Option<u64>> {
    let path = mark_path(data_dir);
    match std::fs::read(&path) {
        Ok(bytes) => Ok(durable::without_checksum(&bytes).map(u64::from_be_bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(LedgerError::File(path, error)),
    }
}

/// It is 0 before format 4.
pub(crate) fn newest_write(store: &Store) -> Result<u64> {
    let numbers = store.scan(&WRITES).take(3).collect::<Result<Vec<_>>>()?;
    match numbers[..] {
        [] => Ok(0),
        [0, newest] => Ok(newest),
        _ => Err(LedgerError::unsound(
            store.folder(),
            "some of its earlier writes are gone",
        )),
    }
}

pub(crate) fn check_no_write_is_lost(store: &Store, mark: Option<u64>) -> Result<()> {
    let newest = newest_write(store)?;
    match mark {
        Some(mark) if newest < mark => {
            let why = format!("it has {newest} of its {mark} writes");
            Err(LedgerError::unsound(store.folder(), why))
        }
        _ => Ok(()),
    }
}

/// A writer's count of writes, and its mark.
pub(crate) struct Numbering {
    newest: u64,
    mark: File,
}

impl Numbering {
    pub fn resume(data_dir: &Path, newest: u64) -> Result<Self> {
        let is_mark_sound = matches!(read_mark(data_dir), Ok(Some(_)));
        if !is_mark_sound && newest > 0 {
            tracing::info!(
                "making a new `ledger.mark`, which counts the ledger's writes; a restore always \
                 does this"
            );
        }

        let path = mark_path(data_dir);
        let mark = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(!is_mark_sound)
            .mode(0o600)
            .open(&path)
            .map_err(|error| LedgerError::File(path, error))?;
        Ok(Self { newest, mark })
    }

    /// Gives the batch the next number, and writes it.
    pub fn write(&mut self, store: &Store, mut batch: Batch, durability: Durability) -> Result<()> {
        let number = self.newest + 1;
        match self.newest {
            0 => batch.put(&WRITES.row(0), &0),
            previous => batch.delete(&WRITES.row(previous)),
        }
        batch.put(&WRITES.row(number), &number);
        store.write(batch, durability)?;

        self.newest = number;
        if durability == Durability::OnDisk {
            self.move_mark();
        }
        Ok(())
    }

    /// In place, so that it needs neither room on the disk nor a descriptor. It does not wait for
    /// the disk: a power cut can only leave an earlier number, which the ledger has reached too.
    fn move_mark(&self) {
        let bytes = durable::with_checksum(&self.newest.to_be_bytes());
        if let Err(error) = self.mark.write_all_at(&bytes, 0) {
            tracing::warn!("cannot write the ledger's mark: {error}");
        }
    }
}
