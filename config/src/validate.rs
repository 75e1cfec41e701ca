//! The building blocks of every section's `check`, which finds values that parse but cannot work.
//!
//! Each error begins with its key in backticks, from which `FileError` finds the line.

use std::fmt::Display;
use std::ops::RangeInclusive;

use url::Url;

/// `rule` completes a sentence that begins with the key.
pub(crate) fn require(holds: bool, key: &str, rule: impl Display) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(format!("`{key}` {rule}"))
    }
}

pub(crate) fn within<T: PartialOrd + Display>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), String> {
    let lowest = range.start();
    let highest = range.end();
    let rule = format!("is {value}, but must be from {lowest} to {highest}");
    require(range.contains(&value), key, rule)
}

pub(crate) fn known_format(version: u32, newest: u32) -> Result<(), String> {
    let known = if newest == 1 {
        "1".into()
    } else {
        format!("1 to {newest}")
    };
    let rule = format!("is {version}, but this release reads format {known}");
    require((1..=newest).contains(&version), "format", rule)
}

pub(crate) fn http_url(key: &str, text: &str) -> Result<(), String> {
    url_with_scheme(key, text, ["https", "http"])
}

pub(crate) fn websocket_url(key: &str, text: &str) -> Result<(), String> {
    url_with_scheme(key, text, ["wss", "ws"])
}

fn url_with_scheme(key: &str, text: &str, schemes: [&str; 2]) -> Result<(), String> {
    let is_valid = Url::parse(text).is_ok_and(|url| schemes.contains(&url.scheme()));
    let [secure, plain] = schemes;
    require(
        is_valid,
        key,
        format!("must start with {secure}:// or {plain}://"),
    )
}

/// Whether a path stays inside its folder, and holds nothing that a shell or a program's flags
/// would give a meaning to.
pub(crate) fn is_plain_relative(path: &str) -> bool {
    path.split('/').all(is_plain_name)
}

fn is_plain_name(name: &str) -> bool {
    let has_plain_bytes = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-+@".contains(&byte));
    !matches!(name, "" | "." | "..") && !name.starts_with('-') && has_plain_bytes
}
