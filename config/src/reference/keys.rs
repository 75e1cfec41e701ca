//! Walks the tables and keys of a schema.

use serde_json::Value;

/// A key of a file, which may be a table, or the file as a whole.
pub(super) struct Key<'a> {
    /// Such as `workload.tiers.weight`. It is empty for the file as a whole.
    pub path: String,
    /// Where it stands in a document, such as `/workload/tiers/0/weight`.
    pub pointer: String,
    pub is_required: bool,
    pub schema: &'a Value,
}

impl<'a> Key<'a> {
    pub fn root(schema: &'a Value) -> Self {
        Self {
            path: String::new(),
            pointer: String::new(),
            is_required: true,
            schema,
        }
    }

    pub fn is_table(&self) -> bool {
        is_table(self.schema)
    }

    pub fn is_list(&self) -> bool {
        kind(self.schema) == "array"
    }

    /// The required keys come first, in their struct's order, and the rest by name.
    pub fn children(&self) -> Vec<Self> {
        let table = entry(self.schema);
        let required = required_names(table);
        let properties = table["properties"].as_object().into_iter().flatten();
        let optional = properties
            .map(|(name, _)| name.as_str())
            .filter(|name| !required.contains(name));

        let mut children = Vec::new();
        for name in required.iter().copied().chain(optional) {
            children.push(Self {
                path: self.path_of(name),
                pointer: self.pointer_of(name),
                is_required: required.contains(&name),
                schema: &table["properties"][name],
            });
        }
        children
    }

    /// Every key under this one. A table comes just before its own keys.
    pub fn descendants(&self) -> Vec<Self> {
        let mut keys = Vec::new();
        for child in self.children() {
            let below = child.descendants();
            keys.push(child);
            keys.extend(below);
        }
        keys
    }

    /// Where a key of this table stands in a document. Of a list of tables, it takes the first.
    pub fn pointer_of(&self, name: &str) -> String {
        let index = if self.is_list() { "/0" } else { "" };
        format!("{}{index}/{name}", self.pointer)
    }

    fn path_of(&self, name: &str) -> String {
        if self.path.is_empty() {
            name.to_owned()
        } else {
            format!("{}.{name}", self.path)
        }
    }
}

/// The JSON type. Where there are several, as with a key that may be null, it is the first.
pub(super) fn kind(schema: &Value) -> &str {
    let types = &schema["type"];
    types.as_str().or(types[0].as_str()).unwrap_or_default()
}

/// Whether it is a table with keys of fixed names, or a list of such tables.
pub(super) fn is_table(schema: &Value) -> bool {
    entry(schema)["properties"].is_object()
}

/// The values of an enum, or of a list of them.
pub(super) fn choices(schema: &Value) -> &[Value] {
    let choices = entry(schema)["oneOf"].as_array();
    choices.map(Vec::as_slice).unwrap_or_default()
}

pub(super) fn required_names(table: &Value) -> Vec<&str> {
    let names = table["required"].as_array().into_iter().flatten();
    names.filter_map(Value::as_str).collect()
}

/// The schema of a list's entries. Any other schema stands for itself.
fn entry(schema: &Value) -> &Value {
    schema.get("items").unwrap_or(schema)
}
