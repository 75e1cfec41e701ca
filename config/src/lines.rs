//! Finds the line on which a key stands in a TOML or JSON file.

use toml::de::{DeTable, DeValue};

use crate::document::is_json;

/// `key` is a path such as `fees[0].recipient`. Where its end is not in the file, the line is that of its table.
pub(crate) fn line_of(text: &str, key: &str) -> Option<usize> {
    let steps: Vec<_> = key
        .split(['.', '[', ']'])
        .filter(|step| !step.is_empty())
        .collect();
    let offset = if is_json(text) {
        in_json(text, &steps)
    } else {
        in_toml(text, &steps)
    }?;
    Some(text.get(..offset)?.matches('\n').count() + 1)
}

fn in_toml(text: &str, steps: &[&str]) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let (mut value, mut offset) = (&root, None);
    for step in steps {
        let Some(inner) = value
            .get(*step)
            .or_else(|| value.get(step.parse::<usize>().ok()?))
        else {
            break;
        };
        (value, offset) = (inner.get_ref(), Some(inner.span().start));
    }
    offset
}

fn in_json(text: &str, steps: &[&str]) -> Option<usize> {
    type Raw<'a> = &'a serde_json::value::RawValue;
    let (mut value, mut offset) = (text, None);
    for step in steps {
        let field = || {
            serde_json::from_str::<std::collections::HashMap<String, Raw>>(value)
                .ok()?
                .remove(*step)
        };
        let item = || {
            serde_json::from_str::<Vec<Raw>>(value)
                .ok()?
                .get(step.parse::<usize>().ok()?)
                .copied()
        };
        let Some(inner) = field().or_else(item) else {
            break;
        };
        // A raw value is a slice of the text.
        (value, offset) = (
            inner.get(),
            Some(inner.get().as_ptr().addr() - text.as_ptr().addr()),
        );
    }
    offset
}
