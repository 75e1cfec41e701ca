//! What every page of a list says of itself.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Paged {
    pub total: u64,
    pub limit: u64,
    pub offset: u64,
}
