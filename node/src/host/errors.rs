//! The ways in which a command can fail. Each has its own exit code.

use scrutineer_config::{printable, redacted};
use scrutineer_report::Failure;

const LONGEST_DETAIL: usize = 2000;

pub(crate) enum CommandError {
    /// The user must change a flag or a file.
    BadInput(anyhow::Error),
    /// Anything else. An error that is passed on with `?` becomes this.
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
            detail: printable(&redacted(&detail.to_string()), LONGEST_DETAIL),
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let detail = format!("{} Detail: {}", failure.reason.sentence(), failure.detail);
        Self::new(failure.reason.code(), detail)
    }
}
