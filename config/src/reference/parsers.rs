//! Holds what the schemas say of each key against what the real parsers do with it.

use serde_json::{Value, json};

use super::keys::{Key, kind};
use super::schemas::{self, FORMAT_1_DEFAULT, UNHASHED};
use crate::{Campaign, FileError, NodeFile, WorkerFile};

/// Another key narrows the range of each, so its schema has only the widest that it can be.
const BOUND_BY_ANOTHER_KEY: [&str; 9] = [
    "calibration.request_gap_limit",
    "emission.floor_weight",
    "engine.locked_memory_mib",
    "retention.keep_records_days",
    "round.cohort",
    "workload.concurrency",
    "workload.min_output_tokens",
    "workload.shared_prefix.groups",
    "workload.tiers.output_tokens",
];

/// Stands in for a limit where a schema has none.
const FAR_OUT: i64 = 1_000_000_000_000_000;

/// Gives all that was loaded as text, so that two results can be compared.
type Parser = fn(&str) -> Result<String, FileError>;

/// One kind of file. Its samples together have every table.
struct Subject {
    schema: Value,
    samples: Vec<Value>,
    parser: Parser,
}

impl Subject {
    fn keys(&self) -> Vec<Key<'_>> {
        Key::root(&self.schema).descendants()
    }

    /// The samples that have the table in which `pointer` would stand.
    fn samples_for(&self, pointer: &str) -> Vec<&Value> {
        let (table, _) = pointer.rsplit_once('/').unwrap();
        let mut samples: Vec<&Value> = self.samples.iter().collect();
        samples.retain(|sample| sample.pointer(table).is_some());
        assert!(!samples.is_empty(), "add `{table}` to a sample");
        samples
    }

    /// Loads a sample with one key changed. Null removes the key.
    fn load(&self, sample: &Value, pointer: &str, value: &Value) -> Result<String, String> {
        let (table, name) = pointer.rsplit_once('/').unwrap();
        let mut document = sample.clone();
        let keys = document
            .pointer_mut(table)
            .unwrap()
            .as_object_mut()
            .unwrap();
        if value.is_null() {
            keys.remove(name);
        } else {
            keys.insert(name.to_owned(), value.clone());
        }
        (self.parser)(&document.to_string()).map_err(|error| error.to_string())
    }

    fn assert_refused(&self, key: &Key<'_>, value: &Value) {
        for sample in self.samples_for(&key.pointer) {
            let outcome = self.load(sample, &key.pointer, value);
            assert!(outcome.is_err(), "`{}` may be {value}", key.path);
        }
    }

    /// The value may still be refused for not going with a sample's other keys.
    fn assert_in_range(&self, key: &Key<'_>, value: &Value) {
        let about_this_key = format!("`{}` is ", key.path);
        for sample in self.samples_for(&key.pointer) {
            if let Err(refusal) = self.load(sample, &key.pointer, value) {
                let refusal = refusal.replace("[0]", "");
                let is_out_of_range =
                    refusal.contains(&about_this_key) && refusal.contains(", but ");
                assert!(!is_out_of_range, "its schema allows more: {refusal}");
            }
        }
    }
}

fn subjects() -> [Subject; 3] {
    let node_file = Subject {
        schema: schemas::node_file(),
        samples: vec![
            from_toml(include_str!("samples/evaluator.toml")),
            from_toml(include_str!("samples/auditor.toml")),
        ],
        parser: parse_node_file,
    };
    let worker_file = Subject {
        schema: schemas::worker_file(),
        samples: vec![from_toml(include_str!("samples/worker.toml"))],
        parser: parse_worker_file,
    };
    [manifest(), node_file, worker_file]
}

fn manifest() -> Subject {
    let mut with_tiers = from_toml(include_str!("../../tests/format-2.toml"));
    merge(
        &mut with_tiers,
        from_toml(include_str!("samples/tiers.toml")),
    );
    let mut with_a_trace = from_toml(include_str!("../../tests/format-1.toml"));
    merge(
        &mut with_a_trace,
        from_toml(include_str!("samples/trace.toml")),
    );
    Subject {
        schema: schemas::manifest(),
        samples: vec![with_tiers, with_a_trace],
        parser: parse_manifest,
    }
}

fn from_toml(text: &str) -> Value {
    toml::from_str(text).unwrap()
}

fn merge(document: &mut Value, changes: Value) {
    match changes {
        Value::Object(keys) if document.is_object() => {
            for (name, change) in keys {
                merge(&mut document[name], change);
            }
        }
        value => *document = value,
    }
}

fn parse_manifest(text: &str) -> Result<String, FileError> {
    let campaign = Campaign::parse(text, "/campaign.json".as_ref())?;
    Ok(json!(campaign).to_string())
}

fn parse_node_file(text: &str) -> Result<String, FileError> {
    let file = NodeFile::parse(text, "/node.json".as_ref())?;
    Ok(format!("{file:?}"))
}

fn parse_worker_file(text: &str) -> Result<String, FileError> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(saved.path(), text).unwrap();
    let file = WorkerFile::load(saved.path())?;
    Ok(format!("{file:?}"))
}

/// The other tests would prove nothing with a sample that is refused whatever they change.
#[test]
fn the_samples_load() {
    for subject in subjects() {
        for sample in &subject.samples {
            (subject.parser)(&sample.to_string()).unwrap();
        }
    }
}

#[test]
fn writing_a_default_out_changes_nothing() {
    for subject in subjects() {
        for key in subject.keys() {
            if key.schema["default"].is_null() {
                continue;
            }
            let mut compared = 0;
            for sample in subject.samples_for(&key.pointer) {
                let Ok(left_out) = subject.load(sample, &key.pointer, &Value::Null) else {
                    continue;
                };
                let written_out = subject.load(sample, &key.pointer, default_in(sample, &key));
                assert_eq!(written_out, Ok(left_out), "`{}`", key.path);
                compared += 1;
            }
            assert!(compared > 0, "no sample loads without `{}`", key.path);
        }
    }
}

fn default_in<'a>(sample: &Value, key: &Key<'a>) -> &'a Value {
    let schema = key.schema;
    match schema.get(FORMAT_1_DEFAULT) {
        Some(default) if sample["format"] == 1 => default,
        _ => &schema["default"],
    }
}

#[test]
fn a_key_that_always_has_a_value_is_required_or_shows_its_default() {
    for subject in subjects() {
        for key in subject.keys() {
            let types = key.schema["type"].as_array();
            let may_be_unset = types.is_some_and(|types| types.contains(&json!("null")));
            if !key.is_required && !key.is_table() && !may_be_unset {
                let has_default = !key.schema["default"].is_null();
                assert!(has_default, "`{}` hides its default", key.path);
            }
        }
    }
}

#[test]
fn numbers_have_the_limits_that_the_parsers_have() {
    for subject in subjects() {
        for key in subject.keys() {
            if !matches!(kind(key.schema), "integer" | "number") {
                continue;
            }
            for (keyword, direction) in [("minimum", -1), ("maximum", 1)] {
                let limit = key.schema.get(keyword);
                if let Some(limit) = limit {
                    subject.assert_refused(&key, &just_past(&key, limit, direction));
                }
                if !BOUND_BY_ANOTHER_KEY.contains(&key.path.as_str()) {
                    let far_out = json!(FAR_OUT * direction);
                    subject.assert_in_range(&key, limit.unwrap_or(&far_out));
                }
            }
        }
    }
}

fn just_past(key: &Key<'_>, limit: &Value, direction: i64) -> Value {
    if kind(key.schema) == "integer" {
        json!(limit.as_i64().unwrap() + direction)
    } else {
        json!(limit.as_f64().unwrap() + direction as f64 * 1e-7)
    }
}

#[test]
fn a_list_that_needs_an_entry_is_refused_without_one() {
    for subject in subjects() {
        for key in subject.keys() {
            if key.schema["minItems"] == 1 {
                subject.assert_refused(&key, &json!([]));
            }
        }
    }
}

#[test]
fn every_table_refuses_an_unknown_key() {
    for subject in subjects() {
        let mut tables = subject.keys();
        tables.retain(Key::is_table);
        tables.push(Key::root(&subject.schema));

        for table in tables {
            let schema = table.schema.get("items").unwrap_or(table.schema);
            assert_eq!(schema["additionalProperties"], false, "`{}`", table.path);

            let pointer = table.pointer_of("misspelt");
            for sample in subject.samples_for(&pointer) {
                let refusal = subject.load(sample, &pointer, &json!(1)).unwrap_err();
                assert!(refusal.contains("unknown key"), "{refusal}");
            }
        }
    }
}

#[test]
fn a_default_is_in_the_hashed_form_unless_its_key_is_marked() {
    let subject = manifest();
    let sample = &subject.samples[0];
    for key in subject.keys() {
        let (table, _) = key.pointer.rsplit_once('/').unwrap();
        if key.schema["default"].is_null() || sample.pointer(table).is_none() {
            continue;
        }
        let loaded = subject.load(sample, &key.pointer, &Value::Null).unwrap();
        let hashed_form: Value = serde_json::from_str(&loaded).unwrap();

        // A table that has only defaults may itself be left out.
        if hashed_form.pointer(table).is_some() {
            let is_left_out = hashed_form.pointer(&key.pointer).is_none();
            let is_marked = key.schema[UNHASHED] == "at-default";
            assert_eq!(is_left_out, is_marked, "`{}`", key.path);
        }
    }
}
