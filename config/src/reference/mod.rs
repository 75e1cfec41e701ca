//! Holds the schemas and pages in docs/reference/ to the code. `make reference` writes them anew.

mod keys;
mod pages;
mod parsers;
mod schemas;

use std::path::Path;

use expect_test::expect_file;

use self::keys::{Key, choices};

fn assert_published(name: &str, text: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/reference");
    expect_file![folder.join(name)].assert_eq(text);
}

#[test]
fn the_manifests_schema_is_up_to_date() {
    let text = schemas::as_text(schemas::manifest());
    assert_published("manifest.schema.json", &text);
}

#[test]
fn the_node_files_schema_is_up_to_date() {
    let text = schemas::as_text(schemas::node_file());
    assert_published("node-file.schema.json", &text);
}

#[test]
fn the_worker_files_schema_is_up_to_date() {
    let text = schemas::as_text(schemas::worker_file());
    assert_published("worker-file.schema.json", &text);
}

#[test]
fn the_manifests_page_is_up_to_date() {
    assert_published("manifest.md", &pages::manifest());
}

#[test]
fn the_node_files_page_is_up_to_date() {
    assert_published("node-file.md", &pages::node_file());
}

#[test]
fn every_key_and_every_choice_has_a_description() {
    let mut undescribed = Vec::new();
    for schema in [
        schemas::manifest(),
        schemas::node_file(),
        schemas::worker_file(),
    ] {
        for key in Key::root(&schema).descendants() {
            if !is_described(&key) {
                undescribed.push(key.path);
            }
        }
    }
    assert!(undescribed.is_empty(), "add doc comments: {undescribed:?}");
}

fn is_described(key: &Key<'_>) -> bool {
    let mut parts = choices(key.schema).iter().chain([key.schema]);
    let are_sentences = parts.all(|part| {
        let description = part["description"].as_str();
        description.is_some_and(|text| text.ends_with('.'))
    });
    // An enum's variants with no doc comment are listed under `enum`, and not as choices.
    let has_bare_choices = key.schema["enum"].is_array() || key.schema["items"]["enum"].is_array();
    are_sentences && !has_bare_choices
}
