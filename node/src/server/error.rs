//! Refusals, in the reference system's form: `{"detail": …}`.

use std::fmt::Display;

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use scrutineer_chain::ChainError;
use scrutineer_config::printable;
use scrutineer_ledger::LedgerError;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::remote::signed::SignatureFault;

pub(super) type Result<T> = std::result::Result<T, ApiError>;

pub(super) struct ApiError {
    pub status: StatusCode,
    pub detail: Value,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self {
            status,
            detail: printable(&detail.to_string(), 500).into(),
        }
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no such {what}"))
    }

    pub fn invalid(why: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, why)
    }

    pub fn forbidden(why: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, why)
    }

    /// The cause may name paths and hosts, so only the log gets it.
    pub fn unavailable(part: &str, cause: impl Display) -> Self {
        tracing::warn!("cannot answer a request: {cause}");
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the node cannot reach its {part}; try again later"),
        )
    }
}

/// A route's path parameters, refused in the same form as everything else.
pub(super) struct At<T>(pub T);

/// Likewise, its query.
pub(super) struct Asked<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for At<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Path::from_request_parts(parts, state)
            .await
            .map(|Path(found)| Self(found))
            .map_err(|error| ApiError::invalid(error.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Asked<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(found)| Self(found))
            .map_err(|error| ApiError::invalid(error.body_text()))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"detail": self.detail}))).into_response()
    }
}

impl From<SignatureFault> for ApiError {
    fn from(fault: SignatureFault) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, fault)
    }
}

impl From<LedgerError> for ApiError {
    fn from(error: LedgerError) -> Self {
        Self::unavailable("ledger", error)
    }
}

impl From<object_store::Error> for ApiError {
    fn from(error: object_store::Error) -> Self {
        Self::unavailable("store", error)
    }
}

impl From<ChainError> for ApiError {
    fn from(error: ChainError) -> Self {
        Self::unavailable("chain", error)
    }
}
