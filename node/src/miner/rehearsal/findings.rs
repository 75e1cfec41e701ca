//! What a rehearsal has found. `check` prints it, and `submit` decides by it.

use scrutineer_config::{CampaignId, Digest, PatchHash};
use scrutineer_report::{Diagnosis, Reason};
use scrutineer_weights::Headroom;
use serde::Serialize;

use super::bar::Bar;
use super::checklist::CheckedStep;
use super::timing::TimedStart;
use crate::host::errors::Refusal;

#[derive(Serialize)]
pub(crate) struct Findings {
    /// No step that ran has refused the patch.
    pub ok: bool,
    /// This and the next three are of the first step that failed.
    pub reason: Option<Reason>,
    pub message: Option<&'static str>,
    pub detail: Option<String>,
    pub cause: Option<Box<Diagnosis>>,
    pub steps: Vec<CheckedStep>,

    pub campaign_id: CampaignId,
    pub patch_hash: PatchHash,
    pub patch_fingerprint: Option<Digest>,
    /// Those that the patch changes.
    pub files: Vec<String>,
    /// The files of a checkout that are not in the patch, and that the miner may have meant.
    pub left_out: Vec<String>,
    /// The same in words, with what to do about it.
    #[serde(skip)]
    pub left_out_notice: Option<String>,

    pub bar: Option<Bar>,
    pub score: Option<f64>,
    /// The low and the high end of the score.
    pub interval: Option<[f64; 2]>,
    /// Of the race that gave the score or the disqualification.
    #[serde(flatten)]
    pub headroom: Headroom,
    pub starts: Vec<TimedStart>,
    /// The folder of the builds' and the engines' logs.
    pub logs: Option<String>,
}

/// How a patch's score stands against the bar.
pub(crate) enum Prospect {
    CannotLead,
    /// It passes the bar, by a gain that a round may not see.
    WithinTheNoise,
    LikelyToLead,
}

impl Findings {
    /// `None` for a patch that was not timed, or was refused.
    pub fn prospect(&self) -> Option<Prospect> {
        let score = self.score?;
        let bar = self.bar?;
        if score <= bar.least_score {
            Some(Prospect::CannotLead)
        } else if bar.safe_score.is_none_or(|safe| score < safe) {
            Some(Prospect::WithinTheNoise)
        } else {
            Some(Prospect::LikelyToLead)
        }
    }

    /// The refusal for a patch that was timed below the bar.
    pub(in crate::miner) fn too_slow(&self) -> Option<Refusal> {
        let Some(Prospect::CannotLead) = self.prospect() else {
            return None;
        };
        let why = format!(
            "it scored {:.3} here, and the lead needs more than {:.3}; --even-if-behind submits it \
             anyway",
            self.score?, self.bar?.least_score
        );
        Some(Refusal::new("cannot_lead", why))
    }
}
