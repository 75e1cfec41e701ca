//! The JSON API. One list makes both the routes and `/openapi.json`.
//!
//! A handler's name and doc comment are published there and in docs/reference/routes.md, as are the
//! doc comments on the fields of a query. `overview.md` says what holds for all routes.

mod accounts;
mod campaign_terms;
mod campaigns;
mod events;
mod evidence;
mod health;
mod logs;
mod paging;
mod panels;
mod payments;
#[cfg(test)]
mod reference;
mod reveal;
mod rounds;
mod submission_replies;
mod submissions;
mod trees;
mod uploads;
pub(super) mod weights;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use super::metrics;
use super::site::Site;

/// The reference's header for what changes slowly. All else is `no-store`.
const CACHED: [(HeaderName, &str); 1] = [(
    header::CACHE_CONTROL,
    "public, max-age=30, stale-while-revalidate=300",
)];

fn router() -> OpenApiRouter<Arc<Site>> {
    OpenApiRouter::new()
        .routes(routes!(health::health))
        .routes(routes!(metrics::metrics))
        .routes(routes!(campaigns::stats))
        .routes(routes!(campaigns::campaigns))
        .routes(routes!(campaigns::campaign))
        .routes(routes!(campaigns::leader))
        .routes(routes!(campaigns::queue))
        .routes(routes!(trees::tree))
        .routes(routes!(accounts::accounts))
        .routes(routes!(accounts::accounts_csv))
        .routes(routes!(panels::panel))
        .routes(routes!(panels::seat))
        .routes(routes!(submissions::of_campaign))
        .routes(routes!(submissions::of_hotkey))
        .routes(routes!(submissions::refused))
        .routes(routes!(submissions::in_block))
        .routes(routes!(submissions::by_fingerprint))
        .routes(routes!(submissions::in_campaign))
        .routes(routes!(submissions::by_hash_or_id))
        .routes(routes!(payments::unused_payments))
        .routes(routes!(reveal::availability))
        .routes(routes!(reveal::patch_in_campaign))
        .routes(routes!(reveal::patch_by_hash))
        .routes(routes!(reveal::public_copy))
        .routes(routes!(logs::build_log_in_campaign))
        .routes(routes!(logs::build_log))
        .routes(routes!(logs::list_logs))
        .routes(routes!(logs::read_log))
        .routes(routes!(rounds::rounds))
        .routes(routes!(rounds::score_progress))
        .routes(routes!(rounds::round))
        .routes(routes!(rounds::report))
        .routes(routes!(weights::weights))
        .routes(routes!(weights::weight_history))
        .routes(routes!(events::events))
        .routes(routes!(evidence::file))
        .routes(routes!(evidence::patch_for_a_peer))
        .routes(routes!(uploads::authorise))
        .routes(routes!(uploads::read_upload, uploads::write_upload))
        .routes(routes!(uploads::published))
}

pub(super) fn routes() -> Router<Arc<Site>> {
    let (routes, _document) = router().split_for_parts();
    routes
        .route("/openapi.json", get(openapi_json))
        .method_not_allowed_fallback(wrong_method)
}

pub(super) static OPENAPI: LazyLock<Value> = LazyLock::new(|| {
    let mut document = json!(router().into_openapi());
    document["info"] = json!({
        "title": "Scrutineer",
        "version": env!("CARGO_PKG_VERSION"),
        "description": include_str!("overview.md"),
    });
    for operation in operations(&mut document) {
        describe_refusal(operation);
        describe_parameters(operation);
    }
    document
});

fn operations(document: &mut Value) -> impl Iterator<Item = &mut Value> {
    let paths = document["paths"].as_object_mut().into_iter().flatten();
    let methods = paths.filter_map(|(_, methods)| methods.as_object_mut());
    methods.flatten().map(|(_, operation)| operation)
}

/// Any route may refuse, so it is said here once and not at each handler.
fn describe_refusal(operation: &mut Value) {
    let schema = json!({
        "type": "object",
        "required": ["detail"],
        "properties": {"detail": {"type": ["string", "object"]}},
    });
    operation["responses"]["default"] = json!({
        "description": "A refusal",
        "content": {"application/json": {"schema": schema}},
    });
}

/// Many routes share their parameters, so one that its handler does not describe is described here.
fn describe_parameters(operation: &mut Value) {
    let Some(Value::Array(parameters)) = operation.get_mut("parameters") else {
        return;
    };
    for parameter in parameters {
        let usual = parameter["name"].as_str().and_then(usual_description);
        if let Some(description) = usual
            && parameter["description"].is_null()
        {
            parameter["description"] = description.into();
        }
    }
}

fn usual_description(parameter: &str) -> Option<&'static str> {
    Some(match parameter {
        "campaign_id" => "The campaign's id.",
        "hotkey" => "A hotkey, as an SS58 address.",
        "patch_hash" => "The patch's hash, as `sha256:HEX`.",
        "id_or_hash" => "A submission's id, such as `9000123-4`, or its patch's hash.",
        "round_id" => "The campaign's id, a hyphen, and the round's number.",
        "x-scrutineer-pass" => "A pass, which the hotkey has signed for this URL.",
        _ => return None,
    })
}

async fn openapi_json() -> impl IntoResponse {
    static TEXT: LazyLock<String> = LazyLock::new(|| OPENAPI.to_string());
    (
        CACHED,
        [(header::CONTENT_TYPE, "application/json")],
        TEXT.as_str(),
    )
}

async fn wrong_method() -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "the route does not take that method",
    )
}
