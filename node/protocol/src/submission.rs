//! A submission's append-only log, and the one function that says which event may follow which.

use std::fmt::{self, Display, Formatter};

use scrutineer_chain_types::{Commitment, Usage};
use scrutineer_config::{BlockNumber, CampaignId, Digest, Hotkey, Intake, PatchHash, SubmissionId};
use scrutineer_report::{Blame, Failure};
use scrutineer_weights::Score;
use serde::{Deserialize, Serialize};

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
    Rejected(Failure),
    Disqualified(Failure),
    InfraFailed(Failure),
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

    /// The transition function.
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
            Rejected(_) => !last.is_settled() && !matches!(last, RoundAssigned { .. }),
            // A score is published before its confirmation, which can still find the patch out, or fail for the host.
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

    /// Whether a round's judgement brought it, after `last`.
    pub fn is_of_a_round(&self, last: &Self) -> bool {
        use Event::*;
        matches!(
            (last, self),
            (_, RoundAssigned { .. })
                | (RoundAssigned { .. } | Scored { .. }, _)
                | (InfraFailed(_), BenchQueued {})
        )
    }

    pub fn is_settled(&self) -> bool {
        matches!(
            self,
            Self::Scored { .. } | Self::Rejected(_) | Self::Disqualified(_)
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
        if let Self::Scored { score, .. } = self {
            Some(*score)
        } else {
            None
        }
    }

    pub fn state(&self) -> String {
        let stage = match self {
            Self::Rejected(_) => return "rejected".into(),
            Self::Disqualified(_) => return "disqualified".into(),
            Self::InfraFailed(_) => return "infra_failed".into(),
            _ => self.stage(),
        };
        stage.map_or("", |stage| STAGES[stage].0).into()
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
            Rejected(_) | Disqualified(_) | InfraFailed(_) => return None,
        })
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.state())?;
        self.score()
            .iter()
            .try_for_each(|score| write!(f, " {score:.3}"))?;
        self.failure()
            .iter()
            .try_for_each(|failure| write!(f, " ({failure})"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    pub unix_ms: u64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, thiserror::Error)]
#[error("submission {id} cannot go from {from} to {to}")]
pub struct IllegalTransition {
    id: SubmissionId,
    from: String,
    to: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub id: SubmissionId,
    pub campaign: CampaignId,
    pub hotkey: Hotkey,
    /// `None` if the payload named the campaign but could not be read.
    pub commitment: Option<Commitment>,
    /// The block and event index of the transfer that is bound to it.
    pub payment: Option<(BlockNumber, u32)>,
    /// The chain's head when the node first tried to fetch the patch.
    pub first_fetch: Option<BlockNumber>,
    #[serde(default, skip_serializing_if = "FetchWait::is_unused")]
    pub fetch_wait: FetchWait,
    /// Known once it has passed the gates.
    #[serde(default)]
    pub fingerprint: Option<Digest>,
    #[serde(default)]
    pub similar_to: Option<Likeness>,
    committed: Logged,
    later: Vec<Logged>,
}

/// How long a patch's bytes have been awaited. Only blocks in which the node was at work count, so its downtime uses
/// up nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchWait {
    /// Those in which a well node tried, and the miner's URL failed. They run against the fetch deadline.
    pub failed_blocks: u64,
    /// Those in which the trouble was not the miner's.
    pub excused_blocks: u64,
    /// Those in which a later commitment had its bytes, and waited for these.
    pub blocks_in_the_way: u64,
}

impl FetchWait {
    /// Enough for the last try at a dead URL to end.
    const BLOCKS_PAST_THE_DEADLINE: u64 = 25;

    /// For how many blocks one commitment may hold up later ones.
    pub fn patience(intake: &Intake) -> u64 {
        intake.fetch_deadline_blocks + Self::BLOCKS_PAST_THE_DEADLINE
    }

    /// Whether later commitments go on without it.
    pub fn has_given_way(&self, intake: &Intake) -> bool {
        self.blocks_in_the_way >= Self::patience(intake)
    }

    fn is_unused(&self) -> bool {
        *self == Self::default()
    }
}

/// The earlier patch that one is most like.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Likeness {
    pub submission: SubmissionId,
    pub similarity: f64,
}

impl Submission {
    pub fn new(
        id: SubmissionId,
        campaign: CampaignId,
        hotkey: Hotkey,
        commitment: Option<Commitment>,
        unix_ms: u64,
    ) -> Self {
        let cited = commitment
            .as_ref()
            .and_then(|commitment| commitment.payment);
        let (payment_block, payment_tx) = cited
            .map(|position| (position.block, position.extrinsic))
            .unzip();
        let event = Event::Committed {
            hotkey,
            commit_block: id.block,
            payment_block,
            payment_tx,
        };
        let committed = Logged { unix_ms, event };
        Self {
            id,
            campaign,
            hotkey,
            commitment,
            payment: None,
            first_fetch: None,
            fetch_wait: FetchWait::default(),
            fingerprint: None,
            similar_to: None,
            committed,
            later: Vec::new(),
        }
    }

    pub fn log(&self) -> impl Iterator<Item = &Logged> {
        std::iter::once(&self.committed).chain(&self.later)
    }

    /// The events after the commitment that no round brought.
    pub fn outside_rounds(&self) -> impl Iterator<Item = &Logged> {
        self.log()
            .zip(&self.later)
            .filter(|(last, next)| !next.event.is_of_a_round(&last.event))
            .map(|(_, next)| next)
    }

    /// Whether its bytes have arrived.
    pub fn was_fetched(&self) -> bool {
        self.has_reached(|event| matches!(event, Event::Fetched { .. }))
    }

    pub fn last(&self) -> &Event {
        &self.later.last().unwrap_or(&self.committed).event
    }

    pub fn append(&mut self, event: Event, unix_ms: u64) -> Result<(), IllegalTransition> {
        if !event.may_follow(self.last()) {
            return Err(IllegalTransition {
                id: self.id,
                from: self.last().state(),
                to: event.state(),
            });
        }
        self.later.push(Logged { unix_ms, event });
        Ok(())
    }

    pub fn patch_hash(&self) -> Option<PatchHash> {
        self.commitment
            .as_ref()
            .map(|commitment| commitment.patch_hash)
    }

    pub fn has_reached(&self, stage: fn(&Event) -> bool) -> bool {
        self.log().any(|logged| stage(&logged.event))
    }

    /// By intake, in the very write that made it.
    pub fn was_refused(&self) -> bool {
        matches!(
            self.later.first(),
            Some(Logged {
                event: Event::Rejected(_),
                ..
            })
        )
    }

    /// Whether it is on its way to a round.
    pub fn is_waiting(&self) -> bool {
        !self.last().is_settled() && !matches!(self.last(), Event::RoundAssigned { .. })
    }

    pub fn stages_passed(&self) -> usize {
        self.log()
            .filter_map(|logged| logged.event.stage())
            .last()
            .map_or(0, |stage| stage + 1)
    }

    pub fn committed_at_ms(&self) -> u64 {
        self.committed.unix_ms
    }

    /// Of the rounds that it has been assigned to.
    pub fn ordinals(&self) -> impl Iterator<Item = u64> {
        self.log().filter_map(|logged| match logged.event {
            Event::RoundAssigned { ordinal, .. } => Some(ordinal),
            _ => None,
        })
    }

    /// When its newest event came.
    pub fn changed_at_ms(&self) -> u64 {
        self.later.last().unwrap_or(&self.committed).unix_ms
    }

    /// The faults that sent it back into a queue.
    pub fn setbacks(&self) -> impl Iterator<Item = &Failure> {
        self.log().filter_map(|logged| {
            if let Event::InfraFailed(failure) = &logged.event {
                Some(failure)
            } else {
                None
            }
        })
    }

    /// Whether it has had its one requeue for an unclear fault in this part of its way: the build, or rounds.
    pub fn was_requeued(&self) -> bool {
        let events = self.later.iter().rev().map(|logged| &logged.event);
        let mut faults = events
            .take_while(|event| !matches!(event, Event::Built { .. }))
            .filter_map(Event::failure);
        faults.any(|failure| failure.reason.blame() == Blame::Unclear)
    }
}

/// What a transfer has paid for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub campaign: CampaignId,
    pub hotkey: Hotkey,
    pub patch_hash: PatchHash,
}

impl Binding {
    /// Whether a transfer that is `bound` so far can pay for this.
    pub fn usage(self, bound: Option<Self>) -> Usage {
        bound.map_or(Usage::Unused, |earlier| {
            if earlier == self {
                Usage::SamePatch
            } else {
                Usage::OtherPatch
            }
        })
    }
}

/// The twelve stages, each with what it means to have reached it.
pub const STAGES: [(&str, &str); 12] = [
    ("committed", "The commitment is on chain."),
    ("picked_up", "The validator began to fetch the patch."),
    ("fetched", "The bytes have the committed hash."),
    ("verified", "No earlier commitment owns them."),
    ("applied", "The patch applies to the baseline."),
    ("surface_ok", "It passes the gates."),
    ("building", "The build began."),
    ("image_pushed", "Its image is pinned."),
    ("built", "It builds, and its modules import."),
    ("bench_queued", "It joined the queue for a round."),
    ("round_assigned", "It has a place in a round."),
    ("scored", "It was timed, and its output is the model's."),
];
