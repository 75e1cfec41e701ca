//! The failures that a log shows, and which of them is the root of the others.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use scrutineer_config::printable;
use scrutineer_report::{CauseKind, Diagnosis, Frame};

use super::prefix::Line;
use super::{kind, pattern};

const MESSAGE_LIMIT: usize = 500;
const MOST_DETAILS: usize = 4;
const MOST_RANKS: usize = 4096;

/// Errors that say only that something else failed first.
static IS_ECHO: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:EOFError|EngineDeadError|EngineGenerateError|CancelledError|KeyboardInterrupt|SystemExit|GeneratorExit",
        r"|BrokenPipeError|ConnectionResetError|ChildFailedError|ProcessRaisedException|BrokenProcessPool",
        r"|(?:Base)?ExceptionGroup|RayTaskError|(?:Ray)?Actor(?:Died)?Error|ContextTerminated):",
        r"|^CalledProcessError: .*non-zero exit|: cancelled$|(?i-u:root cause|check the logs|see (?:the )?stack ?trace",
        r"|raised in subprocess|connection (?:closed|reset) by|remote process exited|communicator was aborted",
        r"|failed to be inspected|initialization failed|engine (?:core|process) (?:failed|died)|error compiling objects",
        r"|RPC call to \w+ timed out|scheduler is dead|died unexpectedly|event loop is closed|capture cuda graph failed)",
    ))
});
/// Errors that a process meets while it waits for another.
static IS_SYMPTOM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)collective operation timeout|watchdog timeout|timed out (?:after|waiting)|^SIGABRT",
    )
});
/// The lines of a long message that say most.
static IS_TELLING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|[:)] )(?:fatal |catastrophic )?error(?:\[\w+\])? ?:|^FAILED:|^Killed|undefined (?:reference|symbol)|^Value error,|^Last error|^(?:Cuda|CUDA) failure|^\w+(?:Error|Exception)[(:]|^ptxas (?:fatal|error)",
    )
});

/// How sure it is that a failure is the root, least sure first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Echo,
    Stall,
    Symptom,
    /// One line with no type and no stack.
    Remark,
    Root,
}

/// The paths that a patch changed.
#[derive(Default)]
pub(super) struct Patched<'a>(HashSet<&'a str>);

impl<'a> Patched<'a> {
    /// A package may be installed without the folder above it, as `python/sglang` is.
    pub fn new(paths: &'a [String]) -> Self {
        let installed = paths
            .iter()
            .filter_map(|path| path.strip_prefix("python/").or(path.strip_prefix("src/")));
        Self(
            paths
                .iter()
                .map(String::as_str)
                .chain(installed.filter(|path| path.contains('/')))
                .collect(),
        )
    }

    pub fn holds(&self, file: &str) -> bool {
        let mut endings = file
            .rmatch_indices('/')
            .take(32)
            .map(|(slash, _)| &file[slash + 1..]);
        !self.0.is_empty()
            && (self.0.contains(file) || endings.any(|ending| self.0.contains(ending)))
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Cause {
    /// The line at which it began.
    pub number: u64,
    pub source: String,
    pub error_type: Option<String>,
    pub message: String,
    pub frame: Option<Frame>,
    pub patched_frame: Option<Frame>,
    /// `None` is worked out from the type and the message.
    pub standing: Option<Standing>,
    /// The program went on after it.
    pub is_survived: bool,
    first_detail: Option<String>,
    details: Vec<String>,
}

impl Cause {
    pub fn at(line: &Line) -> Self {
        Self {
            number: line.number,
            source: line.source.into(),
            is_survived: line.is_calm,
            ..Self::default()
        }
    }

    pub fn stall(message: String) -> Self {
        Self {
            message,
            standing: Some(Standing::Stall),
            ..Self::default()
        }
    }

    pub fn add_frame(&mut self, frame: Frame, patched: &Patched) {
        if patched.holds(&frame.file) {
            self.patched_frame = Some(frame.clone());
        }
        self.frame = Some(frame);
    }

    /// Whether the first line only announces what follows, such as a compiler's output.
    pub fn awaits_details(&self) -> bool {
        self.message.is_empty()
            || self.message.ends_with(':')
            || self.message.contains("validation error")
    }

    pub fn add_detail(&mut self, text: &str) {
        if self.details.len() < MOST_DETAILS
            && IS_TELLING.is_match(text)
            && !self.details.iter().any(|seen| seen == text)
        {
            self.details.push(text.into());
        } else if self.first_detail.is_none() && self.awaits_details() {
            self.first_detail = Some(text.into());
        }
    }

    fn finish(&mut self) -> Standing {
        let details = std::mem::take(&mut self.details);
        for detail in self
            .first_detail
            .take()
            .filter(|_| details.is_empty())
            .iter()
            .chain(&details)
        {
            self.message.push_str(match self.message.chars().last() {
                None => "",
                Some(':') => " ",
                Some(_) => "; ",
            });
            self.message.push_str(detail);
        }
        let headline = self.headline();
        let by_words = match () {
            () if IS_ECHO.is_match(&headline) => Standing::Echo,
            () if IS_SYMPTOM.is_match(&headline) => Standing::Symptom,
            () => Standing::Root,
        };
        *self.standing.insert(
            self.standing
                .map_or(by_words, |standing| standing.min(by_words)),
        )
    }

    fn headline(&self) -> String {
        let message = &self.message[..self.message.floor_char_boundary(2 * MESSAGE_LIMIT)];
        [
            self.error_type.as_deref().unwrap_or_default(),
            ": ",
            message,
        ]
        .concat()
    }

    /// Ranks differ in their numbers: of devices, sizes and addresses.
    fn is_like(&self, other: &Self) -> bool {
        let words = |cause: &'_ Self| {
            cause
                .message
                .bytes()
                .filter(u8::is_ascii_alphabetic)
                .take(40)
                .collect::<Vec<_>>()
        };
        let place = |cause: &'_ Self| {
            cause
                .frame
                .as_ref()
                .map(|frame| (frame.file.clone(), frame.line))
        };
        self.error_type == other.error_type
            && place(self) == place(other)
            && words(self) == words(other)
    }
}

/// The surest cause so far, and among equals the earliest.
#[derive(Default)]
pub(super) struct Causes {
    best: Option<Cause>,
    sources: BTreeSet<String>,
    first_remark: Option<String>,
}

impl Causes {
    pub fn add(&mut self, mut cause: Cause) {
        if cause.is_survived {
            return;
        }
        let standing = cause.finish();
        if standing == Standing::Remark && self.first_remark.is_none() {
            self.first_remark = Some(cause.message.clone());
        }
        let order = |cause: &Cause| (cause.standing, std::cmp::Reverse(cause.number));
        let is_better = self
            .best
            .as_ref()
            .is_none_or(|best| order(&cause) > order(best));
        let is_alike = self.best.as_ref().is_some_and(|best| best.is_like(&cause));
        if is_better && !is_alike {
            self.sources.clear();
        }
        if (is_better || is_alike) && !cause.source.is_empty() && self.sources.len() < MOST_RANKS {
            self.sources.insert(cause.source.clone());
        }
        if is_better {
            self.best = Some(cause);
        }
    }

    /// A server that comes up has got over its errors so far, unless a process was killed.
    pub fn forget_the_survived(&mut self) {
        if !self
            .best
            .as_ref()
            .and_then(|best| best.error_type.as_ref())
            .is_some_and(|name| name.starts_with("SIG"))
        {
            *self = Self::default();
        }
    }

    pub fn into_diagnosis(self, stall: Option<Cause>) -> Diagnosis {
        let mut diagnosis = Diagnosis::default();
        let Some(mut cause) = self
            .best
            .into_iter()
            .chain(stall)
            .max_by_key(|cause| cause.standing)
        else {
            return diagnosis;
        };
        // The kernel's own assertion is printed first, and says more than the error that it leads to.
        if let Some(remark) = self
            .first_remark
            .filter(|_| cause.message.contains("device-side assert"))
        {
            cause.message = format!("{}; {remark}", cause.message);
        }
        let is_unexplained = cause.standing == Some(Standing::Echo);
        let usual = if cause.standing == Some(Standing::Stall) {
            CauseKind::Environment
        } else {
            CauseKind::Code
        };
        diagnosis.kind = kind::of(&cause.headline()).or((!is_unexplained).then_some(usual));
        diagnosis.error_type = cause.error_type.map(|name| printable(&name, 100));
        let message =
            Some(printable(&cause.message, MESSAGE_LIMIT)).filter(|message| !message.is_empty());
        diagnosis.message = message
            .or(diagnosis.error_type.clone())
            .or(Some("the log ends in the middle of an error".into()));
        (diagnosis.file, diagnosis.line) = cause
            .frame
            .map(|frame| (printable(&frame.file, 300), frame.line))
            .unzip();
        diagnosis.patched_frame = cause.patched_frame.map(|mut frame| {
            let texts = [&mut frame.file]
                .into_iter()
                .chain(&mut frame.function)
                .chain(&mut frame.source);
            texts.for_each(|text| *text = printable(text, 300));
            frame
        });
        diagnosis.ranks = Some(self.sources.len().max(1) as u32);
        diagnosis
    }
}

pub(super) fn frame(file: &str, line: &str, function: Option<&str>) -> Option<Frame> {
    let mut frame = Frame::default();
    (frame.file, frame.line, frame.function) =
        (file.into(), line.parse().ok()?, function.map(Into::into));
    Some(frame)
}
