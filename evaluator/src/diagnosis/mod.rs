//! Names the root cause in an engine's or a build's log, in one pass and in bounded memory.

mod cause;
mod ending;
mod kind;
mod lines;
mod one_liners;
mod prefix;
#[cfg(test)]
mod tests;
mod traceback;

use std::collections::HashMap;
use std::io::Read;
use std::sync::LazyLock;

use cause::{Cause, Causes};
use prefix::Line;
use regex::Regex;
use scrutineer_report::Diagnosis;
use traceback::Stream;

use crate::pattern;

/// Past this many processes in the middle of an error at once, further ones are read as one.
const MOST_STREAMS: usize = 256;

/// What comes before this was survived.
const READY: &str = "Application startup complete|The server is fired up";
static IS_READY: LazyLock<Regex> = LazyLock::new(|| pattern(READY));
/// Most lines hold nothing, and are passed over at the cost of this one search.
static MAY_MATTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        "{READY}|{}|{}",
        traceback::CLUES,
        one_liners::CLUES
    ))
});
/// After this many such lines the log is a flood. Only the surest signs then count, but for its last lines.
const MOST_CLUES: u32 = 200_000;
static SURELY_MATTERS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"{READY}|Traceback \(most|Fatal Python|terminate called|panicked at|Segmentation|Killed|Xid"
    ))
});

/// `patched` lists the paths that the patch changed, from the source root.
pub fn diagnose(log: impl Read, patched: &[String]) -> std::io::Result<Diagnosis> {
    let mut reader = Reader {
        patched: cause::Patched::new(patched),
        ..Reader::default()
    };
    let tail = lines::for_each(log, |text| reader.read(text))?;
    if std::mem::take(&mut reader.clues) > MOST_CLUES {
        tail.iter().for_each(|text| reader.read(text));
    }
    reader
        .streams
        .drain()
        .for_each(|(_, mut stream)| stream.close(&mut reader.causes));

    let ending = ending::read(&tail);
    let mut diagnosis = reader.causes.into_diagnosis(ending.stall.map(Cause::stall));
    diagnosis.last_activity = ending.activity;
    Ok(diagnosis)
}

#[derive(Default)]
struct Reader<'a> {
    patched: cause::Patched<'a>,
    /// By process and logger, since the lines of several may be interleaved. Only those in the middle of an error.
    streams: HashMap<String, Stream>,
    causes: Causes,
    number: u64,
    clues: u32,
    key: String,
    /// The rank and level that the newest record named, which hold for the bare lines under it.
    context: prefix::Context,
}

impl Reader<'_> {
    fn read(&mut self, text: &str) {
        self.number += 1;
        let signs = if self.clues > MOST_CLUES {
            &SURELY_MATTERS
        } else {
            &MAY_MATTER
        };
        let may_matter = text.len() > 5 && signs.is_match(text);
        self.clues = self.clues.saturating_add(may_matter.into());
        if !may_matter && self.streams.is_empty() {
            return self.context.skip(text);
        }
        let line = Line::split(text, self.number, &mut self.context, &mut self.key);
        if may_matter && IS_READY.is_match(line.text) {
            self.streams.clear();
            return self.causes.forget_the_survived();
        }
        if self.streams.len() >= MOST_STREAMS && !self.streams.contains_key(&self.key) {
            self.key.clear();
        }
        match self.streams.get_mut(&self.key) {
            Some(stream) => {
                stream.read(&line, may_matter, &self.patched, &mut self.causes);
                if stream.is_idle() {
                    self.streams.remove(&self.key);
                }
            }
            None if may_matter => {
                let mut stream = Stream::default();
                stream.read(&line, may_matter, &self.patched, &mut self.causes);
                if !stream.is_idle() {
                    self.streams.insert(self.key.clone(), stream);
                }
            }
            None => {}
        }
        if self.number.is_multiple_of(traceback::PATIENCE_LINES) {
            self.streams
                .retain(|_, stream| stream.lasts_until(self.number, &mut self.causes));
        }
    }
}
