//! Failures that no Python traceback reports: signals, native errors, compilers' errors and refused command lines.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use super::cause::{Cause, Patched, Standing, frame};
use super::pattern;
use super::prefix::Line;

/// Every line that a rule below can match holds one of these.
pub(super) const CLUES: &str = concat!(
    r"(?i-u:error|fail|fault|abort|signal|SIG[A-Z]{3,4}\b|exit ?code|killed|illegal|panicked|assert|memory|watchdog",
    r"|not found|cannot find|multiple def|no such file|no module|already in use|no space|undefined|terminate called|xid|exception|is dead|died)",
);

/// What the following lines add.
#[derive(Clone, Copy)]
pub(super) enum Sequel {
    /// Python's dump of its threads.
    Threads,
    /// C++'s `what():`.
    What,
    /// Rust's ` --> file:line:column`.
    Place,
    /// The message itself.
    Message,
}

const PLACE: &str = r"(?<file>[^\s:()'`]+\.\w{1,4})[:(](?<line>\d+)";
const SIGNALS: [(&str, &str, &str); 6] = [
    ("SIGILL", "4", "Illegal instruction"),
    ("SIGABRT", "6", "Aborted"),
    ("SIGBUS", "7", "Bus error"),
    ("SIGFPE", "8", "Floating"),
    ("SIGKILL", "9", "Killed"),
    ("SIGSEGV", "11", "Seg"),
];

/// The first that matches counts. Each may name a `type`, `signal`, `message`, `file` and `line`.
static RULES: LazyLock<Vec<(Regex, Standing, Option<Sequel>)>> = LazyLock::new(|| {
    use Sequel::*;
    use Standing::*;
    let by_name =
        "Segmentation fault|Aborted|Bus error|Illegal instruction|Floating[ -]point exception";
    let rules = [
        (format!("Fatal Python error: (?:(?<signal>{by_name})|.*)"), Root, Some(Threads)),
        (r"terminate called after throwing an instance of '(?:[^'<]*::)?(?<type>[^':<]+)".into(), Root, Some(What)),
        (format!("panicked at {PLACE}:\\d+:$"), Root, Some(Message)),
        (r"^error(?:\[E\d+\])?: (?:could not compile|aborting due|subprocess-exited|command .* failed|metadata-gen)".into(), Echo, None),
        (r"^error\[E\d+\]: (?<message>.*)".into(), Root, Some(Place)),
        (format!(r"^{PLACE}(?::\d+|\))?: (?:fatal |catastrophic )?error: (?<message>.*)"), Root, None),
        (r"^ptxas (?<file>\S+), line (?<line>\d+); (?:error|fatal) *: (?<message>.*)".into(), Root, None),
        (format!(r"^CMake Error at {PLACE}"), Root, Some(Message)),
        (r"undefined reference to|ld\S*: cannot find |multiple definition of|fatal error: Killed|^FAILED: \[code=137\]|^ptxas (?:fatal|error)".into(), Root, None),
        (r"^(?:collect2|ninja|make\S*|g?cc|g\+\+|clang\S*): .*(?:error|Error|failed)".into(), Echo, None),
        (r"^[\w./-]+(?: [a-z-]+)?: error: (?<message>.*)".into(), Root, None),
        (r"(?i-u)exit ?code[ :=]+(?:-(?<signal>[46-9]|11)|(?<status>13[24-79]))\b".into(), Root, None),
        (r"(?:\*\*\* |[Cc]aught |[Ss]ignal:? ?(?:\d+ )?\(?|by )(?<signal>SIG(?:ILL|ABRT|BUS|FPE|KILL|SEGV))\b".into(), Root, None),
        (r"(?:Caught|killed by|terminated by) signal (?<signal>[46-9]|11)\b|(?<words>Segfault) encountered".into(), Root, None),
        (format!(r"(?:^|: +\d+ +)(?<signal>{by_name}|Killed)(?:$|  | \(core| [a-z/.])"), Symptom, None),
        (r"Out of memory: Killed process|OOMKilled|oom-kill|NVRM: Xid".into(), Root, None),
        (format!(r"(?i:(?:cuda|nccl|cublas|hip) (?:runtime )?(?:error|failure)\b.*?){PLACE}"), Remark, None),
        (format!(r"{PLACE}.*(?:Assertion .* failed|(?:CUDA|Cuda) (?:error|failure))"), Remark, None),
        (r"(?:CUDA|Cuda) (?:error|failure)|(?i-u:out of memory|no space left|address already in use)".into(), Remark, None),
        (r"error while loading shared lib|symbol lookup error|command not found|^\S+: \d+: .*: not found|xec format error|^\S*python[\d.]*: (?:No module named|can't open file)|exec .* failed: No such file".into(), Remark, None),
        (r"Watchdog (?:timeout|caught)".into(), Stall, None),
        (r"died unexpectedly|scheduler is dead".into(), Echo, None),
    ];
    rules
        .into_iter()
        .map(|(rule, standing, sequel)| (pattern(&rule), standing, sequel))
        .collect()
});
static ANY_RULE: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(RULES.iter().map(|(rule, ..)| rule.as_str()))
        .expect("each of them compiles on its own")
});
/// An exception is read as one, whatever its message holds; so is a warning, or a line of source.
static IS_OTHERWISE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^[A-Za-z0-9_.]*[a-z](?:Error|Exception):|^Exception:|[a-z]Warning: |^(?:raise|return|print|logger)\b|^#",
    )
});

pub(super) fn read(line: &Line, text: &str, patched: &Patched) -> Option<(Cause, Option<Sequel>)> {
    // SGLang gives no level, and its first line lists settings that may look like anything.
    if line.is_calm
        || !ANY_RULE.is_match(text)
        || IS_OTHERWISE.is_match(text)
        || text.starts_with("server_args=")
    {
        return None;
    }
    let (rule, standing, sequel) = &RULES[ANY_RULE.matches(text).iter().next()?];
    let found = rule.captures(text)?;
    let group = |name| found.name(name).map(|group| group.as_str());

    let mut cause = Cause::at(line);
    (cause.message, cause.standing) = (group("message").unwrap_or(text).into(), Some(*standing));
    // A shell reports a signal as 128 more than its number.
    let status =
        group("status").and_then(|status| Some((status.parse::<u32>().ok()? - 128).to_string()));
    let signal = group("signal")
        .or(group("words"))
        .or(status.as_deref())
        .and_then(|signal| {
            SIGNALS.iter().find(|(name, number, words)| {
                [name, number].contains(&&signal) || signal.starts_with(words)
            })
        });
    cause.error_type = group("type")
        .or(signal.map(|(name, ..)| *name))
        .map(Into::into);
    if let Some(place) = group("file")
        .zip(group("line"))
        .and_then(|(file, line)| frame(file, line, None))
    {
        cause.add_frame(place, patched);
    }
    Some((cause, *sequel))
}

impl Sequel {
    /// Whether `text` was the sequel.
    pub fn take_up(self, text: &str, cause: &mut Cause, patched: &Patched) -> bool {
        let message = match self {
            Self::Threads => None,
            Self::What => text.strip_prefix("what():"),
            Self::Message => Some(text).filter(|text| !text.is_empty()),
            Self::Place => {
                let mut place = text.strip_prefix("--> ").unwrap_or_default().split(':');
                let place = place
                    .next()
                    .zip(place.next())
                    .and_then(|(file, line)| frame(file, line, None));
                return place.map(|place| cause.add_frame(place, patched)).is_some();
            }
        };
        message
            .map(|message| cause.message = message.trim().into())
            .is_some()
    }
}
