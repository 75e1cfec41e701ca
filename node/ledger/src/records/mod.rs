//! The stored records that are the ledger's own. The contest's are in `scrutineer_protocol`.

mod costs;
mod credit_point;
mod lists;
mod news;
mod round_brief;
mod start_summary;
mod tallies;

pub use costs::Costs;
pub use credit_point::CreditPoint;
pub use lists::List;
pub(crate) use lists::Shown;
pub use news::News;
pub(crate) use news::{Change, RoundChange, SubmissionChange, WeightsChange};
pub(crate) use round_brief::RoundContext;
pub use round_brief::{Defence, EntryBrief, EntryStatus, RoundBrief};
use scrutineer_config::{BlockNumber, CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::evidence::{AuditRecord, Vector};
use serde::{Deserialize, Serialize};
pub use start_summary::{PERCENTILES, StartSummary, StartTiming};
pub(crate) use start_summary::{first_request_times, time_spent};
pub use tallies::{Histogram, STAGE_BUCKETS_S, Tallies};

/// Something that the evidence must tell. It is queued in the very write that makes it so.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// With how many of its events outside rounds had happened.
    Submission(SubmissionId, usize),
    /// This commitment to an ended campaign has bound its payment.
    Binding(SubmissionId),
    /// The round with this ordinal has ended.
    Round(CampaignId, u64),
    /// The alignment with this number has been made.
    Alignment(CampaignId, u64),
    Vector(Vector),
    /// The vector with this number was read back from the chain at this block.
    ReadBack(u64, BlockNumber),
    Audit(Box<AuditRecord>),
}

/// What the node has seen of its netuid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubnetRecord {
    /// That of the subnet which the ledger is of. It never changes.
    pub registered_at: BlockNumber,
    pub checked_at: BlockNumber,
    /// The netuid was then another subnet's, or nobody's.
    pub is_replaced: bool,
    /// The hotkey in `campaigns_from`, if it has been seen to be the owner's.
    pub owning_publisher: Option<Hotkey>,
}
