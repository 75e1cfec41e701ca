//! Reads one hunk, and holds its lines to the counts in its header.

use scrutineer_report::Failure;

use super::lines::{Lines, Sides};
use super::unreadable;

/// An editor that trims the end of a file takes a last hunk's blank context with it.
const MOST_LOST_BLANKS: u64 = 25;

#[derive(Default)]
pub(in crate::gates) struct Hunk {
    pub old_start: u64,
    pub new_start: u64,
    /// The lines that it expects, with its context.
    pub before: String,
    /// The lines that it leaves, with its context.
    pub after: String,
    /// Whether the patch shows a line of context for it.
    pub has_context: bool,
    pub ends_in_context: bool,
}

/// One side of a hunk's header, such as `1,2`.
#[derive(Clone, Copy)]
pub(super) struct Range {
    start: u64,
    count: u64,
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (start, count) = text.split_once(',').unwrap_or((text, "1"));
        Some(Self {
            start: start.parse::<u32>().ok()?.into(),
            count: count.parse::<u32>().ok()?.into(),
        })
    }

    /// Whether it is `0,0`, as for a file that is empty or absent.
    pub fn is_of_an_empty_file(self) -> bool {
        self.start == 0 && self.count == 0
    }
}

/// Reads a header such as `@@ -1,2 +1,3 @@`. `None` for any other line.
pub(super) fn parse_header(line: &str) -> Option<Sides<Range>> {
    let (ranges, _heading) = line.strip_prefix("@@ -")?.split_once(" @@")?;
    let (old, new) = ranges.split_once(" +")?;
    Some(Sides {
        old: Range::parse(old)?,
        new: Range::parse(new)?,
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LineKind {
    Context,
    Removed,
    Added,
    /// `\ No newline at end of file`, which speaks of the line before it.
    NoNewline,
}

impl LineKind {
    fn of(line: &str) -> Option<Self> {
        match line.as_bytes() {
            [b'\\', ..] => Some(Self::NoNewline),
            // Trimming leaves nothing of a blank line of context, or only its CR.
            [b' ', ..] | [] | [b'\r'] => Some(Self::Context),
            [b'-', ..] => Some(Self::Removed),
            [b'+', ..] => Some(Self::Added),
            _ => None,
        }
    }

    fn is_in_old_file(self) -> bool {
        matches!(self, Self::Context | Self::Removed)
    }

    fn is_in_new_file(self) -> bool {
        matches!(self, Self::Context | Self::Added)
    }
}

impl Hunk {
    /// Takes the header that `lines` is at, which gave `ranges`, and the lines under it.
    /// `added_ending` is what an editor has put at the end of every line.
    pub(super) fn read(
        lines: &mut Lines,
        ranges: Sides<Range>,
        added_ending: &str,
    ) -> Result<Self, Failure> {
        let header_line = lines.number();
        lines.advance();

        let mut hunk = Self {
            old_start: ranges.old.start,
            new_start: ranges.new.start,
            ..Self::default()
        };
        let mut old_left = ranges.old.count;
        let mut new_left = ranges.new.count;
        let mut previous = None;
        let mut has_a_change = false;
        while let Some(line) = lines.raw(0) {
            let line = line.strip_suffix(added_ending).unwrap_or(line);
            let Some(kind) = LineKind::of(line) else {
                break;
            };
            let is_complete = old_left == 0 && new_left == 0;
            if is_complete && kind != LineKind::NoNewline {
                break;
            }

            let old_lines = u64::from(kind.is_in_old_file());
            let new_lines = u64::from(kind.is_in_new_file());
            if old_lines > old_left || new_lines > new_left {
                return Err(miscounted(header_line));
            }
            old_left -= old_lines;
            new_left -= new_lines;
            lines.advance();

            match kind {
                LineKind::Context => {
                    hunk.has_context = true;
                    hunk.push(kind, line.strip_prefix(' ').unwrap_or(line));
                }
                LineKind::Removed | LineKind::Added => {
                    has_a_change = true;
                    hunk.push(kind, &line[1..]);
                }
                LineKind::NoNewline => hunk.remove_line_feed(previous),
            }
            previous = Some(kind);
        }

        let lacks_only_blanks = old_left == new_left && old_left <= MOST_LOST_BLANKS;
        // Such a line may be context that has lost its leading space.
        let is_before_a_tab = lines.trimmed(0).is_some_and(|next| next.starts_with('\t'));
        if !lacks_only_blanks || is_before_a_tab || has_uncounted_changes(lines) {
            return Err(miscounted(header_line));
        }
        if !has_a_change {
            let why = "this hunk adds and removes no line; it was cut short or edited by hand";
            return Err(unreadable(header_line, why));
        }

        // The hunk fits only where these lines really are blank.
        for _ in 0..old_left {
            hunk.push(LineKind::Context, "");
        }
        Ok(hunk)
    }

    fn push(&mut self, kind: LineKind, text: &str) {
        if kind.is_in_old_file() {
            self.before.extend([text, "\n"]);
        }
        if kind.is_in_new_file() {
            self.after.extend([text, "\n"]);
        }
        self.ends_in_context = kind == LineKind::Context;
    }

    /// Takes the line feed off the previous line, on each side that has that line.
    fn remove_line_feed(&mut self, previous: Option<LineKind>) {
        if previous.is_some_and(LineKind::is_in_old_file) {
            self.before.pop();
        }
        if previous.is_some_and(LineKind::is_in_new_file) {
            self.after.pop();
        }
    }
}

/// Whether changes follow that the hunk's counts leave out. Git would drop them in silence.
fn has_uncounted_changes(lines: &Lines) -> bool {
    let mut ahead = 0;
    while lines
        .trimmed(ahead)
        .is_some_and(|line| line.starts_with(' '))
    {
        ahead += 1;
    }
    let Some(line) = lines.trimmed(ahead) else {
        return false;
    };

    let is_next_file = lines.sides(ahead).is_some();
    // Such as the `-- ` above a mail's signature.
    let is_a_rule = line.len() > 1 && line.trim_end().bytes().all(|byte| byte == b'-');
    line.starts_with(['+', '-']) && !is_next_file && !is_a_rule
}

fn miscounted(line: usize) -> Failure {
    let why = "this hunk's lines do not match the counts in its header; it was cut short, wrapped \
               or edited by hand";
    unreadable(line, why)
}
