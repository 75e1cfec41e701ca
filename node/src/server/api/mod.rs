//! The JSON API. One list makes both the routes and `/openapi.json`.

pub(super) mod campaigns;
mod events;
mod evidence;
mod health;
mod logs;
pub(super) mod paging;
pub(super) mod reveal;
mod rounds;
pub(super) mod submissions;
pub(super) mod uploads;
pub(super) mod weights;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use axum::Router;
use axum::http::{HeaderName, StatusCode, header};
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
        .routes(routes!(submissions::of_campaign))
        .routes(routes!(submissions::of_hotkey))
        .routes(routes!(submissions::refused))
        .routes(routes!(submissions::in_block))
        .routes(routes!(submissions::by_fingerprint))
        .routes(routes!(submissions::in_campaign))
        .routes(routes!(submissions::by_hash_or_id))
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

pub(super) static OPENAPI: LazyLock<Value> = LazyLock::new(|| {
    let mut document = json!(router().into_openapi());
    let description = "Campaigns, submissions, rounds and weights, as one validator has them.";
    document["info"] = json!({"title": "Scrutineer", "version": env!("CARGO_PKG_VERSION"), "description": description});
    let detail = json!({"type": "object", "required": ["detail"], "properties": {"detail": {"type": ["string", "object"]}}});
    let paths = document["paths"]
        .as_object_mut()
        .into_iter()
        .flat_map(|paths| paths.values_mut());
    for operation in paths
        .filter_map(Value::as_object_mut)
        .flat_map(|methods| methods.values_mut())
    {
        operation["responses"]["default"] = json!({"description": "A refusal", "content": {"application/json": {"schema": detail}}});
    }
    document
});

pub(super) fn routes() -> Router<Arc<Site>> {
    let document = async || {
        static TEXT: LazyLock<String> = LazyLock::new(|| OPENAPI.to_string());
        (
            CACHED,
            [(header::CONTENT_TYPE, "application/json")],
            TEXT.as_str(),
        )
    };
    let refusal = async || {
        ApiError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "the route does not take that method",
        )
    };
    router()
        .split_for_parts()
        .0
        .route("/openapi.json", get(document))
        .method_not_allowed_fallback(refusal)
}

/// As RFC 3339, in UTC.
pub(super) fn time(unix_ms: u64) -> String {
    const LAST_MS: u64 = 253_402_300_799_999;
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(unix_ms.min(LAST_MS)))
        .to_string()
}
