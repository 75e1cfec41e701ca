//! The alarms that a node can raise.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// Something that costs the validator or its miners money for as long as it lasts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarm {
    pub kind: AlarmKind,
    pub detail: String,
    pub since_unix_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlarmKind {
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
    CannotReport,
    PanelStalled,
    WeightsDiverge,
}

impl AlarmKind {
    pub const ALL: [Self; 22] = [
        Self::ChainUnreadable,
        Self::WeightsNotSet,
        Self::ForeignWeights,
        Self::CampaignList,
        Self::CannotFetch,
        Self::CannotBuild,
        Self::CannotEvaluate,
        Self::CannotAttest,
        Self::CannotMirror,
        Self::CannotAudit,
        Self::EvidenceRefused,
        Self::EvaluatorsDisagree,
        Self::VerdictDisputed,
        Self::CannotWrite,
        Self::WorkerFailing,
        Self::SubmissionWaits,
        Self::CampaignRefused,
        Self::SubnetChanged,
        Self::BurnIsPaid,
        Self::CannotReport,
        Self::PanelStalled,
        Self::WeightsDiverge,
    ];
}

/// Its name as in JSON, such as `chain_unreadable`.
impl Display for AlarmKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
