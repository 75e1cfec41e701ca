//! The pages. They are rendered here, run no script, and ask nothing of any other host.

mod about;
mod accounts;
mod campaign;
mod campaigns;
mod charts;
mod consensus;
mod credit;
mod layout;
mod miner;
mod neurons;
mod panel;
mod parts;
mod race;
mod reference;
mod round;
mod round_outcome;
mod round_plots;
mod search;
mod seat;
mod speedup;
mod submission;
mod timeline;
mod tree;
mod weights;

use std::sync::Arc;

use axum::Router;
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get};
use layout::Refusal;

use super::error::ApiError;
use super::site::Site;

pub(super) fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/", get(campaigns::page))
        .route("/campaign/{id}", get(campaign::page))
        .route("/submission/{id}", get(submission::page))
        .route("/round/{id}", get(round::page))
        .route("/weights", get(weights::page))
        .route("/miner/{hotkey}", get(miner::page))
        .route("/seat/{hotkey}", get(seat::page))
        .route("/search", get(search::page))
        .route("/docs", get(reference::page))
        .route("/redoc", get(async || Redirect::permanent("/docs")))
        .route(
            "/style.css",
            static_file("text/css; charset=utf-8", include_str!("style.css")),
        )
        .route(
            "/favicon.svg",
            static_file("image/svg+xml", include_str!("favicon.svg")),
        )
        .fallback(not_found)
}

fn static_file(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<Site>> {
    get(async move || {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CACHE_CONTROL, "max-age=600"),
        ];
        (headers, text)
    })
}

/// It is JSON under the API's prefix, and a page anywhere else.
async fn not_found(uri: Uri) -> Response {
    if uri.path().starts_with("/v1") {
        return ApiError::not_found("route").into_response();
    }
    Refusal::from(ApiError::not_found("page")).into_response()
}
