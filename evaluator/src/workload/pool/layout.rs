//! Makes a row of a record, from the columns that the manifest names and the tools beside them.
//!
//! An error here lacks its subject, such as "line 3", which the caller puts before it.

use minijinja::Value;
use minijinja::value::ValueKind;
use scrutineer_config::{Workload, printable};

use super::media::{MEDIA_ADDRESS_FIELDS, MEDIA_FIELDS, names_media, refuse_media};
use super::path::{
    beside, decoded, field, fields, find, is_empty, is_object, items, last_name, to_json,
};
use super::proposal::{self, SYSTEM_NAMES};
use super::row::{Message, Row, is_tool_result};
use super::turns::{self, Turn, as_function};

/// `functions` is OpenAI's older name.
pub(super) const TOOL_FIELDS: [&str; 2] = ["tools", "functions"];
/// A text in a column of one of these names may be a conversation's JSON.
const CONVERSATIONS: [&str; 3] = ["messages", "conversations", "conversation"];
/// A list of texts with one of these names is all the user's, as in MT-Bench.
const USERS_OWN_LISTS: [&str; 4] = ["turns", "prompt", "prompts", "questions"];

/// Where a pool's records hold their prompts. Each column is a dotted path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Layout {
    columns: Vec<String>,
    system_column: Option<String>,
    /// Answers take memory, so they are kept only where their lengths are used.
    keeps_answers: bool,
    answer_column: Option<String>,
}

/// What the columns of one record hold.
#[derive(Default)]
struct Parts {
    turns: Vec<Turn>,
    /// Together they are one more turn of the user's.
    texts: Vec<String>,
}

impl Layout {
    pub fn of(workload: &Workload) -> Self {
        let columns = match &workload.column {
            Some(column) => column.paths().to_vec(),
            None => vec!["prompt".to_owned()],
        };
        Self {
            columns,
            system_column: workload.system_column.clone(),
            keeps_answers: workload.answer_lengths,
            answer_column: workload.answer_column.clone(),
        }
    }

    /// The same, but a row with no answer is unusable.
    pub(super) fn keeping_answers(&self) -> Self {
        Self {
            keeps_answers: true,
            ..self.clone()
        }
    }

    /// Every column that the manifest names.
    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        let paths = self.columns.iter().chain(&self.system_column);
        paths.chain(&self.answer_column).map(String::as_str)
    }

    /// Says so if a table with these columns lacks one that the manifest names.
    pub(super) fn check_columns(&self, names: &[&str]) -> Result<(), String> {
        let mut paths = self.paths();
        let missing = paths.find(|path| !names.iter().any(|name| starts_at(path, name)));
        let Some(missing) = missing else {
            return Ok(());
        };
        Err(format!(
            "it has no column `{missing}`; set `workload.column` to one of {}",
            printable(&names.join(", "), 300)
        ))
    }

    /// Whether a column that the manifest names is, or lies in, the one at this path.
    pub(super) fn uses(&self, name: &str) -> bool {
        self.paths().any(|path| starts_at(path, name))
    }

    pub(super) fn row(&self, number: u32, record: &Value) -> Result<Row, String> {
        let Parts { mut turns, texts } = self.parts(record)?;
        let is_conversation = !turns.is_empty();
        if !texts.is_empty() {
            turns.push(Turn::of_text("user", texts.join("\n\n")));
        }
        if let Some(system) = self.system_prompt(record)? {
            turns.insert(0, Turn::of_text("system", system));
        }

        let mut row = up_to_the_answer(number, &turns)?;
        self.check_media(record, is_conversation)?;
        if is_conversation {
            row.documents = self.documents(record).unwrap_or_default();
        }
        // A field of this name in another form may mean something else. `unsent` reports it.
        row.tools = self.tools(record).unwrap_or_default();
        if self.keeps_answers {
            let next_turn = turns.get(row.messages().count());
            row.answer = self.answer(record, next_turn)?;
        }
        Ok(row)
    }

    /// Beside a plain text, a field of such a name may mean something else, so its value decides.
    fn check_media(&self, record: &Value, is_conversation: bool) -> Result<(), String> {
        for name in MEDIA_FIELDS {
            let value = self.neighbour(record, name);
            let is_media = value.as_ref().is_some_and(names_media) && !self.sends_neighbour(name);
            if is_conversation || is_media {
                refuse_media(name, value)?;
            }
        }
        Ok(())
    }

    /// Whether the manifest names this field of the object that holds the first column.
    fn sends_neighbour(&self, name: &str) -> bool {
        let first = self.columns.first();
        first.is_some_and(|column| self.uses(&beside(column, name)))
    }

    /// `next_turn` is the one that follows the request in the record's conversation.
    fn answer(&self, record: &Value, next_turn: Option<&Turn>) -> Result<String, String> {
        if let Some(column) = &self.answer_column {
            let value = find(record, column);
            let text = value.as_ref().and_then(Value::as_str);
            return match text.filter(|text| !text.is_empty()) {
                Some(text) => Ok(text.to_owned()),
                None => Err(format!(
                    "has no text in `{column}` to give its answer's length"
                )),
            };
        }
        let turn = next_turn.ok_or(
            "has no answer after the user's last turn to give its length \
             (`workload.answer_column` can name one)",
        )?;
        Ok(turn.message()?.as_plain_text())
    }

    /// The fields beside the first column that look like part of a request, but are not in `row`.
    pub(super) fn unsent(&self, record: &Value, row: &Row) -> Vec<&'static str> {
        let Some(column) = self.columns.first() else {
            return Vec::new();
        };
        let holder = match column.rsplit_once('.') {
            Some((parent, _)) => decoded(find(record, parent).unwrap_or_default()),
            None => record.clone(),
        };

        let mut names = MEDIA_FIELDS.to_vec();
        names.extend(MEDIA_ADDRESS_FIELDS);
        if row.tools.is_empty() {
            names.extend(TOOL_FIELDS);
        }
        if row.documents.is_empty() {
            names.push("documents");
        }
        if self.system_column.is_none() {
            names.extend(SYSTEM_NAMES);
        }

        names.retain(|name| field(&holder, name).is_some_and(|value| decoded(value).is_true()));
        names.retain(|name| !self.sends_neighbour(name));
        names
    }

    fn parts(&self, record: &Value) -> Result<Parts, String> {
        let mut parts = Parts::default();
        if is_object(record) {
            self.add_columns(record, &mut parts)?;
        } else {
            // A bare text or list has no columns, and is the prompt itself.
            parts.add("", record)?;
        }

        if parts.turns.is_empty() && parts.texts.is_empty() {
            return Err(self.no_prompt(record));
        }
        Ok(parts)
    }

    fn add_columns(&self, record: &Value, parts: &mut Parts) -> Result<(), String> {
        let is_only_column = self.columns.len() == 1;
        for column in &self.columns {
            let Some(value) = find(record, column) else {
                continue;
            };
            let value = if CONVERSATIONS.contains(&last_name(column)) {
                turns::decoded_if_turns(value)
            } else {
                value
            };
            if is_only_column || !is_empty(&value) {
                parts.add(column, &value)?;
            }
        }
        Ok(())
    }

    fn no_prompt(&self, record: &Value) -> String {
        let columns = self.columns.join("` or `");
        let problem = format!("has no `{columns}` that is a text or a list of messages");
        let has_a_column = self.columns.iter().any(|path| find(record, path).is_some());
        let names = Vec::from_iter(fields(record).into_iter().map(|(name, _)| name));
        if has_a_column || names.is_empty() {
            return problem;
        }

        let names = printable(&names.join(", "), 300);
        match proposal::from_sample(std::slice::from_ref(record)) {
            Some(proposal) => {
                let column = printable(&proposal.column.to_string(), 100);
                format!("{problem} (it has {names}; `workload.column` may be {column})")
            }
            None => format!("{problem} (it has {names})"),
        }
    }

    fn system_prompt(&self, record: &Value) -> Result<Option<String>, String> {
        let Some(column) = &self.system_column else {
            return Ok(None);
        };
        let Some(value) = find(record, column).filter(|value| !is_empty(value)) else {
            return Ok(None);
        };
        match value.as_str() {
            Some(text) => Ok(Some(text.to_owned())),
            None => Err(format!("has a `{column}` that is not a text")),
        }
    }

    /// A field of the object that holds the first column, unless it is empty.
    fn neighbour(&self, record: &Value, name: &str) -> Option<Value> {
        let path = beside(self.columns.first()?, name);
        let value = decoded(find(record, &path)?);
        (!is_empty(&value)).then_some(value)
    }

    /// As JSON. `None` unless the record has a list of objects there.
    fn tools(&self, record: &Value) -> Option<String> {
        if let Some(tools) = self.neighbour(record, "tools") {
            return to_json(&Value::from(objects(&tools)?)).ok();
        }
        let functions = objects(&self.neighbour(record, "functions")?)?;
        to_json(&Value::from_iter(functions.into_iter().map(as_function))).ok()
    }

    /// As [`Self::tools`].
    fn documents(&self, record: &Value) -> Option<String> {
        let documents = objects(&self.neighbour(record, "documents")?)?;
        to_json(&Value::from(documents)).ok()
    }
}

impl Parts {
    fn add(&mut self, column: &str, value: &Value) -> Result<(), String> {
        match value.kind() {
            ValueKind::None => {}
            ValueKind::String => self.texts.push(value.to_string()),
            // Alone it is an id or a score, and no prompt.
            ValueKind::Number if !self.texts.is_empty() => self.texts.push(value.to_string()),
            ValueKind::Seq => self.add_list(column, items(value).unwrap_or_default()),
            _ if column.is_empty() => return Err("is no object, list or text".to_owned()),
            _ => {
                return Err(format!(
                    "has a `{column}` that is neither a text nor a list of messages"
                ));
            }
        }
        Ok(())
    }

    fn add_list(&mut self, column: &str, list: Vec<Value>) {
        let has_only_texts = list.iter().all(|item| item.as_str().is_some());
        // After a text, such as a question, they are its options and no conversation.
        let is_the_users = USERS_OWN_LISTS.contains(&last_name(column)) || !self.texts.is_empty();
        if has_only_texts && is_the_users {
            self.texts.extend(list.iter().map(Value::to_string));
        } else {
            self.turns.extend(turns::of_list(list));
        }
    }
}

fn starts_at(path: &str, name: &str) -> bool {
    path.strip_prefix(name)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn objects(list: &Value) -> Option<Vec<Value>> {
    let list = items(list).map(|list| Vec::from_iter(list.into_iter().map(decoded)));
    list.filter(|list| list.iter().all(is_object))
}

/// A request ends at the user's last turn, or at the last tool result after it. What follows is
/// someone else's answer.
fn up_to_the_answer(number: u32, turns: &[Turn]) -> Result<Row, String> {
    let Some(question) = turns.iter().rposition(|turn| turn.role == "user") else {
        turns.iter().try_for_each(Turn::check_role)?;
        return Err("has a conversation in which the user never speaks".to_owned());
    };
    let later = &turns[question + 1..];
    let last_result = later.iter().rposition(|turn| is_tool_result(&turn.role));
    let tool_turns = &later[..last_result.map_or(0, |place| place + 1)];

    Ok(Row {
        number,
        history: messages(&turns[..question])?,
        question: turns[question].message()?,
        tool_turns: messages(tool_turns)?,
        tools: String::new(),
        documents: String::new(),
        answer: String::new(),
    })
}

fn messages(turns: &[Turn]) -> Result<Vec<Message>, String> {
    turns.iter().map(Turn::message).collect()
}
