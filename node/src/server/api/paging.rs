//! The reference's paging: `limit` and `offset`.

use std::ops::Range;

use scrutineer_protocol::api::paging::Paged;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::server::error::{ApiError, Result};

const USUAL_ROWS: u64 = 50;
pub(super) const MOST_ROWS: u64 = 200;

#[derive(Debug, Clone, Copy, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The most rows to give, from 1 to 200.
    #[param(minimum = 1, maximum = 200, default = 50, nullable = false)]
    pub limit: Option<u64>,
    /// How many rows to pass over.
    #[param(default = 0, nullable = false)]
    pub offset: Option<u64>,
}

impl Paging {
    pub fn rows(self) -> Result<Range<u64>> {
        let limit = self.limit.unwrap_or(USUAL_ROWS);
        if !(1..=MOST_ROWS).contains(&limit) {
            return Err(ApiError::invalid("`limit` must be from 1 to 200"));
        }
        let offset = self.offset.unwrap_or(0);
        Ok(offset..offset.saturating_add(limit))
    }

    /// This page, of a list that has `total` rows.
    pub fn of(self, total: u64) -> Paged {
        Paged {
            total,
            limit: self.limit.unwrap_or(USUAL_ROWS),
            offset: self.offset.unwrap_or(0),
        }
    }
}
