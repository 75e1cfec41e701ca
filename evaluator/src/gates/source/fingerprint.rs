//! Turns the tokens of the changed files into a fingerprint and a sketch. Ledgers keep both, so neither may change.

use std::collections::HashSet;

use scrutineer_config::Digest;
use scrutineer_report::{Inspection, Sketch};
use twox_hash::XxHash64;

use crate::gates::Change;

/// The tokens in a run.
const RUN: usize = 4;

/// Each token's text, closed by a byte that UTF-8 never holds.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Tokens(Vec<u8>);

const END: u8 = 0xff;

impl Tokens {
    pub fn push(&mut self, token: &str) {
        self.0
            .extend(token.bytes().filter(|byte| *byte != b'\r').chain([END]));
    }

    fn runs(&self) -> HashSet<u64> {
        let ends = (0..self.0.len())
            .filter(|place| self.0[*place] == END)
            .map(|place| place + 1);
        let starts = std::iter::repeat_n(0, RUN).chain(ends.clone());
        starts
            .zip(ends)
            .map(|(start, end)| XxHash64::oneshot(0, &self.0[start..end]))
            .collect()
    }
}

impl<'a> FromIterator<&'a str> for Tokens {
    fn from_iter<T: IntoIterator<Item = &'a str>>(texts: T) -> Self {
        let mut tokens = Self::default();
        texts.into_iter().for_each(|text| tokens.push(text));
        tokens
    }
}

#[derive(Default)]
pub(super) struct Fingerprint {
    files: Vec<u8>,
    sketch: Sketch,
}

impl Fingerprint {
    /// Files must come in order of path. One whose tokens stay the same adds nothing, unless it is removed
    /// or makes a package.
    pub fn add(&mut self, change: &Change, before: &Tokens, after: &Tokens) {
        let makes_a_package = change.before.is_none() && change.path.ends_with("/__init__.py");
        if before == after && change.content.is_some() && !makes_a_package {
            return;
        }
        self.files.extend(
            change
                .path
                .bytes()
                .chain([0, change.content.is_some().into()])
                .chain(Digest::of(&after.0).0),
        );
        // Paths play no part here, so that code which is only moved to another file is still seen.
        let (before, after) = (before.runs(), after.runs());
        self.sketch
            .extend(after.difference(&before).map(|run| *run as u32));
        self.sketch
            .extend(before.difference(&after).map(|run| (*run >> 32) as u32));
    }

    pub fn finish(self, files: Vec<String>) -> Inspection {
        Inspection {
            files,
            fingerprint: Digest::of(self.files),
            sketch: self.sketch,
        }
    }
}
