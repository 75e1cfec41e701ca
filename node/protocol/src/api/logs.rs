//! The list of a submission's logs.

use serde::Serialize;
use utoipa::ToSchema;

/// The logs of one submission that are on this validator's host.
#[derive(Serialize, ToSchema)]
pub struct Logs {
    pub logs: Vec<Log>,
}

#[derive(Serialize, ToSchema)]
pub struct Log {
    /// Such as `build` or `round-3-start-1`.
    pub name: String,
}
