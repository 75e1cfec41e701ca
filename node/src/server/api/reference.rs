//! Makes docs/reference/routes.md from the OpenAPI document that the server publishes.

use std::collections::BTreeMap;

use expect_test::expect_file;
use serde_json::Value;

use super::OPENAPI;

const HEAD: &str = "\
# Routes

<!-- `make reference` writes this page from node/src/server/api/ and node/protocol/src/api/. -->

";

/// Sorted by name. A value that is no object has none.
fn members(object: &Value) -> BTreeMap<&str, &Value> {
    let members = object.as_object().into_iter().flatten();
    members
        .map(|(name, value)| (name.as_str(), value))
        .collect()
}

/// A value that is no array has none.
fn items(array: &Value) -> &[Value] {
    match array {
        Value::Array(items) => items,
        _ => &[],
    }
}

fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}

/// A list item that names a parameter or a field.
fn item(name: &str, kind: &str, description: &str) -> String {
    if description.is_empty() {
        return format!("- `{name}` ({kind})\n");
    }
    let words = Vec::from_iter(description.split_whitespace());
    format!("- `{name}` ({kind}): {}\n", words.join(" "))
}

/// Such as "array of string" or "number or null", with a link for a named object.
fn type_of(schema: &Value) -> String {
    if let Some((_, name)) = text(&schema["$ref"]).rsplit_once('/') {
        return format!("[`{name}`](#{})", name.to_lowercase());
    }
    if let Value::Array(choices) = &schema["oneOf"] {
        let mut types = Vec::from_iter(choices.iter().map(type_of));
        types.sort_by_key(|it| it == "null");
        return types.join(" or ");
    }
    if let Value::Array(values) = &schema["enum"] {
        let values = values.iter().map(|it| format!("`{}`", text(it)));
        return format!("one of {}", Vec::from_iter(values).join(", "));
    }

    let names = match &schema["type"] {
        Value::String(name) => vec![name.as_str()],
        Value::Array(names) => names.iter().map(text).collect(),
        _ => vec!["JSON"],
    };
    let types = names.into_iter().map(|name| match name {
        "array" => format!("array of {}", type_of(&schema["items"])),
        _ => name.to_owned(),
    });
    Vec::from_iter(types).join(" or ")
}

/// A field that is an object or null has its description on the object.
fn description_of(schema: &Value) -> &str {
    let mut places = std::iter::once(schema).chain(items(&schema["oneOf"]));
    let description = places.find_map(|it| it["description"].as_str());
    description.unwrap_or_default()
}

fn parameter(parameter: &Value) -> String {
    let schema = &parameter["schema"];
    let mut kind = format!("{}, in the {}", type_of(schema), text(&parameter["in"]));
    if !schema["default"].is_null() {
        kind += &format!(", by default {}", schema["default"]);
    } else if parameter["required"] != true {
        kind += ", optional";
    }
    let description = text(&parameter["description"]);
    item(text(&parameter["name"]), &kind, description)
}

/// What a request or a reply carries, if it has a body.
fn body(message: &Value) -> Option<String> {
    let (media_type, content) = members(&message["content"]).pop_first()?;
    let schema = &content["schema"];
    if schema["$ref"].is_string() {
        Some(type_of(schema))
    } else {
        Some(format!("`{media_type}`"))
    }
}

fn route(method: &str, path: &str, operation: &Value) -> String {
    let summary = text(&operation["summary"]);
    assert!(!summary.is_empty(), "{path} needs a doc comment");
    let mut section = format!("\n### `{} {path}`\n\n{summary}\n", method.to_uppercase());
    if let Some(description) = operation["description"].as_str() {
        section += &format!("\n{description}\n");
    }

    let mut list = String::from_iter(items(&operation["parameters"]).iter().map(parameter));
    if let Some(body) = body(&operation["requestBody"]) {
        list += &format!("- The request's body is {body}.\n");
    }
    for (status, reply) in members(&operation["responses"]) {
        // The default reply is a refusal, which the overview describes once.
        if status != "default" {
            let body = body(reply).unwrap_or_else(|| "no body".to_owned());
            list += &format!("- It answers {status} with {body}.\n");
        }
    }
    format!("{section}\n{list}")
}

fn object(name: &str, schema: &Value) -> String {
    let mut section = format!("\n### `{name}`\n\n");
    if let Some(description) = schema["description"].as_str() {
        section += &format!("{description}\n\n");
    }
    if schema["enum"].is_array() {
        return section + &format!("It is {}.\n", type_of(schema));
    }

    // An object that takes in another's fields is made of parts.
    for part in std::iter::once(schema).chain(items(&schema["allOf"])) {
        for (field, value) in members(&part["properties"]) {
            section += &item(field, &type_of(value), description_of(value));
        }
        if part["$ref"].is_string() {
            section += &format!("- All the fields of {}.\n", type_of(part));
        }
        for choice in items(&part["oneOf"]) {
            if choice["$ref"].is_string() {
                section += &format!("- In some cases, the fields of {}.\n", type_of(choice));
            }
        }
    }
    section
}

#[test]
fn the_page_of_routes_is_up_to_date() {
    let document: &Value = &OPENAPI;
    let mut page = HEAD.to_owned() + text(&document["info"]["description"]);

    let mut by_tag = BTreeMap::<&str, String>::new();
    for (path, methods) in members(&document["paths"]) {
        for (method, operation) in members(methods) {
            let group = by_tag.entry(text(&operation["tags"][0])).or_default();
            group.push_str(&route(method, path, operation));
        }
    }
    for (tag, routes) in by_tag {
        page += &format!("\n## Routes for {tag}\n{routes}");
    }

    page += "\n## Objects\n";
    for (name, schema) in members(&document["components"]["schemas"]) {
        page += &object(name, schema);
    }
    expect_file!["../../../../docs/reference/routes.md"].assert_eq(&page);
}
