//! What surrounds every page, and the page for a refusal.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use scrutineer_protocol::api::refusals::Detail;

use crate::server::error::ApiError;

const RELOAD_EVERY_S: u32 = 5;

pub(super) type Rendered = Result<Page, Refusal>;

pub(super) struct Page {
    title: String,
    body: Markup,
    is_live: bool,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self {
            title: title.into(),
            body,
            is_live: false,
        }
    }

    /// A live page reloads itself.
    pub fn live(self, is_live: bool) -> Self {
        Self { is_live, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    @if self.is_live { meta http-equiv="refresh" content=(RELOAD_EVERY_S); }
                    title { (self.title) " · Scrutineer" }
                    link rel="stylesheet" href="/style.css";
                    link rel="icon" href="/favicon.svg";
                }
                body {
                    header { div {
                        a.brand href="/" { img src="/favicon.svg" alt="" width="24" height="24"; "Scrutineer" }
                        nav { a href="/" { "Campaigns" } a href="/weights" { "Weights" } a href="/docs" { "API" } }
                        form action="/search" role="search" {
                            input type="search" name="q" placeholder="Hotkey, uid or hash" aria-label="Hotkey, uid or hash" required;
                            button { "Search" }
                        }
                    } }
                    main { (self.body) }
                    footer {
                        "These are " a href="/#validator" { "one validator's records" } ". Times are in UTC. "
                        a href="/#mining" { "Start mining" } "."
                        @if self.is_live { " This page reloads every " (RELOAD_EVERY_S) " seconds." }
                    }
                }
            }
        };
        Html(page.into_string()).into_response()
    }
}

pub(super) struct Refusal(ApiError);

impl<E: Into<ApiError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let ApiError { status, detail } = self.0;
        let title = status.canonical_reason().unwrap_or("Refused");
        let sentence = match detail {
            Detail::Sentence(sentence) => sentence,
            // Only the API's routes refuse in these forms.
            Detail::Patch(_) | Detail::BuildLog { .. } => String::new(),
        };
        let body = html! {
            h1 { (title) }
            p.sentence { (sentence) "." }
            p { a href="/" { "See the campaigns" } }
        };
        (status, Page::new(title, body)).into_response()
    }
}
