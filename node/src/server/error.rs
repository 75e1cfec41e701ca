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
use scrutineer_protocol::api::refusals::{Detail, RefusalBody};
use serde::de::DeserializeOwned;

use crate::remote::signed::SignatureFault;

/// A sentence may quote the request.
const LONGEST_DETAIL: usize = 500;

pub(super) type Result<T> = std::result::Result<T, ApiError>;

pub(super) struct ApiError {
    pub status: StatusCode,
    pub detail: Detail,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self {
            status,
            detail: Detail::Sentence(printable(&detail.to_string(), LONGEST_DETAIL)),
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

    /// Forbidden, with a reason that a program can read.
    pub fn withheld(detail: Detail) -> Self {
        Self {
            status: StatusCode::FORBIDDEN,
            detail,
        }
    }

    pub fn conflict(why: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, why)
    }

    /// The cause may name paths and hosts, so only the log gets it.
    pub fn unavailable(part: &str, cause: impl Display) -> Self {
        tracing::warn!(part, "cannot answer a request: {cause}");
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the node cannot reach its {part}; try again later"),
        )
    }
}

/// A route's path parameters, refused in the same form as everything else.
pub(super) struct InPath<T>(pub T);

/// Likewise, its query.
pub(super) struct InQuery<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for InPath<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Path::from_request_parts(parts, state)
            .await
            .map(|Path(found)| Self(found))
            .map_err(|error| ApiError::invalid(error.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for InQuery<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(found)| Self(found))
            .map_err(|error| ApiError::invalid(error.body_text()))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = RefusalBody {
            detail: self.detail,
        };
        (self.status, Json(body)).into_response()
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
