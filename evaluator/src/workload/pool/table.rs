//! A pool's rows in memory. They are packed into one text, since a row of its own allocations would
//! take several times the size of a short prompt.

use std::collections::BTreeMap;

use super::row::{Message, Row};

/// A compressed file may unpack to far more than its size.
const TEXT_LIMIT: usize = 2 << 30;
/// What each row counts towards that limit besides its text.
const ROW_OVERHEAD: usize = 32;
/// Stands for the length of a field that is absent.
const ABSENT: &str = "-";

/// A pool's whole file, which campaigns share even if they drop different rows.
#[derive(Default)]
pub(crate) struct Table {
    /// Each field of each row, as its length, a colon and its text.
    packed: String,
    entries: Vec<Entry>,
    /// The numbers of the rows that hold no prompt. Only a campaign that drops them can use the
    /// pool.
    pub unusable: Vec<u32>,
    /// Which is the first of those, and why.
    pub first_cause: Option<String>,
    /// The numbers of the rows whose prompt is empty, in ascending order.
    pub blank: Vec<u32>,
    /// For each of `tools`, `documents` and `tool_calls`, the index of the first row that has any.
    pub first_index_with: BTreeMap<&'static str, usize>,
    /// For each field that looks like part of a request but is not read, the first row that has it.
    pub first_row_with_unsent: BTreeMap<&'static str, u32>,
}

struct Entry {
    number: u32,
    /// Where the row begins in `packed`.
    start: u32,
}

impl Table {
    /// How many rows can be used. An index is below this.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn number(&self, index: usize) -> u32 {
        self.entries[index].number
    }

    /// Two rows have the same of this only if they ask the same, whatever their answers.
    pub fn packed_request(&self, index: usize) -> &str {
        let mut fields = Fields(self.packed_row(index));
        let _answer = fields.text();
        fields.0
    }

    fn packed_row(&self, index: usize) -> &str {
        let start = self.entries[index].start as usize;
        let next = self.entries.get(index + 1);
        let end = next.map_or(self.packed.len(), |next| next.start as usize);
        &self.packed[start..end]
    }

    pub fn row(&self, index: usize) -> Row {
        let mut fields = Fields(self.packed_row(index));
        let answer = fields.text();
        let tools = fields.text();
        let documents = fields.text();
        let history_length = fields.text().parse::<usize>().unwrap_or(0);
        let history = (0..history_length).map(|_| fields.message()).collect();
        let question = fields.message();

        let mut tool_turns = Vec::new();
        while !fields.0.is_empty() {
            tool_turns.push(fields.message());
        }
        Row {
            number: self.number(index),
            history,
            question,
            tool_turns,
            tools,
            documents,
            answer,
        }
    }

    pub(super) fn next_number(&self) -> u32 {
        // The limit on the text keeps this far below the type's.
        (self.entries.len() + self.unusable.len()) as u32
    }

    pub(super) fn push(&mut self, row: &Row) -> Result<(), String> {
        let index = self.entries.len();
        self.entries.push(Entry {
            number: row.number,
            start: self.packed.len() as u32,
        });
        self.pack(Some(row.answer.as_str()));
        self.pack(Some(row.tools.as_str()));
        self.pack(Some(row.documents.as_str()));
        self.pack(Some(row.history.len().to_string().as_str()));
        for message in row.messages() {
            self.pack(Some(message.role.as_str()));
            self.pack(message.content.as_deref());
            self.pack(Some(message.details.as_str()));
        }

        if row.is_blank() {
            self.blank.push(row.number);
        }
        let features = [
            ("tools", !row.tools.is_empty()),
            ("documents", !row.documents.is_empty()),
            ("tool_calls", row.messages().any(Message::calls_tools)),
        ];
        for (name, is_present) in features {
            if is_present {
                self.first_index_with.entry(name).or_insert(index);
            }
        }
        self.check_size()
    }

    /// Passes over the next row, which holds no prompt.
    pub(super) fn skip(&mut self, cause: impl FnOnce() -> String) -> Result<(), String> {
        let number = self.next_number();
        self.unusable.push(number);
        self.first_cause.get_or_insert_with(cause);
        self.check_size()
    }

    pub(super) fn release_spare_memory(&mut self) {
        self.packed.shrink_to_fit();
        self.entries.shrink_to_fit();
    }

    fn pack(&mut self, field: Option<&str>) {
        let length = field.map_or(ABSENT.to_owned(), |text| text.len().to_string());
        let text = field.unwrap_or_default();

        // Doubling, as a `String` does, would ask for 2 GiB to hold just over one.
        let needed = length.len() + 1 + text.len();
        if self.packed.capacity() - self.packed.len() < needed {
            let step = needed + self.packed.len() / 8;
            self.packed.reserve_exact(step);
        }
        self.packed.extend([length.as_str(), ":", text]);
    }

    fn check_size(&self) -> Result<(), String> {
        let rows = self.next_number() as usize;
        if self.packed.len() + rows * ROW_OVERHEAD > TEXT_LIMIT {
            let last = rows - 1;
            return Err(format!("row {last} is past the limit of 2 GiB of text"));
        }
        Ok(())
    }
}

/// What is left to unpack of a row.
struct Fields<'a>(&'a str);

impl Fields<'_> {
    fn optional_text(&mut self) -> Option<String> {
        let (length, rest) = self.0.split_once(':').unwrap_or_default();
        self.0 = rest;

        let (text, rest) = rest.split_at_checked(length.parse().ok()?)?;
        self.0 = rest;
        Some(text.to_owned())
    }

    fn text(&mut self) -> String {
        self.optional_text().unwrap_or_default()
    }

    fn message(&mut self) -> Message {
        let role = self.text();
        let content = self.optional_text();
        let details = self.text();
        Message {
            role,
            content,
            details,
        }
    }
}
