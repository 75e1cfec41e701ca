//! Reads a prompt pool: JSONL or Parquet, with a text or a conversation in each row.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use scrutineer_config::{decode_text, printable};
use serde::Serialize;
use serde_json::Value;

/// A Parquet file may unpack to far more than its size.
const TEXT_LIMIT: usize = 2 << 30;
/// What each row and each message counts towards that limit besides its text.
const OVERHEAD_BYTES: usize = 64;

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

impl Message {
    fn parse(turn: &Value) -> Option<Self> {
        Some(Self {
            role: turn["role"].as_str()?.into(),
            content: turn["content"].as_str()?.into(),
        })
    }
}

impl Row {
    /// `None` unless `value` is a text, or a list of messages in which the user speaks.
    fn parse(number: u32, value: Value) -> Option<Self> {
        if let Value::String(text) = value {
            return Some(Self {
                number,
                history: Vec::new(),
                text,
            });
        }

        // A conversation ends at the user's last turn: what follows is someone else's answer.
        let turns = value.as_array()?;
        let last_question = turns.iter().rposition(|turn| turn["role"] == "user")?;
        let mut history: Vec<Message> = turns[..=last_question]
            .iter()
            .map(Message::parse)
            .collect::<Option<_>>()?;
        let question = history.pop()?;
        Some(Self {
            number,
            history,
            text: question.content,
        })
    }

    /// What it counts towards [`TEXT_LIMIT`].
    fn size(&self) -> usize {
        let history_bytes: usize = self
            .history
            .iter()
            .map(|message| OVERHEAD_BYTES + message.content.len())
            .sum();
        OVERHEAD_BYTES + self.text.len() + history_bytes
    }
}

/// A pool's whole file, which campaigns share even if they drop different rows.
pub(crate) struct Table {
    pub(super) rows: Vec<Arc<Row>>,
    /// The numbers of the rows that hold no prompt. Only a campaign that drops them can use the
    /// pool.
    pub(super) unusable: BTreeSet<u32>,
}

/// A row that holds no prompt is an error, unless it is dropped.
pub(super) fn read(bytes: Vec<u8>, column: &str, dropped: &BTreeSet<u32>) -> Result<Table, String> {
    let mut builder = TableBuilder::new(column, dropped);
    if bytes.starts_with(b"PAR1") {
        // The library panics on some damaged files.
        let outcome = catch_unwind(AssertUnwindSafe(|| read_parquet(bytes, &mut builder)));
        outcome.unwrap_or(Err("it is not valid Parquet".into()))?;
    } else {
        read_lines(&bytes, &mut builder)?;
    }
    Ok(builder.table)
}

/// Makes a table of the values in one column, whichever format they come from.
struct TableBuilder<'a> {
    column: &'a str,
    dropped: &'a BTreeSet<u32>,
    table: Table,
    next_number: u32,
    text_bytes: usize,
}

impl<'a> TableBuilder<'a> {
    fn new(column: &'a str, dropped: &'a BTreeSet<u32>) -> Self {
        Self {
            column,
            dropped,
            table: Table {
                rows: Vec::new(),
                unusable: BTreeSet::new(),
            },
            next_number: 0,
            text_bytes: 0,
        }
    }

    /// An error lacks its subject, such as "line 3", which the caller puts before it.
    fn add_row(&mut self, value: Value) -> Result<(), String> {
        let number = self.next_number;
        self.next_number += 1;

        let Some(row) = Row::parse(number, value) else {
            if self.dropped.contains(&number) {
                self.table.unusable.insert(number);
                return Ok(());
            }
            return Err(format!(
                "has no `{}` that is a text or a list of messages; mend it, or drop row {number}",
                self.column
            ));
        };

        self.text_bytes += row.size();
        if self.text_bytes > TEXT_LIMIT {
            return Err("is past the limit of 2 GiB of text".to_owned());
        }
        self.table.rows.push(Arc::new(row));
        Ok(())
    }
}

fn read_lines(bytes: &[u8], builder: &mut TableBuilder) -> Result<(), String> {
    let text =
        decode_text(bytes).ok_or("it is neither Parquet nor UTF-8 text; save it as UTF-8")?;
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines) {
        // Files that were joined keep each one's byte-order mark.
        let line = line.trim().trim_start_matches('\u{feff}');
        if !line.is_empty() {
            read_line(line, builder).map_err(|problem| format!("line {number} {problem}"))?;
        }
    }
    Ok(())
}

fn read_line(line: &str, builder: &mut TableBuilder) -> Result<(), String> {
    if !line.starts_with('{') {
        let problem = "is no JSON object; JSONL has one a line, and no list, fence or comment";
        return Err(problem.to_owned());
    }
    let mut object: Value =
        serde_json::from_str(line).map_err(|error| format!("is not one JSON object: {error}"))?;
    let value = object.get_mut(builder.column).map(Value::take);
    builder.add_row(value.unwrap_or_default())
}

fn read_parquet(bytes: Vec<u8>, builder: &mut TableBuilder) -> Result<(), String> {
    let file = SerializedFileReader::new(bytes::Bytes::from(bytes)).map_err(invalid_parquet)?;
    let schema = file.metadata().file_metadata().schema();
    let projection = only_column(schema, builder.column)?;

    let rows = file
        .get_row_iter(Some(projection))
        .map_err(invalid_parquet)?;
    for (number, row) in rows.enumerate() {
        let row = row.map_err(invalid_parquet)?;
        let value = row
            .get_column_iter()
            .next()
            .map(|(_, field)| as_json(field));
        builder
            .add_row(value.unwrap_or_default())
            .map_err(|problem| format!("row {number} {problem}"))?;
    }
    Ok(())
}

/// The schema cut down to one column, so that the others are not unpacked.
fn only_column(schema: &Type, column: &str) -> Result<Type, String> {
    let fields = schema.get_fields();
    let Some(field) = fields.iter().find(|field| field.name() == column) else {
        let names = Vec::from_iter(fields.iter().map(|field| field.name())).join(", ");
        return Err(format!(
            "it has no column `{column}`; set `workload.column` to one of {}",
            printable(&names, 300)
        ));
    };
    Type::group_type_builder(schema.name())
        .with_fields(vec![field.clone()])
        .build()
        .map_err(invalid_parquet)
}

fn invalid_parquet(error: ParquetError) -> String {
    format!("it is not valid Parquet: {error}")
}

/// Only texts, lists and groups can be part of a prompt. Anything else becomes null.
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
