//! The reference's paging: `limit` and `offset`.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::server::error::{ApiError, Result};

const USUAL_ROWS: u64 = 50;
pub(in crate::server) const MOST_ROWS: u64 = 200;

#[derive(Debug, Clone, Copy, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::server) struct Paging {
    /// Rows on a page.
    #[param(minimum = 1, maximum = 200, default = 50, nullable = false)]
    pub limit: Option<u64>,
    /// Rows to pass over.
    #[param(default = 0, nullable = false)]
    pub offset: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(in crate::server) struct Paged {
    total: u64,
    limit: u64,
    offset: u64,
}

impl Paging {
    pub fn rows(self) -> Result<Range<u64>> {
        let (limit, offset) = (self.limit.unwrap_or(USUAL_ROWS), self.offset.unwrap_or(0));
        let is_valid = (1..=MOST_ROWS).contains(&limit);
        is_valid
            .then(|| offset..offset.saturating_add(limit))
            .ok_or_else(|| ApiError::invalid("`limit` must be from 1 to 200"))
    }

    pub fn of(self, total: u64) -> Paged {
        Paged {
            total,
            limit: self.limit.unwrap_or(USUAL_ROWS),
            offset: self.offset.unwrap_or(0),
        }
    }
}
