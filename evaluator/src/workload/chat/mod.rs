//! Applies the manifest's chat template or the model's own, as the transformers library does.
//!
//! A test compares the two byte for byte, with the release of transformers that `scripts/cache.sh`
//! pins. They are known to differ in these ways:
//!
//! - A template that fails there may still render here, such as one that loops over absent `tools`.
//! - A `safe` text loses its mark in a filter such as `trim`.
//! - A template with a namespace's field or an argument named `items` reads every `.items` as a
//!   key.
//!
//! To mend another difference, use `jinja.rs` where MiniJinja has a hook, and otherwise
//! `rewriting.rs`. Put a small template that shows it into `evaluator/fixtures/templates/`, and
//! save what `render.py` there prints as `expected.json`.

mod jinja;
mod markup;
mod methods;
mod printing;
mod rewriting;
mod sources;
mod strftime;
mod tojson;

use std::collections::BTreeMap;
use std::path::Path;

use jinja::Compiled;
use minijinja::Value;
use minijinja::value::Serde;
use scrutineer_config::Workload;

use super::model_files::read_json;
use super::pool::{Message, Row};

/// The names under which a turn's reasoning may come. The first that is there counts.
const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

pub(super) struct ChatTemplate {
    usual: Compiled,
    /// Some models have another template for requests with tools. A fault in it is an error only
    /// for those.
    for_tools: Option<Result<Compiled, String>>,
    /// The model's special tokens, and the manifest's arguments.
    variables: BTreeMap<String, Value>,
}

impl ChatTemplate {
    pub fn of(workload: &Workload, model_folder: &Path) -> Result<Self, String> {
        let config = read_json(model_folder, "tokenizer_config.json");
        let own = |name: &str| sources::template(model_folder, &config, name);
        let (usual, for_tools) = match &workload.chat_template {
            Some(source) => (Some(source.clone()), None),
            None => (own("default"), own("tool_use")),
        };
        let usual = usual
            .ok_or("the model has no Jinja chat template; write one in `workload.chat_template`")?;

        // These two are always defined, and templates ask whether they are none.
        let mut variables: BTreeMap<String, Value> = BTreeMap::new();
        variables.insert("tools".to_owned(), Value::from(()));
        variables.insert("documents".to_owned(), Value::from(()));
        for (name, token) in sources::special_tokens(model_folder, &config) {
            variables.insert(name, Value::from(token));
        }
        // An argument replaces a special token of its name.
        for (name, argument) in &workload.template_args {
            variables.insert(name.clone(), Value::from(Serde(argument)));
        }
        variables.insert("add_generation_prompt".to_owned(), Value::from(true));

        Ok(Self {
            usual: Compiled::new(&usual)?,
            for_tools: for_tools.as_deref().map(Compiled::new),
            variables,
        })
    }

    /// `messages` take the place of the row's own. Its tools and documents go with them.
    pub fn apply(&self, messages: &[Message], row: &Row) -> Result<String, String> {
        let rendered = self.render(messages, row, None);
        if rendered.is_err() && messages.iter().any(|message| message.content.is_none()) {
            // Many templates cannot do without content, so engines give them an empty text.
            return self.render(messages, row, Some(""));
        }
        rendered
    }

    /// Whether the row gives the same prompt without its `tools`, `documents` or `tool_calls`.
    pub fn ignores(&self, name: &str, mut row: Row) -> bool {
        let mut messages = Vec::from_iter(row.messages().cloned());
        let Ok(whole) = self.apply(&messages, &row) else {
            return false;
        };

        match name {
            "tools" => row.tools.clear(),
            "documents" => row.documents.clear(),
            _ => messages.iter_mut().for_each(Message::hide_calls),
        }
        self.apply(&messages, &row) == Ok(whole)
    }

    fn render(
        &self,
        messages: &[Message],
        row: &Row,
        missing_content: Option<&str>,
    ) -> Result<String, String> {
        let messages: Vec<Value> = messages
            .iter()
            .map(|message| message_value(message, missing_content))
            .collect::<Result<_, _>>()?;

        let mut context = self.variables.clone();
        context.insert("messages".to_owned(), Value::from(messages));
        for (name, json) in [("tools", &row.tools), ("documents", &row.documents)] {
            if !json.is_empty() {
                context.insert(name.to_owned(), parse(json)?);
            }
        }

        let has_tools = context.get("tools").is_some_and(|tools| !tools.is_none());
        let template = match &self.for_tools {
            Some(compiled) if has_tools => compiled.as_ref().map_err(String::clone)?,
            _ => &self.usual,
        };
        template.render(Value::from_pairs(context))
    }
}

/// transformers leaves out a message's null fields, and gives its reasoning under two names.
fn message_value(message: &Message, missing_content: Option<&str>) -> Result<Value, String> {
    let mut pairs = vec![(Value::from("role"), Value::from(message.role.as_str()))];
    if let Some(content) = message.content.as_deref().or(missing_content) {
        pairs.push((Value::from("content"), Value::from(content)));
    }
    if message.details.is_empty() {
        return Ok(Value::from_pairs(pairs));
    }

    let details = parse(&message.details)?;
    pairs.extend(printing::pairs(&details));
    let reasoning = REASONING_FIELDS
        .iter()
        .filter_map(|name| details.get_attr(name).ok())
        .find(|value| !value.is_undefined());
    if let Some(reasoning) = reasoning {
        // Of two pairs with one key, the first gives the place and the last the value.
        pairs.insert(0, (Value::from("thinking"), reasoning.clone()));
        pairs.push((Value::from("reasoning_content"), reasoning));
    }
    Ok(Value::from_pairs(pairs))
}

fn parse(json: &str) -> Result<Value, String> {
    serde_json::from_str(json).map_err(|error| format!("its data cannot be read: {error}"))
}
