//! One process's errors that take several lines: Python tracebacks, fatal dumps, and messages that go on.

use scrutineer_report::Frame;

use super::cause::{Cause, Causes, Patched, Standing, frame};
use super::one_liners::{self, Sequel};
use super::prefix::Line;

/// Every line that can begin such an error holds one of these.
pub(super) const CLUES: &str = r#"Traceback \(most|File "|[a-z](?:Error|Exception|Interrupt|Exit)(?::|$)|Exception(?::| ignored)|in atexit"#;
/// A stream is closed after this many lines of the log without one of its own that belongs to the error.
pub(super) const PATIENCE_LINES: u64 = 2000;

const HEADER: &str = "Traceback (most recent call last)";
/// Programs catch these as a matter of course, and raise the real error while they do.
const ROUTINE: [&str; 6] = [
    "KeyError",
    "StopIteration",
    "StopAsyncIteration",
    "Empty",
    "AttributeError",
    "ImportError",
];

#[derive(Default)]
pub(super) struct Stream {
    state: State,
    /// The error that was being handled when the present one was raised.
    handled: Option<Cause>,
    last_used: u64,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// Python has said that it ignores the next traceback.
    Ignoring,
    Frames {
        cause: Cause,
        indent: usize,
        expects_source: bool,
        has_header: bool,
    },
    Message {
        cause: Cause,
        is_past_a_blank: bool,
    },
    /// Between two tracebacks of one chain.
    Chained {
        is_survived: bool,
    },
    /// A fatal signal's dump of every thread, of which one failed.
    Dump {
        cause: Cause,
        is_in_its_thread: bool,
    },
    Awaiting {
        cause: Cause,
        sequel: Sequel,
    },
}

impl Stream {
    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle)
    }

    pub fn lasts_until(&mut self, number: u64, causes: &mut Causes) -> bool {
        let lasts = number - self.last_used < PATIENCE_LINES;
        if !lasts {
            self.close(causes);
        }
        lasts
    }

    pub fn close(&mut self, causes: &mut Causes) {
        self.handled
            .take()
            .into_iter()
            .for_each(|handled| causes.add(handled));
        match std::mem::take(&mut self.state) {
            State::Frames {
                mut cause,
                has_header: true,
                ..
            } => {
                cause.standing = Some(Standing::Echo);
                causes.add(cause);
            }
            State::Message { cause, .. }
            | State::Dump { cause, .. }
            | State::Awaiting { cause, .. } => causes.add(cause),
            _ => {}
        }
    }

    pub fn read(&mut self, line: &Line, may_matter: bool, patched: &Patched, causes: &mut Causes) {
        // The bars are an exception group's.
        let text = line.text.trim_start_matches([' ', '\t', '|']);
        let indent = line.text.len() - text.len();
        if may_matter && text.contains(HEADER) {
            return self.begin_frames(line, true, causes);
        }
        if self.goes_on(line, text, indent, patched, causes) || !may_matter {
            return;
        }
        if let Some(found) = python_frame(text) {
            self.begin_frames(line, false, causes);
            return self.add_frame(found, indent, patched);
        }
        let state = if text.starts_with("Exception ignored") || text.starts_with("Error in atexit")
        {
            State::Ignoring
        } else if let Some((cause, sequel)) = one_liners::read(line, text, patched) {
            match sequel {
                Some(Sequel::Threads) => State::Dump {
                    cause,
                    is_in_its_thread: false,
                },
                Some(sequel) => State::Awaiting { cause, sequel },
                None => return causes.add(cause),
            }
        } else if let Some(named) =
            exception(text).filter(|(name, _)| is_surely_an_exception(name) && indent < 2)
        {
            State::Message {
                cause: raised(Cause::at(line), named),
                is_past_a_blank: false,
            }
        } else {
            return;
        };
        self.close(causes);
        (self.state, self.last_used) = (state, line.number);
    }

    fn begin_frames(&mut self, line: &Line, has_header: bool, causes: &mut Causes) {
        let mut cause = Cause::at(line);
        match &self.state {
            State::Chained { is_survived } => cause.is_survived = *is_survived,
            State::Ignoring => cause.is_survived = true,
            State::Message {
                cause: outer,
                is_past_a_blank: false,
            } if outer.is_survived && outer.awaits_details() => cause.is_survived = true,
            _ => self.close(causes),
        }
        (self.state, self.last_used) = (
            State::Frames {
                cause,
                indent: 0,
                expects_source: false,
                has_header,
            },
            line.number,
        );
    }

    fn add_frame(&mut self, found: Frame, at: usize, patched: &Patched) {
        if let State::Frames {
            cause,
            indent,
            expects_source,
            ..
        } = &mut self.state
        {
            cause.add_frame(found, patched);
            (*indent, *expects_source) = (at, true);
        }
    }

    /// Whether the line belongs to the error under way.
    fn goes_on(
        &mut self,
        line: &Line,
        text: &str,
        indent: usize,
        patched: &Patched,
        causes: &mut Causes,
    ) -> bool {
        match &mut self.state {
            State::Idle | State::Ignoring | State::Chained { .. } => return false,
            State::Frames {
                cause,
                indent: frame_indent,
                expects_source,
                ..
            } => {
                let is_source = std::mem::take(expects_source)
                    && (indent > *frame_indent || indent == *frame_indent && indent < 2);
                let is_its_end = |(name, _): &(&str, &str)| {
                    let could_be_one =
                        !is_source && !line.begins_a_record && could_be_an_exception(name, text);
                    (indent < *frame_indent || indent == 0)
                        && (is_surely_an_exception(name) || could_be_one)
                };
                if let Some(found) = python_frame(text) {
                    self.add_frame(found, indent, patched);
                } else if let Some(named) = exception(text).filter(is_its_end) {
                    let cause = raised(std::mem::take(cause), named);
                    self.end_frames(cause, causes);
                } else if is_source && !line.begins_a_record {
                    let is_the_patchs = cause.patched_frame == cause.frame;
                    cause
                        .patched_frame
                        .iter_mut()
                        .filter(|_| is_the_patchs)
                        .for_each(|frame| frame.source = Some(text.into()));
                } else {
                    // Another process may have died in the middle of this one's traceback.
                    let other = one_liners::read(line, text, patched).filter(|_| indent == 0);
                    other.into_iter().for_each(|(cause, _)| causes.add(cause));
                    return true;
                }
            }
            State::Message {
                cause,
                is_past_a_blank,
            } => {
                let is_handled = text.starts_with("During handling of the above exception");
                if is_handled || text.starts_with("The above exception was the direct cause") {
                    let (cause, is_survived) = (cause.clone(), cause.is_survived);
                    if is_handled {
                        self.handled = Some(cause)
                    } else {
                        causes.add(cause)
                    }
                    self.state = State::Chained { is_survived };
                } else if text.is_empty() {
                    *is_past_a_blank = true;
                    return true;
                } else if line.begins_a_record
                    || python_frame(text).is_some()
                    || (*is_past_a_blank && !cause.awaits_details())
                {
                    self.close(causes);
                    return false;
                } else {
                    cause.add_detail(text);
                    // A warning's text must not swallow what follows it.
                    return !cause.is_survived && cause.awaits_details();
                }
            }
            State::Dump {
                cause,
                is_in_its_thread,
            } => {
                if text.contains("(most recent call first)") {
                    *is_in_its_thread = !text.starts_with("Thread") && cause.frame.is_none();
                } else if let Some(found) = dumped_frame(text).filter(|_| *is_in_its_thread) {
                    cause.patched_frame = cause
                        .patched_frame
                        .take()
                        .or(patched.holds(&found.file).then(|| found.clone()));
                    cause.frame.get_or_insert(found);
                } else if dumped_frame(text).is_none() {
                    return false;
                }
            }
            State::Awaiting { cause, sequel } => {
                let is_taken = sequel.take_up(text, cause, patched);
                match is_taken && cause.awaits_details() {
                    true => {
                        self.state = State::Message {
                            cause: std::mem::take(cause),
                            is_past_a_blank: false,
                        }
                    }
                    false => self.close(causes),
                }
                return is_taken;
            }
        }
        self.last_used = line.number;
        true
    }

    fn end_frames(&mut self, cause: Cause, causes: &mut Causes) {
        if let Some(mut handled) = self.handled.take() {
            let is_routine = handled
                .error_type
                .as_deref()
                .is_some_and(|name| ROUTINE.contains(&name));
            let is_quoted = handled.message.len() > 12 && cause.message.contains(&handled.message);
            let is_a_broken_fallback = handled.error_type.as_deref() == Some("ModuleNotFoundError")
                && cause.error_type.as_deref().is_some_and(|name| {
                    ["NameError", "AttributeError", "TypeError"].contains(&name)
                });
            if is_routine && !is_quoted || is_a_broken_fallback {
                handled.standing = Some(Standing::Symptom);
            }
            causes.add(handled);
        }
        self.state = State::Message {
            cause,
            is_past_a_blank: false,
        };
    }
}

/// `File "x.py", line 3, in f`. A syntax error's has no function.
fn python_frame(text: &str) -> Option<Frame> {
    let (file, rest) = text.strip_prefix("File \"")?.split_once("\", line ")?;
    let (line, function) = rest
        .split_once(", in ")
        .map_or((rest, None), |(line, function)| (line, Some(function)));
    frame(file, line, function)
}

/// `File "x.py", line 3 in f`.
fn dumped_frame(text: &str) -> Option<Frame> {
    let (file, rest) = text.strip_prefix("File \"")?.split_once("\", line ")?;
    let (line, function) = rest.split_once(" in ")?;
    frame(file, line, Some(function))
}

/// A dotted name, alone or before a colon, and the rest.
fn exception(text: &str) -> Option<(&str, &str)> {
    let length = text
        .bytes()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"_.<>".contains(byte))
        .count();
    let (name, rest) = text.split_at(length);
    let message = if rest.is_empty() {
        rest
    } else {
        rest.strip_prefix(':')?.trim()
    };
    name.ends_with(|last: char| last.is_ascii_alphanumeric())
        .then_some((name, message))
}

fn is_surely_an_exception(name: &str) -> bool {
    [
        "Error",
        "Exception",
        "Interrupt",
        "SystemExit",
        "ExceptionGroup",
    ]
    .iter()
    .any(|ending| name.ends_with(ending))
        && name != "Error"
}

/// Such as `zmq.error.Again`, `struct.error: …` or `StopIteration`, and unlike `Note:` or a line of source.
fn could_be_an_exception(name: &str, text: &str) -> bool {
    let class = name.rsplit('.').next().unwrap_or(name);
    let is_camel_case = class.starts_with(|first: char| first.is_ascii_uppercase())
        && class.contains(|c: char| c.is_ascii_lowercase());
    match name.contains('.') {
        true => is_camel_case || text.len() > name.len() + 1,
        false => is_camel_case && class.bytes().filter(u8::is_ascii_uppercase).count() > 1,
    }
}

fn raised(mut cause: Cause, (name, message): (&str, &str)) -> Cause {
    (cause.error_type, cause.message) = (name.rsplit('.').next().map(Into::into), message.into());
    cause
}
