//! The raw text of a TOML or JSON file: which of the two it is, and on which line a key stands.

use std::collections::HashMap;

use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

/// A file that opens with a C-style comment was meant as JSON too, and gets JSON's error.
pub(crate) fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    ["{", "//", "/*"]
        .iter()
        .any(|start| text.starts_with(start))
}

/// Ends every line with `\n`. Line ends inside a multi-line string must not change a hash.
pub(crate) fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// `key` is a path such as `fees[0].recipient`. If the file lacks the end of that path, the line is
/// that of the last step that it has.
pub(crate) fn line_of(text: &str, key: &str) -> Option<usize> {
    let steps: Vec<_> = key
        .split(['.', '[', ']'])
        .filter(|step| !step.is_empty())
        .collect();
    let offset = if is_json(text) {
        offset_in_json(text, &steps)?
    } else {
        offset_in_toml(text, &steps)?
    };
    Some(text.get(..offset)?.matches('\n').count() + 1)
}

/// `line N: `, to stand before a problem with `key`. It is empty if the key cannot be found.
pub(crate) fn line_prefix(text: &str, key: &str) -> String {
    match line_of(text, key) {
        Some(line) => format!("line {line}: "),
        None => String::new(),
    }
}

fn offset_in_toml(text: &str, steps: &[&str]) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let mut value = &root;
    let mut offset = None;
    for step in steps {
        let field = value.get(*step);
        let Some(child) = field.or_else(|| value.get(step.parse::<usize>().ok()?)) else {
            break;
        };
        value = child.get_ref();
        offset = Some(child.span().start);
    }
    offset
}

fn offset_in_json(text: &str, steps: &[&str]) -> Option<usize> {
    let mut value = text;
    let mut offset = None;
    for step in steps {
        let Some(child) = json_child(value, step) else {
            break;
        };
        value = child.get();
        // A raw value is a slice of the text, so its address tells where it stands.
        offset = Some(value.as_ptr().addr() - text.as_ptr().addr());
    }
    offset
}

/// The field of an object, or the item of an array, that `step` names.
fn json_child<'a>(parent: &'a str, step: &str) -> Option<&'a RawValue> {
    if let Ok(mut fields) = serde_json::from_str::<HashMap<String, &RawValue>>(parent) {
        return fields.remove(step);
    }
    let items: Vec<&RawValue> = serde_json::from_str(parent).ok()?;
    let index: usize = step.parse().ok()?;
    items.get(index).copied()
}
