//! The handle that writes, and the lock by which its users take turns.

use std::ops::Deref;
use std::path::Path;
use std::sync::{Mutex, PoisonError, TryLockError};

use tokio::sync::watch;

use crate::accounts::Books;
use crate::blocking::blocking;
use crate::continuity::{Numbering, newest_write};
use crate::error::{LedgerError, Result};
use crate::files::{folder, make_private};
use crate::format::CURRENT_FORMAT;
use crate::reader::{Reader, checked_format};
use crate::store::{Batch, Durability, Store};
use crate::tables::FORMAT;

/// Writes a ledger, and has all of a [`Reader`]'s methods too. A ledger has only one at a time.
pub struct Ledger {
    reader: Reader,
    /// The writers' lock. It is held from the reads that a batch rests on until it is written.
    turn: Mutex<Numbering>,
    changes: watch::Sender<()>,
}

impl Ledger {
    /// Makes the ledger if there is none. Refuses one that is damaged or of another format, and
    /// then changes none of its files.
    pub fn open(data_dir: &Path) -> Result<Self> {
        blocking(|| {
            check_without_writing(data_dir)?;
            Self::open_checked(data_dir)
        })
    }

    fn open_checked(data_dir: &Path) -> Result<Self> {
        let path = folder(data_dir);
        let store = Store::open_for_writing(&path)?;
        let format = checked_format(&store)?;
        let newest = newest_write(&store)?;
        let mut numbering = Numbering::resume(data_dir, newest)?;

        // A numbered write with the accounts is all that it takes to turn format 3 into format 4.
        let mut batch = Batch::default();
        if let Some(books) = Books::of_an_old_ledger(&store)? {
            books.write(&mut batch);
        }
        batch.put(&FORMAT, &CURRENT_FORMAT);
        numbering.write(&store, batch, Durability::OnDisk)?;
        let had_unnumbered_writes = format.is_some() && newest == 0;
        if had_unnumbered_writes {
            // Row 0 then lies in a table file as they do, so that their loss shows as its loss.
            store.flush()?;
        }

        // Not every file system has let the new files inherit the folder's privacy.
        make_private(&path)?;
        Ok(Self {
            reader: Reader { store },
            turn: Mutex::new(numbering),
            changes: watch::Sender::new(()),
        })
    }

    /// It sees each write at once. While it lives, no other `Ledger` can be opened.
    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    /// Fires after each [`Update`](crate::Update) that was not empty.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(crate) fn announce_change(&self) {
        self.changes.send_replace(());
    }

    /// Runs `work` with no other write in between. Both the wait and the work may be long.
    pub(crate) fn in_turn<T>(&self, work: impl FnOnce(&mut Numbering) -> T) -> T {
        blocking(|| {
            let mut numbering = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
            work(&mut numbering)
        })
    }

    /// As [`Self::in_turn`], for work that does not wait for the disk. If the lock is free, it runs
    /// directly: a node that catches up makes thousands of such writes a second.
    pub(crate) fn in_short_turn<T>(&self, work: impl FnOnce(&mut Numbering) -> T) -> T {
        let mut numbering = match self.turn.try_lock() {
            Ok(numbering) => numbering,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return self.in_turn(work),
        };
        work(&mut numbering)
    }

    /// For upkeep, which is simply done again if it is lost. The caller has the turn.
    pub(crate) fn write_unnumbered(&self, batch: Batch) -> Result<()> {
        self.store.write(batch, Durability::Buffered)
    }
}

impl Deref for Ledger {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

/// Opened for writing, RocksDB would delete whatever it cannot make sense of.
fn check_without_writing(data_dir: &Path) -> Result<()> {
    let store = match Reader::open(data_dir) {
        Ok(reader) => reader.store,
        Err(LedgerError::Absent(_)) => return Ok(()),
        Err(error) => return Err(error),
    };
    store
        .check_every_block()
        .map_err(|error| error.blame_ledger(store.folder()))
}
