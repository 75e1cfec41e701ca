//! Measures how fast a campaign's builds and races have lately gone.

use std::time::Duration;

use scrutineer_config::Campaign;
use scrutineer_ledger::{LedgerError, Reader, RoundBrief};
use scrutineer_protocol::forecast::Pace;
use scrutineer_protocol::round::RoundStatus;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_weights::Purpose;

const RACES_REMEMBERED: usize = 5;
const BUILDS_REMEMBERED: usize = 10;
/// Many retimings may lie between two races.
const MOST_ROUNDS_READ: u64 = 256;
/// After this many void races in a row, nobody can say when one will get through.
const VOID_RACES_OF_AN_OUTAGE: usize = 3;
/// A clear race of one challenger and a leader has this many starts until its scores, and as many
/// after them.
const USUAL_FIRST_STARTS: u64 = 3;
/// A calibration leaves out the start that fills a cache, and a new host has none filled.
const STARTS_WITH_A_PRIMING: f64 = 2.0;

/// A race that has its scores.
struct ScoredRace<'a> {
    brief: &'a RoundBrief,
    first_starts: u64,
    start_s: f64,
    /// Of the void races just before it.
    void_s: f64,
}

/// `waiting` are the campaign's submissions that are on their way to a round. It is `None` if no
/// start has been timed or calibrated, and during an outage.
pub(super) fn measure(
    ledger: &Reader,
    campaign: &Campaign,
    waiting: &[Submission],
    block_time: Duration,
) -> Result<Option<Pace>, LedgerError> {
    let mut briefs = ledger.briefs(campaign.id, 0..MOST_ROUNDS_READ)?.rows;
    briefs.retain(|brief| matches!(brief.purpose, Purpose::Race(_)));
    if is_in_an_outage(&briefs) {
        return Ok(None);
    }

    // Medians, so that one stop of the node or one bad night does not lengthen every wait.
    let races = scored_races(&briefs, block_time);
    let measured_s = median(races.iter().map(|race| race.start_s).collect());
    let Some(start_s) = measured_s.or(calibrated_start_s(campaign)) else {
        return Ok(None);
    };
    Ok(Some(Pace {
        // Until one is measured, it is given a start's time, since it too runs a container.
        build_s: mean_build_s(ledger, waiting, &races)?.unwrap_or(start_s),
        start_s,
        later_starts: later_starts(ledger, campaign, &races)?,
        void_s: median(races.iter().map(|race| race.void_s).collect()).unwrap_or(0.0),
    }))
}

/// `briefs` come newest first.
fn is_in_an_outage(briefs: &[RoundBrief]) -> bool {
    let not_in_doubt = briefs
        .iter()
        .filter(|it| it.scored_ms.is_some() || it.ended_ms.is_some());
    let void = not_in_doubt.take_while(|brief| brief.status == RoundStatus::Void);
    void.count() >= VOID_RACES_OF_AN_OUTAGE
}

/// The newest, and newest first, as `briefs` come.
fn scored_races(briefs: &[RoundBrief], block_time: Duration) -> Vec<ScoredRace<'_>> {
    let mut races: Vec<ScoredRace<'_>> = Vec::new();
    for brief in briefs {
        if brief.status == RoundStatus::Void {
            // The campaign rests for a block or more after each.
            let lost_s = seconds_until(brief, brief.ended_ms) + block_time.as_secs_f64();
            if let Some(next) = races.last_mut() {
                next.void_s += lost_s;
            }
        } else if races.len() == RACES_REMEMBERED {
            break;
        } else if let Some(first_starts) = brief.starts_until_scored.filter(|it| *it > 0) {
            races.push(ScoredRace {
                brief,
                first_starts,
                start_s: seconds_until(brief, brief.scored_ms) / first_starts as f64,
                void_s: 0.0,
            });
        }
    }
    races
}

/// From when a slot took the round.
fn seconds_until(brief: &RoundBrief, moment_ms: Option<u64>) -> f64 {
    let begun_ms = brief.begun_ms.unwrap_or(brief.opened_ms);
    moment_ms.unwrap_or(0).saturating_sub(begun_ms) as f64 / 1000.0
}

fn calibrated_start_s(campaign: &Campaign) -> Option<f64> {
    let start_s = campaign.calibration.seconds_per_start?;
    if campaign.engine.cache_paths.is_empty() {
        Some(start_s)
    } else {
        Some(start_s * STARTS_WITH_A_PRIMING)
    }
}

/// Usual races stand in for those that have yet to end, so that one close race does not set the
/// pace.
fn later_starts(
    ledger: &Reader,
    campaign: &Campaign,
    races: &[ScoredRace<'_>],
) -> Result<f64, LedgerError> {
    let ended = Vec::from_iter(races.iter().filter(|it| it.brief.ended_ms.is_some()));
    let mut first = (RACES_REMEMBERED - ended.len()) as u64 * USUAL_FIRST_STARTS;
    let mut later = first;
    for race in ended {
        let round = ledger.round(campaign.id, race.brief.ordinal)?;
        let starts = round.map_or(0, |round| round.steps.len() as u64);
        first += race.first_starts;
        later += starts.saturating_sub(race.first_starts);
    }
    Ok(later as f64 / first as f64)
}

/// `None` if no build is on record.
fn mean_build_s(
    ledger: &Reader,
    waiting: &[Submission],
    races: &[ScoredRace<'_>],
) -> Result<Option<f64>, LedgerError> {
    let mut builds_ms = Vec::from_iter(waiting.iter().rev().filter_map(build_ms));
    let challengers = races.iter().flat_map(|race| race.brief.challengers());
    for challenger in challengers.take(BUILDS_REMEMBERED) {
        let submission = ledger.find_submission(challenger.submission)?;
        builds_ms.extend(submission.as_ref().and_then(build_ms));
    }
    builds_ms.truncate(BUILDS_REMEMBERED);

    let total_ms: u64 = builds_ms.iter().sum();
    let mean_ms = total_ms.checked_div(builds_ms.len() as u64);
    Ok(mean_ms.map(|mean_ms| mean_ms as f64 / 1000.0))
}

/// Of a build that ran to its end.
fn build_ms(submission: &Submission) -> Option<u64> {
    let mut steps = submission.log().zip(submission.log().skip(1));
    let (began, ended) = steps.find(|(_, next)| matches!(next.event, Event::ImagePushed { .. }))?;
    Some(ended.unix_ms.saturating_sub(began.unix_ms))
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
