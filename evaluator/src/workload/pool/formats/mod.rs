//! Tells a pool's format from its content, and hands over its records one at a time.

mod compression;
mod csv_rows;
mod json_rows;
mod parquet_rows;

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};

use bytes::Bytes;
use minijinja::Value;

use super::layout::Layout;
use super::progress::Progress;
use super::{bundle, lines};
use crate::limited::Limited;

const READING: &str = "reading the prompt pool";
const PARQUET_MAGIC: &[u8] = b"PAR1";
const MAGIC_BYTES: u64 = 32;
/// Enough of a text's beginning to hold its first line, or to show that this is no table's header.
const HEAD_BYTES: u64 = 1 << 20;
/// For all of a pool's shards together.
const UNPACKED_LIMIT: u64 = 4 << 30;
const UNPACKS_TOO_FAR: &str = "it unpacks to more than the limit of 4 GiB";

/// One on disk is never held whole, so only its rows take memory.
pub(crate) enum PoolFile {
    OnDisk(File),
    InMemory(Bytes),
}

/// One row as the file has it.
pub(super) struct Record {
    pub place: Place,
    /// An error lacks its subject, which `place` gives.
    pub value: Result<Value, String>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// From 1, as lines are.
    shard: Option<usize>,
    line: Option<u64>,
}

impl Place {
    pub fn describe(self, row_number: u32) -> String {
        match (self.line, self.shard) {
            (Some(line), Some(shard)) => format!("line {line} of shard {shard}"),
            (Some(line), None) => format!("line {line}"),
            (None, Some(shard)) => format!("row {row_number}, in shard {shard},"),
            (None, None) => format!("row {row_number}"),
        }
    }
}

impl Record {
    fn new(value: Result<Value, String>) -> Self {
        Self {
            place: Place::default(),
            value,
        }
    }
}

/// Why reading ends before the file does.
pub(super) enum Stop {
    Enough,
    Refused(String),
}

impl From<String> for Stop {
    fn from(problem: String) -> Self {
        Self::Refused(problem)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Refused(format!("it cannot be read to its end: {error}"))
    }
}

/// Receives each record.
pub(super) type Take<'a> = dyn FnMut(Record) -> Result<(), Stop> + 'a;

/// With a layout, a table must have its columns, and the others may be left out of the records.
pub(super) fn read(file: PoolFile, layout: Option<&Layout>, take: &mut Take) -> Result<(), String> {
    let reader = Reader {
        layout,
        unpacked_bytes_left: Cell::new(UNPACKED_LIMIT),
    };
    let outcome = match file {
        PoolFile::OnDisk(file) => reader.read_from_disk(file, take),
        PoolFile::InMemory(bytes) => reader.read_from_memory(bytes, take),
    };
    match outcome {
        Ok(()) | Err(Stop::Enough) => Ok(()),
        Err(Stop::Refused(problem)) => Err(problem),
    }
}

struct Reader<'a> {
    layout: Option<&'a Layout>,
    unpacked_bytes_left: Cell<u64>,
}

impl Reader<'_> {
    fn read_from_disk(&self, mut file: File, take: &mut Take) -> Result<(), Stop> {
        let progress = Progress::new(READING, file.metadata()?.len());
        file.rewind()?;
        let magic = read_head(&mut file, MAGIC_BYTES)?;
        file.rewind()?;

        if magic.starts_with(PARQUET_MAGIC) {
            return parquet_rows::read(self, file, Some(&progress), take);
        }
        self.read_stream(&magic, &mut progress.watch(file), take)
    }

    fn read_from_memory(&self, bytes: Bytes, take: &mut Take) -> Result<(), Stop> {
        if bytes.starts_with(PARQUET_MAGIC) {
            return parquet_rows::read(self, bytes, None, take);
        }
        self.read_stream(&bytes, &mut Cursor::new(bytes.clone()), take)
    }

    /// `source` still holds the bytes of `head`.
    fn read_stream(
        &self,
        head: &[u8],
        mut source: &mut dyn Read,
        take: &mut Take,
    ) -> Result<(), Stop> {
        if !head.starts_with(bundle::MAGIC) {
            return self.read_shard(source, take);
        }

        read_head(source, bundle::MAGIC.len() as u64)?;
        let mut number: usize = 0;
        while let Some(length) = bundle::next_length(&mut source)? {
            number += 1;
            let mut shard = Read::take(&mut *source, length);
            let outcome = self.read_shard(&mut shard, &mut |mut record: Record| {
                record.place.shard = Some(number);
                take(record)
            });
            if let Err(Stop::Refused(problem)) = outcome {
                return Err(format!("shard {number}: {problem}").into());
            }
            outcome?;
            io::copy(&mut shard, &mut io::sink())?;
        }
        Ok(())
    }

    /// One of several files, or a pool's only one.
    fn read_shard(&self, source: &mut dyn Read, take: &mut Take) -> Result<(), Stop> {
        let magic = read_head(source, MAGIC_BYTES)?;
        let unpacked = compression::unpacked(&magic, magic.as_slice().chain(source))?;
        let mut unpacked = Limited::new(unpacked, &self.unpacked_bytes_left, UNPACKS_TOO_FAR);

        let inner_magic = read_head(&mut unpacked, MAGIC_BYTES)?;
        compression::refuse_other_formats(&inner_magic)?;
        let content = inner_magic.as_slice().chain(unpacked);
        if inner_magic.starts_with(PARQUET_MAGIC) {
            // Its index is at its end, so it cannot be read as a stream.
            let bytes = parquet_rows::into_memory(content)?;
            return parquet_rows::read(self, bytes, None, take);
        }
        self.read_text(&mut lines::as_utf8(content), take)
    }

    fn read_text(&self, text: &mut dyn Read, take: &mut Take) -> Result<(), Stop> {
        let head_bytes = read_head(text, HEAD_BYTES)?;
        let text = head_bytes.as_slice().chain(text);
        let head = String::from_utf8_lossy(&head_bytes);
        let head = head.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');

        let first_line = head.split(['\n', '\r']).next().unwrap_or_default();
        if first_line.contains('\0') {
            let problem = "it is neither Parquet nor UTF-8 text; save it as UTF-8";
            return Err(problem.to_owned().into());
        }
        match head.chars().next() {
            None | Some('{') => json_rows::read_lines(text, take),
            Some('[') if json_rows::has_a_list_on_each_line(head) => {
                json_rows::read_lines(text, take)
            }
            Some('[') => json_rows::read_array(text, take),
            Some(_) => csv_rows::read(text, first_line, self.layout, take),
        }
    }
}

/// Takes up to `length` bytes out of the source.
fn read_head(source: &mut dyn Read, length: u64) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    Read::take(source, length).read_to_end(&mut head)?;
    Ok(head)
}
