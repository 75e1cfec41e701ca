//! What the gates find in a patch that passes them.

use std::collections::BTreeSet;

use scrutineer_config::Digest;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inspection {
    /// Every path that it makes, changes or removes, in order.
    pub files: Vec<String>,
    /// A hash of the changed files' tokens. Patches that differ only in comments, spacing or form
    /// share it.
    pub fingerprint: Digest,
    pub sketch: Sketch,
}

/// A sample of the runs of tokens that a patch adds and removes: those with the smallest hashes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sketch(BTreeSet<u32>);

impl Sketch {
    const SIZE: usize = 256;

    /// The share of all their runs that two patches have in common, from 0 to 1. Past 256 runs it
    /// is an estimate.
    pub fn similarity(&self, other: &Self) -> f64 {
        // The smallest hashes of the union are a fair sample of it. If a patch has one of those
        // runs, its sketch has it too.
        let sample = self.0.union(&other.0).take(Self::SIZE);
        let shared = sample
            .clone()
            .filter(|run| self.0.contains(run) && other.0.contains(run))
            .count();
        shared as f64 / sample.count().max(1) as f64
    }

    /// Keeps `run` if it is among the smallest.
    fn add(&mut self, run: u32) {
        let has_room = self.0.len() < Self::SIZE;
        let is_wanted = has_room || self.0.last().is_some_and(|largest| run < *largest);
        if !is_wanted {
            return;
        }

        let is_new = self.0.insert(run);
        if is_new && !has_room {
            self.0.pop_last();
        }
    }
}

impl Extend<u32> for Sketch {
    fn extend<T: IntoIterator<Item = u32>>(&mut self, runs: T) {
        for run in runs {
            self.add(run);
        }
    }
}
