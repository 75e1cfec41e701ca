//! A round is a list of steps, each of which starts one engine and gives one report.

use scrutineer_config::SubmissionId;
use scrutineer_report::Job;
use serde::{Deserialize, Serialize};

/// A start's place in its round, and so the index of its step and of its report.
pub(crate) type Start = usize;

/// Whose engine is started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contender {
    Baseline,
    Entry(SubmissionId),
}

impl Contender {
    /// `None` for the baseline.
    pub fn entry(self) -> Option<SubmissionId> {
        match self {
            Self::Baseline => None,
            Self::Entry(id) => Some(id),
        }
    }
}

/// One start of one engine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    pub contender: Contender,
    /// The prompts to time. `None` is an untimed start of the baseline as scorer.
    pub prompt_set: Option<u32>,
    /// The starts whose outputs this one teacher-forces. The last may be this start itself.
    pub verify: Vec<usize>,
    /// Which of its image's primed caches it gets, where the campaign has caches.
    #[serde(default, skip_serializing_if = "is_first")]
    pub priming: u32,
    /// In its round a winner's code runs beside a challenger's. It could spell out the challenger's
    /// private patch in tokens or timings.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_confidential: bool,
}

fn is_first(priming: &u32) -> bool {
    *priming == 0
}

impl Step {
    /// Whether it answers held-out prompts.
    pub fn is_held_out(&self) -> bool {
        self.prompt_set
            .is_some_and(|set| set >= Job::FIRST_HELD_OUT_SET)
    }

    /// Whether its engine sees what the public may not: held-out prompts, or a private patch.
    pub fn sees_secrets(&self) -> bool {
        self.is_held_out() || self.is_confidential
    }

    /// Whether it sees secrets, or verifies the answers of a start that did. Only its totals are then
    /// published. `steps` are those of its round.
    pub fn meets_secrets(&self, steps: &[Self]) -> bool {
        let mut verified = self.verify.iter().filter_map(|start| steps.get(*start));
        self.sees_secrets() || verified.any(Self::sees_secrets)
    }
}
