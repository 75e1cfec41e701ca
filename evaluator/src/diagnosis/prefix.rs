//! Splits a line into what loggers put before it, and what the program wrote.
//!
//! Up to three prefixes come in turn: a log collector's, the process's, and that of a logger's
//! record, with its time or level.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

/// Of a skipped line only the prefixes are needed, so only this much of it is kept.
const SKIPPED_BYTES: usize = 120;
const LEVELS: &str = "DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL";

/// What Docker, Kubernetes, Compose, BuildKit, Slurm and `ts` add to every line.
static COLLECTOR: LazyLock<Regex> = LazyLock::new(|| {
    prefix_pattern(concat!(
        r"(?:\[pod/[^\]]+\] |[[:alnum:]_.-]+ +\| )?",
        r"(?:\d{4}-\d\d-\d\dT[0-9:.]+(?:Z|[+-]\d\d:?\d\d) (?:std(?:out|err) [FP] )?)?",
        r"(?:#\d+ \d+\.\d+ | *\d+: )?",
    ))
});
/// vLLM's and Ray's `(Worker_TP1 pid=341)`, and torch's `[rank3]:`.
static PROCESS: LazyLock<Regex> = LazyLock::new(|| {
    prefix_pattern(r"(?:\([^()]*\bpid=\d+[^()]*\) ?|\[(?:rank|default)\d+\]: ?)*")
});
static RECORD: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"(?:\d{4}-)?\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?";
    let level = format!("(?:{LEVELS})");
    let logger = r"(?:\[[^\] ]+\]|[\w./-]+:\d+\])";
    let forms = [
        // vLLM
        format!(r"{level} {time}(?: {logger})? ?"),
        // SGLang
        format!(r"\[{time}[^\]]*\] ?(?:\[?{level}\]?:? (?:{logger} |[\w.]+:\d+: )?)?"),
        // Python's logging and loguru
        format!(r"{time}(?: [-|] [\w.:]+ *)*(?: [-|] | \[?{level}\]?:? | )"),
        // glog, as torch uses it
        format!(r"\[?[IWEF]\d{{3,4}} [0-9:.]+ (?:\d+ )?{logger} ?"),
        // uvicorn
        format!(r"{level}:(?:[\w.]+:| +)"),
    ];
    prefix_pattern(&format!("(?:{})", forms.join("|")))
});

/// In a record's prefix, the place that logged it: `core.py:12]`.
static LOGGER: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9_]+\.py:[0-9]+\]"));
/// In a record's prefix, a rank such as ` DP0 TP1]`.
static RANK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?: [A-Z_]{2,8}[0-9]+)+\]"));
/// In a record's prefix, a level below that of an error.
static IS_CALM: LazyLock<Regex> = LazyLock::new(|| pattern(r"DEBUG|INFO|WARN|^\[?[IW][0-9]"));

/// Matches `text` at a line's start, outside Unicode mode.
fn prefix_pattern(text: &str) -> Regex {
    // There a negated class could match half a character, so those are put back in Unicode mode.
    let mut text = text.to_owned();
    for class in [r"[^\]]", r"[^\] ]", "[^()]"] {
        text = text.replace(class, &format!("(?u:{class})"));
    }
    pattern(&format!("(?-u)^{text}"))
}

/// A line without its collector's prefix. Any of the parts may be empty.
struct Parts<'a> {
    process: &'a str,
    record: &'a str,
    /// What the program wrote.
    text: &'a str,
}

impl<'a> Parts<'a> {
    fn of(line: &'a str) -> Self {
        let (_, rest) = split_prefix(line, &COLLECTOR);
        let (process, rest) = split_prefix(rest, &PROCESS);
        let (record, rest) = split_prefix(rest, &RECORD);
        // vLLM logs a subprocess's output, prefixes and all, through its own logger.
        let (_, text) = split_prefix(rest, &PROCESS);
        Self {
            process,
            record,
            text,
        }
    }
}

fn split_prefix<'a>(text: &'a str, prefix: &Regex) -> (&'a str, &'a str) {
    text.split_at(prefix.find(text).map_or(0, |found| found.end()))
}

/// Only what the program wrote.
pub(super) fn bare(line: &str) -> &str {
    Parts::of(line).text
}

/// The rank and level that the newest record named, which hold for the bare lines under it.
#[derive(Default)]
pub(super) struct Context {
    /// The line before, if it was skipped. It is parsed only if an error follows.
    skipped: String,
    rank: String,
    is_calm: bool,
}

impl Context {
    pub fn skip(&mut self, text: &str) {
        self.skipped.clear();
        self.skipped
            .push_str(&text[..text.floor_char_boundary(SKIPPED_BYTES)]);
    }

    /// Takes the rank and level from a line's `record` or, if it has none, from a skipped line
    /// just before it.
    fn update(&mut self, record: &str) {
        let skipped = std::mem::take(&mut self.skipped);
        if !record.is_empty() {
            self.note(record);
        } else if !skipped.is_empty() {
            let record = Parts::of(&skipped).record;
            // A logger that names itself repeats its prefix, so a bare line is not its own.
            self.note(if LOGGER.is_match(record) { "" } else { record });
        }
    }

    fn note(&mut self, record: &str) {
        self.rank.clear();
        if let Some(rank) = RANK.find(record) {
            self.rank.push_str(rank.as_str());
        }
        self.is_calm = IS_CALM.is_match(record);
    }
}

pub(super) struct Line<'a> {
    pub number: u64,
    /// What the program wrote, with no indentation and no space at its end.
    pub text: &'a str,
    pub indent: usize,
    /// Its process or rank; empty where the log does not say.
    pub process: &'a str,
    /// It has a time or a level, so it is no part of the message before it. A logger that names
    /// itself is the exception: it repeats its prefix on each line of a message.
    pub begins_a_record: bool,
    /// It is, or stands directly under, a record below the level of an error.
    pub is_calm: bool,
}

impl<'a> Line<'a> {
    /// `stream_key` is set to the line's process and logger, which tell its stream from others.
    pub fn split(
        line: &'a str,
        number: u64,
        context: &'a mut Context,
        stream_key: &mut String,
    ) -> Self {
        let parts = Parts::of(line);
        let has_record = !parts.record.is_empty();
        let logger = LOGGER.find(parts.record).map_or("", |found| found.as_str());
        let begins_a_record = has_record && logger.is_empty();
        stream_key.clear();
        stream_key.extend([parts.process.trim_end(), logger]);

        context.update(parts.record);
        // Only a traceback can stand under a record; any other bare line speaks for itself.
        let is_calm = context.is_calm && (has_record || parts.text.starts_with("Traceback"));
        context.is_calm = is_calm && begins_a_record;
        let process = if parts.process.is_empty() {
            context.rank.as_str()
        } else {
            parts.process.trim_end()
        };

        let indented = parts.text.trim_end();
        // The bars are an exception group's.
        let text = indented.trim_start_matches([' ', '\t', '|']);
        Self {
            number,
            text,
            indent: indented.len() - text.len(),
            process,
            begins_a_record,
            is_calm,
        }
    }
}
