//! Parts a line into what loggers put before it, and what the program wrote.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

/// What Docker, Kubernetes, Compose, BuildKit, Slurm and `ts` add to every line.
const COLLECTOR: &str = r"(?:\[pod/[^\]]+\] |[[:alnum:]_.-]+ +\| )?(?:\d{4}-\d\d-\d\dT[0-9:.]+(?:Z|[+-]\d\d:?\d\d) (?:std(?:out|err) [FP] )?)?(?:#\d+ \d+\.\d+ | *\d+: )?";
/// vLLM's and Ray's `(Worker_TP1 pid=341)`, and torch's `[rank3]:`.
const PROCESS: &str = r"(?:\([^()]*\bpid=\d+[^()]*\) ?|\[(?:rank|default)\d+\]: ?)*";
const LEVELS: &str = "DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL";

static OUTER: LazyLock<[Regex; 2]> =
    LazyLock::new(|| [COLLECTOR, PROCESS].map(|part| pattern(&format!("(?-u)^{}", ascii(part)))));
static RECORD: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"(?:\d{4}-)?\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?";
    let (level, logger) = (format!("(?:{LEVELS})"), r"(?:\[[^\] ]+\]|[\w./-]+:\d+\])");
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
    pattern(&format!("(?-u)^(?:{})", ascii(&forms.join("|"))))
});
static LOGGER: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9_]+\.py:[0-9]+\]"));
static RANK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?: [A-Z_]{2,8}[0-9]+)+\]"));
static IS_CALM: LazyLock<Regex> = LazyLock::new(|| pattern(r"DEBUG|INFO|WARN|^\[?[IW][0-9]"));

/// Outside Unicode mode a negated class could match half a character, so those are put back in it.
fn ascii(text: &str) -> String {
    [r"[^\]]", r"[^\] ]", "[^()]"]
        .iter()
        .fold(text.into(), |text, class| {
            text.replace(class, &format!("(?u:{class})"))
        })
}

/// The newest line that began a record, kept so that it is parsed only if an error follows.
#[derive(Default)]
pub(super) struct Context {
    skipped: String,
    rank: String,
    is_calm: bool,
}

impl Context {
    pub fn skip(&mut self, text: &str) {
        self.skipped.clear();
        self.skipped
            .push_str(&text[..text.floor_char_boundary(120)]);
    }

    fn note(&mut self, record: &str) {
        self.rank.clear();
        self.rank
            .extend(RANK.find(record).map(|rank| rank.as_str()));
        self.is_calm = IS_CALM.is_match(record);
    }
}

pub(super) struct Line<'a> {
    pub number: u64,
    pub text: &'a str,
    /// Its process or rank; empty where the log does not say.
    pub source: &'a str,
    /// It has a time or a level, and no logger's name by which its record could go on over several lines.
    pub begins_a_record: bool,
    /// It is, or stands directly under, a record below the level of an error.
    pub is_calm: bool,
}

fn parts(text: &str) -> [&str; 3] {
    let take = |rest: &mut &'_ str, pattern: &Regex| {
        let length = pattern.find(rest).map_or(0, |found| found.end());
        *rest = &rest[length..];
        length
    };
    let mut rest = text;
    let collector = take(&mut rest, &OUTER[0]);
    let process = collector + take(&mut rest, &OUTER[1]);
    let record = process + take(&mut rest, &RECORD);
    // vLLM logs a subprocess's output, prefixes and all, through its own logger.
    take(&mut rest, &OUTER[1]);
    [&text[collector..process], &text[process..record], rest]
}

/// Only what the program wrote.
pub(super) fn bare(text: &str) -> &str {
    parts(text)[2]
}

impl<'a> Line<'a> {
    /// `key` is set to what tells this line's stream from others.
    pub fn split(text: &'a str, number: u64, context: &'a mut Context, key: &mut String) -> Self {
        let ([process, record, text], skipped) =
            (parts(text), std::mem::take(&mut context.skipped));
        let logger = LOGGER.find(record).map_or("", |logger| logger.as_str());
        if !record.is_empty() {
            context.note(record);
        } else if !skipped.is_empty() {
            // A logger that names itself repeats its prefix, so a bare line is not its own.
            context.note(
                Some(parts(&skipped)[1])
                    .filter(|record| !LOGGER.is_match(record))
                    .unwrap_or_default(),
            );
        }
        // Only a traceback can stand under a record; any other bare line speaks for itself.
        let is_calm = std::mem::take(&mut context.is_calm)
            && (!record.is_empty() || text.starts_with("Traceback"));
        context.is_calm = is_calm && logger.is_empty() && !record.is_empty();
        key.clear();
        key.extend([process.trim_end(), logger]);
        let source = if process.is_empty() {
            &context.rank
        } else {
            process.trim_end()
        };
        Self {
            number,
            text: text.trim_end(),
            source,
            begins_a_record: !record.is_empty() && logger.is_empty(),
            is_calm,
        }
    }
}
