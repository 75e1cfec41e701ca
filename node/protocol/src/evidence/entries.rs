//! What a bundle can hold.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use scrutineer_chain_types::{Commitment, HotkeySwap};
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, GitCommit, Hotkey, PatchHash, Position, SubmissionId,
};
use scrutineer_report::Failure;
use scrutineer_weights::Weight;
use serde::{Deserialize, Serialize};

use super::{AuditRecord, RoundRecord};
use crate::disclosure::public_event;
use crate::panel::{Alignment, PanelStanding};
use crate::pay::Succession;
use crate::submission::{Binding, Logged, Submission};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A manifest, first and whenever its schedule changes.
    Campaign(Box<Campaign>),
    /// It comes before all that rests on it.
    Swap(HotkeySwap),
    Intake(Box<Intake>),
    /// An acceptance in a campaign that had ended before the signer joined. It binds its payment,
    /// and makes no submission.
    Binding(Box<Intake>),
    Progress(Progress),
    /// It has its bundle to itself.
    Round(Box<RoundRecord>),
    Alignment(Box<Alignment>),
    Vector(Vector),
    /// The chain was seen to show the vector with this number.
    ReadBack {
        vector: u64,
        block: BlockNumber,
    },
    Audit(Box<AuditRecord>),
}

/// A commitment, and whether intake accepted it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Intake {
    #[serde(flatten)]
    pub identity: Identity,
    pub campaign: CampaignId,
    pub refusal: Option<Failure>,
    /// In a [rebased try](crate::rebased_try), the submission that had the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebase_of: Option<SubmissionId>,
    pub unix_ms: u64,
}

/// What the chain says of a submission.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub submission: SubmissionId,
    pub hotkey: Hotkey,
    /// `None` if the payload cannot be read.
    pub commitment: Option<Committed>,
    /// The block and event index of the transfer that is bound to it.
    pub payment: Option<(BlockNumber, u32)>,
}

/// A commitment less its URL, which may be a signed link to a private patch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Committed {
    pub baseline_commit: GitCommit,
    pub patch_hash: PatchHash,
    pub cited_payment: Option<Position>,
}

impl From<&Commitment> for Committed {
    fn from(commitment: &Commitment) -> Self {
        Self {
            baseline_commit: commitment.baseline_commit,
            patch_hash: commitment.patch_hash,
            cited_payment: commitment.payment,
        }
    }
}

impl Identity {
    pub fn of(submission: &Submission) -> Self {
        Self {
            submission: submission.id,
            hotkey: submission.hotkey,
            commitment: submission.commitment.as_ref().map(Committed::from),
            payment: submission.payment,
        }
    }
}

impl Intake {
    pub fn of(submission: &Submission) -> Self {
        let refusal = submission
            .was_refused()
            .then(|| public_event(submission, submission.last()));
        Self {
            identity: Identity::of(submission),
            campaign: submission.campaign,
            refusal: refusal.and_then(|event| event.failure().cloned()),
            rebase_of: submission.rebase_of,
            unix_ms: submission.committed_at_ms(),
        }
    }

    /// The submission as it was committed, before intake's verdict. Its URL is empty.
    pub(super) fn submission(&self) -> Submission {
        let identity = &self.identity;
        let commitment = identity.commitment.map(|committed| Commitment {
            campaign_id: self.campaign,
            baseline_commit: committed.baseline_commit,
            patch_hash: committed.patch_hash,
            retrieval_url: String::new(),
            payment: committed.cited_payment,
        });

        let mut submission = Submission::new(
            identity.submission,
            self.campaign,
            identity.hotkey,
            commitment,
            self.unix_ms,
        );
        submission.payment = identity.payment;
        submission.rebase_of = self.rebase_of;
        submission
    }

    /// What its payment pays for. `None` if the commitment could not be read.
    pub fn binding(&self) -> Option<Binding> {
        Some(Binding {
            campaign: self.campaign,
            hotkey: self.identity.hotkey,
            patch_hash: self.identity.commitment?.patch_hash,
        })
    }
}

/// Events outside rounds: the stages up to the queue, rejections, and faults that deferred it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub submission: SubmissionId,
    pub fingerprint: Option<Digest>,
    pub events: Vec<Logged>,
}

/// A vector that the signer journalled, with all that it was made from besides the rounds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Vector {
    pub number: u64,
    pub mechanism: u8,
    pub epoch: u64,
    pub epoch_start: BlockNumber,
    pub campaigns: Vec<CampaignId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub successions: Vec<Succession>,
    /// The block of the newest swap that it follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swaps_until: Option<BlockNumber>,
    /// The standing at `epoch_start`, for each campaign whose panel was founded by then. Any other
    /// is paid by the signer's own rounds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reported: BTreeMap<CampaignId, PanelStanding>,
    pub uids: BTreeMap<Hotkey, u16>,
    /// The uid and hotkey that take what nobody earns.
    pub burn: (u16, Hotkey),
    pub weights: Vec<Weight>,
}

/// Names the entry in a fault's message.
impl Display for Entry {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Campaign(campaign) => write!(f, "campaign {}", campaign.id),
            Self::Swap(swap) => write!(f, "the swap of {} in block {}", swap.old, swap.block),
            Self::Intake(intake) => write!(f, "submission {}", intake.identity.submission),
            Self::Binding(intake) => {
                write!(
                    f,
                    "the binding by commitment {}",
                    intake.identity.submission
                )
            }
            Self::Progress(progress) => write!(f, "submission {}", progress.submission),
            Self::Round(record) => write!(
                f,
                "round {} of campaign {}",
                record.ordinal, record.campaign
            ),
            Self::Alignment(alignment) => write!(
                f,
                "alignment {} of campaign {}",
                alignment.number, alignment.campaign
            ),
            Self::Vector(Vector { number, .. }) | Self::ReadBack { vector: number, .. } => {
                write!(f, "vector {number}")
            }
            Self::Audit(record) => {
                write!(f, "the audit of submission {}", record.audited.submission)
            }
        }
    }
}
