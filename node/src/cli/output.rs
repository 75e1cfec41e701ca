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






