//! Turns the tokens of the changed files into a fingerprint and a sketch. Ledgers keep both, so
//! neither may change.

use std::collections::HashSet;

use scrutineer_config::Digest;
use scrutineer_report::{Inspection, Sketch};
use twox_hash::XxHash64;

use crate::gates::Change;

/// A sketch samples runs of this many tokens.
const RUN_LENGTH: usize = 4;

/// Each token's text, closed by a byte that UTF-8 never holds.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Tokens(Vec<u8>);

const END: u8 = 0xff;

impl Tokens {
    pub fn push(&mut self, token: &str) {
        let bytes = token.bytes().filter(|byte| *byte != b'\r');
        self.0.extend(bytes.chain([END]));
    }

    /// The hash of the run that ends at each token. The first few runs are shorter.
    fn runs(&self) -> HashSet<u64> {
        let ends = (0..self.0.len())
            .filter(|place| self.0[*place] == END)
            .map(|place| place + 1);
        let starts = std::iter::repeat_n(0, RUN_LENGTH).chain(ends.clone());
        starts
            .zip(ends)
            .map(|(start, end)| XxHash64::oneshot(0, &self.0[start..end]))
            .collect()
    }
}

impl<'a> FromIterator<&'a str> for Tokens {
    fn from_iter<T: IntoIterator<Item = &'a str>>(texts: T) -> Self {
        let mut tokens = Self::default();
        for text in texts {
            tokens.push(text);
        }
        tokens
    }
}

#[derive(Default)]
pub(super) struct Fingerprint {
    /// For each file: its path, a NUL, whether it exists afterwards, and the hash of its tokens.
    files: Vec<u8>,
    sketch: Sketch,
}

impl Fingerprint {
    /// Files must come in order of path. One whose tokens stay the same adds nothing, unless it is
    /// removed or makes a package.
    pub fn add(&mut self, change: &Change, before: &Tokens, after: &Tokens) {
        let makes_a_package = change.before.is_none() && change.path.ends_with("/__init__.py");
        let exists = change.content.is_some();
        if before == after && exists && !makes_a_package {
            return;
        }

        self.files.extend(change.path.bytes());
        self.files.extend([0, u8::from(exists)]);
        self.files.extend(Digest::of(&after.0).0);

        // Paths play no part here, so that code which is only moved to another file is still seen.
        let old_runs = before.runs();
        let new_runs = after.runs();
        // Each takes its own half of the hash, so that adding a run differs from removing it.
        let added = new_runs.difference(&old_runs).map(|run| *run as u32);
        let removed = old_runs
            .difference(&new_runs)
            .map(|run| (*run >> 32) as u32);
        self.sketch.extend(added);
        self.sketch.extend(removed);
    }

    pub fn finish(self, files: Vec<String>) -> Inspection {
        Inspection {
            files,
            fingerprint: Digest::of(self.files),
            sketch: self.sketch,
        }
    }
}
