//! `/health`, for a monitor or a load balancer.

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::time;
use crate::server::error::Result;
use crate::server::site::Shared;

#[derive(Serialize, ToSchema)]
pub(super) struct Health {
    ok: bool,
    service: &'static str,
    /// Always 0.
    stage: u8,
    version: &'static str,
    netuid: u16,
    finalized_block: u64,
    next_block: u64,
    /// Their details may name hosts and paths, so only `scrutineer status` shows those.
    alarms: Vec<StandingAlarm>,
}

#[derive(Serialize, ToSchema)]
struct StandingAlarm {
    kind: String,
    since: String,
}

/// Whether any alarm stands.
#[utoipa::path(get, path = "/health", tag = "operators", responses((status = 200, body = Health), (status = 503, body = Health)))]
pub(super) async fn health(site: Shared) -> Result<(StatusCode, Json<Health>)> {
    let alarms = site.alarms()?;
    let health = Health {
        ok: alarms.is_empty(),
        service: "scrutineer",
        stage: 0,
        version: env!("CARGO_PKG_VERSION"),
        netuid: site.netuid,
        finalized_block: site.ledger.head()?.0,
        next_block: site.ledger.cursor()?.unwrap_or_default().0,
        alarms: alarms
            .iter()
            .map(|it| StandingAlarm {
                kind: it.kind.to_string(),
                since: time(it.since_unix_ms),
            })
            .collect(),
    };
    Ok((
        if health.ok {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        Json(health),
    ))
}
