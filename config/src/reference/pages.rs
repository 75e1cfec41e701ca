//! Renders the schemas as pages, with a section for each table and a heading for each key.

use serde_json::Value;

use super::keys::{Key, choices, kind};
use super::schemas::{self, FORMAT_1_DEFAULT, UNHASHED};

const NOTICE: &str =
    "<!-- `make reference` writes this page from config/src/. Make your changes there. -->";

pub(super) fn manifest() -> String {
    let schema = schemas::manifest();
    let root = Key::root(&schema);

    let mut unhashed = Vec::new();
    for key in root.children() {
        if key.schema[UNHASHED] == "always" {
            unhashed.push(link(&key));
        }
    }
    let opening =
        include_str!("openings/manifest.md.in").replace("{unhashed}", &unhashed.join(", "));

    page(&whole_file(&opening, &root))
}

pub(super) fn node_file() -> String {
    let schema = schemas::node_file();
    let mut blocks = whole_file(
        include_str!("openings/node-file.md.in"),
        &Key::root(&schema),
    );

    // The worker's tables are those of the node file, so their keys are not listed again.
    let worker_schema = schemas::worker_file();
    blocks.push(include_str!("openings/worker-file.md.in").trim().to_owned());
    for key in Key::root(&worker_schema).children() {
        blocks.extend(entry("###", &key));
    }
    page(&blocks)
}

fn page(blocks: &[String]) -> String {
    format!("{NOTICE}\n\n{}\n", blocks.join("\n\n"))
}

fn whole_file(opening: &str, root: &Key<'_>) -> Vec<String> {
    let mut tables = root.descendants();
    tables.retain(Key::is_table);
    let links: Vec<String> = tables.iter().map(link).collect();

    let mut blocks = vec![
        opening
            .replace("{tables}", &links.join(", "))
            .trim()
            .to_owned(),
        "## Top-level keys".to_owned(),
    ];
    blocks.extend(plain_keys(root));
    for table in &tables {
        blocks.extend(entry("##", table));
        blocks.extend(plain_keys(table));
    }
    blocks
}

fn plain_keys(table: &Key<'_>) -> Vec<String> {
    let keys = table.children();
    keys.iter()
        .filter(|key| !key.is_table())
        .flat_map(|key| entry("###", key))
        .collect()
}

fn entry(level: &str, key: &Key<'_>) -> Vec<String> {
    let mut blocks = vec![
        format!("{level} {}", name(key)),
        format!("*{}*", facts(key)),
        description(key.schema).to_owned(),
    ];

    let mut lines = Vec::new();
    for choice in choices(key.schema) {
        let value = literal(&choice["const"]);
        lines.push(format!("- `{value}`: {}", description(choice)));
    }
    if !lines.is_empty() {
        blocks.push(lines.join("\n"));
    }
    blocks
}

fn description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

/// A table is named as its header is written in TOML.
fn name(key: &Key<'_>) -> String {
    let path = &key.path;
    match (key.is_table(), key.is_list()) {
        (true, true) => format!("`[[{path}]]`"),
        (true, false) => format!("`[{path}]`"),
        (false, _) => format!("`{path}`"),
    }
}

/// A heading's anchor has none of its punctuation but underscores.
fn link(key: &Key<'_>) -> String {
    format!("[{}](#{})", name(key), key.path.replace('.', ""))
}

fn facts(key: &Key<'_>) -> String {
    let mut facts = vec![
        format!("Type: {}{}.", type_name(key.schema), limits(key.schema)),
        presence(key),
    ];
    if key.schema[UNHASHED] == "always" {
        facts.push("Outside the hash.".to_owned());
    } else if key.schema[UNHASHED] == "at-default" {
        facts.push("Left out of the hash at its default.".to_owned());
    }
    facts.join(" ")
}

fn type_name(schema: &Value) -> String {
    if let Some(title) = schema["title"].as_str() {
        return title.to_owned();
    }
    match kind(schema) {
        "array" => format!("list of {}s", type_name(&schema["items"])),
        "object" => "table".to_owned(),
        "boolean" => "true or false".to_owned(),
        // An enum has a type only in each of its choices.
        "" => "string".to_owned(),
        other => other.to_owned(),
    }
}

fn limits(schema: &Value) -> String {
    match kind(schema) {
        "integer" | "number" => number_limits(schema),
        "array" => length_limits(schema),
        _ => String::new(),
    }
}

fn number_limits(schema: &Value) -> String {
    let Some(lowest) = schema["minimum"].as_f64() else {
        return String::new();
    };
    // The limits of an integer's own type would only distract.
    let widest = [f64::from(u16::MAX), f64::from(u32::MAX)];
    let highest = schema["maximum"].as_f64();
    match highest.filter(|highest| !widest.contains(highest)) {
        Some(highest) if highest == lowest => format!(", which must be {lowest}"),
        Some(highest) => format!(", from {lowest} to {highest}"),
        None if lowest > 0.0 => format!(", at least {lowest}"),
        None => String::new(),
    }
}

fn length_limits(schema: &Value) -> String {
    match (schema["minItems"].as_u64(), schema["maxItems"].as_u64()) {
        (Some(fewest), Some(most)) => format!(", with {fewest} to {most} entries"),
        (Some(fewest), None) => format!(", with {fewest} or more entries"),
        (None, Some(most)) => format!(", with up to {most} entries"),
        (None, None) => String::new(),
    }
}

fn presence(key: &Key<'_>) -> String {
    if key.is_required {
        return "Required.".to_owned();
    }
    let Some(default) = key.schema.get("default").map(literal) else {
        return "Optional.".to_owned();
    };
    match key.schema.get(FORMAT_1_DEFAULT).map(literal) {
        Some(older) => format!("Default: `{default}`, or `{older}` in format 1."),
        None => format!("Default: `{default}`."),
    }
}

/// As it is written in TOML, and a whole number with no `.0`.
fn literal(value: &Value) -> String {
    match value.as_f64() {
        Some(number) => number.to_string(),
        None => value.to_string(),
    }
}
