//! The lines that Python prints for a frame and for an exception.

use scrutineer_report::Frame;

use super::cause::{Cause, parse_frame};

const EXCEPTION_ENDINGS: [&str; 5] = [
    "Error",
    "Exception",
    "Interrupt",
    "SystemExit",
    "ExceptionGroup",
];

/// `File "x.py", line 3, in f`. A syntax error's has no function.
pub(super) fn traceback_frame(text: &str) -> Option<Frame> {
    let (file, rest) = text.strip_prefix("File \"")?.split_once("\", line ")?;
    match rest.split_once(", in ") {
        Some((line, function)) => parse_frame(file, line, Some(function)),
        None => parse_frame(file, rest, None),
    }
}

/// `File "x.py", line 3 in f`, as in a fatal signal's dump.
pub(super) fn dumped_frame(text: &str) -> Option<Frame> {
    let (file, rest) = text.strip_prefix("File \"")?.split_once("\", line ")?;
    let (line, function) = rest.split_once(" in ")?;
    parse_frame(file, line, Some(function))
}

/// A line with the shape of an exception's: a dotted name, alone or before a colon and a message.
pub(super) struct ExceptionLine<'a> {
    text: &'a str,
    name: &'a str,
    message: &'a str,
}

impl<'a> ExceptionLine<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let name_length = text
            .bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_.<>".contains(byte))
            .count();
        let (name, rest) = text.split_at(name_length);
        if !name.ends_with(|last: char| last.is_ascii_alphanumeric()) {
            return None;
        }

        let message = if rest.is_empty() {
            rest
        } else {
            rest.strip_prefix(':')?.trim()
        };
        Some(Self {
            text,
            name,
            message,
        })
    }

    /// The name without its module.
    fn class(&self) -> &'a str {
        self.name.rsplit('.').next().unwrap_or(self.name)
    }

    /// Whether the name is surely an exception's.
    pub fn is_certain(&self) -> bool {
        self.name != "Error"
            && EXCEPTION_ENDINGS
                .iter()
                .any(|ending| self.name.ends_with(ending))
    }

    /// Whether it could be an exception, as `zmq.error.Again`, `struct.error: …` and
    /// `StopIteration` are, and `Note:` or a line of source is not.
    pub fn is_plausible(&self) -> bool {
        let class = self.class();
        let is_camel_case = class.starts_with(|first: char| first.is_ascii_uppercase())
            && class.contains(|letter: char| letter.is_ascii_lowercase());
        if self.name.contains('.') {
            let goes_on_past_the_colon = self.text.len() > self.name.len() + 1;
            is_camel_case || goes_on_past_the_colon
        } else {
            let capitals = class.bytes().filter(u8::is_ascii_uppercase).count();
            is_camel_case && capitals > 1
        }
    }

    /// Gives `cause` this exception's type and message.
    pub fn complete(&self, mut cause: Cause) -> Cause {
        cause.error_type = Some(self.class().into());
        cause.message = self.message.into();
        cause
    }
}
