//! Reads a prompt pool: JSONL or Parquet, with a text or a conversation in each row.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use scrutineer_config::{Workload, decode_text, printable};
use serde::Serialize;
use serde_json::Value;

/// A Parquet file may unpack to far more than its size.
const TEXT_LIMIT: usize = 2 << 30;
/// A patch of 5 MiB holds the answers to 2.5 million tokens, and should hold no more than a tenth of a pool's.
const FEWEST_ANSWER_TOKENS: u64 = 25_000_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Message {
    pub role: String,
    pub content: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Row {
    /// Its place in the file, from 0.
    pub number: u32,
    /// The turns before the user's last.
    pub history: Vec<Message>,
    pub text: String,
}

/// A pool's whole file, which campaigns share even if they drop different rows.
pub(crate) struct Table {
    pub(super) rows: Vec<Arc<Row>>,
    /// The numbers of the rows that hold no prompt. Only a campaign that drops them can use the pool.
    pub(super) unusable: BTreeSet<u32>,
}

/// A row that holds no prompt is an error, unless it is dropped.
pub(super) fn read(bytes: Vec<u8>, column: &str, dropped: &BTreeSet<u32>) -> Result<Table, String> {
    let mut table = Table {
        rows: Vec::new(),
        unusable: BTreeSet::new(),
    };
    let mut number: u32 = 0;
    let mut size = 0;
    let mut take = |value: Value| {
        number += 1;
        let found = turns(value);
        if found.is_none() && dropped.contains(&(number - 1)) {
            table.unusable.insert(number - 1);
            return Ok(());
        }
        let mend = || {
            format!(
                "has no `{column}` that is a text or a list of messages; mend it, or drop row {}",
                number - 1
            )
        };
        let (history, text) = found.ok_or_else(mend)?;
        size += 64
            + text.len()
            + history
                .iter()
                .map(|message| 64 + message.content.len())
                .sum::<usize>();
        table.rows.push(Arc::new(Row {
            number: number - 1,
            history,
            text,
        }));
        (size <= TEXT_LIMIT)
            .then_some(())
            .ok_or("is past the limit of 2 GiB of text".to_owned())
    };
    if bytes.starts_with(b"PAR1") {
        // The library panics on some damaged files.
        let read = std::panic::AssertUnwindSafe(|| read_parquet(bytes, column, &mut take));
        std::panic::catch_unwind(read).unwrap_or(Err("it is not valid Parquet".into()))?;
    } else {
        read_lines(&bytes, column, &mut take)?;
    }
    Ok(table)
}

type Take<'a> = &'a mut dyn FnMut(Value) -> Result<(), String>;

fn read_lines(bytes: &[u8], column: &str, take: Take) -> Result<(), String> {
    let text =
        decode_text(bytes).ok_or("it is neither Parquet nor UTF-8 text; save it as UTF-8")?;
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        // Files that were joined keep each one's byte-order mark.
        let line = line.trim().trim_start_matches('\u{feff}');
        if !line.is_empty() && !line.starts_with('{') {
            return Err(format!(
                "line {number} is no JSON object; JSONL has one a line, and no list, fence or comment"
            ));
        } else if !line.is_empty() {
            let row = serde_json::from_str::<Value>(line)
                .map_err(|error| format!("is not one JSON object: {error}"));
            let field = row.map(|mut row| row.get_mut(column).map(Value::take).unwrap_or_default());
            field
                .and_then(&mut *take)
                .map_err(|problem| format!("line {number} {problem}"))?;
        }
    }
    Ok(())
}

fn read_parquet(bytes: Vec<u8>, column: &str, take: Take) -> Result<(), String> {
    let invalid = |error: ParquetError| format!("it is not valid Parquet: {error}");
    let file = SerializedFileReader::new(bytes::Bytes::from(bytes)).map_err(invalid)?;
    let schema = file.metadata().file_metadata().schema();
    let Some(field) = schema
        .get_fields()
        .iter()
        .find(|field| field.name() == column)
    else {
        let names = Vec::from_iter(schema.get_fields().iter().map(|field| field.name())).join(", ");
        return Err(format!(
            "it has no column `{column}`; set `workload.column` to one of {}",
            printable(&names, 300)
        ));
    };
    let projection = Type::group_type_builder(schema.name())
        .with_fields(vec![field.clone()])
        .build();
    for (number, row) in file
        .get_row_iter(Some(projection.map_err(invalid)?))
        .map_err(invalid)?
        .enumerate()
    {
        let value = row
            .map_err(invalid)?
            .get_column_iter()
            .next()
            .map(|(_, field)| as_json(field));
        take(value.unwrap_or_default()).map_err(|problem| format!("row {number} {problem}"))?;
    }
    Ok(())
}

fn as_json(field: &Field) -> Value {
    match field {
        Field::Str(text) => text.as_str().into(),
        Field::ListInternal(list) => list.elements().iter().map(as_json).collect(),
        Field::Group(group) => group
            .get_column_iter()
            .map(|(name, field)| (name.clone(), as_json(field)))
            .collect(),
        _ => Value::Null,
    }
}

/// A conversation ends at the user's last turn: what follows is someone else's answer.
fn turns(value: Value) -> Option<(Vec<Message>, String)> {
    if let Value::String(text) = value {
        return Some((Vec::new(), text));
    }
    let message = |turn: &Value| {
        Some(Message {
            role: turn["role"].as_str()?.into(),
            content: turn["content"].as_str()?.into(),
        })
    };
    let turns = value.as_array()?;
    let turns = &turns[..=turns.iter().rposition(|turn| turn["role"] == "user")?];
    let mut messages: Vec<_> = turns.iter().map(message).collect::<Option<_>>()?;
    let last = messages.pop()?;
    Some((messages, last.content))
}

/// Says why a patch could hold the pool's answers, if it could and the campaign does not accept that.
pub(super) fn memorisable(rows: &[Arc<Row>], workload: &Workload) -> Option<String> {
    let distinct = rows
        .iter()
        .map(|row| (&row.history, &row.text))
        .collect::<HashSet<_>>()
        .len() as u64;
    let needed = FEWEST_ANSWER_TOKENS.div_ceil(workload.output_tokens.into());
    // Dropped rows count, so that a calibration does not turn a pool that passed into one that is refused.
    let dropped = workload.dropped_rows.range(..rows.last()?.number).count() as u64;
    (distinct + dropped < needed && !workload.accept_small_pool).then(|| {
        format!(
            "a patch could hold the answers to its {distinct} different rows; give it {needed} rows, \
             or set `workload.accept_small_pool = true`"
        )
    })
}
