//! What a rehearsal has found. `check` prints it, and `submit` decides by it.

use scrutineer_config::{CampaignId, Digest, GitCommit, PatchHash, SubmissionId};
use scrutineer_report::{Diagnosis, Reason};
use scrutineer_weights::Headroom;
use serde::Serialize;

use super::bar::Bar;
use super::checklist::CheckedStep;
use super::placement::Footing;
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

    /// The name of the tree that it is written on.
    pub base: GitCommit,
    /// This and `footing` are `None` where gains do not stack.
    pub leaders_tree: Option<GitCommit>,
    pub footing: Option<Footing>,
    /// Why it was not timed beside a leader whose code is public.
    pub leader_left_out: Option<String>,

    pub bar: Option<Bar>,
    pub score: Option<f64>,
    /// The low and the high end of the score.
    pub interval: Option<[f64; 2]>,
    /// `None` unless the leader has run here too.
    pub over_the_leader: Option<GainOverTheLeader>,
    /// Of the race that gave the score or the disqualification.
    #[serde(flatten)]
    pub headroom: Headroom,
    pub starts: Vec<TimedStart>,
    /// The folder of the builds' and the engines' logs.
    pub logs: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct GainOverTheLeader {
    /// The leader's. Where gains stack, it is the newest winner in its tree.
    pub submission_id: SubmissionId,
    /// The share of the leader's time that the patch saved.
    pub gain: f64,
    pub interval: [f64; 2],
}

/// How a patch's score stands against the bar.
pub(crate) enum Prospect {
    CannotLead,
    /// It passes the bar, by a gain that a round may not see.
    WithinTheNoise,
    LikelyToLead,
}

impl Findings {
    /// `None` for a patch that was not timed, was refused, or has gained without the code that a
    /// seat would merge it with.
    pub fn prospect(&self) -> Option<Prospect> {
        let score = self.score?;
        let bar = self.bar?;
        match self.over_the_leader {
            Some(over) => {
                let safe = bar.smallest_detectable_gain;
                Some(Prospect::of(over.gain, bar.min_gain, safe))
            }
            None if self.footing == Some(Footing::Unmerged) => {
                (score <= bar.min_gain).then_some(Prospect::CannotLead)
            }
            None => Some(Prospect::of(score, bar.least_score, bar.safe_score)),
        }
    }

    /// The refusal for a patch that was timed below the bar.
    pub(in crate::miner) fn too_slow(&self) -> Option<Refusal> {
        let Some(Prospect::CannotLead) = self.prospect() else {
            return None;
        };
        let bar = self.bar?;
        let shortfall = match self.over_the_leader {
            Some(over) => format!(
                "it saved {:.1}% of the leader's time here, and the lead needs more than {:.1}%",
                over.gain * 100.0,
                bar.min_gain * 100.0
            ),
            None => format!(
                "it scored {:.3} here, and the lead needs more than {:.3}",
                self.score?, bar.least_score
            ),
        };
        let why = format!("{shortfall}; --even-if-behind submits it anyway");
        Some(Refusal::new("cannot_lead", why))
    }
}

impl Prospect {
    /// The three are all scores, or all gains over the leader.
    fn of(figure: f64, least: f64, safe: Option<f64>) -> Self {
        if figure <= least {
            Self::CannotLead
        } else if safe.is_none_or(|safe| figure < safe) {
            Self::WithinTheNoise
        } else {
            Self::LikelyToLead
        }
    }
}
