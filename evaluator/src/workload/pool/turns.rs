//! Reads a conversation's turns, as OpenAI's files, ShareGPT or a plain list write them.
//!
//! An error here lacks its subject, such as "line 3", which the caller puts before it.

use minijinja::Value;
use scrutineer_config::printable;

use super::media::{MEDIA_FIELDS, refuse_media};
use super::path::{decoded, field, fields, is_empty, is_object, items, to_json};
use super::row::Message;

const ROLE_FIELDS: [&str; 3] = ["role", "from", "speaker"];
const CONTENT_FIELDS: [&str; 4] = ["content", "value", "text", "refusal"];
/// The other fields that chat templates read. The rest are labels, such as a time or a rating.
const DETAIL_FIELDS: [&str; 9] = [
    "name",
    "tool_call_id",
    "reasoning_content",
    "thinking",
    "reasoning",
    "tool_plan",
    "tools",
    "functions",
    "function_calls",
];
/// ShareGPT's role for a turn whose text is a tool call.
const CALL_ROLE: &str = "function_call";

/// A turn of which only the role has been read. The stored answer is never read further, so a
/// fault in it does not count.
pub(super) struct Turn {
    /// Empty if it has none that is known.
    pub role: String,
    source: Value,
}

pub(super) fn is_turn(value: &Value) -> bool {
    stated_role(value).is_some()
}

/// The conversation whose JSON a text holds, or else the value itself.
pub(super) fn decoded_if_turns(value: Value) -> Value {
    let may_be_a_list = value
        .as_str()
        .is_some_and(|text| text.trim_start().starts_with('['));
    if !may_be_a_list {
        return value;
    }

    let parsed = decoded(value.clone());
    let has_turns = items(&parsed).is_some_and(|list| list.first().is_some_and(is_turn));
    if has_turns { parsed } else { value }
}

/// Plain texts take turns, the user's first.
pub(super) fn of_list(list: Vec<Value>) -> Vec<Turn> {
    // A list in OpenAI's own terms may have any further roles that its template knows.
    let is_standard = list
        .iter()
        .any(|turn| field(turn, "role") == Some(Value::from("user")));

    let mut turns = Vec::new();
    for (place, source) in list.into_iter().enumerate() {
        let role = match stated_role(&source) {
            Some(role) if is_standard => role,
            Some(role) => standard_role(&role).to_owned(),
            None if source.as_str().is_some() => ["user", "assistant"][place % 2].to_owned(),
            None => String::new(),
        };
        turns.push(Turn { role, source });
    }
    turns
}

fn stated_role(turn: &Value) -> Option<String> {
    let role = ROLE_FIELDS.iter().find_map(|name| field(turn, name))?;
    role.as_str().map(str::to_owned)
}

fn standard_role(role: &str) -> &'static str {
    match role.trim().to_lowercase().as_str() {
        "user" | "human" | "prompter" => "user",
        "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "bot" | "model" => "assistant",
        "system" => "system",
        "developer" => "developer",
        "tool" | "function" | "observation" | "function_response" => "tool",
        CALL_ROLE => CALL_ROLE,
        _ => "",
    }
}

impl Turn {
    pub fn of_text(role: &str, text: String) -> Self {
        Self {
            role: role.to_owned(),
            source: Value::from(text),
        }
    }

    pub fn check_role(&self) -> Result<(), String> {
        if !self.role.is_empty() {
            return Ok(());
        }
        Err(match stated_role(&self.source) {
            Some(role) => format!("has a turn of the unknown role `{}`", printable(&role, 40)),
            None => "has a turn with no `role` or `from`".to_owned(),
        })
    }

    pub fn message(&self) -> Result<Message, String> {
        self.check_role()?;
        if let Some(text) = self.source.as_str() {
            return Ok(Message::new(&self.role, text.to_owned()));
        }
        for name in MEDIA_FIELDS {
            refuse_media(name, field(&self.source, name))?;
        }

        let content = CONTENT_FIELDS
            .iter()
            .find_map(|name| field(&self.source, name));
        if self.role == CALL_ROLE {
            return call_message(content.unwrap_or_default());
        }

        let message = Message {
            role: self.role.clone(),
            content: content
                .as_ref()
                .map(|text| self.text_of(text))
                .transpose()?,
            details: self.details()?,
        };
        if message.content.is_none() && !message.calls_tools() {
            let role = printable(&self.role, 40);
            return Err(format!(
                "has a `{role}` turn with no content and no tool call"
            ));
        }
        Ok(message)
    }

    fn text_of(&self, content: &Value) -> Result<String, String> {
        if let Some(text) = content.as_str() {
            return Ok(text.to_owned());
        }
        // Some files keep a tool's result as data, where a client would send its JSON.
        let parts = items(content);
        let has_parts = parts
            .as_ref()
            .is_some_and(|parts| parts.iter().all(is_part));
        if self.role == "tool" && !has_parts {
            return to_json(content);
        }

        let parts =
            parts.ok_or("has a turn whose content is neither a text nor a list of parts")?;
        let mut texts: Vec<String> = parts.iter().map(text_of_part).collect::<Result<_, _>>()?;
        // As vLLM joins them.
        texts.retain(|text| !text.is_empty());
        Ok(texts.join("\n"))
    }

    fn details(&self) -> Result<String, String> {
        let mut details: Vec<(String, Value)> = Vec::new();
        for (name, value) in fields(&self.source) {
            if is_empty(&value) {
                continue;
            }
            if name == "tool_calls" || name == "function_call" {
                details.push(("tool_calls".to_owned(), tool_calls(value)?));
            } else if DETAIL_FIELDS.contains(&name.as_str()) {
                details.push((name, value));
            }
        }

        if details.is_empty() {
            return Ok(String::new());
        }
        to_json(&Value::from_pairs(details))
    }
}

fn is_part(value: &Value) -> bool {
    field(value, "type").is_some()
}

fn text_of_part(part: &Value) -> Result<String, String> {
    if let Some(text) = part.as_str() {
        return Ok(text.to_owned());
    }

    let kind = field(part, "type").map_or("text".to_owned(), |kind| kind.to_string());
    let text = match kind.as_str() {
        "text" | "input_text" | "output_text" => field(part, "text"),
        "refusal" => field(part, "refusal"),
        "thinking" => field(part, "thinking"),
        other => {
            let kind = printable(other, 40);
            return Err(format!(
                "has a content part of the type `{kind}`, and only text can be sent"
            ));
        }
    };
    let text = text.as_ref().and_then(Value::as_str);
    Ok(text.ok_or("has a content part with no text")?.to_owned())
}

fn call_message(calls: Value) -> Result<Message, String> {
    let details = Value::from_pairs([("tool_calls", tool_calls(calls)?)]);
    Ok(Message {
        role: "assistant".to_owned(),
        content: Some(String::new()),
        details: to_json(&details)?,
    })
}

/// A list in OpenAI's form, from one call or several.
fn tool_calls(stated: Value) -> Result<Value, String> {
    let stated = decoded(stated);
    let calls = items(&stated).unwrap_or_else(|| vec![stated.clone()]);
    let calls: Vec<Value> = calls.iter().map(tool_call).collect::<Result<_, _>>()?;
    Ok(Value::from(calls))
}

fn tool_call(call: &Value) -> Result<Value, String> {
    if let Some(function) = field(call, "function") {
        let function = with_decoded_arguments(&function)?;
        return Ok(with_field(call, "function", function));
    }
    Ok(as_function(with_decoded_arguments(call)?))
}

/// OpenAI's wrapping of a function, in a call and among the tools alike.
pub(super) fn as_function(function: Value) -> Value {
    Value::from_pairs([("type", Value::from("function")), ("function", function)])
}

/// A client sends the arguments as a text, and engines give templates the object in it.
fn with_decoded_arguments(function: &Value) -> Result<Value, String> {
    if field(function, "name").is_none() {
        return Err("has a tool call with no function's name".to_owned());
    }
    let stated = field(function, "arguments").filter(|arguments| !is_empty(arguments));
    let arguments = match stated {
        Some(stated) => decoded(stated),
        // As in vLLM. Many templates loop over the arguments, and would fail without any.
        None => Value::from_pairs(Vec::<(String, Value)>::new()),
    };
    if !is_object(&arguments) {
        return Ok(function.clone());
    }
    Ok(with_field(function, "arguments", arguments))
}

/// A field that is there already keeps its place.
fn with_field(object: &Value, name: &str, value: Value) -> Value {
    let mut pairs = fields(object);
    pairs.push((name.to_owned(), value));
    Value::from_pairs(pairs)
}
