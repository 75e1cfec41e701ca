//! RocksDB, read and written through typed tables.

use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, DB, DBCompressionType, DBIterator, DBRecoveryMode,
    Direction, ErrorKind, IteratorMode, LogLevel, Options, PrefixRange, ReadOptions, WriteBatch,
    WriteOptions,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::blocking::blocking;
use crate::error::{LedgerError, Result};
use crate::files::make_private;
use crate::table::{Bytes, Key, Row, Table, decode};

#[derive(Clone)]
pub(crate) struct Store {
    db: Arc<DB>,
}

/// When a write returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    OnDisk,
    /// It outlives the process, but a power cut may lose it.
    Buffered,
}

/// A row of any table, as it is stored.
pub(crate) struct RawRow {
    pub key: Box<[u8]>,
    pub value: Box<[u8]>,
}

impl Store {
    /// It is made if there is none.
    pub fn open_for_writing(folder: &Path) -> Result<Self> {
        make_private(folder)?;
        match DB::open(&writer_options(), folder) {
            Ok(db) => Ok(Self { db: Arc::new(db) }),
            Err(error) if is_locked(&error) => Err(LedgerError::InUse(folder.into())),
            Err(error) => Err(error.into()),
        }
    }

    /// A view as of now, which changes no file.
    pub fn open_for_reading(folder: &Path, recovery: DBRecoveryMode) -> Result<Self> {
        let mut options = Options::default();
        options.set_wal_recovery_mode(recovery);
        let db = DB::open_for_read_only(&options, folder, false)?;
        Ok(Self { db: Arc::new(db) })
    }

    /// A view that can catch up with the writer. It keeps files of its own in `scratch`.
    pub fn open_replica(folder: &Path, scratch: &Path) -> Result<Self> {
        let mut options = Options::default();
        // It must hold on to files that the node removes.
        options.set_max_open_files(-1);
        options.set_log_level(LogLevel::Error);
        let db = DB::open_as_secondary(&options, folder, scratch)?;
        Ok(Self { db: Arc::new(db) })
    }

    pub fn catch_up(&self) -> Result<()> {
        match self.db.try_catch_up_with_primary() {
            // It is not a replica.
            Err(error) if error.kind() == ErrorKind::NotSupported => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    pub fn folder(&self) -> &Path {
        self.db.path()
    }

    pub fn get<V: DeserializeOwned>(&self, row: &Row<V>) -> Result<Option<V>> {
        let stored = self.db.get_pinned(row.key())?;
        stored.map(|stored| row.decode(&stored)).transpose()
    }

    pub fn get_or_default<V: DeserializeOwned + Default>(&self, row: &Row<V>) -> Result<V> {
        Ok(self.get(row)?.unwrap_or_default())
    }

    /// For a row that another record refers to, so that its absence is damage.
    pub fn require<V: DeserializeOwned>(&self, row: &Row<V>) -> Result<V> {
        self.get(row)?
            .ok_or_else(|| LedgerError::missing(row.key()))
    }

    pub fn get_bytes(&self, row: &Row<Bytes>) -> Result<Option<Vec<u8>>> {
        Ok(blocking(|| self.db.get(row.key()))?)
    }

    pub fn contains<V>(&self, row: &Row<V>) -> Result<bool> {
        Ok(self.db.get_pinned(row.key())?.is_some())
    }

    /// In the order of the keys.
    pub fn scan<K, V>(&self, table: &Table<K, V>) -> Scan<'_, V> {
        self.scan_in_mode(table, IteratorMode::Start)
    }

    pub fn scan_back<K, V>(&self, table: &Table<K, V>) -> Scan<'_, V> {
        self.scan_in_mode(table, IteratorMode::End)
    }

    pub fn scan_from<K: Key, V>(&self, table: &Table<K, V>, first: K) -> Scan<'_, V> {
        let first = table.row(first);
        let mode = IteratorMode::From(first.key().as_bytes(), Direction::Forward);
        self.scan_in_mode(table, mode)
    }

    pub fn scan_back_from<K: Key, V>(&self, table: &Table<K, V>, last: K) -> Scan<'_, V> {
        let last = table.row(last);
        let mode = IteratorMode::From(last.key().as_bytes(), Direction::Reverse);
        self.scan_in_mode(table, mode)
    }

    fn scan_in_mode<K, V>(&self, table: &Table<K, V>, mode: IteratorMode) -> Scan<'_, V> {
        Scan {
            rows: self.db.iterator_opt(mode, within(table)),
            value: PhantomData,
        }
    }

    pub fn first<K, V: DeserializeOwned>(&self, table: &Table<K, V>) -> Result<Option<V>> {
        self.scan(table).next().transpose()
    }

    pub fn last<K, V: DeserializeOwned>(&self, table: &Table<K, V>) -> Result<Option<V>> {
        self.scan_back(table).next().transpose()
    }

    /// It decodes no value.
    pub fn count<K, V>(&self, table: &Table<K, V>) -> Result<usize> {
        let mut count = 0;
        for row in self.db.iterator_opt(IteratorMode::Start, within(table)) {
            row?;
            count += 1;
        }
        Ok(count)
    }

    /// The key that follows `last`, or else the table's first. It copies no value.
    pub fn key_after<K, V>(&self, table: &Table<K, V>, last: Option<K>) -> Result<Option<K>>
    where
        K: Key + std::str::FromStr,
    {
        let last = last.map(|key| table.row(key));
        let mut options = within(table);
        options.fill_cache(false);
        let mut rows = self.db.raw_iterator_opt(options);
        rows.seek(key_just_after(table, last.as_ref()));
        rows.status()?;

        let whole_key = rows.key().and_then(|key| str::from_utf8(key).ok());
        let key = whole_key.and_then(|key| key.strip_prefix(table.prefix()));
        Ok(key.and_then(|key| key.parse().ok()))
    }

    /// Up to `limit` of the rows that lie between `after` and `before`, for a walk over a table
    /// that should not push other rows out of the cache.
    pub fn rows_between<K, V: DeserializeOwned>(
        &self,
        table: &Table<K, V>,
        after: Option<&Row<V>>,
        before: Option<&Row<V>>,
        limit: usize,
    ) -> Result<Vec<(Row<V>, V)>> {
        let mut options = within(table);
        options.fill_cache(false);
        if let Some(before) = before {
            options.set_iterate_upper_bound(before.key());
        }
        let first = key_just_after(table, after);
        let mode = IteratorMode::From(first.as_bytes(), Direction::Forward);

        let mut rows = Vec::new();
        for stored in self.db.iterator_opt(mode, options).take(limit) {
            let (key, value) = stored?;
            let row = Row::<V>::at(String::from_utf8_lossy(&key).into());
            let value = row.decode(&value)?;
            rows.push((row, value));
        }
        Ok(rows)
    }

    /// Of all tables. RocksDB checks each block's checksum as it is read.
    pub fn every_row(&self) -> impl Iterator<Item = Result<RawRow>> {
        self.db.iterator(IteratorMode::Start).map(|stored| {
            let (key, value) = stored?;
            Ok(RawRow { key, value })
        })
    }

    /// As [`Self::every_row`], but it copies and caches nothing.
    pub fn check_every_block(&self) -> Result<()> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        let mut rows = self.db.raw_iterator_opt(options);
        rows.seek_to_first();
        while rows.valid() {
            rows.next();
        }
        Ok(rows.status()?)
    }

    pub fn write(&self, batch: Batch, durability: Durability) -> Result<()> {
        let mut options = WriteOptions::default();
        options.set_sync(durability == Durability::OnDisk);
        Ok(self.db.write_opt(batch.0, &options)?)
    }

    /// Moves what has been written from RocksDB's log into its table files.
    pub fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }
}

fn writer_options() -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_keep_log_file_num(5);
    // RocksDB's own log would otherwise grow for as long as the node runs.
    options.set_max_log_file_size(1 << 20);
    // Most writes only move the cursor. The usual 64 MiB of them would sit in memory, and `status`
    // would replay them.
    options.set_write_buffer_size(2 << 20);
    options.set_max_bytes_for_level_base(16 << 20);
    // The files' indexes then share the block cache. Otherwise they stay in memory, and grow with
    // the ledger.
    let mut files = BlockBasedOptions::default();
    files.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    options.set_block_based_table_factory(&files);
    // Not every build of RocksDB has the same codecs, and a ledger must open in all of them.
    options.set_compression_type(DBCompressionType::None);
    options
}

fn is_locked(error: &rocksdb::Error) -> bool {
    let text: &str = error.as_ref();
    text.contains("While lock file") || text.contains("lock hold by current process")
}

fn within<K, V>(table: &Table<K, V>) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.set_iterate_range(PrefixRange(table.prefix()));
    options
}

/// The lowest key above that of `row`. With no row, the lowest in the table.
fn key_just_after<K, V>(table: &Table<K, V>, row: Option<&Row<V>>) -> String {
    match row {
        Some(row) => format!("{}\0", row.key()),
        None => table.prefix().into(),
    }
}

/// The values of a table, as they were when the scan began.
pub(crate) struct Scan<'a, V> {
    rows: DBIterator<'a>,
    value: PhantomData<fn() -> V>,
}

impl<V: DeserializeOwned> Iterator for Scan<'_, V> {
    type Item = Result<V>;

    fn next(&mut self) -> Option<Result<V>> {
        Some(match self.rows.next()? {
            Ok((key, value)) => decode(&key, &value),
            Err(error) => Err(error.into()),
        })
    }
}

/// Changes that are written together or not at all.
#[derive(Default)]
pub(crate) struct Batch(WriteBatch);

impl Batch {
    pub fn put<V: Serialize>(&mut self, row: &Row<V>, value: &V) {
        let stored = serde_json::to_vec(value).expect("every map in a record has text keys");
        self.0.put(row.key(), stored);
    }

    pub fn put_or_delete<V: Serialize>(&mut self, row: &Row<V>, value: Option<&V>) {
        match value {
            Some(value) => self.put(row, value),
            None => self.delete(row),
        }
    }

    pub fn put_bytes(&mut self, row: &Row<Bytes>, bytes: &[u8]) {
        self.0.put(row.key(), bytes);
    }

    pub fn put_raw(&mut self, row: &RawRow) {
        self.0.put(&row.key, &row.value);
    }

    pub fn delete<V>(&mut self, row: &Row<V>) {
        self.0.delete(row.key());
    }

    /// Deletes all of its rows.
    pub fn clear<K, V>(&mut self, table: &Table<K, V>) {
        // The prefix ends in '/', and '0' is the next character.
        let end = format!("{}0", table.prefix().trim_end_matches('/'));
        self.0.delete_range(table.prefix(), end.as_str());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }
}
