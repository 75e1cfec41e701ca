//! Texts that are marked `safe`, as Python's MarkupSafe treats them.

use minijinja::value::Rest;
use minijinja::{Error, State, Value};

use super::printing::{check_size, string};

/// The filter of this name. MiniJinja's own spells quotes otherwise, and escapes slashes too.
pub(super) fn escape(value: &Value) -> Result<Value, Error> {
    let text = string(value)?;
    Ok(Value::from_safe_string(escaped(&text)))
}

/// What `a + b + …` is rewritten to.
pub(super) fn sum(state: &State, terms: Rest<Value>) -> Result<Value, Error> {
    let mut terms = terms.0.into_iter();
    let mut total = terms.next().unwrap_or_default();
    for term in terms {
        total = add(state, total, term)?;
    }
    Ok(total)
}

fn add(state: &State, left: Value, right: Value) -> Result<Value, Error> {
    let (Some(left_text), Some(right_text)) = (left.as_str(), right.as_str()) else {
        let operands = Value::from_pairs([("left", left), ("right", right)]);
        let addition = state.env().compile_expression("left + right")?;
        return addition.eval(operands);
    };

    check_size(left_text, 0)?;
    check_size(right_text, 0)?;
    if left.is_safe() || right.is_safe() {
        let text = [escaped(&left), escaped(&right)].concat();
        return Ok(Value::from_safe_string(text));
    }
    Ok(Value::from([left_text, right_text].concat()))
}

fn escaped(value: &Value) -> String {
    let text = value.as_str().unwrap_or_default();
    if value.is_safe() {
        return text.to_owned();
    }
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('\'', "&#39;")
        .replace('"', "&#34;")
}
