//! Counts over every submission that the ledger has ever held.

use std::collections::BTreeMap;

use scrutineer_config::CampaignId;
use scrutineer_protocol::submission::Submission;
use serde::{Deserialize, Serialize};

/// The upper bounds of a [`Histogram`]'s buckets, in seconds.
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
const STATES_PAST_THE_QUEUE: [&str; 5] = [
    "round_assigned",
    "scored",
    "rejected",
    "disqualified",
    "decided",
];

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
        let Some(states) = self.states.get(&campaign) else {
            return 0;
        };
        states
            .iter()
            .filter(|(state, _)| !STATES_PAST_THE_QUEUE.contains(&state.as_str()))
            .map(|(_, count)| count)
            .sum()
    }

    /// `before` is the submission as it was last counted.
    pub(crate) fn count(&mut self, before: Option<&Submission>, now: &Submission) {
        if !now.was_refused() {
            self.count_state(before, now);
        }

        let steps_counted = before.map_or(0, |before| before.log().count() - 1);
        let steps = now.log().zip(now.log().skip(1));
        for (earlier, later) in steps.skip(steps_counted) {
            if let Some(failure) = later.event.failure() {
                *self.faults.entry(failure.reason.code().into()).or_default() += 1;
            }
            let stays = self.stays.entry(earlier.event.state()).or_default();
            stays.observe(later.unix_ms.saturating_sub(earlier.unix_ms));
        }
    }

    /// Makes it as if `whole` had got only as far as `part`, whose log is the beginning of its own.
    pub fn take_back(&mut self, whole: &Submission, part: &Submission) {
        self.count_state(Some(whole), part);

        let steps = whole.log().zip(whole.log().skip(1));
        for (earlier, later) in steps.skip(part.log().count() - 1) {
            if let Some(failure) = later.event.failure()
                && let Some(count) = self.faults.get_mut(failure.reason.code())
            {
                *count = count.saturating_sub(1);
            }
            if let Some(stays) = self.stays.get_mut(&earlier.event.state()) {
                stays.take_back(later.unix_ms.saturating_sub(earlier.unix_ms));
            }
        }
        self.faults.retain(|_, count| *count > 0);
        self.stays.retain(|_, stays| *stays != Histogram::default());
    }

    fn count_state(&mut self, before: Option<&Submission>, now: &Submission) {
        let states = self.states.entry(now.campaign).or_default();
        if let Some(before) = before
            && let Some(count) = states.get_mut(&before.last().state())
        {
            *count = count.saturating_sub(1);
        }
        *states.entry(now.last().state()).or_default() += 1;
        states.retain(|_, count| *count > 0);
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub sum_ms: u64,
    /// One for each of [`STAGE_BUCKETS_S`], not cumulative.
    pub counts: [u64; 10],
}

impl Histogram {
    fn observe(&mut self, duration_ms: u64) {
        self.sum_ms += duration_ms;
        self.counts[bucket_of(duration_ms)] += 1;
    }

    fn take_back(&mut self, duration_ms: u64) {
        self.sum_ms = self.sum_ms.saturating_sub(duration_ms);
        let count = &mut self.counts[bucket_of(duration_ms)];
        *count = count.saturating_sub(1);
    }
}

fn bucket_of(duration_ms: u64) -> usize {
    let seconds = duration_ms as f64 / 1000.0;
    STAGE_BUCKETS_S.partition_point(|bound| *bound < seconds)
}
