//! Reads a TOML or JSON file into a type, with errors that name the key and the likely mend.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::lines::line_of;
use crate::{decode_text, problem};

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
        let line = key.and_then(|key| line_of(&with_line_feeds(text), key));
        Self::new(
            path,
            line.map(|line| format!("line {line}: "))
                .unwrap_or_default()
                + &problem,
        )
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

/// Line ends inside a multi-line string must not change the manifest hash.
pub(crate) fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

pub(crate) fn is_json(text: &str) -> bool {
    ["{", "//", "/*"]
        .iter()
        .any(|start| text.trim_start().starts_with(start))
}

/// Calls `visit` with every text in `value`, and with its key, such as `patch.allowed_paths[0]`.
pub(crate) fn for_each_text(
    value: &mut Value,
    key: &str,
    visit: &mut impl FnMut(&str, &mut String),
) {
    match value {
        Value::String(text) => visit(key.trim_start_matches('.'), text),
        Value::Array(items) => {
            (0..)
                .zip(items)
                .for_each(|(index, item)| for_each_text(item, &format!("{key}[{index}]"), visit));
        }
        Value::Object(fields) => {
            fields
                .iter_mut()
                .for_each(|(name, field)| for_each_text(field, &format!("{key}.{name}"), visit));
        }
        _ => {}
    }
}

/// Reads a host's own file. Spaces around a value are a slip, but for a command's arguments.
pub(crate) fn settings<T: DeserializeOwned>(
    text: &str,
    path: &Path,
    checked: impl FnOnce(T) -> Result<T, String>,
) -> Result<T, FileError> {
    let trimmed = |mut settings| {
        for_each_text(&mut settings, "", &mut |key, text| {
            if !key.starts_with("alarms.command") {
                *text = text.trim().into();
            }
        });
        typed(settings, text)
    };
    parse_value(text)
        .and_then(trimmed)
        .and_then(checked)
        .map_err(|problem| FileError::in_text(path, text, problem))
}

/// Makes a path that a file in `folder` names absolute.
pub(crate) fn anchor(path: &mut PathBuf, folder: &Path) {
    *path = match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(&path),
    };
}

pub(crate) fn parse_value(text: &str) -> Result<Value, String> {
    let text = with_line_feeds(text);
    Ok(if is_json(&text) {
        serde_json::from_str::<Unrepeated>(&text)
            .map_err(|error| format!("is not valid JSON: {error}"))?
            .0
    } else {
        toml::from_str::<Value>(&text).map_err(|error| problem::of_toml(&text, &error))?
    })
}

/// `text` is that from which `value` was read.
pub(crate) fn typed<T: DeserializeOwned>(value: Value, text: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        problem::of_type(
            &with_line_feeds(text),
            &error.path().to_string(),
            &error.inner().to_string(),
        )
    })
}

/// JSON in which no object repeats a key: readers disagree on which of two values counts.
struct Unrepeated(Value);

impl<'de> Deserialize<'de> for Unrepeated {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UnrepeatedVisitor).map(Self)
    }
}

struct UnrepeatedVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> de::Visitor<'de> for UnrepeatedVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a JSON value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element::<Unrepeated>().transpose())
            .map(|item| Ok(item?.0))
            .collect()
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((key, Unrepeated(value))) = entries.next_entry::<String, _>()? {
            if object.contains_key(&key) {
                return Err(de::Error::custom(problem::of_repeated_key(&key)));
            }
            object.insert(key, value);
        }
        Ok(Value::Object(object))
    }
}
