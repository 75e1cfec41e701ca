//! A campaign's queue, and an estimate of the wait for a score at each place in it.

use std::time::Duration;

use scrutineer_config::Campaign;
use scrutineer_ledger::{Ledger, LedgerError, RoundBrief};
use scrutineer_protocol::submission::Submission;
use serde::Serialize;

use crate::host::clock::unix_ms;

const ROUNDS_REMEMBERED: usize = 5;
/// Rounds end in order, so a slow one can hold many more open than there are slots.
const MOST_ROUNDS_READ: u64 = 256;
/// Further back than this, a place is given as the queue's end.
pub(super) const MOST_COUNTED: usize = 10_000;

#[derive(Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
pub(crate) struct Place {
    /// Among those that wait for a round, from 1; 0 in a round.
    pub position: u64,
    /// Null until a round has been timed or a start calibrated.
    pub expected_wait_s: Option<u64>,
}

pub(crate) struct Queue {
    pub waiting: u64,
    seats: u64,
    round_s: Option<u64>,
    /// What is left of the running round.
    present_round_s: u64,
    /// How many a round waits for, and for how much longer at most.
    cohort: u64,
    cohort_s: u64,
    /// The host gives each campaign that has work a round in turn.
    busy_campaigns: u64,
    /// The rounds that are being timed side by side, or 1.
    abreast: u64,
}

/// Newest first: those that have not ended, and the last few that have.
fn recent_rounds(ledger: &Ledger, campaign: &Campaign) -> Result<Vec<RoundBrief>, LedgerError> {
    let mut count = 8;
    loop {
        let mut rounds = ledger.briefs(campaign.id, 0..count)?.rows;
        let wanted = rounds
            .iter()
            .take_while(|round| round.ended_ms.is_none())
            .count()
            + ROUNDS_REMEMBERED;
        if wanted as u64 <= count || count >= MOST_ROUNDS_READ {
            rounds.truncate(wanted);
            return Ok(rounds);
        }
        count *= 2;
    }
}

impl Queue {
    pub fn read(
        ledger: &Ledger,
        campaign: &Campaign,
        block_time: Duration,
    ) -> Result<Self, LedgerError> {
        let (tallies, rules) = (ledger.tallies()?, &campaign.round);
        let (waiting, seats) = (
            tallies.waiting(campaign.id),
            u64::from(rules.max_challengers),
        );
        let rounds = recent_rounds(ledger, campaign)?;
        let starts =
            |entries: u64| (2 + entries + u64::from(campaign.engine.needs_a_scorer())) as f64;

        // By the recent rounds' time from opening to scores, or else by the calibration.
        let timed = |round: &RoundBrief| {
            let seconds = round
                .scored_ms
                .filter(|_| round.status == "complete")?
                .saturating_sub(round.opened_ms) as f64
                / 1000.0;
            Some((seconds, starts(round.entries.len() as u64)))
        };
        let (seconds, counted) = rounds
            .iter()
            .filter_map(timed)
            .fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let per_start = (counted > 0.0)
            .then(|| seconds / counted)
            .or(campaign.calibration.seconds_per_start);
        let length =
            |entries: u64| per_start.map(|seconds| (seconds * starts(entries)).ceil() as u64);

        let left = |running: &RoundBrief| {
            length(running.entries.len() as u64)
                .unwrap_or(0)
                .saturating_sub(unix_ms().saturating_sub(running.opened_ms) / 1000)
        };
        let (head, oldest) = (
            ledger.head()?,
            ledger.waiting(campaign.id).next().transpose()?,
        );
        let cohort_blocks = rules
            .longest_wait_blocks
            .saturating_sub(oldest.map_or(0, |oldest| head.since(oldest.block)));
        Ok(Self {
            waiting,
            seats,
            round_s: length(
                waiting.clamp(1, seats) + u64::from(ledger.leader(campaign.id)?.is_some()),
            ),
            present_round_s: rounds
                .first()
                .filter(|round| round.ended_ms.is_none())
                .map_or(0, left),
            cohort: rules.cohort.into(),
            cohort_s: (cohort_blocks as f64 * block_time.as_secs_f64()) as u64,
            abreast: rounds
                .iter()
                .filter(|round| round.scored_ms.is_none())
                .count()
                .max(1) as u64,
            busy_campaigns: tallies
                .states
                .keys()
                .filter(|id| tallies.waiting(**id) > 0)
                .count()
                .max(1) as u64,
        })
    }

    pub fn place(&self, position: u64) -> Place {
        // A place past the queue's end is a newcomer's, who may be the one that fills the cohort.
        let awaits_cohort = position > 0 && self.waiting.max(position) < self.cohort;
        let begins_in = if awaits_cohort {
            self.present_round_s.max(self.cohort_s)
        } else {
            self.present_round_s
        };
        let turns = position.div_ceil(self.seats * self.abreast) * self.busy_campaigns;
        Place {
            position,
            expected_wait_s: self
                .round_s
                .map(|length| begins_in.saturating_add(length * turns)),
        }
    }

    pub fn place_of(&self, ledger: &Ledger, submission: &Submission) -> Result<Place, LedgerError> {
        if !submission.is_waiting() {
            return Ok(self.place(0));
        }
        for (position, id) in (1..).zip(ledger.waiting(submission.campaign).take(MOST_COUNTED)) {
            if id? >= submission.id {
                return Ok(self.place(position));
            }
        }
        Ok(self.place(self.waiting))
    }
}
