//! The steps of a rehearsal, and what came of each.

use std::collections::BTreeMap;

use scrutineer_report::Failure;
use serde::Serialize;

/// In the order in which they run, and are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StepName {
    Gates,
    Copies,
    /// Only where gains stack.
    Merge,
    Build,
    Verification,
    Timing,
}

impl StepName {
    const IN_EVERY_CAMPAIGN: [Self; 5] = [
        Self::Gates,
        Self::Copies,
        Self::Build,
        Self::Verification,
        Self::Timing,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Gates => "gates",
            Self::Copies => "copies",
            Self::Merge => "merge",
            Self::Build => "build",
            Self::Verification => "verification",
            Self::Timing => "timing",
        }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StepStatus {
    Passed,
    Failed,
    Skipped,
}

impl StepStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Clone, Serialize)]
pub(crate) struct CheckedStep {
    pub name: StepName,
    pub status: StepStatus,
    pub detail: String,
}

/// A later note on a step takes the place of an earlier one.
#[derive(Default)]
pub(super) struct Checklist {
    steps: BTreeMap<StepName, CheckedStep>,
    first_failure: Option<Failure>,
}

impl Checklist {
    pub fn pass(&mut self, name: StepName, detail: impl Into<String>) {
        self.note(name, StepStatus::Passed, detail.into());
    }

    pub fn skip(&mut self, name: StepName, why: impl Into<String>) {
        self.note(name, StepStatus::Skipped, why.into());
    }

    pub fn fail(&mut self, name: StepName, failure: Failure) {
        self.note(name, StepStatus::Failed, failure.to_string());
        self.first_failure.get_or_insert(failure);
    }

    /// Skips each step that has no note yet.
    pub fn skip_the_rest(&mut self, why: &str) {
        for name in StepName::IN_EVERY_CAMPAIGN {
            if !self.steps.contains_key(&name) {
                self.skip(name, why);
            }
        }
    }

    fn note(&mut self, name: StepName, status: StepStatus, detail: String) {
        let step = CheckedStep {
            name,
            status,
            detail,
        };
        self.steps.insert(name, step);
    }

    pub fn first_failure(&self) -> Option<&Failure> {
        self.first_failure.as_ref()
    }

    pub fn steps(&self) -> Vec<CheckedStep> {
        self.steps.values().cloned().collect()
    }
}
