//! Panels, their seats and their verdicts. All of it is from the chain.

use scrutineer_config::{BlockNumber, CampaignId, Hotkey};
use serde::Serialize;
use utoipa::ToSchema;

use crate::panel::{
    Ballot, Finding, Panel, PanelWinner, PricedWinner, Ruling, SeatFinding, Stage, Verdict,
};

#[derive(Serialize, ToSchema)]
pub struct PanelView {
    pub campaign_id: String,
    /// False while the manifest lists none, so that the campaign has a lone seat.
    pub is_listed: bool,
    /// Null until the winners from before the panel have been carried over.
    pub founded_at_block: Option<u64>,
    /// Too few seats are alive for any verdict.
    pub is_stalled: bool,
    pub liars: u8,
    /// How many seats a verdict needs.
    pub needed: usize,
    pub patience_blocks: u64,
    pub seats: Vec<SeatView>,
    /// In the order in which they won.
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

#[derive(Serialize, ToSchema)]
pub struct SeatView {
    /// The one by which it is listed.
    pub hotkey: String,
    pub is_alive: bool,
    pub last_report_block: Option<u64>,
    /// Those that were given while it sat.
    pub verdicts: u64,
    /// Of those, the ones for which it showed no finding in time.
    pub late: u64,
    /// Of those, the ones that went against its finding.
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
    /// The one that committed.
    pub hotkey: String,
    pub patch_hash: String,
    /// The panel's, which is paid.
    pub credit: f64,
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
    /// False where this validator is the lone seat, whose own verdict will be the panel's.
    pub decides: bool,
    pub seats: usize,
    /// Null until a seat has sealed a finding, and once there is a verdict.
    pub ballot: Option<BallotView>,
    pub verdict: Option<VerdictView>,
}

#[derive(Serialize, ToSchema)]
pub struct BallotView {
    /// `gathering`, `sealing`, `showing` or `counting`.
    #[schema(value_type = String)]
    pub stage: Stage,
    pub since_block: u64,
    /// The seats that have a finding in it.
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

#[derive(Serialize, ToSchema)]
pub struct VerdictView {
    pub submission_id: String,
    pub ruling: Ruling,
    pub block: u64,
    /// One for each seat, in the panel's order.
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

#[derive(Serialize, ToSchema)]
pub struct FindingView {
    pub seat: String,
    /// `faster`, `no_gain`, `disqualified`, `rejected` or `unable`. Null if it showed none.
    pub finding: Option<&'static str>,
    pub score: Option<f64>,
    /// The seat's own code, which this release may not know.
    pub reason: Option<String>,
    pub is_late: bool,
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
    /// Those in which it has a seat.
    pub campaigns: Vec<SeatInCampaign>,
}

#[derive(Serialize, ToSchema)]
pub struct SeatInCampaign {
    pub campaign_id: String,
    #[serde(flatten)]
    pub seat: SeatView,
    /// In the verdicts on the newest submissions, newest first.
    pub findings: Vec<RecentFinding>,
}

#[derive(Serialize, ToSchema)]
pub struct RecentFinding {
    pub submission_id: String,
    pub ruling: Ruling,
    pub block: u64,
    #[serde(flatten)]
    pub found: FindingView,
}
