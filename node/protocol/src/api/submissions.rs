//! What anyone may know of a submission. Its URL and its patch are no part of that.

use scrutineer_config::Campaign;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::paging::Paged;
use super::panels::PanelProgress;
use super::races::{CreditView, RaceSummary, RaceWithBounds};
use super::rounds::EntryState;
use super::stacking::{Holdup, StackingView};
use crate::panel::Ruling;
use crate::words;

/// One patch, entered in one campaign.
#[derive(Serialize, ToSchema)]
pub struct SubmissionRow {
    /// The block of its commitment and that event's index, such as `9000123-4`.
    pub id: String,
    pub campaign_id: String,
    /// It is null where the commitment could not be read.
    pub patch_hash: Option<String>,
    /// The miner's.
    pub hotkey: String,
    /// The commit that its commitment names as the baseline. Where gains stack, it may be the name
    /// of a tree that has led.
    pub baseline_commit: Option<String>,
    /// The block of its commitment.
    pub commit_block: u64,
    /// When the node read the commitment.
    pub committed_at: String,
    /// The digest of its image, once that is built. Where gains stack, it is that of its first tree.
    pub engine_image_ref: Option<String>,
    /// The `state` of its newest event.
    pub latest_state: String,
    /// Its newest round. It is null if it has had none, or was sent back from it.
    pub round: Option<RoundMark>,
    /// Its `mode` is `private`, or `public_after_reveal` with the delay in `reveal_delay_s`.
    /// Where gains stack it also has `winners_are_public`, which is true: whatever the mode, a patch
    /// is public once the panel has crowned it.
    #[schema(value_type = Value)]
    pub patch_visibility: PatchVisibility,
    /// The share of the baseline's time that it saved. Where this validator has no finding of its
    /// own, it is the median of the seats' scores.
    pub score: Option<f64>,
    /// The code of its failure. Where this validator has no finding of its own, it is given if the
    /// seats behind the verdict agree on it.
    pub reason: Option<&'static str>,
    /// What that code means, in a sentence.
    pub message: Option<&'static str>,
    /// The particulars of the failure. It is empty where it could quote a private patch, unless the
    /// submission's hotkey has signed the request.
    pub detail: Option<String>,
    /// What the miner should do about the failure.
    pub next_step: Option<&'static str>,
    /// What its log says went wrong, with the fields of `scrutineer diagnose --json`. It is as
    /// private as `detail`.
    pub cause: Option<Value>,
    /// A hash of the code that the patch makes, apart from comments and spacing. It is null until
    /// the patch has passed the gates.
    pub patch_fingerprint: Option<String>,
    /// The earlier `submission` that is most like it, with their `similarity` from 0.3 to 1. It is
    /// null if none is that similar.
    pub similar_to: Option<Value>,
    /// The panel's verdict, once there is one.
    pub ruling: Option<Ruling>,
}

/// A submission's part in its newest round, as a challenger, as the leader or in a retiming.
#[derive(Clone, Serialize, ToSchema)]
pub struct RoundMark {
    pub round_id: String,
    /// The round's number in its campaign.
    pub ordinal: u64,
    /// It is `running`, `scored` or `disqualified`.
    #[schema(value_type = String)]
    pub status: EntryState,
    pub score: Option<f64>,
    /// The code of the failure that put it out.
    pub disqualify_reason: Option<&'static str>,
}

#[derive(Serialize)]
pub struct PatchVisibility {
    #[serde(flatten)]
    mode: VisibilityMode,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    winners_are_public: bool,
}

#[derive(Serialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
enum VisibilityMode {
    Private,
    PublicAfterReveal { reveal_delay_s: u32 },
}

impl PatchVisibility {
    pub fn of(campaign: &Campaign) -> Self {
        let mode = match campaign.intake.reveal_after_s {
            Some(reveal_delay_s) => VisibilityMode::PublicAfterReveal { reveal_delay_s },
            None => VisibilityMode::Private,
        };
        Self {
            mode,
            winners_are_public: campaign.emission.stacks,
        }
    }
}

/// All that a reader may know of one submission.
#[derive(Serialize, ToSchema)]
pub struct SubmissionView {
    pub submission: SubmissionRow,
    /// The `state` of its newest event.
    pub latest_state: String,
    /// It has one job, for its way through the gates and the build.
    pub jobs: Vec<JobView>,
    /// What has happened to it so far, oldest first.
    pub events: Vec<EventView>,
    /// Its newest round. It is null if it has had none, or was sent back from it.
    pub round: Option<RoundMark>,
    /// It is true once the panel has given its verdict. On a lone seat, it is true once that seat
    /// has, and the round is over.
    pub is_final: bool,
    /// It is true if it is the leader, and is not banned.
    pub leads: bool,
    /// Its newest race once that is decided, without `evidence` and `bounds`. It is null until
    /// then.
    #[schema(value_type = Option<Value>)]
    pub confirmation: Option<RaceSummary>,
    /// Its place in the queue. It is null once this node has judged it, on a follower, and in an
    /// archived campaign.
    pub queue: Option<Place>,
    /// Its newest race, or null. It has the fields of one of a round's `races`, and that round's
    /// `bounds`.
    #[schema(value_type = Option<Value>)]
    pub race: Option<RaceWithBounds>,
    /// What it is paid for. It is null unless it has won.
    ///
    /// `value` is ln(the best time before it / its time), or 0 while it is not paid. `prices` has
    /// the `credit` that each `seat` gives it, and is empty on a lone seat.
    ///
    /// The other fields are this validator's own. `own_value` is the credit by its rounds, or null.
    /// `interval` is the 95% interval of the gain, and `pairs` says how many pairs of starts the
    /// winner has had with the baseline. `history` has `ordinal`, `value`, `interval` and `pairs`
    /// after each round that moved the credit, oldest first. Of more than 200, it keeps the first
    /// and the newest 100.
    ///
    /// `status` is `settling` until the credit is precise, and then `settled`. It is `failed` for a
    /// winner that keeps failing. It is `stated` for a credit from release 819258e, until later
    /// rounds have given it 20 pairs. A validator that has not timed the winner gives `stated` too,
    /// with 0 pairs and an interval of no width.
    #[schema(value_type = Option<Value>)]
    pub credit: Option<CreditView>,
    /// Its equal share of each round that it was a challenger in. It is null if that was not
    /// recorded.
    pub gpu_hours: Option<f64>,
    /// How far the panel has got with it. It is null for a commitment that was refused as it was
    /// read.
    pub panel: Option<PanelProgress>,
    /// The trees that it has raced on, and what has become of it as a winner. It is null where gains
    /// do not stack.
    pub stacking: Option<StackingView>,
}

/// A submission's way through the gates and the build.
#[derive(Serialize, ToSchema)]
pub struct JobView {
    /// It is `pending`, `running`, `done` or `failed`.
    #[schema(value_type = String)]
    pub status: JobStatus,
    /// The code of its failure, if it has one.
    pub last_error: Option<&'static str>,
    /// The submission's state while the job runs, or else null.
    pub phase: Option<String>,
    /// When that state began.
    pub phase_started_at: Option<String>,
    /// When the node last read a block, while the job runs.
    pub heartbeat_at: Option<String>,
    /// It is always null.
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

/// One step in a submission's life, on this validator.
#[derive(Serialize, ToSchema)]
pub struct EventView {
    /// The twelve stages are `committed`, `picked_up`, `fetched`, `verified` (it has the committed
    /// hash), `applied`, `surface_ok` (it passed the gates), `building`, `image_pushed`, `built`,
    /// `bench_queued`, `round_assigned` and `scored`.
    ///
    /// The failures are `rejected` (it never ran), `disqualified` (it ran and failed) and
    /// `infra_failed` (it is queued again). A score is published before its race is over, so either
    /// of the last two can follow it. `decided` says that the panel gave its verdict before this
    /// validator had judged the patch.
    ///
    /// Where gains stack, `infra_failed` with the reason `merge_failed`, `needs_rebase` or
    /// `leader_failing` is no fault of the host. The round has sent the patch back because of a tree.
    pub state: String,
    /// It is always null.
    pub evidence_ref: Option<String>,
    /// Its fields depend on the state. `committed` has `hotkey`, `commit_block`, `payment_block`,
    /// `payment_tx` and `patch_fingerprint`. `picked_up` has `job_id`. `fetched` has `size` and
    /// `patch_hash`. `verified` has `identity` and `patch_hash`. `applied` has `ok`, and
    /// `surface_ok` has `files`.
    ///
    /// `image_pushed` has `image_ref`, `image_digest` and `registry`. `built` has `build_log`,
    /// `image_ref` and `image_tag`. `round_assigned` has `ordinal` and `round_id`, and `scored` has
    /// those with `score` and `interval`. A failure has `reason` and `detail`.
    pub detail: Value,
    /// When it happened.
    pub created_at: String,
    /// The same time, in Unix milliseconds.
    pub unix_ms: u64,
}

/// A place in a campaign's queue.
#[derive(Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Place {
    /// It counts from 1 among the campaign's submissions that wait for a round, built or not. It is
    /// 0 in a round, and for one that is parked.
    pub position: u64,
    /// The seconds until a score. The validator plays its schedule forward, with the times of its
    /// last five races and ten builds. That counts builds, retimings, its slots, its other
    /// campaigns and the turns that coldkeys take. A close race or later commitments can make the
    /// real wait longer. One of several seats shows no score before its race is over, and so gives
    /// the time until then. It is null until a start has been timed or calibrated, after three void
    /// races in a row, and while `holdup` is `parked` or `leaders_tree`.
    pub expected_wait_s: Option<u64>,
    /// What it waits for besides its turn, where gains stack, or else null.
    ///
    /// `parked` says that it cannot race on this validator's newest tree, and is rejected if the
    /// panel confirms that tree. `leaders_tree` says that no race opens while the leader's tree is in
    /// question. `verdict` says that a sealed finding may yet change that tree.
    #[schema(value_type = Option<String>)]
    pub holdup: Option<Holdup>,
}

impl Place {
    pub fn in_words(&self) -> String {
        let position = self.position;
        let wait = words::wait(position, self.expected_wait_s);
        match self.holdup {
            None => wait,
            Some(Holdup::Parked) => Holdup::Parked.sentence().to_owned(),
            Some(holdup @ Holdup::LeadersTree) => {
                format!(
                    "It is number {position} in the queue. {}",
                    holdup.sentence()
                )
            }
            Some(holdup @ Holdup::Verdict) => format!("{wait} {}", holdup.sentence()),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Submissions {
    /// It is null for a list that spans campaigns.
    pub campaign_id: Option<String>,
    #[serde(flatten)]
    pub paged: Paged,
    pub submissions: Vec<SubmissionRow>,
}

/// What names a submission.
#[derive(Serialize, ToSchema)]
pub struct Brief {
    pub id: String,
    pub hotkey: String,
    pub campaign_id: String,
}

#[derive(Serialize, ToSchema)]
pub struct InBlock {
    /// The first block that the node has not read. It tells a block with no submission from one
    /// that is still to be read.
    pub next_block: u64,
    pub submissions: Vec<Brief>,
}

#[derive(Serialize, ToSchema)]
pub struct UnusedPayments {
    /// The first block that the node has not read. A commitment from there on may cite one.
    pub next_block: u64,
    /// The transfers that no patch is bound to.
    pub payments: Vec<UnusedPayment>,
    /// The transfers that are good for their patch again, since the panel has split over it, or
    /// its commitment named an unknown tree. One that is older than
    /// `intake.max_payment_age_blocks` is not listed, though it may be cited for its patch three
    /// more times.
    pub split_payments: Vec<UnusedPayment>,
    /// The payments that are good for one more patch, since the panel has rejected their first as
    /// `needs_rebase`. They are listed however old they are, until the campaign ends.
    pub kept_payments: Vec<KeptPayment>,
}

/// A submission that needs a rebase, and the payment that its miner may cite for one more patch.
#[derive(Serialize, ToSchema)]
pub struct KeptPayment {
    /// The submission that was rejected.
    pub submission_id: String,
    /// The key that its miner has now, after any hotkey swaps. Only this key may cite the payment.
    pub hotkey: String,
    /// The hash of the rejected patch. The next may have the same one, or any other.
    pub patch_hash: Option<String>,
    /// The fingerprint of the rejected patch. It is null if this validator has not inspected it.
    pub patch_fingerprint: Option<String>,
    /// The block of the verdict. A commitment in any later block may cite the payment.
    pub verdict_block: u64,
    /// The transfer's block. It is null if no fee was due. The miner may then commit the same
    /// code again, and it is no duplicate.
    pub payment_block: Option<u64>,
    /// The index of the transfer's transaction in that block. It is null if no fee was due.
    pub payment_tx: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct UnusedPayment {
    /// The transfer's block, as `scrutineer submit --payment-block` takes it.
    pub payment_block: u64,
    /// The index of its transaction in that block, as `--payment-tx` takes it.
    pub payment_tx: u32,
    /// The index of the transfer's event in its block.
    pub event: u32,
    pub payer: String,
    pub recipient: String,
    pub amount_tao: String,
}

/// Who owns a patch's fingerprint.
#[derive(Serialize, ToSchema)]
pub struct Owner {
    /// It is null if no submission has that fingerprint.
    pub owner: Option<Brief>,
}
