//! A manifest being edited. It keeps its comments, its line ends and its form, TOML or JSON.

use std::path::Path;

use anyhow::{Context, anyhow};
use scrutineer_config::{Campaign, printable, read_document};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike};

use crate::host::errors::CommandError;

pub(super) struct Draft {
    /// A JSON manifest is held as TOML too, and turned back by [`Draft::text`].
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
        let document: DocumentMut = if is_json {
            inline_table(&serde_json::from_str(text)?)
                .into_table()
                .into()
        } else {
            text.replace("\r\n", "\n").replace('\r', "\n").parse()?
        };
        Ok(Self {
            document,
            is_json,
            has_crlf: text.contains("\r\n"),
        })
    }

    /// The table that holds a dotted `key`, made if it is missing, and the key's last part.
    fn table_of<'a>(&mut self, key: &'a str) -> anyhow::Result<(&mut dyn TableLike, &'a str)> {
        let mut parts = key.split('.');
        let last = parts.next_back().unwrap_or(key);

        let mut table: &mut dyn TableLike = self.document.as_table_mut();
        for (depth, part) in parts.enumerate() {
            // A missing section gets a header of its own, and a table inside one is written inline.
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

        // The decor holds the comment beside the old value.
        let item = table.entry(key).or_insert(Item::None);
        *value.decor_mut() = item
            .as_value()
            .map(|old| old.decor().clone())
            .unwrap_or_default();
        *item = value.into();
        Ok(())
    }

    pub fn remove(&mut self, key: &str) -> anyhow::Result<()> {
        self.set(key, Value::Null)
    }

    /// One section as it stands, with its limits unchecked. The others may still be unfinished.
    pub fn section<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<T> {
        let terms: Value = toml::from_str(&self.document.to_string())?;
        serde_json::from_value(terms[name].clone()).with_context(|| format!("in `{name}`"))
    }

    /// `terms` is an object whose keys are dotted. They are set in alphabetical order.
    pub fn set_all(&mut self, terms: Value) -> anyhow::Result<()> {
        for (key, value) in terms.as_object().into_iter().flatten() {
            self.set(key, value)?;
        }
        Ok(())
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
    pub fn push(&mut self, key: &str, entry: impl Serialize) -> anyhow::Result<()> {
        let entry = inline_table(&json!(entry));
        let has_headers = !key.contains('.') && !self.is_json;
        let empty = if has_headers {
            toml_edit::array()
        } else {
            Array::new().into()
        };

        let (holder, key) = self.table_of(key)?;
        match holder.entry(key).or_insert(empty) {
            Item::ArrayOfTables(list) => list.push(entry.into_table()),
            Item::Value(toml_edit::Value::Array(list)) => list.push(entry),
            _ => anyhow::bail!("`{key}` is not a list"),
        }
        Ok(())
    }

    /// Takes an entry out of a list of tables.
    pub fn remove_at(&mut self, key: &str, index: usize) -> anyhow::Result<()> {
        let (holder, key) = self.table_of(key)?;
        match holder.get_mut(key) {
            Some(Item::ArrayOfTables(list)) if index < list.len() => {
                list.remove(index);
            }
            Some(Item::Value(toml_edit::Value::Array(list))) if index < list.len() => {
                list.remove(index);
            }
            _ => anyhow::bail!("`{key}` has no entry {index}"),
        }
        Ok(())
    }

    /// Adds an entry to `fees`. The values are checked when the manifest is loaded.
    pub fn push_fee(
        &mut self,
        from_block: impl Serialize,
        amount_tao: impl Serialize,
        recipient: impl Serialize,
    ) -> anyhow::Result<()> {
        let fee = json!({
            "from_block": from_block,
            "amount_tao": amount_tao,
            "recipient": recipient,
        });
        self.push("fees", fee)
    }

    pub fn text(&self) -> anyhow::Result<String> {
        let mut text = self.document.to_string();
        if self.is_json {
            text = format!("{:#}\n", toml::from_str::<Value>(&text)?);
        }
        if self.has_crlf {
            text = text.replace('\n', "\r\n");
        }
        Ok(text)
    }

    /// What the draft would mean at `path`, if it is a valid manifest.
    pub fn campaign(&self, path: &Path) -> Result<Campaign, CommandError> {
        Campaign::parse(&self.text()?, path)
            .context("nothing was written")
            .map_err(CommandError::bad_input)
    }

    /// Writes the draft to `path`, but only if it is a valid manifest.
    pub fn save(&self, path: &Path) -> Result<Campaign, CommandError> {
        let campaign = self.campaign(path)?;
        scrutineer_config::durable::write(path, self.text()?.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(campaign)
    }
}

pub(super) fn refuse_to_replace(path: &Path, force: bool) -> Result<(), CommandError> {
    if path.exists() && !force {
        let error = anyhow!("{} exists; --force replaces it", path.display());
        return Err(CommandError::bad_input(error));
    }
    Ok(())
}

fn inline_table(fields: &Value) -> InlineTable {
    fields
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key, toml_value(value)?)))
        .collect()
}

/// `None` for null, which TOML cannot say.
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
        Value::Object(_) => inline_table(value).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_means_the_same_in_every_form_of_manifest() {
        let sample = include_str!("../../../config/tests/format-2.toml");
        let original = Campaign::parse(sample, "sample".as_ref()).unwrap();
        let account = original.fees[0].recipient;
        let fee = json!({"from_block": 900, "amount_tao": "2", "recipient": account});
        let ban = json!({"hotkey": account, "from_block": 900, "reason": "said \"é\"\n[x]"});
        let mut expected = json!(original);
        expected["fees"].as_array_mut().unwrap().push(fee.clone());
        expected["bans"] = json!([ban]);
        expected["latency"]["p99_itl_ms"] = json!(0.5);

        for text in [
            sample.into(),
            sample.replace('\n', "\r\n"),
            json!(original).to_string(),
        ] {
            let mut draft = Draft::parse(&text).unwrap();
            draft.push("fees", &fee).unwrap();
            draft.push("bans", &ban).unwrap();
            draft.set("latency.p99_itl_ms", 0.5).unwrap();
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
