//! The reply of `/health`.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Health {
    pub ok: bool,
    pub service: &'static str,
    /// Always 0, as in the reference system's reply.
    pub stage: u8,
    pub version: &'static str,
    pub netuid: u16,
    pub finalized_block: u64,
    pub next_block: u64,
    /// Their details may name hosts and paths, so only `scrutineer status` shows those.
    pub alarms: Vec<StandingAlarm>,
}

#[derive(Serialize, ToSchema)]
pub struct StandingAlarm {
    pub kind: String,
    pub since: String,
}
