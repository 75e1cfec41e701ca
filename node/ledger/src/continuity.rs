//! Tells a whole ledger from one that has lost writes, which RocksDB cannot: to it, a log that was cut just ends early.
//!
//! Writes are numbered. Each stores a row with its number and deletes that of the write before, and the first also
//! stores row 0. So a lost beginning takes row 0 with it, and a lost middle leaves a row behind. A lost end shows
//! against the mark: a file beside the ledger, with the number of the last write that waited for the disk.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use rocksdb::{DB, DBRecoveryMode, IteratorMode, Options, ReadOptions, WriteBatch, WriteOptions};
use scrutineer_config::durable;

use crate::{Ledger, LedgerError, Result, encode, folder, keys};

const WRITES: &str = "write/";

pub(super) fn mark_path(data_dir: &Path) -> PathBuf {
    data_dir.join("ledger.mark")
}

/// `None` if it is missing or damaged.
fn read_mark(data_dir: &Path) -> Result<Option<u64>> {
    let path = mark_path(data_dir);
    match std::fs::read(&path) {
        Ok(bytes) => Ok(durable::without_checksum(&bytes).map(u64::from_be_bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(LedgerError::File(path, error)),
    }
}

/// A writer's count of writes, and its mark.
pub(super) struct Numbering {
    newest: u64,
    mark: File,
}

impl Numbering {
    pub fn resume(data_dir: &Path, newest: u64) -> io::Result<Self> {
        let is_sound = matches!(read_mark(data_dir), Ok(Some(_)));
        if !is_sound && newest > 0 {
            tracing::info!("the ledger has no sound mark, and gets a new one");
        }
        let mut options = OpenOptions::new();
        options
            .write(true)
            .create(true)
            .truncate(!is_sound)
            .mode(0o600);
        Ok(Self {
            newest,
            mark: options.open(mark_path(data_dir))?,
        })
    }

    /// In place, so that it needs neither room on the disk nor a descriptor. It does not wait for the disk: a power
    /// cut can only leave an earlier number, which the ledger has reached too.
    fn move_mark(&self) {
        if let Err(error) = self
            .mark
            .write_all_at(&durable::with_checksum(&self.newest.to_be_bytes()), 0)
        {
            tracing::warn!("cannot write the ledger's mark: {error}");
        }
    }
}

impl Ledger {
    pub(super) fn write(&self, mut batch: WriteBatch, waits_for_disk: bool) -> Result<()> {
        let mut numbering = self
            .numbering
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let numbering = numbering.as_mut().ok_or(LedgerError::ReadOnly)?;

        let number = numbering.newest + 1;
        match numbering.newest {
            0 => batch.put(keys::numbered(WRITES, 0), encode(&0)),
            previous => batch.delete(keys::numbered(WRITES, previous)),
        }
        batch.put(keys::numbered(WRITES, number), encode(&number));

        let mut options = WriteOptions::default();
        options.set_sync(waits_for_disk);
        self.db.write_opt(batch, &options)?;

        numbering.newest = number;
        if waits_for_disk {
            numbering.move_mark();
        }
        Ok(())
    }

    /// It is 0 before format 4.
    pub(super) fn newest_write(&self) -> Result<u64> {
        let rows: Vec<u64> = self
            .scan(WRITES, IteratorMode::Start)
            .take(3)
            .collect::<Result<_>>()?;
        match rows[..] {
            [] => Ok(0),
            [0, newest] => Ok(newest),
            _ => Err(unsound(
                self.db.path(),
                "some of its earlier writes are gone",
            )),
        }
    }

    /// Opens it for reading, which changes no file.
    pub(super) fn open_whole(data_dir: &Path) -> Result<Self> {
        // Read first, since a running node goes on writing.
        let mark = read_mark(data_dir)?;
        let path = existing(data_dir)?;

        let mut options = Options::default();
        // Without a mark, a bad record in the log may be damage as well as a torn write.
        options.set_wal_recovery_mode(match mark {
            Some(_) => DBRecoveryMode::PointInTime,
            None => DBRecoveryMode::TolerateCorruptedTailRecords,
        });
        let db = DB::open_for_read_only(&options, &path, false)
            .map_err(|error| as_damage(&path, error.into()))?;
        let ledger = Self::checked(db).map_err(|error| as_damage(&path, error))?;

        let newest = ledger
            .newest_write()
            .map_err(|error| as_damage(&path, error))?;
        match mark {
            Some(mark) if newest < mark => Err(unsound(
                &path,
                format!("it has {newest} of its {mark} writes"),
            )),
            _ => Ok(ledger),
        }
    }

    /// The store checks each block's checksum as it is read.
    pub(super) fn read_every_block(&self) -> Result<()> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        let mut rows = self.db.raw_iterator_opt(options);
        rows.seek_to_first();
        while rows.valid() {
            rows.next();
        }
        rows.status()
            .map_err(|error| as_damage(self.db.path(), error.into()))
    }
}

/// The ledger's folder. It is absent only if nothing shows that there ever was one.
fn existing(data_dir: &Path) -> Result<PathBuf> {
    let path = folder(data_dir);
    let mark = mark_path(data_dir);
    // A ledger that is being made gets these after its CURRENT, so they are looked for before it.
    let has_mark = mark.exists();
    let has_rows = holds_rows(&path);

    match path.join("CURRENT").try_exists() {
        Ok(true) => Ok(path),
        Ok(false) if has_rows => Err(unsound(&path, "its file CURRENT is gone")),
        Ok(false) if has_mark => {
            let why = format!(
                "it is gone, and {} shows that there was one (delete that to start anew)",
                mark.display()
            );
            Err(unsound(&path, why))
        }
        Ok(false) => Err(LedgerError::Absent(path)),
        Err(error) => Err(LedgerError::File(path, error)),
    }
}

fn holds_rows(folder: &Path) -> bool {
    let mut files = folder.read_dir().into_iter().flatten().flatten();
    files.any(|file| {
        file.path()
            .extension()
            .is_some_and(|kind| kind == "sst" || kind == "log")
    })
}

fn unsound(path: &Path, why: impl ToString) -> LedgerError {
    LedgerError::Unsound(path.into(), why.to_string())
}

/// What the host refuses, such as a descriptor or a permission, is no damage.
pub(super) fn as_damage(path: &Path, error: LedgerError) -> LedgerError {
    match &error {
        LedgerError::Store(cause) if is_the_hosts(cause) => error,
        LedgerError::Store(cause) => unsound(path, cause),
        LedgerError::Damaged(..) => unsound(path, error),
        _ => error,
    }
}

fn is_the_hosts(error: &rocksdb::Error) -> bool {
    let text: &str = error.as_ref();
    // RocksDB calls any file that it cannot open at the start corrupt.
    let is_refused = ["Permission denied", "Too many open files"]
        .iter()
        .any(|words| text.contains(words));
    is_refused || (error.kind() == rocksdb::ErrorKind::IOError && !text.contains("No such file"))
}
