//! What can happen to a submission, and the one function that says which event may follow which.

use std::fmt::{self, Display, Formatter};

use scrutineer_config::{BlockNumber, Hotkey, PatchHash, SubmissionId};
use scrutineer_report::Failure;
use scrutineer_weights::Score;
use serde::{Deserialize, Serialize};

/// The twelve stages, each with what it means to have reached it.
pub const STAGES: [(&str, &str); 12] = [
    ("committed", "The commitment is on chain."),
    ("picked_up", "The validator began to fetch the patch."),
    ("fetched", "The bytes have the committed hash."),
    ("verified", "No earlier commitment owns them."),
    ("applied", "The patch applies to the baseline."),
    ("surface_ok", "It changes only what the campaign allows."),
    ("building", "The build began."),
    ("image_pushed", "Its image is pinned."),
    ("built", "It builds, and its modules import."),
    ("bench_queued", "It joined the queue for a round."),
    ("round_assigned", "It has a place in a round."),
    ("scored", "It was timed, and its output is the model's."),
];

/// Reaching one of the twelve [`STAGES`], one of three kinds of failure, or an end that the panel sets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", content = "detail", rename_all = "snake_case")]
pub enum Event {
    Committed {
        hotkey: Hotkey,
        commit_block: BlockNumber,
        payment_block: Option<BlockNumber>,
        payment_tx: Option<u32>,
    },
    PickedUp {
        job_id: SubmissionId,
    },
    Fetched {
        size: usize,
        patch_hash: PatchHash,
    },
    Verified {
        identity: String,
        patch_hash: PatchHash,
    },
    Applied {
        ok: bool,
    },
    SurfaceOk {
        files: Vec<String>,
    },
    Building {},
    /// `registry` is `None` where the image is pinned by its local id.
    ImagePushed {
        image_ref: String,
        image_digest: String,
        registry: Option<String>,
    },
    Built {
        build_log: String,
        image_ref: String,
        image_tag: String,
    },
    BenchQueued {},
    RoundAssigned {
        ordinal: u64,
        round_id: String,
    },
    Scored {
        score: f64,
        interval: [f64; 2],
        ordinal: u64,
        round_id: String,
    },
    /// It was turned down outside a round.
    Rejected(Failure),
    /// It failed in a round.
    Disqualified(Failure),
    /// A fault that may not be the patch's has sent it back into a queue.
    InfraFailed(Failure),
    /// The panel has its verdict, and this validator did not judge it, or not in time.
    Decided {},
}

impl Event {
    pub fn scored(score: Score, ordinal: u64, round_id: String) -> Self {
        Self::Scored {
            score: score.value,
            interval: [score.low, score.high],
            ordinal,
            round_id,
        }
    }

    /// Whether this event may come straight after `last`. This is the whole of a submission's
    /// lifecycle.
    pub fn may_follow(&self, last: &Self) -> bool {
        use Event::*;
        match self {
            Committed { .. } => false,
            PickedUp { .. } => matches!(last, Committed { .. }),
            Fetched { .. } => matches!(last, PickedUp { .. }),
            Verified { .. } => matches!(last, Fetched { .. }),
            Applied { .. } => matches!(last, Verified { .. } | InfraFailed(_)),
            SurfaceOk { .. } => matches!(last, Applied { .. }),
            Building {} => matches!(last, SurfaceOk { .. }),
            ImagePushed { .. } => matches!(last, Building {}),
            Built { .. } => matches!(last, ImagePushed { .. }),
            BenchQueued {} => matches!(last, Built { .. } | InfraFailed(_)),
            RoundAssigned { .. } => matches!(last, BenchQueued {}),
            Scored { .. } => matches!(last, RoundAssigned { .. }),
            Rejected(_) | Decided {} => !last.is_settled() && !matches!(last, RoundAssigned { .. }),
            // A score is published before its race is over, and the patch or the host can
            // still fail.
            Disqualified(_) => matches!(last, RoundAssigned { .. } | Scored { .. }),
            InfraFailed(_) => {
                matches!(
                    last,
                    Verified { .. }
                        | Building {}
                        | RoundAssigned { .. }
                        | Scored { .. }
                        | InfraFailed(_)
                )
            }
        }
    }

    /// Whether a round brought this event, which came after `last`. Evidence tells such events with
    /// their round.
    pub fn is_of_a_round(&self, last: &Self) -> bool {
        use Event::*;
        matches!(
            (last, self),
            (_, RoundAssigned { .. })
                | (RoundAssigned { .. } | Scored { .. }, _)
                | (InfraFailed(_), BenchQueued {})
        )
    }

    /// Whether it is a verdict: a score, a rejection, a disqualification or the panel's.
    pub fn is_settled(&self) -> bool {
        matches!(
            self,
            Self::Scored { .. } | Self::Rejected(_) | Self::Disqualified(_) | Self::Decided {}
        )
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Rejected(failure) | Self::Disqualified(failure) | Self::InfraFailed(failure) => {
                Some(failure)
            }
            _ => None,
        }
    }

    pub fn score(&self) -> Option<f64> {
        match self {
            Self::Scored { score, .. } => Some(*score),
            _ => None,
        }
    }

    /// Its name, which is `state` in JSON.
    pub fn state(&self) -> String {
        let name = match self {
            Self::Rejected(_) => "rejected",
            Self::Disqualified(_) => "disqualified",
            Self::InfraFailed(_) => "infra_failed",
            Self::Decided {} => "decided",
            _ => self.stage().map_or("", |stage| STAGES[stage].0),
        };
        name.into()
    }

    /// Its place among the twelve stages, from 0.
    pub fn stage(&self) -> Option<usize> {
        use Event::*;
        Some(match self {
            Committed { .. } => 0,
            PickedUp { .. } => 1,
            Fetched { .. } => 2,
            Verified { .. } => 3,
            Applied { .. } => 4,
            SurfaceOk { .. } => 5,
            Building {} => 6,
            ImagePushed { .. } => 7,
            Built { .. } => 8,
            BenchQueued {} => 9,
            RoundAssigned { .. } => 10,
            Scored { .. } => 11,
            Rejected(_) | Disqualified(_) | InfraFailed(_) | Decided {} => return None,
        })
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.state())?;
        if let Some(score) = self.score() {
            write!(f, " {score:.3}")?;
        }
        if let Some(failure) = self.failure() {
            write!(f, " ({failure})")?;
        }
        Ok(())
    }
}

/// An event with its time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    pub unix_ms: u64,
    #[serde(flatten)]
    pub event: Event,
}
