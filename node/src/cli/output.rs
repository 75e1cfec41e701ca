//! What a command prints on standard output.

use std::io::Write;

use scrutineer_config::redacted;
use serde::Serialize;
use serde_json::Value;

use crate::host::errors::Refusal;

/// A command's result in both of its forms.
pub(crate) struct Output {
    pub json: Value,
    pub text: String,
    /// A verdict of no, which exits with 1.
    pub is_no: bool,
    /// The environment failed after there was a result to give. It exits with 3, unless that is no.
    pub has_error: bool,
    /// The command has printed it already, because it went on running after that.
    pub is_printed: bool,
}

#[derive(Serialize)]
struct Refused<'a> {
    ok: bool,
    reason: &'a str,
    detail: &'a str,
}

#[derive(Serialize)]
struct Failed {
    error: String,
}

impl Output {
    pub fn new(json: Value, text: String) -> Self {
        Self {
            json,
            text,
            is_no: false,
            has_error: false,
            is_printed: false,
        }
    }

    /// The JSON has the result's fields, sorted by name.
    pub fn of(result: &impl Serialize, text: String) -> Self {
        let json = serde_json::to_value(result).expect("a command's result is plain data");
        Self::new(json, text)
    }

    pub fn of_refusal(refusal: &Refusal) -> Self {
        let refused = Refused {
            ok: false,
            reason: refusal.reason,
            detail: &refusal.detail,
        };
        let text = format!("Refused ({}): {}", refusal.reason, refusal.detail);
        Self {
            is_no: true,
            ..Self::of(&refused, text)
        }
    }

    /// It has no text, since the log tells people of the error.
    pub fn of_error(error: &anyhow::Error) -> Self {
        let error = redacted(&format!("{error:#}"));
        Self::of(&Failed { error }, String::new())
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
