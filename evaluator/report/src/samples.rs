//! Raw measurements, by the validator's own clock and count.

use serde::{Deserialize, Serialize};

use crate::TimeSpent;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    pub batches: Vec<Batch>,
    /// For each list that the job has verified, each sequence and each output token: the scorer's
    /// best log-probability minus that of the token. In a sampled workload, what honest sampling
    /// would give on average at that place is taken off, so a gap may be negative.
    pub gaps: Vec<Vec<Vec<f64>>>,
    /// A start that met held-out prompts is published with this in place of `batches` and `gaps`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub totals: Option<Box<Totals>>,
    #[serde(default, skip_serializing_if = "TimeSpent::is_unknown")]
    pub spent: TimeSpent,
}

/// All that the rules need of a start, with nothing that could give held-out prompts away.
///
/// A patch can choose its chunks and its tokens exactly, and could hide a prompt in them. So each
/// field is only a clock's reading or a few bits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// Its place in the round, from 0.
    pub start: usize,
    /// The time that a pair compares; 0 if the start was not timed.
    pub micros: f64,
    /// The p99 to the first token, the p99 between tokens and the longest gap. They are given only
    /// where they break a ceiling or, for the baseline, raise one.
    pub latencies_ms: Option<[f64; 3]>,
    /// The other starts on the same prompts whose output clearly repeats itself less than this
    /// one's.
    pub repeats_more_than: Vec<usize>,
    /// One for each start that it verified.
    pub grades: Vec<Grade>,
}

/// How a start's gaps stand to their limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Within,
    /// Past a limit by no more than bad luck could explain.
    Marginal,
    Beyond,
}

impl Measurements {
    pub fn requests(&self) -> impl Iterator<Item = &RequestSample> {
        self.batches.iter().flat_map(|batch| &batch.requests)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// From sending the first request to the end of the last stream.
    pub micros: u64,
    pub requests: Vec<RequestSample>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RequestSample {
    pub sequence: Sequence,
    pub arrivals: Vec<Arrival>,
}

impl RequestSample {
    pub fn first_token_ms(&self) -> Option<f64> {
        self.arrivals
            .first()
            .map(|first| first.micros as f64 / 1000.0)
    }

    /// For each chunk after the first: the wait for it in milliseconds, and the tokens that share
    /// that wait.
    pub fn waits_ms(&self) -> impl Iterator<Item = (f64, u32)> {
        self.arrivals.windows(2).map(|pair| {
            let wait_micros = pair[1].micros.saturating_sub(pair[0].micros);
            (wait_micros as f64 / 1000.0, pair[1].tokens)
        })
    }

    /// One for each token after the first chunk: an equal part of its chunk's wait.
    pub fn inter_token_ms(&self) -> impl Iterator<Item = f64> {
        self.waits_ms().flat_map(|(wait, tokens)| {
            std::iter::repeat_n(wait / f64::from(tokens), tokens as usize)
        })
    }
}

/// The percentile by nearest rank, or 0 if there are no values. It reorders `values`.
pub fn percentile(values: &mut [f64], percent: usize) -> f64 {
    if values.is_empty() {
        return 0.0;
    }
    let rank = (values.len() * percent.min(100)).div_ceil(100);
    let index = rank.saturating_sub(1);
    let (_, value, _) = values.select_nth_unstable_by(index, f64::total_cmp);
    *value
}

/// A prompt and its output, as token ids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    pub prompt: Vec<u32>,
    pub output: Vec<u32>,
}

/// A chunk that carried token ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    /// Since the request was sent or, in a paced workload, was due.
    pub micros: u64,
    pub tokens: u32,
}
