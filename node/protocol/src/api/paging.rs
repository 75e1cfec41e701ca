//! What every page of a list says of itself.

use serde::Serialize;
use utoipa::ToSchema;

/// What a page of a list says of itself.
#[derive(Serialize, ToSchema)]
pub struct Paged {
    /// How many rows the whole list has.
    pub total: u64,
    /// The most rows that this page may have.
    pub limit: u64,
    /// How many rows come before this page.
    pub offset: u64,
}
