//! What one challenger costs a validator: usually, and at worst.

use std::time::Duration;

use scrutineer_config::Campaign;
use scrutineer_evaluator::{load_limit, speculates};
use scrutineer_weights::{Sensitivity, most_inquiry_starts, most_retiming_starts, most_starts};
use serde::Serialize;

/// A loser meets the baseline for its score. A winner meets it again, for the record.
const BASELINE_PAIRS_WITH_NO_GAIN: f64 = 1.0;
const BASELINE_PAIRS_WITH_A_GAIN: f64 = 2.0;
/// The challenger's and the leader's, in a host's first stage, come before the baseline's.
const STARTS_BEFORE_THE_BASELINE: f64 = 2.0;
/// Where gains stack, a patch may race merged, and then as it was written.
const RACES_ON_ONE_TREE: usize = 2;
/// No API probe sends more.
const REQUESTS_IN_A_PROBE: f64 = 6.0;

#[derive(Clone, Copy, Serialize)]
pub(crate) struct Cost {
    pub starts: f64,
    pub gpu_hours: f64,
}

/// Of one challenger against a leader, with the starts that fill its caches.
#[derive(Serialize)]
pub(crate) struct UsualVerdict {
    pub with_no_gain: Cost,
    /// With the smallest gain that the campaign can detect.
    pub with_a_gain: Cost,
}

impl UsualVerdict {
    pub(super) fn of(campaign: &Campaign, found: &Sensitivity, seconds_per_start: f64) -> Self {
        let with_no_gain = with_primings(
            campaign,
            found.starts_alone_with_no_gain,
            BASELINE_PAIRS_WITH_NO_GAIN,
        );
        let with_a_gain = with_primings(
            campaign,
            found.starts_alone_with_a_gain,
            BASELINE_PAIRS_WITH_A_GAIN,
        );
        Self {
            with_no_gain: Cost::of(campaign, with_no_gain, seconds_per_start),
            with_a_gain: Cost::of(campaign, with_a_gain, seconds_per_start),
        }
    }
}

/// Adds a priming for each of the challenger's own starts. The leader's and the baseline's caches
/// are kept from earlier rounds.
fn with_primings(campaign: &Campaign, starts: f64, baseline_pairs: f64) -> f64 {
    if campaign.engine.cache_paths.is_empty() {
        return starts;
    }

    // A scorer is a start of the baseline too, and follows about as often.
    let scorers = if campaign.engine.needs_a_scorer() {
        baseline_pairs
    } else {
        0.0
    };
    let shared_with_the_leader = starts - baseline_pairs - scorers;
    let own_starts = (shared_with_the_leader / 2.0).max(1.0);
    starts + own_starts
}

impl Cost {
    fn of(campaign: &Campaign, starts: f64, seconds_each: f64) -> Self {
        let gpus = f64::from(campaign.hardware.gpu_count);
        Self {
            starts,
            gpu_hours: starts * seconds_each / 3600.0 * gpus,
        }
    }

    /// Up to its verdict. It takes every start that the rules allow. Where gains stack, it then
    /// breaks the leader's tree, and so brings an inquiry.
    pub(super) fn of_the_worst_patch(campaign: &Campaign, seconds_per_start: f64) -> Self {
        let starts = if campaign.emission.stacks {
            RACES_ON_ONE_TREE * most_starts(campaign) + most_inquiry_starts(campaign)
        } else {
            most_starts(campaign)
        };

        let mut cost = Self::at_the_limits(campaign, starts, seconds_per_start);
        if campaign.calibration.seconds_per_start.is_none() {
            let uncut = longest_uncut_load(campaign);
            cost.gpu_hours += Self::of(campaign, STARTS_BEFORE_THE_BASELINE, uncut).gpu_hours;
        }
        cost
    }

    /// From a win until its credit has settled.
    pub(super) fn of_the_worst_retimings(campaign: &Campaign, seconds_per_start: f64) -> Self {
        Self::at_the_limits(campaign, most_retiming_starts(campaign), seconds_per_start)
    }

    /// Of the starts that the rules ask for and their side starts, if each runs to its time limits.
    fn at_the_limits(campaign: &Campaign, asked_for: usize, seconds_per_start: f64) -> Self {
        let mut starts = asked_for as f64;
        // A baseline that speculates verifies in a further start, and has one start in three.
        if speculates(&campaign.engine) && !campaign.engine.needs_a_scorer() {
            starts += (starts / 3.0).ceil();
        }

        let limits = &campaign.time_limits;
        // The baseline's whole start stands in for its load, which is shorter.
        let baseline = Duration::try_from_secs_f64(seconds_per_start).unwrap_or_default();
        let load = load_limit(baseline).as_secs_f64();

        let own = Self::of(campaign, starts, f64::from(limits.start_s) + load);
        if campaign.engine.cache_paths.is_empty() {
            return own;
        }

        // A priming has its limit twice: to become ready, and to hand over its caches.
        let longest_priming = 2.0 * f64::from(limits.priming_start_s) + load;
        let primings = Self::of(campaign, starts, longest_priming);
        Self {
            starts: own.starts + primings.starts,
            gpu_hours: own.gpu_hours + primings.gpu_hours,
        }
    }
}

/// In seconds, for a start and its priming that only `time_limits.request_s` holds back.
fn longest_uncut_load(campaign: &Campaign) -> f64 {
    let workload = &campaign.workload;
    let requests = f64::from(workload.requests_per_batch);
    // The last conversation to open may have all its later turns still to go.
    let later_turns = f64::from(workload.max_turns.unwrap_or(1)) - 1.0;
    let waves = (requests / f64::from(workload.concurrency)).ceil() + later_turns;
    // The start and its priming each have a warm-up.
    let batches = f64::from(workload.batches) + 2.0;
    let probing = REQUESTS_IN_A_PROBE * campaign.api.probes.len() as f64;

    let for_requests = (batches * waves + probing) * f64::from(campaign.time_limits.request_s);
    for_requests + batches * f64::from(workload.longest_replay_s())
}
