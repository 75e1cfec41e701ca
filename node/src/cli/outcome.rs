//! The ways in which a command ends.

use std::io::Write;

use scrutineer_config::{printable, redacted};
use scrutineer_report::Failure;
use serde_json::{Value, json};

/// A command's result in both of its forms.
pub(crate) struct Output {
    pub json: Value,
    pub text: String,
    /// A verdict of no, which exits with 1.
    pub is_no: bool,
}

impl Output {
    pub fn new(json: Value, text: String) -> Self {
        Self {
            json,
            text,
            is_no: false,
        }
    }

    pub fn print(&self, as_json: bool) {
        let shown = if as_json {
            self.json.to_string()
        } else {
            self.text.clone()
        };
        // A reader that has gone, such as `head`, is no error.
        let _ = writeln!(std::io::stdout(), "{}", shown.trim_end());
    }
}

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
pub(super) struct Refusal {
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

    pub fn output(&self) -> Output {
        let json = json!({"ok": false, "reason": self.reason, "detail": self.detail});
        Output {
            json,
            text: format!("Refused ({}): {}", self.reason, self.detail),
            is_no: true,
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
