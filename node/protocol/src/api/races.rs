//! Races for the lead, and the credits of those that won.

use scrutineer_config::SubmissionId;
use scrutineer_weights::{Bounds, Contender, CreditStatus, Decision, Race};
use serde::Serialize;

use super::panels::SeatPrice;

/// What a race has come to. Once it is decided, the API calls it a confirmation.
#[derive(Serialize)]
pub struct RaceSummary {
    pub against: Contender,
    pub challenger: SubmissionId,
    pub decision: Decision,
    pub gain: f64,
    pub pairs: usize,
}

impl RaceSummary {
    /// `None` while the race is open.
    pub fn if_decided(race: &Race) -> Option<Self> {
        (race.decision != Decision::Open).then(|| Self::of(race))
    }

    fn of(race: &Race) -> Self {
        Self {
            against: race.against,
            challenger: race.challenger,
            decision: race.decision,
            gain: race.gain,
            pairs: race.pairs,
        }
    }
}

#[derive(Serialize)]
pub struct RaceView {
    #[serde(flatten)]
    pub summary: RaceSummary,
    /// After each pair. A screen has none.
    pub evidence: Vec<f64>,
}

impl RaceView {
    pub fn of(race: &Race) -> Self {
        Self {
            summary: RaceSummary::of(race),
            evidence: race.evidence.clone(),
        }
    }
}

/// A race apart from its round.
#[derive(Serialize)]
pub struct RaceWithBounds {
    #[serde(flatten)]
    pub race: RaceView,
    /// `None` for a screen.
    pub bounds: Option<Bounds>,
}

#[derive(Serialize)]
pub struct CreditView {
    /// Oldest first.
    pub history: Vec<PastCredit>,
    /// The 95% interval of its gain over the record before it.
    pub interval: [f64; 2],
    /// By this validator's own rounds. `None` if it has not timed the winner.
    pub own_value: Option<f64>,
    /// How many it has had with the baseline.
    pub pairs: u32,
    /// Each seat's. It is empty on a lone seat.
    pub prices: Vec<SeatPrice>,
    pub status: CreditStatus,
    /// ln(best time before it / its time), or 0 while it is not paid.
    pub value: f64,
}

/// A credit as one round left it.
#[derive(Serialize)]
pub struct PastCredit {
    pub interval: [f64; 2],
    pub ordinal: u64,
    pub pairs: u32,
    pub value: f64,
}
