//! What would make a valid manifest unfair, or impossible to run. It needs no network.

mod engine;
mod intake;
mod judging;
mod panels;
mod pay;
mod slips;

use std::fmt;

use scrutineer_config::{Campaign, printable, redacted};
use serde::Serialize;

use super::reach::Reach;

/// The worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Severity {
    /// It would be public for good.
    Secret,
    Unrunnable,
    Unfair,
    /// It may be meant.
    Advice,
}

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub severity: Severity,
    key: String,
    line: Option<usize>,
    /// The rest of a sentence that begins with the key.
    message: String,
}

impl Finding {
    /// Whether it keeps a campaign from being published.
    pub(super) fn is_a_fault(&self) -> bool {
        self.severity != Severity::Advice
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: ", self.severity)?;
        if let Some(line) = self.line {
            write!(formatter, "line {line}, ")?;
        }
        let key = printable(&self.key, 100);
        let message = printable(&self.message, 500);
        write!(formatter, "`{key}` {message}.")
    }
}

/// What has been found so far in one manifest.
struct Findings<'a> {
    text: &'a str,
    found: Vec<Finding>,
}

impl Findings<'_> {
    fn note(&mut self, severity: Severity, key: &str, message: &str) {
        self.found.push(Finding {
            severity,
            key: redacted(key),
            line: Campaign::line_of(self.text, key),
            message: redacted(message),
        });
    }
}

/// The worst first. `text` is the manifest's.
pub(super) fn findings(campaign: &Campaign, text: &str, reach: &Reach) -> Vec<Finding> {
    let mut findings = Findings {
        text,
        found: Vec::new(),
    };
    judging::check_noise(reach, &mut findings);
    slips::check(campaign, &mut findings);
    engine::check(campaign, &mut findings);
    intake::check(campaign, &mut findings);
    judging::check(campaign, &mut findings);
    panels::check(campaign, &mut findings);
    pay::check(campaign, &mut findings);

    let mut found = findings.found;
    found.sort_by_key(|finding| (finding.severity, finding.line));
    found
}
