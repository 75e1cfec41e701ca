//! What anyone may know of a submission. Its URL and its patch are no part of that.

use scrutineer_config::Campaign;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::paging::Paged;
use super::panels::PanelProgress;
use super::races::{CreditView, RaceSummary, RaceWithBounds};
use super::rounds::EntryState;
use crate::panel::Ruling;

#[derive(Serialize, ToSchema)]
pub struct SubmissionRow {
    pub id: String,
    pub campaign_id: String,
    /// Null where the commitment could not be read.
    pub patch_hash: Option<String>,
    pub hotkey: String,
    pub baseline_commit: Option<String>,
    pub commit_block: u64,
    /// When the node read the commitment.
    pub committed_at: String,
    pub engine_image_ref: Option<String>,
    pub latest_state: String,
    pub round: Option<RoundMark>,
    #[schema(value_type = Value)]
    pub patch_visibility: PatchVisibility,
    pub score: Option<f64>,
    pub reason: Option<&'static str>,
    pub message: Option<&'static str>,
    #[doc = "Empty where it could quote a private patch, unless the submission's hotkey has \
             signed the request."]
    pub detail: Option<String>,
    pub next_step: Option<&'static str>,
    /// What the log says went wrong. It is as private as `detail`.
    pub cause: Option<Value>,
    pub patch_fingerprint: Option<String>,
    pub similar_to: Option<Value>,
    /// The panel's verdict, once there is one.
    pub ruling: Option<Ruling>,
}

/// Its newest round, unless it has been sent back from that.
#[derive(Clone, Serialize, ToSchema)]
pub struct RoundMark {
    pub round_id: String,
    pub ordinal: u64,
    #[schema(value_type = String)]
    pub status: EntryState,
    pub score: Option<f64>,
    pub disqualify_reason: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum PatchVisibility {
    Private,
    PublicAfterReveal { reveal_delay_s: u32 },
}

impl PatchVisibility {
    pub fn of(campaign: &Campaign) -> Self {
        match campaign.intake.reveal_after_s {
            Some(reveal_delay_s) => Self::PublicAfterReveal { reveal_delay_s },
            None => Self::Private,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct SubmissionView {
    pub submission: SubmissionRow,
    pub latest_state: String,
    /// One, for its way through the gates and the build.
    pub jobs: Vec<JobView>,
    pub events: Vec<EventView>,
    pub round: Option<RoundMark>,
    /// It has the panel's verdict. On a lone seat: it has that seat's, and its round is over.
    pub is_final: bool,
    pub leads: bool,
    /// Its newest race, once that is decided.
    #[schema(value_type = Option<Value>)]
    pub confirmation: Option<RaceSummary>,
    pub queue: Option<Place>,
    /// Its newest race, open or decided, with its `evidence` and `bounds`.
    #[schema(value_type = Option<Value>)]
    pub race: Option<RaceWithBounds>,
    /// Null unless it has won: `value`, `interval`, `status`, `pairs` and `history`.
    #[schema(value_type = Option<Value>)]
    pub credit: Option<CreditView>,
    /// Its equal share of each round that it was a challenger in. Null if that was not recorded.
    pub gpu_hours: Option<f64>,
    /// Null if intake refused it.
    pub panel: Option<PanelProgress>,
}

#[derive(Serialize, ToSchema)]
pub struct JobView {
    #[schema(value_type = String)]
    pub status: JobStatus,
    pub last_error: Option<&'static str>,
    pub phase: Option<String>,
    pub phase_started_at: Option<String>,
    pub heartbeat_at: Option<String>,
    pub progress: Option<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Pending,
    Running,
    Done,
    Failed,
}

#[derive(Serialize, ToSchema)]
pub struct EventView {
    pub state: String,
    pub evidence_ref: Option<String>,
    pub detail: Value,
    pub created_at: String,
    pub unix_ms: u64,
}

// A place in a campaign's queue.
#[derive(Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Place {
    /// Among those that wait for a round, from 1; 0 in a round.
    pub position: u64,
    /// Null until a round has been timed or a start calibrated.
    pub expected_wait_s: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct Submissions {
    pub campaign_id: Option<String>,
    #[serde(flatten)]
    pub paged: Paged,
    pub submissions: Vec<SubmissionRow>,
}

#[derive(Serialize, ToSchema)]
pub struct Brief {
    pub id: String,
    pub hotkey: String,
    pub campaign_id: String,
}

#[derive(Serialize, ToSchema)]
pub struct InBlock {
    /// It tells a block with no submission from one that the node has yet to read.
    pub next_block: u64,
    pub submissions: Vec<Brief>,
}

#[derive(Serialize, ToSchema)]
pub struct UnusedPayments {
    /// The first block that the node has not read. A commitment from there on may cite one.
    pub next_block: u64,
    pub payments: Vec<UnusedPayment>,
    /// Each is bound to a patch over which the panel has split, and is good for that patch again.
    /// One that is older than `intake.max_payment_age_blocks` is not listed, though it may be cited
    /// for its patch three more times.
    pub split_payments: Vec<UnusedPayment>,
}

#[derive(Serialize, ToSchema)]
pub struct UnusedPayment {
    pub payment_block: u64,
    pub payment_tx: u32,
    /// The index of the transfer's event in its block.
    pub event: u32,
    pub payer: String,
    pub recipient: String,
    pub amount_tao: String,
}

// Of a patch's fingerprint.
#[derive(Serialize, ToSchema)]
pub struct Owner {
    pub owner: Option<Brief>,
}
