//! Sets up MiniJinja to behave as Jinja does in the transformers library.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value};

use super::rewriting::rewritten;
use super::{markup, methods, printing, strftime, tojson};

const NAME: &str = "chat";
/// Steps of the template for one prompt; real ones take a few hundred for each message.
const FUEL: u64 = 10_000_000;

pub(super) struct Compiled {
    environment: Environment<'static>,
}

impl Compiled {
    pub fn new(source: &str) -> Result<Self, String> {
        // Jinja reads every line end as a line feed.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        // Marks for training, which only the transformers library knows, are turned into comments.
        let marks = crate::pattern(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}");
        let source = rewritten(&marks.replace_all(&source, "{#$1 $2#}"));

        let mut environment = environment().map_err(unusable)?;
        environment
            .add_template_owned(NAME, source)
            .map_err(unusable)?;
        Ok(Self { environment })
    }

    pub fn render(&self, context: Value) -> Result<String, String> {
        let rendered = self
            .environment
            .get_template(NAME)
            .and_then(|template| template.render(context));
        rendered.map_err(|error| format!("the chat template refuses it: {error}"))
    }
}

fn environment() -> Result<Environment<'static>, Error> {
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .build()?;
    let mut environment = Environment::new();
    environment.set_syntax(syntax);
    environment.set_fuel(Some(FUEL));
    minijinja_contrib::add_to_environment(&mut environment);

    // What transformers adds to Jinja.
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime::strftime_now);
    environment.add_filter("tojson", tojson::tojson);

    // Where MiniJinja's view of a value is not Python's.
    environment.set_unknown_method_callback(methods::call);
    environment.set_formatter(printing::print);
    environment.add_filter("string", printing::string);
    environment.add_filter("trim", methods::trim);
    environment.add_filter("escape", markup::escape);
    environment.add_filter("e", markup::escape);
    environment.add_function("python_sum", markup::sum);
    environment.add_test("iterable", is_iterable);
    environment.add_test("sequence", is_iterable);
    Ok(environment)
}

/// Jinja's `sequence` takes texts and dictionaries too, so for a template's data the two tests are
/// one. None passes neither.
fn is_iterable(value: &Value) -> bool {
    matches!(
        value.kind(),
        ValueKind::Undefined
            | ValueKind::String
            | ValueKind::Seq
            | ValueKind::Map
            | ValueKind::Iterable
    )
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(invalid(message))
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    let message: String = message.into();
    Error::new(ErrorKind::InvalidOperation, message)
}

fn unusable(error: Error) -> String {
    format!("the chat template is unusable: {error}")
}
