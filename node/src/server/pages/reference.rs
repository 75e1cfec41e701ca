//! The API's routes, listed from its OpenAPI document.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::Value;

use super::layout::Page;
use super::parts::with_code;
use crate::server::api::OPENAPI;

pub(super) async fn page() -> Page {
    let mut by_tag = BTreeMap::<&str, Vec<Markup>>::new();
    for (path, methods) in OPENAPI["paths"].as_object().into_iter().flatten() {
        for (method, operation) in methods.as_object().into_iter().flatten() {
            by_tag
                .entry(operation["tags"][0].as_str().unwrap_or("other"))
                .or_default()
                .push(route(method, path, operation));
        }
    }
    let body = html! {
        h1 { "API" }
        p.lede { "All that these pages show is there as JSON. " a href="/openapi.json" { "openapi.json" } " has every field." }
        @for (tag, routes) in by_tag { section.card { h2.sentence { (tag) } ul.routes { @for route in routes { (route) } } } }
    };
    Page::new("API", body)
}

fn route(method: &str, path: &str, operation: &Value) -> Markup {
    let queries = operation["parameters"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|parameter| parameter["in"] == "query");
    html! {
        li {
            span.badge.plain { (method.to_uppercase()) } " "
            @if method == "get" && !path.contains('{') { a.id href=(path) { (path) } } @else { span.id { (path) } }
            @for query in queries { " " code { "?" (query["name"].as_str().unwrap_or_default()) } }
            span.detail { @for part in ["summary", "description"] { (with_code(operation[part].as_str().unwrap_or_default())) " " } }
        }
    }
}
