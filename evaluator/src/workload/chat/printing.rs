//! Prints values as Python's `str` does.

use minijinja::value::ValueKind;
use minijinja::{Error, Output, State, Value, escape_formatter};

use super::jinja::invalid;

/// JSON from a pool nests 128 deep at most, but a template can make a value that holds itself.
const DEEPEST: usize = 200;
const LONGEST_BYTES: usize = 64 << 20;

/// What `{{ value }}` writes.
pub(super) fn print(output: &mut Output, state: &mut State, value: &Value) -> Result<(), Error> {
    escape_formatter(output, state, &string(value)?)
}

/// The filter of this name.
pub(super) fn string(value: &Value) -> Result<Value, Error> {
    if matches!(value.kind(), ValueKind::String) {
        return Ok(value.clone());
    }
    let mut text = String::new();
    if !value.is_undefined() {
        write_repr(&mut text, value, 0)?;
    }
    Ok(Value::from(text))
}

fn write_repr(text: &mut String, value: &Value, depth: usize) -> Result<(), Error> {
    check_size(text, depth)?;
    match value.kind() {
        ValueKind::Number => text.push_str(&number(value)),
        ValueKind::Seq | ValueKind::Iterable if !value.is_tuple() => {
            text.push('[');
            for (place, item) in value.try_iter()?.enumerate() {
                text.push_str(if place == 0 { "" } else { ", " });
                write_repr(text, &item, depth + 1)?;
            }
            text.push(']');
        }
        ValueKind::Map => {
            text.push('{');
            for (place, (key, item)) in pairs(value).into_iter().enumerate() {
                text.push_str(if place == 0 { "" } else { ", " });
                write_repr(text, &key, depth + 1)?;
                text.push_str(": ");
                write_repr(text, &item, depth + 1)?;
            }
            text.push('}');
        }
        // Python writes its address, which no two validators would agree on.
        ValueKind::Plain => return Err(invalid("a method or a function cannot be written out")),
        // MiniJinja writes the rest as Python does.
        _ => text.push_str(&format!("{value:?}")),
    }
    Ok(())
}

pub(super) fn check_size(text: &str, depth: usize) -> Result<(), Error> {
    if depth > DEEPEST || text.len() > LONGEST_BYTES {
        return Err(invalid("a value is too large or too deep to write out"));
    }
    Ok(())
}

/// A dictionary's keys and values, in their order.
pub(super) fn pairs(dictionary: &Value) -> Vec<(Value, Value)> {
    let object = dictionary.as_object();
    let pairs = object.and_then(|object| object.try_iter_pairs());
    pairs.into_iter().flatten().collect()
}

pub(super) fn number(value: &Value) -> String {
    match f64::try_from(value.clone()) {
        Ok(number) if !value.is_integer() => float(number),
        _ => value.to_string(),
    }
}

/// Rust turns to an exponent at the same sizes as Python, but gives it no plus sign and no padding.
fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    let Some((digits, exponent)) = text.split_once('e') else {
        return text;
    };
    let exponent: i32 = exponent.parse().unwrap_or_default();
    format!("{digits}e{exponent:+03}")
}
