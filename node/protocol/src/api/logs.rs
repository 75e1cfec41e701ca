//! The list of a submission's logs.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Logs {
    pub logs: Vec<Log>,
}

#[derive(Serialize, ToSchema)]
pub struct Log {
    pub name: String,
}
