//! Panels, their seats and their verdicts. All of it is from the chain.

use scrutineer_config::{BlockNumber, CampaignId, Hotkey};
use serde::Serialize;
use utoipa::ToSchema;

use crate::panel::{
    Ballot, Finding, Panel, PanelWinner, PricedWinner, Ruling, SeatFinding, Stage, Verdict,
};

/// The validators that judge a campaign together.
#[derive(Serialize, ToSchema)]
pub struct PanelView {
    pub campaign_id: String,
    /// It is false while the manifest lists no panel, so that the campaign has a lone seat.
    pub is_listed: bool,
    /// When the panel took over the winners from before it. It is null until then.
    pub founded_at_block: Option<u64>,
    /// It is true while too few seats are alive for any verdict.
    pub is_stalled: bool,
    /// How many seats may lie without deciding a verdict.
    pub liars: u8,
    /// How many seats must agree on a verdict.
    pub needed: usize,
    /// How many blocks the panel waits for a seat.
    pub patience_blocks: u64,
    pub seats: Vec<SeatView>,
    /// The campaign's winners, in the order in which they won.
    pub winners: Vec<WinnerView>,
}

impl PanelView {
    pub fn of(campaign: CampaignId, panel: &Panel, block: BlockNumber) -> Self {
        let seating = &panel.seating;
        let seats = seating.seats.iter();
        Self {
            campaign_id: campaign.to_string(),
            is_listed: seating.listed_from.is_some(),
            founded_at_block: panel.founding.map(|founding| founding.block.0),
            is_stalled: panel.is_stalled(block),
            liars: seating.liars,
            needed: seating.quorum().needed(),
            patience_blocks: seating.patience_blocks,
            seats: seats.map(|it| SeatView::of(panel, *it, block)).collect(),
            winners: panel.winners.iter().map(WinnerView::of).collect(),
        }
    }
}

/// One validator's service on a panel.
#[derive(Serialize, ToSchema)]
pub struct SeatView {
    /// The hotkey by which the manifest lists it.
    pub hotkey: String,
    /// It is true if the seat has reported within the panel's patience.
    pub is_alive: bool,
    /// The block of its newest report, if it has made one.
    pub last_report_block: Option<u64>,
    /// How many verdicts were given while it sat.
    pub verdicts: u64,
    /// For how many of those it showed no finding in time.
    pub late: u64,
    /// How many of those went against its finding.
    pub outvoted: u64,
}

impl SeatView {
    pub fn of(panel: &Panel, seat: Hotkey, block: BlockNumber) -> Self {
        let record = panel.record_of(seat);
        Self {
            hotkey: seat.to_string(),
            is_alive: panel.is_alive(seat, block),
            last_report_block: record.heard_at.map(|block| block.0),
            verdicts: record.verdicts,
            late: record.late,
            outvoted: record.outvoted,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct WinnerView {
    pub submission_id: String,
    /// The hotkey that committed the patch.
    pub hotkey: String,
    pub patch_hash: String,
    /// The panel's credit for it, which is the one that is paid.
    pub credit: f64,
    /// Each seat's own credit for it.
    pub prices: Vec<SeatPrice>,
}

impl WinnerView {
    fn of(winner: &PanelWinner) -> Self {
        Self {
            submission_id: winner.submission.to_string(),
            hotkey: winner.entry.hotkey.to_string(),
            patch_hash: winner.entry.patch_hash.to_string(),
            credit: winner.priced().credit().value(),
            prices: SeatPrice::all_of(winner),
        }
    }
}

/// The credit that one seat has last reported for a winner.
#[derive(Serialize, ToSchema)]
pub struct SeatPrice {
    /// The seat's hotkey.
    pub seat: String,
    pub credit: f64,
}

impl SeatPrice {
    pub fn all_of(winner: &PanelWinner) -> Vec<Self> {
        let mut prices = Vec::new();
        for (seat, price) in &winner.prices {
            let priced = PricedWinner {
                price: *price,
                ..winner.priced()
            };
            prices.push(Self {
                seat: seat.to_string(),
                credit: priced.credit().value(),
            });
        }
        prices
    }
}

/// How far the panel has got with one submission.
#[derive(Serialize, ToSchema)]
pub struct PanelProgress {
    /// It is false where this validator is the lone seat, whose own verdict will be the panel's.
    pub decides: bool,
    /// How many seats the panel has.
    pub seats: usize,
    /// It is null until a seat has sealed a finding, and again once there is a verdict.
    pub ballot: Option<BallotView>,
    /// It is null until the panel has decided, and for a submission from before the panel.
    pub verdict: Option<VerdictView>,
}

/// The seats' sealed findings on a submission that has no verdict yet.
#[derive(Serialize, ToSchema)]
pub struct BallotView {
    /// It is `gathering` until enough seats have sealed a finding, and `sealing` while the rest
    /// still may. It is `showing` while they show their findings, and `counting` while it waits for
    /// an earlier ballot or a late finding.
    #[schema(value_type = String)]
    pub stage: Stage,
    /// When that stage began.
    pub since_block: u64,
    /// The hotkeys of the seats that have a finding in it.
    pub sealed_by: Vec<String>,
}

impl BallotView {
    pub fn of(ballot: &Ballot) -> Self {
        Self {
            stage: ballot.stage,
            since_block: ballot.since.0,
            sealed_by: ballot.votes.keys().map(Hotkey::to_string).collect(),
        }
    }
}

/// A panel's decision on one submission.
#[derive(Serialize, ToSchema)]
pub struct VerdictView {
    pub submission_id: String,
    pub ruling: Ruling,
    /// The block in which it was reached.
    pub block: u64,
    /// What each seat found, in the panel's order.
    pub findings: Vec<FindingView>,
}

impl VerdictView {
    pub fn of(verdict: &Verdict) -> Self {
        let seats = verdict.seats.iter();
        Self {
            submission_id: verdict.submission.to_string(),
            ruling: verdict.ruling,
            block: verdict.block.0,
            findings: seats
                .map(|found| FindingView::of(found, verdict.ruling))
                .collect(),
        }
    }
}

/// What one seat made of one submission.
#[derive(Serialize, ToSchema)]
pub struct FindingView {
    /// The seat's hotkey.
    pub seat: String,
    /// It is `faster`, `no_gain`, `disqualified`, `rejected` or `unable`, or null if the seat
    /// showed none.
    pub finding: Option<&'static str>,
    /// The score that the seat measured, if it has one.
    pub score: Option<f64>,
    /// The seat's code for a failure, which may be one that this release does not know.
    pub reason: Option<String>,
    /// It is true if the seat showed no finding in time.
    pub is_late: bool,
    /// It is true if the verdict went against this finding.
    pub is_outvoted: bool,
}

impl FindingView {
    pub fn of(found: &SeatFinding, ruling: Ruling) -> Self {
        let finding = found.finding.as_ref();
        Self {
            seat: found.seat.to_string(),
            finding: finding.map(name_of),
            score: finding.and_then(Finding::score),
            reason: finding.and_then(Finding::reason).map(str::to_owned),
            is_late: found.is_late,
            is_outvoted: found.is_outvoted(ruling),
        }
    }
}

fn name_of(finding: &Finding) -> &'static str {
    match finding {
        Finding::Faster { .. } => "faster",
        Finding::NoGain { .. } => "no_gain",
        Finding::Disqualified { .. } => "disqualified",
        Finding::Rejected { .. } => "rejected",
        Finding::Unable => "unable",
    }
}

#[derive(Serialize, ToSchema)]
pub struct SeatDetail {
    pub hotkey: String,
    /// The campaigns in which it has a seat.
    pub campaigns: Vec<SeatInCampaign>,
}

#[derive(Serialize, ToSchema)]
pub struct SeatInCampaign {
    pub campaign_id: String,
    #[serde(flatten)]
    pub seat: SeatView,
    /// Its findings in the verdicts on the newest submissions, newest first.
    pub findings: Vec<RecentFinding>,
}

#[derive(Serialize, ToSchema)]
pub struct RecentFinding {
    pub submission_id: String,
    /// The panel's verdict.
    pub ruling: Ruling,
    /// The block of that verdict.
    pub block: u64,
    #[serde(flatten)]
    pub found: FindingView,
}
