//! The records of JSONL, and of a JSON array.

use std::cell::Cell;
use std::fmt;
use std::io::{BufReader, Read};

use minijinja::Value;
use serde::Deserializer as _;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Record, Stop, Take};
use crate::limited::Limited;
use crate::workload::pool::lines::{self, BUFFER_BYTES};
use crate::workload::pool::{ROW_IS_TOO_LONG, ROW_LIMIT};

pub(super) fn read_lines(text: impl Read, take: &mut Take) -> Result<(), Stop> {
    lines::for_each(text, |number, line| {
        if line == "{" {
            return Err(Stop::Refused(format!(
                "line {number} opens an object over several lines; JSONL has each row on one, \
                 and JSON must be an array of rows"
            )));
        }
        if !line.trim_start().starts_with(['{', '[']) {
            return Err(Stop::Refused(format!(
                "line {number} is no JSON object; JSONL has one a line, and no fence or comment"
            )));
        }
        let mut record = Record::new(parse(line));
        record.place.line = Some(number);
        take(record)
    })
}

/// Whether a text that begins with a bracket is JSONL, and not one array.
pub(super) fn has_a_list_on_each_line(head: &str) -> bool {
    let Some((first_line, rest)) = head.split_once(['\n', '\r']) else {
        return false;
    };
    first_line.trim_end().ends_with(']') && rest.trim_start().starts_with('[')
}

pub(super) fn read_array(text: impl Read, take: &mut Take) -> Result<(), Stop> {
    let row_bytes_left = Cell::new(ROW_LIMIT as u64);
    let text = Limited::new(text, &row_bytes_left, ROW_IS_TOO_LONG);
    let text = BufReader::with_capacity(BUFFER_BYTES, text);
    let mut parser = serde_json::Deserializer::from_reader(text);

    let mut stop = None;
    let elements = Elements {
        row_bytes_left: &row_bytes_left,
        take,
        stop: &mut stop,
    };
    let outcome = parser.deserialize_seq(elements);
    if let Some(stop) = stop {
        return Err(stop);
    }
    outcome
        .and_then(|()| parser.end())
        .map_err(|error| Stop::Refused(format!("it is not one JSON array: {error}")))
}

/// Hands over each element as it is read, so that the array is never held whole.
struct Elements<'a, 'b> {
    row_bytes_left: &'a Cell<u64>,
    take: &'a mut Take<'b>,
    /// The parser's errors cannot carry one.
    stop: &'a mut Option<Stop>,
}

impl<'de> Visitor<'de> for Elements<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        // Each is parsed apart, so that a row with a broken escape can be dropped like any other.
        while let Some(element) = array.next_element::<Box<RawValue>>()? {
            self.row_bytes_left.set(ROW_LIMIT as u64);
            if let Err(stop) = (self.take)(Record::new(parse(element.get()))) {
                *self.stop = Some(stop);
                return Err(A::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

fn parse(json: &str) -> Result<Value, String> {
    serde_json::from_str(json).map_err(|error| format!("is not one JSON object: {error}"))
}
