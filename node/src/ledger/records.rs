//! What the ledger stores besides submissions. Each is JSON, and part of the ledger's format.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display, Formatter};

use scrutineer_chain::{ListPointer, Usage};
use scrutineer_config::{BlockNumber, CampaignId, Digest, Hotkey, PatchHash, SubmissionId};
use scrutineer_report::Reason;
use scrutineer_weights::{Contender, Entrants, Judgement, Next, Step, Weight, overtaken};
use serde::{Deserialize, Serialize};

use crate::claims::Part;

/// The chain and subnet that a ledger belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Home {
    pub genesis: String,
    pub netuid: u16,
}

/// How far the node has followed a hotkey's lists of campaigns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ListWatch {
    pub publisher: Hotkey,
    /// That of the newest list that it has heard of.
    pub block: BlockNumber,
    /// Those that are neither adopted nor refused yet, oldest first.
    pub pending: VecDeque<(ListPointer, BlockNumber)>,
}

impl ListWatch {
    /// Returns whether the list is news.
    pub fn hear_of(&mut self, pointer: ListPointer, block: BlockNumber) -> bool {
        let is_news = block > self.block;
        if is_news {
            self.block = block;
            self.pending.push_back((pointer, block));
        }
        is_news
    }
}

/// What a transfer has paid for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Binding {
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

/// What a round ran on. It is empty for a round of a release that did not record it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    pub hardware: Option<Machine>,
    /// The id of each image that was started.
    pub images: Vec<(Contender, String)>,
}

impl Provenance {
    pub fn note_image(&mut self, image: (Contender, String)) {
        if !self.images.contains(&image) {
            self.images.push(image);
        }
    }
}

/// A host, by its own account.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub gpus: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Round {
    pub campaign: CampaignId,
    pub ordinal: u64,
    pub seed_block: BlockNumber,
    pub seed_block_hash: String,
    pub entrants: Entrants,
    /// Each is written before it runs, and its report after.
    pub steps: Vec<Step>,
    pub judgement: Judgement,
    #[serde(default)]
    pub provenance: Provenance,
    /// The validator that measured it, if this node took it from evidence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported_from: Option<Hotkey>,
    /// The one that a worker has been given for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Digest>,
    /// Its starts are over, and it ends once every earlier round has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    /// The speed to beat, where its judgement has been through [`scrutineer_weights::overtaken`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overtaken: Option<u64>,
}

impl Round {
    /// The leader first.
    pub fn entrant_ids(&self) -> impl Iterator<Item = SubmissionId> {
        self.entrants.leader.into_iter().chain(
            self.entrants
                .challengers
                .iter()
                .map(|challenger| challenger.id),
        )
    }

    pub fn id(&self) -> String {
        format!("{}-{}", self.campaign, self.ordinal)
    }

    pub fn seed(&self) -> Digest {
        Digest::of(format!("{}:{}", self.seed_block_hash, self.id()))
    }

    /// Starts are counted from 1.
    pub fn job_name(&self, start: usize) -> String {
        crate::jobs::name(&self.id(), start)
    }

    pub fn status(&self) -> &'static str {
        match self.judgement.next {
            _ if self.is_held => "running",
            Next::Run(_) => "running",
            Next::Void(_) => "void",
            Next::Done => "complete",
        }
    }

    pub fn is_running(&self) -> bool {
        self.is_held || matches!(self.judgement.next, Next::Run(_))
    }

    /// Whether it has ended, and with a say over the lead.
    pub fn decides_the_lead(&self) -> bool {
        self.judgement.next == Next::Done && !self.is_held && self.overtaken.is_none()
    }

    pub fn void_reason(&self) -> Option<Reason> {
        if let (Next::Void(failure), false) = (&self.judgement.next, self.is_held) {
            Some(failure.reason)
        } else {
            None
        }
    }

    /// What this round makes of the judgement that its own reports give.
    pub fn in_its_turn(&self, judgement: Judgement) -> Judgement {
        self.overtaken
            .into_iter()
            .fold(judgement, |judgement, speed| {
                overtaken(judgement, &self.entrants, speed)
            })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Leader {
    pub submission: SubmissionId,
    pub hotkey: Hotkey,
    pub patch_hash: PatchHash,
    pub won_at_ordinal: u64,
}

/// Which campaigns the node runs, and when it first had each that it has ever run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// It grows whenever a manifest may have changed.
    pub revision: u64,
    pub in_force: Vec<CampaignId>,
    pub since_unix_ms: BTreeMap<CampaignId, u64>,
}

/// Why a vector in the weight journal is what it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct WeightReasons {
    pub version_key: u64,
    pub burn_uid: u16,
    pub epoch_start: BlockNumber,
    /// `None` where a node that was catching up repeated an earlier vector.
    pub parts: Option<Vec<Part>>,
}

/// One entry of the weight journal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WeightRecord {
    pub number: u64,
    #[serde(default)]
    pub mechanism: u8,
    pub epoch: u64,
    pub computed_at_block: BlockNumber,
    /// Set only where the call succeeded.
    #[serde(default)]
    pub included_at_block: Option<BlockNumber>,
    pub weights: Vec<Weight>,
    #[serde(flatten)]
    pub status: WeightStatus,
}

impl WeightRecord {
    pub fn pairs(&self) -> Vec<(u16, u16)> {
        self.weights
            .iter()
            .map(|weight| (weight.uid, weight.value))
            .collect()
    }

    /// What a value is a share of.
    pub fn total(&self) -> f64 {
        self.weights
            .iter()
            .map(|weight| f64::from(weight.value))
            .sum::<f64>()
            .max(1.0)
    }

    pub fn revealed_at(&self) -> Option<BlockNumber> {
        if let WeightStatus::Set { revealed_at, .. } = self.status {
            revealed_at
        } else {
            None
        }
    }
}

impl Display for WeightRecord {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "the weights of epoch {}", self.epoch)?;
        if self.mechanism == 0 {
            Ok(())
        } else {
            write!(f, " in mechanism {}", self.mechanism)
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub(crate) enum WeightStatus {
    /// Written before signing.
    Journalled,
    /// Handed to an endpoint.
    Submitted,
    /// `reveal_epoch` is `None` for weights that were set in the clear.
    Included {
        block: BlockNumber,
        reveal_epoch: Option<u64>,
    },
    /// Read back from the chain at `block`. Timelocked weights have had their reveal event too.
    Set {
        block: BlockNumber,
        #[serde(default)]
        revealed_at: Option<BlockNumber>,
    },
    Failed {
        why: String,
    },
}

/// The newest block in which the validator's hotkey was seen to send weights, and the newest in which it was not us.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastSent {
    pub hotkey: Hotkey,
    pub block: BlockNumber,
    pub foreign: Option<BlockNumber>,
}

/// Something that costs the validator or its miners money for as long as it lasts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Alarm {
    pub kind: AlarmKind,
    pub detail: String,
    pub since_unix_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AlarmKind {
    ChainUnreadable,
    WeightsNotSet,
    ForeignWeights,
    CampaignList,
    CannotFetch,
    CannotBuild,
    CannotEvaluate,
    CannotAttest,
    CannotMirror,
    CannotAudit,
    EvidenceRefused,
    EvaluatorsDisagree,
    VerdictDisputed,
    CannotWrite,
    WorkerFailing,
    SubmissionWaits,
    CampaignRefused,
    SubnetChanged,
    BurnIsPaid,
}

impl AlarmKind {
    #[rustfmt::skip]
    pub const ALL: [Self; 19] = {
        use AlarmKind::*;
        [
            ChainUnreadable, WeightsNotSet, ForeignWeights, CampaignList, CannotFetch, CannotBuild, CannotEvaluate,
            CannotAttest, CannotMirror, CannotAudit, EvidenceRefused, EvaluatorsDisagree, VerdictDisputed, CannotWrite,
            WorkerFailing, SubmissionWaits, CampaignRefused, SubnetChanged, BurnIsPaid,
        ]
    };
}

impl Display for AlarmKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
