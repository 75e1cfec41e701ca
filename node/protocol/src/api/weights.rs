//! Weight vectors, and the reasons for them.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use utoipa::ToSchema;

use super::paging::Paged;
use crate::consensus::ConsensusReading;
use crate::pay::{Factors, Note, Ranking};
use crate::weight_journal::WeightStatus;

#[derive(Serialize, ToSchema)]
pub struct WeightsView {
    pub computed_at_block: u64,
    #[doc = "This and `burn_uid` are null, and `breakdown` is empty, for a vector from a release \
             that did not record them."]
    pub version_key: Option<u64>,
    pub burn_uid: Option<u16>,
    /// By uid. They add up to 1.
    pub weights: Vec<f64>,
    pub breakdown: Vec<PartView>,
    #[serde(flatten)]
    pub ranking: Ranking,
    /// The consensus and the other validators' weights. It is null until the node has read them.
    pub chain: Option<ConsensusReading>,
    #[serde(flatten)]
    pub record: RecordView,
}

#[derive(Serialize, ToSchema)]
pub struct PartView {
    pub campaign_id: String,
    pub submission_id: Option<String>,
    pub hotkey: Option<String>,
    pub uid: Option<u16>,
    pub blocks_held: Option<u64>,
    pub credit: Option<f64>,
    pub weight: f64,
    pub note: Option<Note>,
    /// Null where there is a `note`, and for a vector from a release that did not record them.
    pub factors: Option<Factors>,
}

#[derive(Serialize, ToSchema)]
pub struct RecordView {
    pub number: u64,
    pub mechanism: u8,
    pub epoch: u64,
    #[doc = "`journalled`, `submitted`, `included`, `set` or `failed`. Only `set` has been read \
             back from the chain."]
    #[schema(value_type = String)]
    pub status: VectorStatus,
    pub included_at_block: Option<u64>,
    pub set_at_block: Option<u64>,
    /// As they were signed.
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
    pub computed_at_block: u64,
    #[serde(flatten)]
    pub record: RecordView,
}
