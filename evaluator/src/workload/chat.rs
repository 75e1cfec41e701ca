//! Applies a model's own chat template, as the engines do for a chat request.

use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Value, json};

use super::pool::Message;

const NAME: &str = "chat";
/// Steps of the template for one prompt; real ones take a few hundred for each message.
const FUEL: u64 = 10_000_000;

pub(super) struct ChatTemplate {
    environment: Environment<'static>,
    special_tokens: Value,
}

impl ChatTemplate {
    pub fn of(model: &Path) -> Result<Self, String> {
        let config = super::model_json(model, "tokenizer_config.json");
        let listed = &config["chat_template"];
        let named = listed.as_array().and_then(|all| all.iter().find(|entry| entry["name"] == "default"));
        let listed = named.map_or(listed, |entry| &entry["template"]).as_str().map(str::to_owned);
        let source = std::fs::read_to_string(model.join("chat_template.jinja")).ok().or(listed);
        let source =
            source.ok_or("the model has no chat template; write its tokens into `workload.template` instead")?;

        let (mut environment, unusable) =
            (Environment::new(), |error| format!("the chat template is unusable: {error}"));
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(unusable)?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_fuel(Some(FUEL));
        environment.add_function("raise_exception", |message: String| -> Result<String, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        // The real date would make a seed's prompts differ from day to day.
        environment.add_function("strftime_now", |_format: String| "01 Jan 2026");
        // Marks for training, which only the transformers library knows.
        let marks = crate::pattern(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}");
        environment.add_template_owned(NAME, marks.replace_all(&source, "{#$1 $2#}").into_owned()).map_err(unusable)?;

        let tokens = config.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with("_token"));
        let text = |token: &Value| Some(token.as_str().or(token["content"].as_str())?.to_owned());
        Ok(Self {
            environment,
            special_tokens: tokens.filter_map(|(key, it)| Some((key.clone(), text(it)?))).collect(),
        })
    }

    pub fn apply(&self, messages: &[Message]) -> Result<String, String> {
        let mut context = self.special_tokens.clone();
        (context["messages"], context["add_generation_prompt"]) = (json!(messages), true.into());
        let rendered = self.environment.get_template(NAME).and_then(|template| template.render(Serde(&context)));
        rendered.map_err(|error| format!("the chat template refuses it: {error}"))
    }
}
