//! A campaign's queue, and an estimate of the wait for a score at each place in it.

use std::time::Duration;

use scrutineer_config::Campaign;
use scrutineer_ledger::{LedgerError, Reader, RoundBrief};
use scrutineer_protocol::api::submissions::Place;
use scrutineer_protocol::round::RoundStatus;
use scrutineer_protocol::submission::Submission;

use crate::host::clock::unix_ms;

const ROUNDS_REMEMBERED: usize = 5;
/// Rounds end in order, so a slow one can hold many more open than there are slots.
const MOST_ROUNDS_READ: u64 = 256;
/// Further back than this, a place is given as the queue's end.
pub(super) const MOST_COUNTED: usize = 10_000;

pub(crate) struct Queue {
    pub waiting: u64,
    /// The most challengers in one round.
    seats: u64,
    /// How long the next round should take.
    round_s: Option<u64>,
    /// What is left of the running round.
    present_round_s: u64,
    /// How many submissions a round waits for.
    cohort: u64,
    /// For how much longer it waits for them at most.
    cohort_s: u64,
    /// The host gives each campaign that has work a round in turn.
    busy_campaigns: u64,
    /// The rounds that are being timed side by side, or 1.
    abreast: u64,
}

impl Queue {
    pub fn read(
        ledger: &Reader,
        campaign: &Campaign,
        block_time: Duration,
    ) -> Result<Self, LedgerError> {
        let tallies = ledger.tallies()?;
        let waiting = tallies.waiting(campaign.id);
        let seats = u64::from(campaign.round.max_challengers);
        let busy_campaigns = tallies
            .states
            .keys()
            .filter(|id| tallies.waiting(**id) > 0)
            .count();

        let rounds = recent_rounds(ledger, campaign)?;
        let pace = Pace::of(campaign, &rounds);
        let running = rounds.first().filter(|round| round.ended_ms.is_none());
        let being_timed = rounds
            .iter()
            .filter(|round| round.scored_ms.is_none())
            .count();

        let cohort_blocks = blocks_left_to_fill_a_cohort(ledger, campaign)?;
        let has_a_leader = ledger.leader(campaign.id)?.is_some();
        let next_entries = waiting.clamp(1, seats) + u64::from(has_a_leader);
        Ok(Self {
            waiting,
            seats,
            round_s: pace.round_s(next_entries),
            present_round_s: running.map_or(0, |round| pace.seconds_left(round)),
            cohort: campaign.round.cohort.into(),
            cohort_s: (cohort_blocks as f64 * block_time.as_secs_f64()) as u64,
            busy_campaigns: busy_campaigns.max(1) as u64,
            abreast: being_timed.max(1) as u64,
        })
    }

    /// `position` counts from 1, and is 0 for a submission that is in a round.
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

    pub fn place_of(&self, ledger: &Reader, submission: &Submission) -> Result<Place, LedgerError> {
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

/// How fast a campaign's rounds go.
struct Pace {
    seconds_per_start: Option<f64>,
    /// The baseline's opening and closing starts, and the scorer's if there is one.
    starts_besides_entries: u64,
}

impl Pace {
    /// By the recent rounds' time from opening to scores, or else by the calibration.
    fn of(campaign: &Campaign, rounds: &[RoundBrief]) -> Self {
        let starts_besides_entries = 2 + u64::from(campaign.engine.needs_a_scorer());
        let mut seconds = 0.0;
        let mut starts = 0;
        for round in rounds {
            if round.status == RoundStatus::Complete
                && let Some(scored_ms) = round.scored_ms
            {
                seconds += scored_ms.saturating_sub(round.opened_ms) as f64 / 1000.0;
                starts += starts_besides_entries + round.entries.len() as u64;
            }
        }

        let measured = (starts > 0).then(|| seconds / starts as f64);
        Self {
            seconds_per_start: measured.or(campaign.calibration.seconds_per_start),
            starts_besides_entries,
        }
    }

    fn round_s(&self, entries: u64) -> Option<u64> {
        let starts = (self.starts_besides_entries + entries) as f64;
        Some((self.seconds_per_start? * starts).ceil() as u64)
    }

    fn seconds_left(&self, running: &RoundBrief) -> u64 {
        let whole_s = self.round_s(running.entries.len() as u64).unwrap_or(0);
        let spent_s = unix_ms().saturating_sub(running.opened_ms) / 1000;
        whole_s.saturating_sub(spent_s)
    }
}

/// Newest first: those that have not ended, and the last few that have.
fn recent_rounds(ledger: &Reader, campaign: &Campaign) -> Result<Vec<RoundBrief>, LedgerError> {
    let mut count = 8;
    loop {
        let mut rounds = ledger.briefs(campaign.id, 0..count)?.rows;
        let running = rounds
            .iter()
            .take_while(|round| round.ended_ms.is_none())
            .count();
        let wanted = running + ROUNDS_REMEMBERED;
        if wanted as u64 <= count || count >= MOST_ROUNDS_READ {
            rounds.truncate(wanted);
            return Ok(rounds);
        }
        count *= 2;
    }
}

/// A round opens without its full cohort once the oldest submission has waited long enough.
fn blocks_left_to_fill_a_cohort(ledger: &Reader, campaign: &Campaign) -> Result<u64, LedgerError> {
    let head = ledger.head()?;
    let oldest = ledger.waiting(campaign.id).next().transpose()?;
    let waited = oldest.map_or(0, |oldest| head.since(oldest.block));
    Ok(campaign.round.longest_wait_blocks.saturating_sub(waited))
}
