//! Words a parser's error for the file's author. Any value may be a secret, so none is repeated.

use crate::lines::line_of;
use crate::redact::holds_token;
use crate::{printable, redacted_to_hosts};

const LONGEST_NAME: usize = 40;

pub(crate) fn of_toml(text: &str, error: &toml::de::Error) -> String {
    let before = error
        .span()
        .and_then(|span| text.get(..span.start))
        .unwrap_or_default();
    let index = before.matches('\n').count();
    let column = before
        .rsplit('\n')
        .next()
        .unwrap_or_default()
        .chars()
        .count()
        + 1;
    let line = text.lines().nth(index).unwrap_or_default();

    let hint = if line.contains(['“', '”', '‘', '’']) {
        " (use straight quotes)"
    } else if line.contains('\u{a0}') {
        " (it holds a no-break space)"
    } else if line.starts_with("```") {
        " (remove the Markdown fence)"
    } else {
        ""
    };
    let place = match line.split_once('=') {
        Some((key, _)) if is_name(key.trim()) => format!("`{}`, column {column}", key.trim()),
        _ => format!("column {column}"),
    };
    format!(
        "line {} is not valid TOML{hint}: {place}: {}",
        index + 1,
        without_value(error.message().trim())
    )
}

/// `key` is the path at which serde gave `message`.
pub(crate) fn of_type(text: &str, key: &str, message: &str) -> String {
    let shown_key = printable(&redacted_to_hosts(key), 100);
    let Some((unknown, expected)) = unknown_field(message) else {
        let message = without_value(message);
        return if key == "." {
            message
        } else {
            format!("`{shown_key}`: {message}")
        };
    };

    let lower_case = printable(unknown, 100).to_lowercase();
    let known = expected.split('`').skip(1).step_by(2);
    let nearest = known
        .min_by_key(|known| strsim::damerau_levenshtein(&lower_case, known))
        .unwrap_or_default();
    if is_name(unknown) || strsim::damerau_levenshtein(&lower_case, nearest) <= 3 {
        return format!("unknown key `{shown_key}`; the nearest known key is `{nearest}`");
    }
    let line = line_of(text, key)
        .map(|line| format!("line {line}: "))
        .unwrap_or_default();
    format!(
        "{line}unknown key, which is not shown since it may be a secret; the nearest known key is `{nearest}`"
    )
}

pub(crate) fn of_repeated_key(key: &str) -> String {
    if is_name(key) {
        format!("the key `{key}` appears twice")
    } else {
        "a key appears twice".into()
    }
}

/// Reads serde's "unknown field `x`, expected one of `a`, `b`".
fn unknown_field(message: &str) -> Option<(&str, &str)> {
    message
        .strip_prefix("unknown field `")?
        .rsplit_once("`, expected")
}

/// Whether it is written as keys are. A secret that was pasted in the wrong place can stand where a key does.
fn is_name(key: &str) -> bool {
    let has_plain_bytes = key
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let digits = key.bytes().filter(u8::is_ascii_digit).count();
    let is_lower_case = !key.bytes().skip(1).any(|byte| byte.is_ascii_uppercase());
    let is_variable = key.contains('_') && !key.bytes().any(|byte| byte.is_ascii_lowercase());
    let is_short = (1..=LONGEST_NAME).contains(&key.len());
    is_short
        && has_plain_bytes
        && digits <= 2
        && (is_lower_case || is_variable)
        && !holds_token(key)
}

fn without_value(message: &str) -> String {
    let quotes_a_value = ["invalid type: ", "invalid value: ", "unknown variant "];
    let worded = if quotes_a_value
        .iter()
        .any(|start| message.starts_with(start))
    {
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
