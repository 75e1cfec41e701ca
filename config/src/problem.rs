//! Words a parser's error for the file's author. Any value may be a secret, so none is repeated.

use crate::lines::line_prefix;
use crate::redact::holds_token;
use crate::{printable, redacted_to_hosts};

const LONGEST_NAME: usize = 40;
/// An unknown key that is at most this many edits from a known one is a typo, and no secret.
const MOST_TYPOS: usize = 3;

pub(crate) fn of_toml(text: &str, error: &toml::de::Error) -> String {
    let before_error = error
        .span()
        .and_then(|span| text.get(..span.start))
        .unwrap_or_default();
    let line_index = before_error.matches('\n').count();
    let start_of_line = before_error.rsplit('\n').next().unwrap_or_default();
    let column = start_of_line.chars().count() + 1;
    let line = text.lines().nth(line_index).unwrap_or_default();

    let hint = pasting_hint(line);
    let place = match line.split_once('=') {
        Some((key, _)) if is_name(key.trim()) => format!("`{}`, column {column}", key.trim()),
        _ => format!("column {column}"),
    };
    let message = without_value(error.message().trim());
    let line_number = line_index + 1;
    format!("line {line_number} is not valid TOML{hint}: {place}: {message}")
}

/// Names what a line has picked up from a chat, a web page or a word processor.
fn pasting_hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        " (use straight quotes)"
    } else if line.contains('\u{a0}') {
        " (it holds a no-break space)"
    } else if line.starts_with("```") {
        " (remove the Markdown fence)"
    } else {
        ""
    }
}

/// Words the `message` that serde gave at `key`, which is `.` for the document as a whole.
pub(crate) fn of_type(text: &str, key: &str, message: &str) -> String {
    match UnknownField::parse(message) {
        Some(field) => of_unknown_key(text, key, &field),
        None if key == "." => without_value(message),
        None => format!("`{}`: {}", shown_key(key), without_value(message)),
    }
}

fn of_unknown_key(text: &str, key: &str, field: &UnknownField<'_>) -> String {
    let lower_case = printable(field.name, 100).to_lowercase();
    let nearest = field
        .known_names
        .iter()
        .copied()
        .min_by_key(|known| strsim::damerau_levenshtein(&lower_case, known))
        .unwrap_or_default();

    let is_typo = strsim::damerau_levenshtein(&lower_case, nearest) <= MOST_TYPOS;
    if is_name(field.name) || is_typo {
        let key = shown_key(key);
        return format!("unknown key `{key}`; the nearest known key is `{nearest}`");
    }

    // `FileError` finds a line from the key in the message, and this message has none.
    let line = line_prefix(text, key);
    format!(
        "{line}unknown key, which is not shown since it may be a secret; \
         the nearest known key is `{nearest}`"
    )
}

pub(crate) fn of_repeated_key(key: &str) -> String {
    if is_name(key) {
        format!("the key `{key}` appears twice")
    } else {
        "a key appears twice".into()
    }
}

fn shown_key(key: &str) -> String {
    printable(&redacted_to_hosts(key), 100)
}

/// What serde says in "unknown field `x`, expected one of `a`, `b`".
struct UnknownField<'a> {
    name: &'a str,
    known_names: Vec<&'a str>,
}

impl<'a> UnknownField<'a> {
    fn parse(message: &'a str) -> Option<Self> {
        let rest = message.strip_prefix("unknown field `")?;
        let (name, expected) = rest.rsplit_once("`, expected")?;
        let between_backticks = expected.split('`').skip(1).step_by(2);
        Some(Self {
            name,
            known_names: between_backticks.collect(),
        })
    }
}

/// Whether `key` looks like the name of a setting, and so is safe to show. A secret that was pasted
/// in the wrong place can stand where a key does.
fn is_name(key: &str) -> bool {
    let has_plain_bytes = key
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let has_few_digits = key.bytes().filter(u8::is_ascii_digit).count() <= 2;
    let is_lower_case = !key.bytes().skip(1).any(|byte| byte.is_ascii_uppercase());
    let is_variable = key.contains('_') && !key.bytes().any(|byte| byte.is_ascii_lowercase());
    let is_short = (1..=LONGEST_NAME).contains(&key.len());
    let has_usual_case = is_lower_case || is_variable;
    is_short && has_plain_bytes && has_few_digits && has_usual_case && !holds_token(key)
}

/// A message of serde's, or of a `ParseError`, with the value that it quotes taken out.
fn without_value(message: &str) -> String {
    let quotes_a_value = ["invalid type: ", "invalid value: ", "unknown variant "]
        .iter()
        .any(|start| message.starts_with(start));
    let worded = if quotes_a_value {
        let (found, expected) = message
            .rsplit_once(", expected ")
            .unwrap_or((message, "another"));
        let kind = found.split(['"', '`']).next().unwrap_or_default();
        format!("{}, expected {expected}", kind.trim_end())
    } else if let Some((_, expected)) = message.rsplit_once("` is not ") {
        format!("the value is not {expected}")
    } else {
        message.to_owned()
    };
    printable(&redacted_to_hosts(&worded), 300)
}
