//! Reads a log of real traffic, and writes each request anew as a line of a pool.
//!
//! A pool is published, so a line has only what an engine gets. Users' ids, keys, addresses and
//! whatever else the log holds stay behind.

use std::ops::ControlFlow;

use minijinja::Value;

use super::formats::{self, PoolFile, Record, Stop};
use super::path::{decoded, fields, find, to_json};
use super::row::is_tool_result;
use super::{Layout, Message, ROW_LIMIT, Row};

/// Where logs count an answer's tokens.
const ANSWER_COUNTS: [&str; 7] = [
    "usage.completion_tokens",
    "usage.output_tokens",
    "response.usage.completion_tokens",
    "response.usage.output_tokens",
    "response.body.usage.completion_tokens",
    "completion_tokens",
    "output_tokens",
];
/// Where they keep its text, if not among the messages.
const ANSWER_TEXTS: [&str; 6] = [
    "response.choices.0.message.content",
    "response.body.choices.0.message.content",
    "response",
    "completion",
    "answer",
    "output",
];

pub(crate) struct LoggedRequest {
    pub row: Row,
    /// JSON, with the turns under `messages`.
    pub line: String,
    pub answer: Option<LoggedAnswer>,
}

pub(crate) enum LoggedAnswer {
    Tokens(usize),
    Text(String),
}

/// Hands over each request, or why a record holds none.
pub(crate) fn read_log(
    file: PoolFile,
    layout: &Layout,
    mut take: impl FnMut(Result<LoggedRequest, String>) -> ControlFlow<()>,
) -> Result<(), String> {
    let with_answers = layout.keeping_answers();
    let mut number: u32 = 0;
    // With a layout, a table's other columns would be left out, and its answers with them.
    formats::read(file, None, &mut |record: Record| {
        let place = record.place;
        let request = record
            .value
            .and_then(|value| request_of(number, &value, layout, &with_answers))
            .map_err(|cause| format!("{} {cause}", place.describe(number)));
        number = number.saturating_add(1);

        match take(request) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Stop::Enough),
        }
    })
}

fn request_of(
    number: u32,
    record: &Value,
    layout: &Layout,
    with_answers: &Layout,
) -> Result<LoggedRequest, String> {
    let row = layout.row(number, record)?;
    if row.is_blank() {
        return Err("has an empty prompt".to_owned());
    }
    let line = line_of(&row)?;
    if line.len() > ROW_LIMIT {
        return Err("is past the limit of 32 MiB".to_owned());
    }

    let answer = counted_answer(record).or_else(|| {
        let among_turns = with_answers.row(number, record).ok().map(|row| row.answer);
        let text = among_turns.or_else(|| answer_text(record));
        text.map(LoggedAnswer::Text)
    });
    Ok(LoggedRequest { row, line, answer })
}

fn counted_answer(record: &Value) -> Option<LoggedAnswer> {
    // As text, since CSV has no numbers.
    let count = ANSWER_COUNTS
        .iter()
        .find_map(|path| find(record, path)?.to_string().parse::<usize>().ok());
    count.map(LoggedAnswer::Tokens)
}

fn answer_text(record: &Value) -> Option<String> {
    let mut values = ANSWER_TEXTS.iter().filter_map(|path| find(record, path));
    values.find_map(|value| value.as_str().map(str::to_owned))
}

fn line_of(row: &Row) -> Result<String, String> {
    let mut messages: Vec<Value> = row.messages().map(message_value).collect();
    // A row has one only where the workload takes its lengths from answers.
    if !row.answer.is_empty() {
        let answer = Message::new("assistant", row.answer.clone());
        messages.push(message_value(&answer));
    }

    let mut pairs = vec![("messages", Value::from(messages))];
    for (name, json) in [("tools", &row.tools), ("documents", &row.documents)] {
        if !json.is_empty() {
            pairs.push((name, decoded(Value::from(json.as_str()))));
        }
    }
    to_json(&Value::from_pairs(pairs))
}

fn message_value(message: &Message) -> Value {
    let content = match &message.content {
        Some(text) => Value::from(text.as_str()),
        None => Value::from(()),
    };
    let mut pairs = vec![
        ("role".to_owned(), Value::from(message.role.as_str())),
        ("content".to_owned(), content),
    ];
    pairs.extend(kept_details(message));
    Value::from_pairs(pairs)
}

/// The `name` of a user's turn says who the user is.
fn kept_details(message: &Message) -> Vec<(String, Value)> {
    let mut details = fields(&decoded(Value::from(message.details.as_str())));
    details.retain(|(field, _)| message.role != "user" || field != "name");
    details
}

/// Names each kind of thing that the row's line holds, for the owner who will publish it.
pub(crate) fn contents_of(row: &Row) -> Vec<String> {
    let mut contents = Vec::new();
    for message in row.messages() {
        let kind = match message.role.as_str() {
            "user" => "users' messages",
            "system" | "developer" => "system prompts",
            "assistant" => "the assistant's earlier turns",
            role if is_tool_result(role) => "tools' results",
            _ => "messages of other roles",
        };
        contents.push(kind.to_owned());
        for (field, _) in kept_details(message) {
            contents.push(format!("messages' `{field}`"));
        }
    }

    for (kind, text) in [
        ("tools", &row.tools),
        ("documents", &row.documents),
        ("logged answers", &row.answer),
    ] {
        if !text.is_empty() {
            contents.push(kind.to_owned());
        }
    }
    contents
}
