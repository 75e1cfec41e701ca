//! The methods of Python's texts and dictionaries that MiniJinja lacks, or has with another meaning.

use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, ValueKind, from_args};
use minijinja::{Error, State, Value};
use minijinja_contrib::pycompat;

use super::jinja::invalid;
use super::printing::string;

/// A dictionary's method that is named and not called. It is true, and has no fields or items.
#[derive(Debug)]
struct UncalledMethod;

impl Object for UncalledMethod {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

pub(super) fn call(
    state: &mut State,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    if matches!(method, "python_attribute" | "python_item") {
        let (name,): (&str,) = from_args(arguments)?;
        return key_or_method(value, method, name);
    }
    let Some(text) = value.as_str() else {
        return pycompat::unknown_method_callback(state, value, method, arguments);
    };
    match method {
        "strip" | "lstrip" | "rstrip" => {
            let (characters,): (Option<&str>,) = from_args(arguments)?;
            Ok(Value::from(strip(text, method, characters)))
        }
        "removeprefix" => {
            let (prefix,): (&str,) = from_args(arguments)?;
            Ok(Value::from(text.strip_prefix(prefix).unwrap_or(text)))
        }
        "removesuffix" => {
            let (suffix,): (&str,) = from_args(arguments)?;
            Ok(Value::from(text.strip_suffix(suffix).unwrap_or(text)))
        }
        "partition" | "rpartition" => {
            let (separator,): (&str,) = from_args(arguments)?;
            let parts = partition(text, method, separator);
            Ok(parts.into_iter().map(Value::from).collect())
        }
        "rsplit" => {
            let (separator, most_splits): (&str, Option<i64>) = from_args(arguments)?;
            Ok(rsplit(text, separator, most_splits))
        }
        "find" | "rfind" | "index" | "rindex" if arguments.len() == 1 => {
            let (part,): (&str,) = from_args(arguments)?;
            find(text, method, part)
        }
        _ => pycompat::unknown_method_callback(state, value, method, arguments),
    }
}

/// What `value.name` and `value["name"]` are rewritten to, where dictionaries have such a method.
fn key_or_method(value: &Value, lookup: &str, name: &str) -> Result<Value, Error> {
    let under_key = value.get_attr(name)?;
    let finds_the_key = lookup == "python_item" && !under_key.is_undefined();
    if finds_the_key || value.kind() != ValueKind::Map {
        return Ok(under_key);
    }
    Ok(Value::from_object(UncalledMethod))
}

/// The filter of this name.
pub(super) fn trim(value: &Value, characters: Option<String>) -> Result<String, Error> {
    let text = string(value)?;
    let text = text.as_str().unwrap_or_default();
    Ok(strip(text, "strip", characters.as_deref()).to_owned())
}

fn strip<'a>(text: &'a str, method: &str, characters: Option<&str>) -> &'a str {
    let is_stripped = |character: char| match characters {
        Some(characters) => characters.contains(character),
        // Python counts ASCII's four separators as space, and Unicode does not.
        None => character.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&character),
    };
    match method {
        "lstrip" => text.trim_start_matches(is_stripped),
        "rstrip" => text.trim_end_matches(is_stripped),
        _ => text.trim_matches(is_stripped),
    }
}

fn partition<'a>(text: &'a str, method: &str, separator: &'a str) -> [&'a str; 3] {
    let (halves, without_separator) = match method {
        "partition" => (text.split_once(separator), [text, "", ""]),
        _ => (text.rsplit_once(separator), ["", "", text]),
    };
    halves.map_or(without_separator, |(head, tail)| [head, separator, tail])
}

fn rsplit(text: &str, separator: &str, most_splits: Option<i64>) -> Value {
    // A negative number sets no limit.
    let most_splits = most_splits.and_then(|most| usize::try_from(most).ok());
    let most_parts = most_splits.map_or(usize::MAX, |most| most.saturating_add(1));
    let parts = Vec::from_iter(text.rsplitn(most_parts, separator));
    parts.into_iter().rev().map(Value::from).collect()
}

/// The place is counted in characters, as a slice's bounds are.
fn find(text: &str, method: &str, part: &str) -> Result<Value, Error> {
    let offset = match method {
        "find" | "index" => text.find(part),
        _ => text.rfind(part),
    };
    match offset {
        Some(offset) => Ok(Value::from(text[..offset].chars().count())),
        None if method.ends_with("find") => Ok(Value::from(-1_i64)),
        None => Err(invalid("substring not found")),
    }
}
