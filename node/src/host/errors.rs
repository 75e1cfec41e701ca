//! The ways in which a command can fail. Each has its own exit code.

use scrutineer_config::{printable, redacted};
use scrutineer_report::Failure;

pub(crate) enum CommandError {
    BadInput(anyhow::Error),
    Environment(anyhow::Error),
}

impl CommandError {
    pub fn bad_input(error: impl Into<anyhow::Error>) -> Self {
        Self::BadInput(error.into())
    }
}

impl<E: Into<anyhow::Error>> From<E> for CommandError {
    fn from(error: E) -> Self {
        Self::Environment(error.into())
    }
}

/// A verdict of no that stops a command half-way. It travels as an error, and exits with 1.
#[derive(Debug, thiserror::Error)]
#[error("{reason}: {detail}")]
pub(crate) struct Refusal {
    pub reason: &'static str,
    pub detail: String,
}

impl Refusal {
    pub fn new(reason: &'static str, detail: impl std::fmt::Display) -> Self {
        Self {
            reason,
            detail: printable(&redacted(&detail.to_string()), 2000),
        }
    }

}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::new(
            failure.reason.code(),
            format!("{} Detail: {}", failure.reason.sentence(), failure.detail),
        )
    }
}

