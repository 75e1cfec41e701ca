//! Derives the JSON Schemas, and mends them where serde's attributes do not tell the whole story.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::keys::{is_table, kind, required_names};
use crate::campaign::UNHASHED_KEYS;
use crate::{Campaign, NodeFile, WorkerFile};

/// Marks a key that the manifest's hash leaves out: `always`, or `at-default`.
pub(super) const UNHASHED: &str = "x-unhashed";
/// Stands beside `default`, which is that of the newest format.
pub(super) const FORMAT_1_DEFAULT: &str = "x-default-in-format-1";

pub(super) fn manifest() -> Value {
    let mut schema = derive::<Campaign>(settings());
    schema["title"] = json!("Scrutineer campaign manifest");

    let as_hashed = derive::<Campaign>(settings().for_serialize());
    mark_unhashed_defaults(&mut schema, &as_hashed);
    for name in UNHASHED_KEYS {
        schema["properties"][name][UNHASHED] = json!("always");
    }
    schema
}

pub(super) fn node_file() -> Value {
    let mut schema = derive::<NodeFile>(settings());
    schema["title"] = json!("Scrutineer node file");
    schema
}

pub(super) fn worker_file() -> Value {
    let mut schema = derive::<WorkerFile>(settings());
    schema["title"] = json!("Scrutineer worker file");

    // The struct is the node file's, but a worker's `check` refuses this key.
    let docker = &mut schema["properties"]["docker"]["properties"];
    docker.as_object_mut().unwrap().remove("slots");
    schema
}

pub(super) fn as_text(schema: Value) -> String {
    // A `Schema` writes its title, description and type before the rest.
    let schema = Schema::try_from(schema).unwrap();
    serde_json::to_string_pretty(&schema).unwrap() + "\n"
}

/// Draft 7 with no references is what editors understand best.
fn settings() -> SchemaSettings {
    let mut settings = SchemaSettings::draft07();
    settings.inline_subschemas = true;
    settings.with_transform(RecursiveTransform(mend))
}

fn derive<T: JsonSchema>(settings: SchemaSettings) -> Value {
    let generator = settings.into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

/// It runs on a table before it runs on that table's keys.
fn mend(schema: &mut Schema) {
    let mut value = schema.as_value().clone();
    if value.is_object() {
        mend_description(&mut value);
        mend_defaults(&mut value);
        mend_limits(&mut value);
    }
    *schema = Schema::try_from(value).unwrap();
}

fn mend_description(schema: &mut Value) {
    // A list of tables with no doc comment of its own has that of its entries' struct.
    if schema["description"].is_null() && is_table(&schema["items"]) {
        schema["description"] = remove(&mut schema["items"], "description");
    }
    if let Some(text) = schema["description"].as_str().map(without_line_breaks) {
        schema["description"] = json!(text);
    }
}

/// Puts each paragraph, and each item of a list, on one line.
fn without_line_breaks(comment: &str) -> String {
    let mut text = String::new();
    for line in comment.lines() {
        if line.is_empty() {
            text.push_str("\n\n");
            continue;
        }
        let is_in_a_paragraph = !text.is_empty() && !text.ends_with('\n');
        if is_in_a_paragraph {
            text.push(if line.starts_with("- ") { '\n' } else { ' ' });
        }
        text.push_str(line.trim());
    }
    text
}

fn mend_defaults(schema: &mut Value) {
    // TOML has no null, and a table's defaults stand with its keys.
    if schema["default"].is_null() || is_table(schema) {
        remove(schema, "default");
    }

    // schemars gives no default where `skip_serializing_if` would skip it.
    let required: Vec<String> = required_names(schema)
        .into_iter()
        .map(str::to_owned)
        .collect();
    let keys = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, key) in keys.into_iter().flatten() {
        if key["default"].is_null() && !required.contains(name) {
            key["default"] = empty_value(key);
        }
    }
}

fn empty_value(schema: &Value) -> Value {
    match kind(schema) {
        "boolean" => json!(false),
        "array" => json!([]),
        "object" => json!({}),
        _ => Value::Null,
    }
}

fn mend_limits(schema: &mut Value) {
    // Editors know no format such as `uint32`, so its limit is spelt out.
    let format = remove(schema, "format");
    if format == "uint32" && schema["maximum"].is_null() {
        schema["maximum"] = json!(u32::MAX);
    }
    // A set is read from any list, with repeats or not.
    remove(schema, "uniqueItems");
}

/// Gives null if there was no such keyword.
fn remove(schema: &mut Value, keyword: &str) -> Value {
    let keywords = schema.as_object_mut().unwrap();
    keywords.remove(keyword).unwrap_or_default()
}

/// The hash is of the serialized manifest, whose schema requires the keys that are never skipped.
fn mark_unhashed_defaults(schema: &mut Value, as_hashed: &Value) {
    if let Some(entry) = schema.get_mut("items") {
        mark_unhashed_defaults(entry, &as_hashed["items"]);
    }

    let always_hashed = required_names(as_hashed);
    let keys = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, key) in keys.into_iter().flatten() {
        if UNHASHED_KEYS.contains(&name.as_str()) {
            continue;
        }
        // A default that depends on the format is filled in before the hash is taken.
        let is_filled_in = !key[FORMAT_1_DEFAULT].is_null();
        if !always_hashed.contains(&name.as_str()) && !is_filled_in {
            key[UNHASHED] = json!("at-default");
        }
        mark_unhashed_defaults(key, &as_hashed["properties"][name]);
    }
}
