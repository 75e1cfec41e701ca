//! `/health`, for a monitor or a load balancer.

use axum::Json;
use axum::http::StatusCode;
use scrutineer_protocol::api::health::{Health, StandingAlarm};

use crate::server::error::Result;
use crate::server::site::Shared;
use crate::server::timestamp::timestamp;

/// Whether the node is healthy, for a monitor or a load balancer.
///
/// The status is 503 while any alarm stands.
#[utoipa::path(
    get, path = "/health", tag = "operators",
    responses((status = 200, body = Health), (status = 503, body = Health))
)]
pub(super) async fn health(site: Shared) -> Result<(StatusCode, Json<Health>)> {
    let alarms = Vec::from_iter(site.alarms()?.iter().map(|alarm| StandingAlarm {
        kind: alarm.kind.to_string(),
        since: timestamp(alarm.since_unix_ms),
    }));
    let reply = Health {
        ok: alarms.is_empty(),
        service: "scrutineer",
        stage: 0,
        version: env!("CARGO_PKG_VERSION"),
        netuid: site.netuid,
        finalized_block: site.ledger.head()?.0,
        next_block: site.ledger.cursor()?.unwrap_or_default().0,
        alarms,
    };
    let status = if reply.ok {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    Ok((status, Json(reply)))
}
