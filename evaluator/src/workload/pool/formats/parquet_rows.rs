//! The records of a Parquet file.

use std::cell::Cell;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use minijinja::Value;
use parquet::column::reader::ColumnReader;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, RowGroupReader, SerializedFileReader};
use parquet::record::{Field, Row};
use parquet::schema::types::Type;
use scrutineer_config::printable;

use super::{Reader, Record, Stop, Take, UNPACKS_TOO_FAR};
use crate::limited::Limited;
use crate::workload::pool::layout::{Layout, TOOL_FIELDS};
use crate::workload::pool::media::{MEDIA_ADDRESS_FIELDS, MEDIA_FIELDS};
use crate::workload::pool::progress::Progress;
use crate::workload::pool::proposal::SYSTEM_NAMES;
use crate::workload::pool::{ROW_IS_TOO_LONG, ROW_LIMIT};

/// For the lists of one column in one row group. A few bytes can stand for any number of items.
const MOST_LIST_ITEMS: i64 = 32_000_000;
/// About what an item of a list takes in memory besides its text.
const ITEM_OVERHEAD: usize = 64;
/// The fields in which the `datasets` library stores an image, a sound or a video.
const STORED_MEDIA: [&str; 2] = ["bytes", "path"];
const ROWS_BETWEEN_REPORTS: u64 = 1024;

impl From<ParquetError> for Stop {
    fn from(error: ParquetError) -> Self {
        Self::Refused(format!("it is not valid Parquet: {error}"))
    }
}

pub(super) fn into_memory(source: impl Read) -> io::Result<Bytes> {
    let bytes_left = Cell::new(1 << 30);
    let mut source = Limited::new(source, &bytes_left, "a Parquet file is larger than 1 GiB");
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

pub(super) fn read(
    reader: &Reader,
    file: impl ChunkReader + 'static,
    progress: Option<&Progress>,
    take: &mut Take,
) -> Result<(), Stop> {
    // The library panics on some damaged files.
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let file = SerializedFileReader::new(file)?;
        read_groups(reader, &file, progress, take)
    }));
    outcome.unwrap_or_else(|_| Err(Stop::Refused("it is not valid Parquet".to_owned())))
}

fn read_groups(
    reader: &Reader,
    file: &dyn FileReader,
    progress: Option<&Progress>,
    take: &mut Take,
) -> Result<(), Stop> {
    let metadata = file.metadata().file_metadata();
    let projection = match reader.layout {
        Some(layout) => wanted_columns(metadata.schema(), layout)?,
        None => metadata.schema().clone(),
    };

    let mut rows_read: u64 = 0;
    for index in 0..file.num_row_groups() {
        let group = file.get_row_group(index)?;
        check_sizes(&*group, &projection, &reader.unpacked_bytes_left)?;

        for row in group.get_row_iter(Some(projection.clone()))? {
            take(Record::new(record_of(&row?, reader.layout)))?;
            rows_read += 1;
            if let Some(progress) = progress
                && rows_read.is_multiple_of(ROWS_BETWEEN_REPORTS)
            {
                progress.set_share(rows_read as f64 / metadata.num_rows() as f64);
            }
        }
    }
    Ok(())
}

/// The schema cut down to the columns that rows are made from, so that the others are not unpacked.
fn wanted_columns(schema: &Type, layout: &Layout) -> Result<Type, Stop> {
    let columns = schema.get_fields();
    let names = Vec::from_iter(columns.iter().map(|column| column.name()));
    layout.check_columns(&names)?;

    let mut wanted = Vec::new();
    for column in columns {
        let name = column.name();
        let may_go_with_a_prompt = name == "documents"
            || MEDIA_ADDRESS_FIELDS.contains(&name)
            || TOOL_FIELDS.contains(&name)
            || SYSTEM_NAMES.contains(&name)
            || MEDIA_FIELDS.contains(&name)
            || stores_media(column);
        if layout.uses(name) || may_go_with_a_prompt {
            wanted.push(column.clone());
        }
    }
    let projection = Type::group_type_builder(schema.name()).with_fields(wanted);
    Ok(projection.build()?)
}

/// Whether the column holds [`STORED_MEDIA`], alone or in a list, whatever its name.
fn stores_media(column: &Type) -> bool {
    if !column.is_group() {
        return false;
    }
    match column.get_fields() {
        [only] => stores_media(only),
        fields => fields.iter().map(|field| field.name()).eq(STORED_MEDIA),
    }
}

/// Refuses a row group that would unpack to too much, before any of its rows is put together.
fn check_sizes(
    group: &dyn RowGroupReader,
    projection: &Type,
    bytes_left: &Cell<u64>,
) -> Result<(), Stop> {
    let wanted = Vec::from_iter(projection.get_fields().iter().map(|column| column.name()));
    for (index, chunk) in group.metadata().columns().iter().enumerate() {
        let root = chunk.column_path().parts().first();
        if !root.is_some_and(|root| wanted.contains(&root.as_str())) {
            continue;
        }

        let size = chunk.uncompressed_size().unsigned_abs();
        let left = bytes_left.get().checked_sub(size);
        bytes_left.set(left.ok_or_else(|| UNPACKS_TOO_FAR.to_owned())?);

        let is_in_a_list = chunk.column_descr().max_rep_level() > 0;
        if !is_in_a_list {
            continue;
        }
        if chunk.num_values() > MOST_LIST_ITEMS {
            return Err(Stop::Refused(format!(
                "a row group has over {MOST_LIST_ITEMS} list items; save it with smaller groups"
            )));
        }
        check_lists(group.get_column_reader(index)?)?;
    }
    Ok(())
}

/// A list can name one long text of the file's dictionary many times, and its row would copy each.
fn check_lists(column: ColumnReader) -> Result<(), Stop> {
    let ColumnReader::ByteArrayColumnReader(mut column) = column else {
        return Ok(());
    };
    loop {
        let mut definitions: Vec<i16> = Vec::new();
        let mut repetitions: Vec<i16> = Vec::new();
        let mut texts: Vec<ByteArray> = Vec::new();
        let (_, _, items) = column.read_records(
            1,
            Some(&mut definitions),
            Some(&mut repetitions),
            &mut texts,
        )?;
        if items == 0 {
            return Ok(());
        }

        let text_bytes: usize = texts.iter().map(ByteArray::len).sum();
        if text_bytes + items * ITEM_OVERHEAD > ROW_LIMIT {
            return Err(Stop::Refused(ROW_IS_TOO_LONG.to_owned()));
        }
    }
}

/// A text in a column called `image` may mean anything, but stored media is part of the row's
/// request, which would make no sense without it.
fn record_of(row: &Row, layout: Option<&Layout>) -> Result<Value, String> {
    for (name, field) in row.get_column_iter() {
        let is_beside_the_prompt = layout.is_some_and(|layout| !layout.uses(name));
        if is_beside_the_prompt && is_media(field) {
            let name = printable(name, 100);
            return Err(format!("has `{name}`, and only text can be sent"));
        }
    }
    Ok(object_of(row))
}

fn is_media(field: &Field) -> bool {
    match field {
        Field::Bytes(bytes) => str::from_utf8(bytes.data()).is_err(),
        Field::ListInternal(list) => list.elements().iter().any(is_media),
        Field::Group(group) => {
            let names = group.get_column_iter().map(|(name, _)| name.as_str());
            let mut values = group.get_column_iter().map(|(_, value)| value);
            names.eq(STORED_MEDIA) && values.any(|value| !matches!(value, Field::Null))
        }
        _ => false,
    }
}

fn object_of(row: &Row) -> Value {
    let fields = row.get_column_iter();
    Value::from_pairs(fields.map(|(name, field)| (name.as_str(), value_of(field))))
}

/// A group has every field that any row's has, with null for those that its own row lacked.
fn group_of(group: &Row) -> Value {
    let fields = group.get_column_iter();
    let present = fields.filter(|(_, field)| !matches!(field, Field::Null));
    Value::from_pairs(present.map(|(name, field)| (name.as_str(), value_of(field))))
}

fn value_of(field: &Field) -> Value {
    match field {
        Field::Null => Value::from(()),
        Field::Bool(value) => Value::from(*value),
        Field::Byte(number) => Value::from(*number),
        Field::Short(number) => Value::from(*number),
        Field::Int(number) => Value::from(*number),
        Field::Long(number) => Value::from(*number),
        Field::UByte(number) => Value::from(*number),
        Field::UShort(number) => Value::from(*number),
        Field::UInt(number) => Value::from(*number),
        Field::ULong(number) => Value::from(*number),
        Field::Float(number) => Value::from(*number),
        Field::Double(number) => Value::from(*number),
        Field::Str(text) => Value::from(text.as_str()),
        // Some writers do not mark their texts as such.
        Field::Bytes(bytes) => match str::from_utf8(bytes.data()) {
            Ok(text) => Value::from(text),
            Err(_) => Value::from_bytes(bytes.data().to_vec()),
        },
        Field::Group(group) => group_of(group),
        Field::ListInternal(list) => list.elements().iter().map(value_of).collect(),
        Field::MapInternal(map) => {
            let entries = map.entries().iter();
            Value::from_pairs(entries.map(|(key, value)| (value_of(key), value_of(value))))
        }
        // Dates, times and decimals.
        other => Value::from(other.to_string()),
    }
}
