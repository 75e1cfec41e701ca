//! Serves uploads and published files from the node's store.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use scrutineer_config::NodeFile;

use super::error::{ApiError, Result};
use crate::remote::store::Store;

/// It needs no running node, so `serve` has one too.
pub(super) enum SiteStore {
    Open(Store),
    /// The node file has no `[server]`.
    Absent,
    /// Its folder is gone, or S3's keys were not given.
    Unreachable,
}

impl SiteStore {
    pub fn of(file: &NodeFile) -> Self {
        match Store::existing(file) {
            Some(store) => Self::Open(store),
            None if file.server.is_some() => Self::Unreachable,
            None => Self::Absent,
        }
    }

    /// A response that streams the object at `path`.
    pub async fn download(&self, path: &str) -> Result<Response> {
        let object = self.store()?.open(path).await?;
        let object = object.ok_or_else(|| ApiError::not_found("file"))?;
        let length = object.meta.size.to_string();
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream"),
            (header::CONTENT_LENGTH, &length),
        ];
        Ok((headers, Body::from_stream(object.into_stream())).into_response())
    }

    fn store(&self) -> Result<&Store> {
        match self {
            Self::Open(store) => Ok(store),
            Self::Absent => Err(ApiError::new(
                StatusCode::NOT_FOUND,
                "this server has no store",
            )),
            Self::Unreachable => Err(ApiError::unavailable(
                "store",
                "it could not be opened when the server started",
            )),
        }
    }
}
