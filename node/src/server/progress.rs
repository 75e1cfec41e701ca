//! A campaign's queue, and an estimate of the wait for a score at each place in it.

use std::time::Duration;

use scrutineer_config::Campaign;
use scrutineer_ledger::{LedgerError, Reader, RoundBrief};
use scrutineer_protocol::api::stacking::Holdup;
use scrutineer_protocol::api::submissions::Place;
use scrutineer_protocol::round::RoundStatus;
use scrutineer_protocol::submission::Submission;
use scrutineer_weights::{Purpose, retiming_starts};

use super::holdups::Holdups;
use crate::host::clock::unix_ms;

const RACES_REMEMBERED: usize = 5;
/// Many retimings may lie between two races. Rounds also end in order, so a slow one can hold many
/// more open than there are slots.
const MOST_ROUNDS_READ: u64 = 256;
const ROUNDS_IN_A_READ: u64 = 8;
/// Further back than this, a place is given as the queue's end.
pub(super) const MOST_COUNTED: usize = 10_000;

pub(crate) struct Queue {
    pub waiting: u64,
    pub holdups: Holdups,
    /// The most challengers in one round.
    seats: u64,
    /// How long the next race should take until its scores.
    round_s: Option<u64>,
    /// For how long a race then keeps the next one waiting.
    later_pairs_s: u64,
    /// What is left of both in the newest running round, which may be a retiming.
    present_round_s: u64,
    /// What is left until the scores of the newest running race.
    present_race_s: u64,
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
        holdups: Holdups,
    ) -> Result<Self, LedgerError> {
        let tallies = ledger.tallies()?;
        let waiting = holdups.count_in_line(tallies.waiting(campaign.id));
        let seats = u64::from(campaign.round.max_challengers);
        let busy_campaigns = tallies
            .states
            .keys()
            .filter(|id| tallies.waiting(**id) > 0)
            .count();

        let rounds = recent_rounds(ledger, campaign)?;
        let pace = Pace::of(campaign, &rounds);
        let mut running = rounds.iter().filter(|round| round.ended_ms.is_none());
        let newest_round = running.clone().next();
        let newest_race = running.find(|round| !round.purpose.is_retiming());
        let being_timed = rounds
            .iter()
            .filter(|round| round.scored_ms.is_none())
            .count();

        let cohort_blocks = blocks_left_to_fill_a_cohort(ledger, campaign, &holdups)?;
        // A seat's own leader may be a sealed finding.
        let has_a_leader = if campaign.panels.is_empty() {
            ledger.leader(campaign.id)?.is_some()
        } else {
            ledger.paid_standing(campaign)?.leader.is_some()
        };
        let next_entries = waiting.clamp(1, seats) + u64::from(has_a_leader);
        Ok(Self {
            waiting,
            holdups,
            seats,
            round_s: pace.race_s(next_entries),
            later_pairs_s: pace.later_pairs_s,
            present_round_s: newest_round.map_or(0, |round| pace.seconds_to_the_end(round)),
            present_race_s: newest_race.map_or(0, |round| pace.seconds_to_the_scores(round)),
            cohort: campaign.round.cohort.into(),
            cohort_s: (cohort_blocks as f64 * block_time.as_secs_f64()) as u64,
            busy_campaigns: busy_campaigns.max(1) as u64,
            abreast: being_timed.max(1) as u64,
        })
    }

    /// `position` counts from 1, and is 0 for a submission that is in a round.
    pub fn place(&self, position: u64) -> Place {
        // A place past the queue's end is a newcomer's, who may be the one that fills the cohort.
        let awaits_cohort = self.waiting.max(position) < self.cohort;
        let begins_in = if position == 0 {
            self.present_race_s
        } else if awaits_cohort {
            self.present_round_s.max(self.cohort_s)
        } else {
            self.present_round_s
        };
        let turns = position.div_ceil(self.seats * self.abreast) * self.busy_campaigns;
        // Its own race's later pairs come after its score.
        let later_pairs_s = self.later_pairs_s.saturating_mul(turns.saturating_sub(1));
        let delay = begins_in.saturating_add(later_pairs_s);

        let holdup = self.holdups.of_the_line.filter(|_| position > 0);
        // There is no telling how long a trial takes.
        let round_s = self.round_s.filter(|_| holdup != Some(Holdup::LeadersTree));
        Place {
            position,
            expected_wait_s: round_s.map(|length| delay.saturating_add(length * turns)),
            holdup,
        }
    }

    pub fn place_of(&self, ledger: &Reader, submission: &Submission) -> Result<Place, LedgerError> {
        if !submission.is_waiting() {
            return Ok(self.place(0));
        }
        if self.holdups.parked.contains(&submission.id) {
            return Ok(Place {
                position: 0,
                expected_wait_s: None,
                holdup: Some(Holdup::Parked),
            });
        }

        let in_line = self.holdups.in_line(ledger, submission.campaign);
        for (position, id) in (1..).zip(in_line.take(MOST_COUNTED)) {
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
    /// 1 where verification takes a start of its own, and else 0.
    scorer_starts: u64,
    later_pairs_s: u64,
}

impl Pace {
    /// By the recent races' time from opening to scores, or else by the calibration. Retimings do
    /// not count, since most of their starts fill a new cache first.
    fn of(campaign: &Campaign, rounds: &[RoundBrief]) -> Self {
        let mut seconds = 0.0;
        let mut starts = 0;
        let races = rounds.iter().filter(|round| is_an_ended_race(round));
        for race in races.take(RACES_REMEMBERED) {
            if race.status == RoundStatus::Complete
                && let Some(scored_ms) = race.scored_ms
                && let Some(its_starts) = race.starts_until_scored
            {
                seconds += scored_ms.saturating_sub(race.opened_ms) as f64 / 1000.0;
                starts += its_starts;
            }
        }

        let measured = (starts > 0).then(|| seconds / starts as f64);
        Self {
            seconds_per_start: measured.or(campaign.calibration.seconds_per_start),
            scorer_starts: u64::from(campaign.engine.needs_a_scorer()),
            later_pairs_s: later_pairs_s(&Vec::from_iter(rounds.iter().map(Times::of))),
        }
    }

    /// Until its scores, which take one start of each entry and one of the baseline.
    fn race_s(&self, entries: u64) -> Option<u64> {
        self.seconds_for(entries + 1)
    }

    fn seconds_for(&self, timed_starts: u64) -> Option<u64> {
        let starts = (timed_starts + self.scorer_starts) as f64;
        Some((self.seconds_per_start? * starts).ceil() as u64)
    }

    fn seconds_to_the_scores(&self, race: &RoundBrief) -> u64 {
        seconds_left(race, self.race_s(race.entries.len() as u64))
    }

    fn seconds_to_the_end(&self, running: &RoundBrief) -> u64 {
        let whole_s = match &running.purpose {
            Purpose::Retiming(retiming) => self.seconds_for(retiming_starts(retiming).into()),
            Purpose::Race(_) | Purpose::Screen => self
                .race_s(running.entries.len() as u64)
                .map(|seconds| seconds.saturating_add(self.later_pairs_s)),
        };
        seconds_left(running, whole_s)
    }
}

fn seconds_left(running: &RoundBrief, whole_s: Option<u64>) -> u64 {
    let spent_s = unix_ms().saturating_sub(running.opened_ms) / 1000;
    whole_s.unwrap_or(0).saturating_sub(spent_s)
}

/// When a round ran.
#[derive(Clone, Copy)]
struct Times {
    opened_ms: u64,
    /// `None` unless it is a complete race.
    scored_ms: Option<u64>,
    ended_ms: Option<u64>,
}

impl Times {
    fn of(round: &RoundBrief) -> Self {
        let is_complete = is_an_ended_race(round) && round.status == RoundStatus::Complete;
        Self {
            opened_ms: round.opened_ms,
            scored_ms: round.scored_ms.filter(|_| is_complete),
            ended_ms: round.ended_ms,
        }
    }

    fn after_its_scores_ms(&self) -> Option<u64> {
        Some(self.ended_ms?.saturating_sub(self.scored_ms?))
    }
}

/// The mean time from a recent race's scores to its end. `rounds` come newest first.
///
/// It is 0 where rounds have overlapped, since the next one may then take another slot.
fn later_pairs_s(rounds: &[Times]) -> u64 {
    let mut neighbours = rounds.iter().zip(rounds.iter().skip(1));
    let have_overlapped =
        neighbours.any(|(newer, older)| older.ended_ms.is_none_or(|end| end > newer.opened_ms));
    if have_overlapped {
        return 0;
    }

    let lengths = rounds.iter().filter_map(Times::after_its_scores_ms);
    let lengths = Vec::from_iter(lengths.take(RACES_REMEMBERED));
    let total_ms: u64 = lengths.iter().sum();
    total_ms / lengths.len().max(1) as u64 / 1000
}

fn is_an_ended_race(round: &RoundBrief) -> bool {
    round.ended_ms.is_some() && matches!(round.purpose, Purpose::Race(_))
}

/// Newest first: those that have not ended, and as far back as the last few races that have.
fn recent_rounds(ledger: &Reader, campaign: &Campaign) -> Result<Vec<RoundBrief>, LedgerError> {
    let mut rounds: Vec<RoundBrief> = Vec::new();
    for first in (0..MOST_ROUNDS_READ).step_by(ROUNDS_IN_A_READ as usize) {
        let end = first + ROUNDS_IN_A_READ;
        let page = ledger.briefs(campaign.id, first..end)?;
        rounds.extend(page.rows);

        let races = rounds.iter().filter(|round| is_an_ended_race(round));
        // No race comes before a screen.
        let has_met_a_screen = rounds.last().is_some_and(|it| it.purpose.is_screen());
        if end >= page.total || has_met_a_screen || races.count() >= RACES_REMEMBERED {
            break;
        }
    }
    Ok(rounds)
}

/// A round opens without its full cohort once the oldest submission has waited long enough, and at
/// once for one that a round has sent back.
fn blocks_left_to_fill_a_cohort(
    ledger: &Reader,
    campaign: &Campaign,
    holdups: &Holdups,
) -> Result<u64, LedgerError> {
    let head = ledger.head()?;
    let in_line = holdups.in_line(ledger, campaign.id);
    let mut waited = 0;
    for id in in_line.take(campaign.round.cohort as usize) {
        let submission = ledger.submission(id?)?;
        if submission.ordinals().next().is_some() {
            return Ok(0);
        }
        waited = head.since(submission.id.block).max(waited);
    }
    Ok(campaign.round.longest_wait_blocks.saturating_sub(waited))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn race(opened_s: u64, scored_s: u64, ended_s: u64) -> Times {
        Times {
            opened_ms: opened_s * 1000,
            scored_ms: Some(scored_s * 1000),
            ended_ms: Some(ended_s * 1000),
        }
    }

    #[test]
    fn later_pairs_hold_the_queue_up_unless_rounds_run_side_by_side() {
        assert_eq!(later_pairs_s(&[race(130, 160, 460), race(0, 30, 130)]), 200);
        assert_eq!(later_pairs_s(&[race(10, 40, 340), race(0, 30, 130)]), 0);
        assert_eq!(later_pairs_s(&[]), 0);
    }

    #[test]
    fn a_miner_waits_for_the_later_pairs_of_earlier_races_and_not_for_their_own() {
        let queue = Queue {
            waiting: 3,
            holdups: Holdups::default(),
            seats: 1,
            round_s: Some(30),
            later_pairs_s: 200,
            present_round_s: 0,
            present_race_s: 0,
            cohort: 1,
            cohort_s: 3600,
            busy_campaigns: 1,
            abreast: 1,
        };
        let waits = [1, 2, 3].map(|position| queue.place(position).expected_wait_s);
        assert_eq!(waits, [Some(30), Some(260), Some(490)]);
    }
}
