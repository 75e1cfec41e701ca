//! The values that an owner gives `campaign init` for any key of the manifest.

use serde_json::Value;

use super::draft::Draft;
use crate::host::errors::CommandError;

#[derive(Clone)]
pub(crate) struct Override {
    /// It is dotted.
    pub key: String,
    pub value: Value,
}

impl Override {
    /// Reads `KEY=VALUE`. A value that is not TOML is text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').ok_or("it must be KEY=VALUE")?;
        let value = match toml::from_str::<Value>(&format!("value = {value}")) {
            Ok(mut table) => table["value"].take(),
            Err(_) => value.trim().into(),
        };
        Ok(Self {
            key: key.trim().into(),
            value,
        })
    }
}

/// Whether the owner gives the key, or one inside it.
pub(super) fn is_given(overrides: &[Override], key: &str) -> bool {
    let mut rests = overrides.iter().filter_map(|it| it.key.strip_prefix(key));
    rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Sets those whose keys begin with `prefix`.
pub(super) fn apply(
    draft: &mut Draft,
    overrides: &[Override],
    prefix: &str,
) -> Result<(), CommandError> {
    for Override { key, value } in overrides {
        if key.starts_with(prefix) {
            draft.set(key, value).map_err(CommandError::bad_input)?;
        }
    }
    Ok(())
}
