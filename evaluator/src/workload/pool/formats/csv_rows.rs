//! The records of a table with a header, whose cells are parted by commas, semicolons or tabs.

use std::cell::Cell;
use std::io::Read;

use csv::{ByteRecord, ReaderBuilder};
use minijinja::Value;

use super::{Record, Stop, Take};
use crate::limited::Limited;
use crate::workload::pool::ROW_LIMIT;
use crate::workload::pool::layout::Layout;
use crate::workload::pool::turns::decoded_if_turns;

/// The library ends an open quote at the end of the file without a word. This is read after the
/// file, and is a row of its own only if every quote was closed.
const END_MARK: &[u8] = b"\n\0end\0\n";
const ROW_IS_TOO_LONG: &str = "a row is past the limit of 32 MiB, or has a quote that never closes";

pub(super) fn read(
    text: impl Read,
    first_line: &str,
    layout: Option<&Layout>,
    take: &mut Take,
) -> Result<(), Stop> {
    let row_bytes_left = Cell::new(ROW_LIMIT as u64);
    let text = Limited::new(text.chain(END_MARK), &row_bytes_left, ROW_IS_TOO_LONG);
    let stated = stated_delimiter(first_line);
    let mut reader = ReaderBuilder::new()
        .delimiter(stated.unwrap_or_else(|| delimiter(first_line)))
        .has_headers(false)
        .flexible(true)
        .from_reader(text);

    let mut names: Vec<String> = Vec::new();
    let mut cells = ByteRecord::new();
    let mut is_at_the_statement = stated.is_some();
    while reader.read_byte_record(&mut cells).map_err(invalid)? {
        row_bytes_left.set(ROW_LIMIT as u64);
        if cells.as_slice() == END_MARK.trim_ascii() {
            return Ok(());
        }
        if cells.as_slice().ends_with(END_MARK) {
            break;
        }

        // Spreadsheets write their empty rows as bare delimiters.
        if cells.as_slice().trim_ascii().is_empty() {
            continue;
        }
        if is_at_the_statement {
            is_at_the_statement = false;
        } else if names.is_empty() {
            names = header(&cells, layout)?;
        } else {
            take(Record::new(record(&names, &cells)))?;
        }
    }

    let line = cells.position().map_or(1, |position| position.line());
    Err(format!("read as CSV, it has a quote near line {line} that never closes").into())
}

/// From a line such as `sep=;`, which some programs write before the header for Excel.
fn stated_delimiter(first_line: &str) -> Option<u8> {
    let line = first_line.trim_matches(['"', ' ']).to_ascii_lowercase();
    let stated = line.strip_prefix("sep=")?;
    let delimiter = stated.bytes().next()?;

    // A spreadsheet that saves the file again fills the line with empty cells.
    let is_alone = stated.bytes().all(|byte| byte == delimiter);
    let can_part_cells = delimiter == b'\t' || delimiter.is_ascii_punctuation();
    (is_alone && can_part_cells).then_some(delimiter)
}

/// The one that the header has most often outside its quotes. A tie goes to the comma.
fn delimiter(header: &str) -> u8 {
    let unquoted: String = header.split('"').step_by(2).collect();
    let count = |delimiter: &u8| unquoted.matches(char::from(*delimiter)).count();
    [b'\t', b';', b',']
        .into_iter()
        .max_by_key(count)
        .unwrap_or(b',')
}

fn header(cells: &ByteRecord, layout: Option<&Layout>) -> Result<Vec<String>, String> {
    let names: Vec<String> = cells
        .iter()
        .map(|name| String::from_utf8_lossy(name).trim().to_owned())
        .collect();
    if let Some(layout) = layout {
        let names = Vec::from_iter(names.iter().map(String::as_str));
        layout.check_columns(&names).map_err(|problem| {
            format!("it does not begin as JSON does, and read as CSV with a header, {problem}")
        })?;
    }
    Ok(names)
}

fn record(names: &[String], cells: &ByteRecord) -> Result<Value, String> {
    if cells.len() != names.len() {
        return Err(format!(
            "has {} cells where the header has {}, so a quote or a cell is missing",
            cells.len(),
            names.len()
        ));
    }

    let mut pairs = Vec::new();
    for (name, cell) in names.iter().zip(cells.iter()) {
        let text = str::from_utf8(cell).map_err(|_| "is not UTF-8 text; save the file as UTF-8")?;
        pairs.push((name.as_str(), value_of(text)));
    }
    Ok(Value::from_pairs(pairs))
}

/// A cell is a text, unless it holds a conversation as JSON.
fn value_of(cell: &str) -> Value {
    // A file's line ends change with the system that saved it, within quotes too.
    decoded_if_turns(Value::from(cell.replace("\r\n", "\n")))
}

fn invalid(error: csv::Error) -> String {
    format!("it cannot be read to its end as CSV: {error}")
}
