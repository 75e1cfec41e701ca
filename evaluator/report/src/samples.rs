//! Raw measurements, by the validator's own clock and count.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    pub batches: Vec<Batch>,
    /// For each list in the job's `verify`, each sequence and each output token: the scorer's best
    /// log-probability minus that of the token.
    pub gaps: Vec<Vec<Vec<f64>>>,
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

/// A prompt and its output, as token ids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    pub prompt: Vec<u32>,
    pub output: Vec<u32>,
}

/// A chunk that carried token ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    /// Since the request was sent.
    pub micros: u64,
    pub tokens: u32,
}
