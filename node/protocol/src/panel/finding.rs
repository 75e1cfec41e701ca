//! What one seat finds about one submission, and the seal that hides it until the others have found
//! theirs.

use parity_scale_codec::{Decode, Encode};
use scrutineer_config::{CampaignId, Digest, Hotkey, PatchHash, SubmissionId};
use serde::{Deserialize, Serialize};

/// In billionths. No two clock readings differ by more, and sums of such prices cannot overflow.
const HIGHEST_PRICE: u64 = 100_000_000_000;
const LONGEST_REASON: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(tag = "finding", rename_all = "snake_case")]
pub enum Finding {
    /// It won its race against the panel's leader.
    Faster {
        score: Millionths,
        entry: Authorship,
        price: Price,
    },
    NoGain {
        score: Millionths,
    },
    /// It failed in a round. A reason is its code, so that a later release may add one.
    Disqualified {
        reason: String,
    },
    /// It failed the fetch, the gates or the build.
    Rejected {
        reason: String,
    },
    /// The seat has long been unable to judge it, and the others should not wait.
    Unable,
}

/// A score. Whole numbers are the same on every validator.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(transparent)]
pub struct Millionths(pub i32);

/// Who committed which patch. With it, a winner can be paid by a validator that never read its
/// commitment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Authorship {
    /// The key that committed, whatever swaps followed.
    pub hotkey: Hotkey,
    pub patch_hash: PatchHash,
    /// Where gains stack, the winner on whose tree it has won. Otherwise, and for the baseline, `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on: Option<SubmissionId>,
}

/// What a winner is worth. Its figures are those of a [`scrutineer_weights::Credit`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Price {
    #[codec(compact)]
    pub speed: u64,
    #[codec(compact)]
    pub amount: u64,
    /// Whether it leads, unless a later winner does. Where gains stack, a seat that says no votes to
    /// evict it.
    pub may_lead: bool,
}

/// 160 bits: a seat that searched out two findings with one seal would gain only a late look at the
/// others' findings, which a liar is taken to have anyway.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Seal(pub [u8; 20]);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Salt(pub [u8; 16]);

/// Where a sealed finding counts. A seal that is copied to any other place cannot be opened.
#[derive(Clone, Copy, Encode)]
pub struct SealPlace {
    pub campaign: CampaignId,
    pub term: u32,
    pub seat: Hotkey,
    pub submission: SubmissionId,
}

impl Finding {
    pub(super) fn is_well_formed(&self) -> bool {
        match self {
            Self::Faster { price, .. } => price.is_well_formed(),
            Self::Disqualified { reason } | Self::Rejected { reason } => is_a_code(reason),
            Self::NoGain { .. } | Self::Unable => true,
        }
    }

    pub fn score(&self) -> Option<f64> {
        match self {
            Self::Faster { score, .. } | Self::NoGain { score } => Some(f64::from(score.0) / 1e6),
            _ => None,
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Disqualified { reason } | Self::Rejected { reason } => Some(reason),
            _ => None,
        }
    }
}

fn is_a_code(reason: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    (1..=LONGEST_REASON).contains(&reason.len()) && reason.bytes().all(is_plain)
}

impl Millionths {
    pub fn of(score: f64) -> Self {
        Self((score * 1e6).round() as i32)
    }
}

impl Price {
    pub fn new(speed: u64, amount: u64, may_lead: bool) -> Self {
        Self {
            speed: speed.min(HIGHEST_PRICE),
            amount: amount.min(HIGHEST_PRICE),
            may_lead,
        }
    }

    pub fn is_well_formed(self) -> bool {
        self.speed <= HIGHEST_PRICE && self.amount <= HIGHEST_PRICE
    }
}

impl SealPlace {
    /// It follows from the seat's `secret`, so no other seat can guess it.
    pub fn salt(self, secret: Digest) -> Salt {
        let digest = Digest::of(("scrutineer.salt.v1", secret, self).encode());
        Salt(std::array::from_fn(|index| digest.0[index]))
    }

    pub fn seal(self, finding: &Finding, salt: Salt) -> Seal {
        let digest = Digest::of(("scrutineer.seal.v1", self, finding, salt).encode());
        Seal(std::array::from_fn(|index| digest.0[index]))
    }
}
