//! What the index stores: counts, and small summaries of rounds and of their reports.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Calibration, CampaignId, SubmissionId};
use scrutineer_report::{Failure, Reason, Report, RequestSample, percentile};
use scrutineer_weights::{Score, gap_figures};
use serde::{Deserialize, Serialize};

pub const STAGE_BUCKETS_S: [f64; 10] = [
    0.1,
    1.0,
    5.0,
    15.0,
    60.0,
    300.0,
    900.0,
    3600.0,
    14_400.0,
    f64::MAX,
];
pub const PERCENTILES: [usize; 6] = [5, 25, 50, 75, 95, 99];
const MOST_REQUESTS_KEPT: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tallies {
    /// The submissions that intake accepted, by campaign and latest state.
    pub states: BTreeMap<CampaignId, BTreeMap<String, u64>>,
    /// How long submissions stayed in each state.
    pub stays: BTreeMap<String, Histogram>,
    /// By reason.
    pub faults: BTreeMap<String, u64>,
}

impl Tallies {
    /// Those that are on their way to a round.
    pub fn waiting(&self, campaign: CampaignId) -> u64 {
        let is_past =
            |state: &str| ["round_assigned", "scored", "rejected", "disqualified"].contains(&state);
        self.states
            .get(&campaign)
            .into_iter()
            .flatten()
            .filter(|(state, _)| !is_past(state))
            .map(|(_, count)| count)
            .sum()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub sum_ms: u64,
    /// One for each of [`STAGE_BUCKETS_S`], not cumulative.
    pub counts: [u64; 10],
}

/// A change, for the event stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct News {
    pub number: u64,
    pub kind: String,
    pub data: serde_json::Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RoundBrief {
    pub ordinal: u64,
    pub status: String,
    pub void_reason: Option<Reason>,
    pub seed_block: BlockNumber,
    pub seed_block_hash: String,
    pub opened_ms: u64,
    /// When its scores were published, and when it ended.
    pub scored_ms: Option<u64>,
    pub ended_ms: Option<u64>,
    pub incumbent: Option<SubmissionId>,
    /// Who leads after it; for a round that is not complete, the incumbent.
    pub leader: Option<SubmissionId>,
    /// The incumbent first.
    pub entries: Vec<EntryBrief>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EntryBrief {
    pub submission: SubmissionId,
    /// As text, since reading an address costs more than all the rest.
    pub hotkey: String,
    pub status: String,
    pub score: Option<Score>,
}

/// The newest result that a submission has had as a round's leader: a score, or why it was disqualified.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Defence {
    pub ordinal: u64,
    pub score: Option<f64>,
    pub reason: Option<Reason>,
}

impl RoundBrief {
    pub fn leader_score(&self) -> Option<Score> {
        self.entries
            .iter()
            .find(|entry| Some(entry.submission) == self.leader && self.status == "complete")?
            .score
    }
}

/// A report may hold millions of tokens, and a page needs a few dozen numbers of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StartSummary {
    pub ended_ms: Option<u64>,
    pub failure: Option<Failure>,
    /// `None` for a start that was not timed.
    pub timing: Option<StartTiming>,
    /// [`gap_figures`] for each start that it verified. One that is not finite is `None`.
    pub gaps: Vec<[Option<f64>; 3]>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StartTiming {
    pub seconds: f64,
    pub requests: usize,
    pub tokens: usize,
    /// Each at [`PERCENTILES`].
    pub ttft_ms: [f64; 6],
    pub itl_ms: [f64; 6],
    pub e2e_ms: [f64; 6],
}

impl StartTiming {
    /// Of the first token, and between tokens.
    pub fn p99_ms(&self) -> [f64; 2] {
        [self.ttft_ms[5], self.itl_ms[5]]
    }
}

impl StartSummary {
    /// Also returns how long each of the first requests took, in milliseconds.
    pub fn of(report: &Report, limits: &Calibration, ended_ms: Option<u64>) -> (Self, Vec<f64>) {
        let measured = match report {
            Ok(measured) => measured,
            Err(failure) => {
                return (
                    Self {
                        ended_ms,
                        failure: Some(failure.clone()),
                        ..Self::default()
                    },
                    Vec::new(),
                );
            }
        };
        let spread =
            |mut values: Vec<f64>| PERCENTILES.map(|percent| percentile(&mut values, percent));
        let last_token_ms = |request: &RequestSample| {
            request
                .arrivals
                .last()
                .map_or(0.0, |it| it.micros as f64 / 1000.0)
        };
        let mut e2e_ms = Vec::from_iter(measured.requests().map(last_token_ms));
        let timing = (!e2e_ms.is_empty()).then(|| StartTiming {
            seconds: measured
                .batches
                .iter()
                .map(|batch| batch.micros as f64 / 1e6)
                .sum(),
            requests: e2e_ms.len(),
            tokens: measured
                .requests()
                .map(|request| request.sequence.output.len())
                .sum(),
            ttft_ms: spread(
                measured
                    .requests()
                    .filter_map(RequestSample::first_token_ms)
                    .collect(),
            ),
            itl_ms: spread(
                measured
                    .requests()
                    .flat_map(RequestSample::inter_token_ms)
                    .collect(),
            ),
            e2e_ms: spread(e2e_ms.clone()),
        });
        let finite = |figure: f64| figure.is_finite().then_some(figure);
        let gaps = measured
            .gaps
            .iter()
            .map(|gaps| gap_figures(gaps, limits).map(finite))
            .collect();
        e2e_ms.truncate(MOST_REQUESTS_KEPT);
        (
            Self {
                ended_ms,
                failure: None,
                timing,
                gaps,
            },
            e2e_ms,
        )
    }
}
