//! A manifest being edited. Its comments, its line ends and its being TOML or JSON stay as they were.

use std::path::Path;

use anyhow::{Context, anyhow};
use scrutineer_config::{Campaign, printable, read_document};
use serde::Serialize;
use serde_json::{Value, json};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike};

use crate::host::errors::CommandError;

pub(in crate::cli) struct Draft {
    document: DocumentMut,
    is_json: bool,
    has_crlf: bool,
}

impl Draft {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        Self::parse(&read_document(path)?)
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let is_json = text.trim_start().starts_with('{');
        let document = match is_json {
            true => table(&serde_json::from_str(text)?).into_table().into(),
            false => text.replace("\r\n", "\n").replace('\r', "\n").parse()?,
        };
        Ok(Self {
            document,
            is_json,
            has_crlf: text.contains("\r\n"),
        })
    }

    /// The table that holds a dotted `key`, made if it is missing, and the key's last part.
    fn table_of<'a>(&mut self, key: &'a str) -> anyhow::Result<(&mut dyn TableLike, &'a str)> {
        let (mut table, mut parts): (&mut dyn TableLike, _) =
            (self.document.as_table_mut(), key.split('.'));
        let last = parts.next_back().unwrap_or(key);
        for (depth, part) in parts.enumerate() {
            let new = if depth == 0 {
                Item::Table(Table::new())
            } else {
                InlineTable::new().into()
            };
            let inner = table.entry(part).or_insert(new).as_table_like_mut();
            table = inner.ok_or_else(|| anyhow!("`{}` is not a table", printable(part, 100)))?;
        }
        Ok((table, last))
    }

    /// Null removes the key.
    pub fn set(&mut self, key: &str, value: impl Serialize) -> anyhow::Result<()> {
        let (table, key) = self.table_of(key)?;
        let Some(mut value) = toml_value(&json!(value)) else {
            table.remove(key);
            return Ok(());
        };
        let item = table.entry(key).or_insert(Item::None);
        *value.decor_mut() = item
            .as_value()
            .map(|old| old.decor().clone())
            .unwrap_or_default();
        *item = value.into();
        Ok(())
    }

    /// `terms` is an object whose keys are dotted.
    pub fn set_all(&mut self, terms: Value) -> anyhow::Result<()> {
        terms
            .as_object()
            .into_iter()
            .flatten()
            .try_for_each(|(key, value)| self.set(key, value))
    }

    /// Adds texts to a list that exists.
    pub fn append(&mut self, key: &str, texts: Vec<String>) -> anyhow::Result<()> {
        let (table, key) = self.table_of(key)?;
        let list = table
            .get_mut(key)
            .and_then(Item::as_array_mut)
            .ok_or_else(|| anyhow!("`{key}` is not a list"))?;
        for text in texts {
            list.push(text);
        }
        Ok(())
    }

    /// Adds a table to a list of them.
    pub fn push(&mut self, key: &str, entry: Value) -> anyhow::Result<()> {
        let is_top_level = !key.contains('.') && !self.is_json;
        let (holder, key) = self.table_of(key)?;
        let empty = if is_top_level {
            toml_edit::array()
        } else {
            Array::new().into()
        };
        match holder.entry(key).or_insert(empty) {
            Item::ArrayOfTables(list) => list.push(table(&entry).into_table()),
            Item::Value(toml_edit::Value::Array(list)) => list.push(table(&entry)),
            _ => anyhow::bail!("`{key}` is not a list"),
        }
        Ok(())
    }

    pub fn text(&self) -> anyhow::Result<String> {
        let mut text = self.document.to_string();
        if self.is_json {
            text = format!("{:#}\n", toml::from_str::<Value>(&text)?);
        }
        Ok(if self.has_crlf {
            text.replace('\n', "\r\n")
        } else {
            text
        })
    }

    /// It takes the place of any file at `path` only if it loads.
    pub fn save(&self, path: &Path) -> Result<Campaign, CommandError> {
        let text = self.text()?;
        let campaign = Campaign::parse(&text, path)
            .context("nothing was written")
            .map_err(CommandError::bad_input)?;
        scrutineer_config::durable::write(path, text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(campaign)
    }
}

pub(super) fn refuse_to_replace(path: &Path, force: bool) -> Result<(), CommandError> {
    let exists =
        || CommandError::bad_input(anyhow!("{} exists; --force replaces it", path.display()));
    if path.exists() && !force {
        Err(exists())
    } else {
        Ok(())
    }
}

fn table(fields: &Value) -> InlineTable {
    fields
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key, toml_value(value)?)))
        .collect()
}

fn toml_value(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(truth) => (*truth).into(),
        // As JSON writes it, so that 1e-9 is not spelt out.
        Value::Number(number) => number
            .to_string()
            .parse()
            .ok()
            .or(number.as_f64().map(Into::into))?,
        Value::String(text) => text.into(),
        Value::Array(items) => Array::from_iter(items.iter().filter_map(toml_value)).into(),
        Value::Object(_) => table(value).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_means_the_same_in_every_form_of_manifest() {
        let sample = include_str!("../../../../config/tests/format-1.toml");
        let original = Campaign::parse(sample, "sample".as_ref()).unwrap();
        let fee =
            json!({"from_block": 900, "amount_tao": "2", "recipient": original.fees[0].recipient});
        let ban = json!({"hotkey": original.fees[0].recipient, "from_block": 900, "reason": "said \"é\"\n[x]"});
        let mut expected = json!(original);
        expected["fees"].as_array_mut().unwrap().push(fee.clone());
        (expected["bans"], expected["round"]["min_gain"]) = (json!([ban]), json!(0.5));

        for text in [
            sample.into(),
            sample.replace('\n', "\r\n"),
            json!(original).to_string(),
        ] {
            let mut draft = Draft::parse(&text).unwrap();
            draft
                .push("fees", fee.clone())
                .and(draft.push("bans", ban.clone()))
                .unwrap();
            draft.set("round.min_gain", 0.5).unwrap();
            assert!(draft.set("name.inner", 1).is_err());
            let after = draft.text().unwrap();
            assert_eq!(
                json!(Campaign::parse(&after, "sample".as_ref()).unwrap()),
                expected
            );
            assert_eq!(after.chars().next(), text.chars().next());
        }
    }
}
