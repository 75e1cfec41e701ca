//! Reads a TOML or JSON file into a type, with errors that name the key and the likely mend.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::lines::{is_json, line_prefix, with_line_feeds};
use crate::{decode_text, problem, strict_json};

const SIZE_LIMIT: u64 = 1 << 20;

/// A manifest or node file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    path: PathBuf,
    problem: String,
}

impl FileError {
    pub(crate) fn new(path: &Path, problem: impl Into<String>) -> Self {
        Self {
            path: path.to_owned(),
            problem: problem.into(),
        }
    }

    /// Adds the line of the key with which `problem` begins.
    pub(crate) fn in_text(path: &Path, text: &str, problem: String) -> Self {
        let key = problem
            .trim_start_matches("unknown key ")
            .strip_prefix('`')
            .and_then(|rest| rest.split('`').next());
        match key {
            Some(key) => {
                let prefix = line_prefix(&with_line_feeds(text), key);
                Self::new(path, format!("{prefix}{problem}"))
            }
            None => Self::new(path, problem),
        }
    }
}

/// The text of a manifest, a node file or another document of at most 1 MiB.
pub fn read(path: &Path) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| FileError::new(path, format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err(FileError::new(path, "is larger than the limit of 1 MiB"));
    }
    decode_text(&bytes)
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| FileError::new(path, "is not UTF-8 text; save it as UTF-8"))
}

/// The folder against which a file's relative paths resolve.
pub(crate) fn folder_of(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    path.parent().map(Path::to_owned).unwrap_or_default()
}

/// Makes a path that a file in `folder` names absolute. A leading `~` is the user's home.
pub(crate) fn anchor(path: &mut PathBuf, folder: &Path) {
    *path = match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(&path),
    };
}

/// Calls `visit` with the key of every text in `value`, such as `patch.allowed_paths[0]`, and with
/// that text.
pub(crate) fn for_each_text(value: &mut Value, mut visit: impl FnMut(&str, &mut String)) {
    visit_texts_under("", value, &mut visit);
}

fn visit_texts_under(key: &str, value: &mut Value, visit: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => visit(key.trim_start_matches('.'), text),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                visit_texts_under(&format!("{key}[{index}]"), item, visit);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                visit_texts_under(&format!("{key}.{name}"), field, visit);
            }
        }
        _ => {}
    }
}

/// Reads `text` as the node file or worker file at `path`, and runs `check` on it.
pub(crate) fn parse_settings<T: DeserializeOwned>(
    text: &str,
    path: &Path,
    check: fn(&T) -> Result<(), String>,
) -> Result<T, FileError> {
    parse_trimmed::<T>(text)
        .and_then(|settings| check(&settings).map(|()| settings))
        .map_err(|problem| FileError::in_text(path, text, problem))
}

/// Spaces around a setting are a slip, except in a command's arguments.
fn parse_trimmed<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut settings = parse_value(text)?;
    for_each_text(&mut settings, |key, setting| {
        if !key.starts_with("alarms.command") {
            *setting = setting.trim().into();
        }
    });
    typed(settings, text)
}

pub(crate) fn parse_value(text: &str) -> Result<Value, String> {
    let text = with_line_feeds(text);
    if is_json(&text) {
        strict_json::parse(&text).map_err(|error| format!("is not valid JSON: {error}"))
    } else {
        toml::from_str::<Value>(&text).map_err(|error| problem::of_toml(&text, &error))
    }
}

/// Gives `value` its type. `text` is what it was parsed from, and serves to find an error's line.
pub(crate) fn typed<T: DeserializeOwned>(value: Value, text: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let key = error.path().to_string();
        let message = error.inner().to_string();
        problem::of_type(&with_line_feeds(text), &key, &message)
    })
}
