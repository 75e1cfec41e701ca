//! Applies the manifest's chat template or the model's own, as the engines do for a chat request.

use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use scrutineer_config::Workload;
use serde_json::{Map, Value, json};

use super::model_files::read_json;
use super::pool::Message;

const NAME: &str = "chat";
/// Steps of the template for one prompt; real ones take a few hundred for each message.
const FUEL: u64 = 10_000_000;

pub(super) struct ChatTemplate {
    environment: Environment<'static>,
    /// The model's special tokens, and the manifest's arguments.
    variables: Value,
}

impl ChatTemplate {
    pub fn of(workload: &Workload, model_folder: &Path) -> Result<Self, String> {
        let config = read_json(model_folder, "tokenizer_config.json");
        let source = workload
            .chat_template
            .clone()
            .or_else(|| own_template(model_folder, &config))
            .ok_or("the model has no Jinja chat template; write one in `workload.chat_template`")?;
        let environment = compile(&source)?;

        // As in the transformers library, an argument replaces a special token of its name.
        let mut variables = special_tokens(&config);
        variables.extend(workload.template_args.clone());
        Ok(Self {
            environment,
            variables: Value::Object(variables),
        })
    }

    pub fn apply(&self, messages: &[Message]) -> Result<String, String> {
        let mut context = self.variables.clone();
        context["messages"] = json!(messages);
        context["add_generation_prompt"] = true.into();

        let rendered = self
            .environment
            .get_template(NAME)
            .and_then(|template| template.render(Serde(&context)));
        rendered.map_err(|error| format!("the chat template refuses it: {error}"))
    }
}

/// An environment that holds the template, and what chat templates expect to call.
fn compile(source: &str) -> Result<Environment<'static>, String> {
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .build()
        .map_err(unusable)?;
    let mut environment = Environment::new();
    environment.set_syntax(syntax);
    environment.set_fuel(Some(FUEL));

    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", raise_exception);
    // The real date would make a seed's prompts differ from day to day.
    environment.add_function("strftime_now", |_format: String| "01 Jan 2026");

    // Marks for training, which only the transformers library knows, are turned into comments.
    let marks = crate::pattern(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}");
    let source = marks.replace_all(source, "{#$1 $2#}").into_owned();
    environment
        .add_template_owned(NAME, source)
        .map_err(unusable)?;
    Ok(environment)
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

/// The model's template: from a file of its own, or else from the tokenizer's configuration.
fn own_template(model_folder: &Path, config: &Value) -> Option<String> {
    if let Ok(source) = std::fs::read_to_string(model_folder.join("chat_template.jinja")) {
        return Some(source);
    }
    let template = match &config["chat_template"] {
        Value::Array(named) => {
            let default = named.iter().find(|entry| entry["name"] == "default")?;
            &default["template"]
        }
        only => only,
    };
    template.as_str().map(str::to_owned)
}

/// Such as `bos_token`. Each is given as a text, or as an object with the text in `content`.
fn special_tokens(config: &Value) -> Map<String, Value> {
    let mut tokens = Map::new();
    for (key, token) in config.as_object().into_iter().flatten() {
        if key.ends_with("_token")
            && let Some(text) = token.as_str().or(token["content"].as_str())
        {
            tokens.insert(key.clone(), Value::from(text));
        }
    }
    tokens
}

fn unusable(error: Error) -> String {
    format!("the chat template is unusable: {error}")
}
