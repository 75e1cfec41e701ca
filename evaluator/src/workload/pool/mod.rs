//! Reads a prompt pool. `formats` finds the records in a file, `layout` makes a row of each, and
//! `table` keeps the rows.
//!
//! Validators must agree on their prompts, so the changelog must name any row that a change here
//! makes read differently.

pub(crate) mod bundle;
mod formats;
mod layout;
pub(crate) mod lines;
pub(super) mod log;
mod media;
mod path;
pub(crate) mod progress;
mod proposal;
mod row;
mod table;
mod turns;

use std::collections::BTreeSet;

pub(crate) use formats::PoolFile;
use formats::{Record, Stop};
pub(crate) use layout::Layout;
use minijinja::Value;
pub use proposal::Proposal;
pub(crate) use proposal::propose;
pub(super) use row::{Message, Row};
pub(crate) use table::Table;

/// The most that one row may take in its file. The longest prompt allowed takes about 8 MiB.
const ROW_LIMIT: usize = 32 << 20;
const ROW_IS_TOO_LONG: &str = "a row is past the limit of 32 MiB";
/// If none of so many first rows can be used, the column is wrong, and reading on tells no more.
const HOPELESS_AFTER: usize = 1000;
pub(super) const MOST_ROWS_NAMED: usize = 20;

/// The rows that a campaign does without.
#[derive(Clone, Copy)]
pub(super) struct Dropped<'a> {
    pub numbers: &'a BTreeSet<u32>,
    pub all_unusable: bool,
}

impl Dropped<'_> {
    pub fn excuses(&self, unusable_row: u32) -> bool {
        self.all_unusable || self.numbers.contains(&unusable_row)
    }
}

/// A row that holds no prompt is an error, unless it is dropped.
pub(super) fn read(file: PoolFile, layout: &Layout, dropped: Dropped) -> Result<Table, String> {
    let mut builder = TableBuilder {
        layout,
        dropped,
        table: Table::default(),
        unseen_columns: layout.paths().collect(),
        refused: Vec::new(),
        first_refusal: None,
    };
    let outcome = formats::read(file, Some(layout), &mut |record: Record| {
        builder.add(record)
    });

    // A refused row comes before any damage that stopped the reading, and may explain it.
    builder.check_rows()?;
    outcome?;
    builder.finish()
}

/// Hands over the JSON of the first `count` records of a file that is saved as a pool may be. An
/// error of `take` lacks its subject, such as "line 3".
pub(super) fn read_records(
    file: PoolFile,
    count: usize,
    mut take: impl FnMut(&str) -> Result<(), String>,
) -> Result<(), String> {
    let mut number: u32 = 0;
    formats::read(file, None, &mut |record: Record| {
        let place = record.place;
        let json = record.value.and_then(|value| path::to_json(&value));
        if let Err(cause) = json.and_then(|json| take(&json)) {
            return Err(Stop::Refused(format!("{} {cause}", place.describe(number))));
        }

        number += 1;
        if number as usize >= count {
            return Err(Stop::Enough);
        }
        Ok(())
    })
}

/// Makes a table of a pool's records, whichever format they come from.
struct TableBuilder<'a> {
    layout: &'a Layout,
    dropped: Dropped<'a>,
    table: Table,
    /// A row may lack one of several columns, but one that all rows lack is misspelt.
    unseen_columns: Vec<&'a str>,
    /// The unusable rows that are not dropped.
    refused: Vec<u32>,
    first_refusal: Option<String>,
}

impl TableBuilder<'_> {
    fn add(&mut self, record: Record) -> Result<(), Stop> {
        let number = self.table.next_number();
        let row = record.value.and_then(|value| self.row(number, &value));

        let cause = match row {
            Ok(row) => return Ok(self.table.push(&row)?),
            Err(cause) => cause,
        };
        let describe = || format!("{} {cause}", record.place.describe(number));
        self.table.skip(describe)?;
        if self.dropped.excuses(number) {
            return Ok(());
        }

        self.first_refusal.get_or_insert_with(describe);
        self.refused.push(number);
        if self.is_hopeless() {
            return Err(Stop::Enough);
        }
        Ok(())
    }

    /// Also notes which columns the record has, and which of its fields are not sent.
    fn row(&mut self, number: u32, record: &Value) -> Result<Row, String> {
        // A bare text or list has no columns, and needs none.
        let has_columns = path::is_object(record);
        self.unseen_columns
            .retain(|column| has_columns && path::find(record, column).is_none());

        let row = self.layout.row(number, record)?;
        let first_rows = &mut self.table.first_row_with_unsent;
        for name in self.layout.unsent(record, &row) {
            first_rows.entry(name).or_insert(number);
        }
        Ok(row)
    }

    fn is_hopeless(&self) -> bool {
        self.table.count() == 0 && self.refused.len() >= HOPELESS_AFTER
    }

    /// Gives the first refused row's cause, and names the others, so that one edit can drop all.
    fn check_rows(&self) -> Result<(), String> {
        let Some(refusal) = &self.first_refusal else {
            return Ok(());
        };
        if let [number] = self.refused.as_slice() {
            return Err(format!(
                "{refusal}; mend it, or drop row {number} in `dropped_rows`"
            ));
        }
        if self.table.count() == 0 {
            return Err(format!("{refusal}; no other row that was read can be used"));
        }

        let named = self.refused.iter().take(MOST_ROWS_NAMED);
        let mut numbers = Vec::from_iter(named.map(u32::to_string));
        if self.refused.len() > MOST_ROWS_NAMED {
            numbers.push("…".to_owned());
        }
        Err(format!(
            "{refusal}; {} rows cannot be used, so mend them, list them in `dropped_rows` ({}), \
             or set `workload.drop_unusable_rows = true`",
            self.refused.len(),
            numbers.join(", ")
        ))
    }

    fn finish(mut self) -> Result<Table, String> {
        if self.table.count() == 0
            && let Some(cause) = &self.table.first_cause
        {
            return Err(format!("{cause}; no other row can be used"));
        }
        if self.table.count() > 0
            && let Some(column) = self.unseen_columns.first()
        {
            return Err(format!("none of its rows has the column `{column}`"));
        }
        self.table.release_spare_memory();
        Ok(self.table)
    }
}
