//! Weight vectors, and the reasons for them.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use utoipa::ToSchema;

use super::paging::Paged;
use crate::consensus::ConsensusReading;
use crate::pay::{Factors, Note, Ranking};
use crate::weight_journal::WeightStatus;

/// A vector of weights, and the reasons for it.
#[derive(Serialize, ToSchema)]
pub struct WeightsView {
    /// The block at which the node made it.
    pub computed_at_block: u64,
    /// The version key that was sent with it. This and `burn_uid` are null, and `breakdown` is
    /// empty, for a vector from a release that did not record them.
    pub version_key: Option<u64>,
    /// The uid that takes what no miner has earned.
    pub burn_uid: Option<u16>,
    /// Each uid's share, with the uid as the index. They add up to 1.
    pub weights: Vec<f64>,
    /// A row for each winner's claim to pay.
    pub breakdown: Vec<PartView>,
    #[serde(flatten)]
    pub ranking: Ranking,
    /// The consensus and the other validators' weights. It is null until the node has read them.
    pub chain: Option<ConsensusReading>,
    #[serde(flatten)]
    pub record: RecordView,
}

/// One winner's claim to pay, or a campaign that has no winner.
#[derive(Serialize, ToSchema)]
pub struct PartView {
    pub campaign_id: String,
    pub submission_id: Option<String>,
    pub hotkey: Option<String>,
    /// It is null if the hotkey is not registered.
    pub uid: Option<u16>,
    /// How many blocks before the epoch its patch was committed.
    pub blocks_held: Option<u64>,
    /// ln(the best time before it / its time). It is null under the `leader` rule.
    pub credit: Option<f64>,
    /// Its share of the whole emission. That is its `credit` times the `rate`, `decay`,
    /// `cap_factor` and `scale` of its `factors`.
    pub weight: f64,
    /// Why it is not paid, or null if it is.
    pub note: Option<Note>,
    /// It is null where there is a `note`, and for a vector from a release that did not record
    /// them.
    pub factors: Option<Factors>,
}

/// A vector of weights, and how far it has got on its way to the chain.
#[derive(Serialize, ToSchema)]
pub struct RecordView {
    /// Its number in this node's history of vectors.
    pub number: u64,
    pub mechanism: u8,
    pub epoch: u64,
    /// It is `journalled` before it is signed, `submitted` once an endpoint has it, and `included`
    /// once it is in a finalized block. It ends as `set` when the node has read it back from the
    /// chain, or as `failed`.
    #[schema(value_type = String)]
    pub status: VectorStatus,
    /// The block that included it, if one has.
    pub included_at_block: Option<u64>,
    /// The block at which it was read back, if it was.
    pub set_at_block: Option<u64>,
    /// The weights as they were signed.
    pub values: Vec<ValueView>,
}

/// A [`WeightStatus`] without its particulars.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum VectorStatus {
    Journalled,
    Submitted,
    Included,
    Set,
    Failed,
}

impl From<&WeightStatus> for VectorStatus {
    fn from(status: &WeightStatus) -> Self {
        match status {
            WeightStatus::Journalled => Self::Journalled,
            WeightStatus::Submitted => Self::Submitted,
            WeightStatus::Included { .. } => Self::Included,
            WeightStatus::Set { .. } => Self::Set,
            WeightStatus::Failed { .. } => Self::Failed,
        }
    }
}

impl Display for VectorStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize, ToSchema)]
pub struct ValueView {
    pub uid: u16,
    pub hotkey: String,
    /// Its weight on chain, from 0 to 65535.
    pub value: u16,
}

#[derive(Serialize, ToSchema)]
pub struct History {
    #[serde(flatten)]
    pub paged: Paged,
    pub history: Vec<HistoryRow>,
}

#[derive(Serialize, ToSchema)]
pub struct HistoryRow {
    /// The block at which the node made it.
    pub computed_at_block: u64,
    #[serde(flatten)]
    pub record: RecordView,
}
