//! The reply of `/health`.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Health {
    /// It is true while no alarm stands.
    pub ok: bool,
    /// It is always `scrutineer`.
    pub service: &'static str,
    /// It is always 0.
    pub stage: u8,
    /// The node's release.
    pub version: &'static str,
    /// The subnet's number.
    pub netuid: u16,
    /// The newest finalized block that the node has heard of.
    pub finalized_block: u64,
    /// The first block that the node has not read.
    pub next_block: u64,
    /// The alarms that stand. Their details may name hosts and paths, so only `scrutineer status`
    /// shows those.
    pub alarms: Vec<StandingAlarm>,
}

#[derive(Serialize, ToSchema)]
pub struct StandingAlarm {
    /// Its name, such as `chain_unreadable`.
    pub kind: String,
    /// When it was raised.
    pub since: String,
}
