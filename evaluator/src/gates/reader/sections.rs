//! Cuts a patch's text into one section for each file. Whatever stands between sections is passed over, unless
//! it would change the result to do so.

use scrutineer_report::{Failure, Reason};

use super::unreadable;

/// An editor that trims the end of a file takes a last hunk's blank context with it.
const MOST_LOST_BLANKS: u64 = 25;
const EMPTY_FILE_IDS: [&str; 2] = ["e69de29", "473a0f4"];

#[derive(Default)]
pub(super) struct Section<'a> {
    pub line: usize,
    pub begins_a_commit: bool,
    /// What follows `diff --git`.
    pub git_names: Option<&'a str>,
    /// What follows `---` and `+++`.
    pub sides: Option<[&'a str; 2]>,
    /// What follows `rename from` and `rename to`, or `copy`'s.
    pub moved: [Option<&'a str>; 2],
    pub is_copy: bool,
    pub is_new: bool,
    pub is_removed: bool,
    pub new_mode: Option<&'a str>,
    pub hunks: Vec<Hunk>,
    pub has_context: bool,
    /// Whether its hunks span no old line, and no new line.
    pub is_empty: [bool; 2],
}

#[derive(Default)]
pub(in crate::gates) struct Hunk {
    pub old_start: u64,
    pub new_start: u64,
    /// The lines that it expects, and those that it leaves. Both include its context.
    pub before: String,
    pub after: String,
    pub ends_in_context: bool,
}

impl Hunk {
    /// `sides` says how many old and new lines it is: both 1 for context.
    fn push(&mut self, sides: (u64, u64), text: &str) {
        if sides.0 == 1 {
            self.before.extend([text, "\n"]);
        }
        if sides.1 == 1 {
            self.after.extend([text, "\n"]);
        }
        self.ends_in_context = sides == (1, 1);
    }

    /// Takes the line feed off the newest line, which was of these `sides`.
    fn leave_open(&mut self, sides: (u64, u64)) {
        if sides.0 == 1 {
            self.before.pop();
        }
        if sides.1 == 1 {
            self.after.pop();
        }
    }
}

struct Lines<'a> {
    lines: Vec<&'a str>,
    /// How many have been taken, and so the number of the newest.
    taken: usize,
}

/// Only a line of a file's content can end in a CR of its own.
fn header(line: &str) -> &str {
    line.trim_end_matches('\r').trim_start_matches('\u{feff}')
}

pub(super) fn split(text: &str) -> Result<Vec<Section<'_>>, Failure> {
    let mut lines = Lines {
        lines: text.split_terminator('\n').collect(),
        taken: 0,
    };
    let (mut sections, mut begins_a_commit, mut is_in_a_message) = (Vec::new(), false, false);
    while let Some(line) = lines.header(0) {
        if line.starts_with("diff --git ") || lines.is_at_sides() {
            sections.push(Section {
                begins_a_commit: std::mem::take(&mut begins_a_commit),
                ..lines.section()?
            });
            is_in_a_message = false;
        } else {
            begins_a_commit |= line.starts_with("From ") || line.starts_with("Subject: ");
            is_in_a_message = (is_in_a_message || line.starts_with("Subject: ")) && line != "---";
            lines.taken += 1;
            // A commit's message may say anything.
            if !is_in_a_message || line.starts_with("Content-Transfer-Encoding:") {
                lines.check_stray(line)?;
            }
        }
    }
    if sections.is_empty() {
        return Err(Failure::new(Reason::PatchDoesNotApply, why_no_diff(text)));
    }
    Ok(sections)
}

fn why_no_diff(text: &str) -> &'static str {
    let is_shifted = |line: &str| {
        line.trim_start_matches([' ', '\t', '>', '"'])
            .starts_with("@@ -")
    };
    match text.trim_start() {
        page if page.starts_with('<') => "it is a web page or XML, not a diff; use the raw file",
        _ if text.lines().any(is_shifted) => {
            "its lines are indented or quoted; save the diff itself"
        }
        _ => "it holds no unified diff; make one with `git diff` or `diff -u`",
    }
}

impl<'a> Lines<'a> {
    fn header(&self, ahead: usize) -> Option<&'a str> {
        self.lines.get(self.taken + ahead).copied().map(header)
    }

    fn is_at_sides(&self) -> bool {
        let starts = |ahead, mark| {
            self.header(ahead)
                .is_some_and(|line| line.starts_with(mark))
        };
        starts(0, "--- ") && starts(1, "+++ ")
    }

    fn check_stray(&self, line: &str) -> Result<(), Failure> {
        let is_encoded =
            |value: &str| ["quoted-printable", "base64"].contains(&&*value.trim().to_lowercase());
        let why = match line {
            // Refused before git sees it, since a binary hunk can inflate without bound.
            _ if line == "GIT binary patch"
                || line.starts_with("Binary files ") && line.ends_with(" differ") =>
            {
                return Err(Failure::new(
                    Reason::BinaryForbidden,
                    format!("line {}: {line}", self.taken),
                ));
            }
            _ if line.starts_with("Symbolic links ") && line.ends_with(" differ") => {
                return Err(Failure::new(
                    Reason::SymlinkForbidden,
                    format!("line {}: {line}", self.taken),
                ));
            }
            _ if range(line).is_some() => {
                "this hunk has no `---` and `+++` lines before it, or follows a damaged one"
            }
            _ if line.starts_with("Only in ") && line.contains(": ") => {
                "`diff -r` has left out a file that only one side has; use `diff -ruN`, or remove this line"
            }
            _ if line.starts_with("diff --cc ") || line.starts_with("diff --combined ") => {
                "this is a merge's combined diff; compare with the baseline commit alone"
            }
            "***************" => "this is a context diff; make a unified one with `diff -u`",
            _ if line
                .strip_prefix("Content-Transfer-Encoding:")
                .is_some_and(is_encoded) =>
            {
                "a mail program has encoded the patch; use the file that `git format-patch` wrote"
            }
            _ => return Ok(()),
        };
        Err(unreadable(self.taken, why))
    }

    fn section(&mut self) -> Result<Section<'a>, Failure> {
        let mut section = Section {
            line: self.taken + 1,
            ..Section::default()
        };
        let mut promises_content = false;
        section.git_names = self
            .header(0)
            .and_then(|line| line.strip_prefix("diff --git "));
        if section.git_names.is_some() {
            self.taken += 1;
            while self.git_header(&mut section, &mut promises_content)? {
                self.taken += 1;
            }
        }
        if self.is_at_sides() {
            section.sides = self
                .header(0)
                .zip(self.header(1))
                .map(|(old, new)| [&old[4..], &new[4..]]);
            // Diff ends its own lines with LF alone, so what this one has more, an editor gave to every line.
            let marked = self.lines[self.taken + 1];
            let added_ending = &marked[marked.trim_end_matches('\r').len()..];
            self.taken += 2;
            while let Some(range) = self.header(0).and_then(range) {
                self.hunk(&mut section, range, added_ending)?;
            }
            promises_content = true;
        }
        let says_something =
            section.is_new || section.is_removed || section.new_mode.or(section.moved[0]).is_some();
        if section.hunks.is_empty() && (promises_content || !says_something) {
            self.header(0).iter().try_for_each(|line| {
                Self {
                    lines: Vec::new(),
                    taken: self.taken + 1,
                }
                .check_stray(line)
            })?;
            return Err(unreadable(
                self.taken + 1,
                "a hunk should begin here; the patch is cut short or damaged",
            ));
        }
        Ok(section)
    }

    /// Whether the next line is one of git's extended headers.
    fn git_header(
        &self,
        section: &mut Section<'a>,
        promises_content: &mut bool,
    ) -> Result<bool, Failure> {
        let line = self.header(0).unwrap_or_default();
        let keys = [
            "old mode ",
            "new mode ",
            "new file mode ",
            "deleted file mode ",
            "index ",
            "similarity index ",
        ];
        let moves = [
            "dissimilarity index ",
            "rename from ",
            "rename to ",
            "copy from ",
            "copy to ",
        ];
        let Some((key, value)) = keys
            .into_iter()
            .chain(moves)
            .find_map(|key| Some((key, line.strip_prefix(key)?)))
        else {
            return Ok(false);
        };
        let mode = match key {
            "index " => value.split(' ').nth(1),
            _ => key.ends_with("mode ").then_some(value.trim()),
        };
        let names = section.git_names.unwrap_or_default();
        match mode {
            None | Some("100644" | "100755") => {}
            Some("120000") => return Err(Failure::new(Reason::SymlinkForbidden, names)),
            Some("160000") => return Err(Failure::new(Reason::SubmoduleForbidden, names)),
            Some(other) => {
                return Err(unreadable(
                    self.taken + 1,
                    format!("{other} is not a file's mode"),
                ));
            }
        }
        match key {
            "new mode " => section.new_mode = mode,
            "new file mode " => (section.is_new, section.new_mode) = (true, mode),
            "deleted file mode " => section.is_removed = true,
            "index " => *promises_content = !EMPTY_FILE_IDS.iter().any(|id| value.contains(id)),
            "rename from " | "copy from " => {
                (section.moved[0], section.is_copy) = (Some(value), key == "copy from ")
            }
            "rename to " | "copy to " => section.moved[1] = Some(value),
            _ => {}
        }
        Ok(true)
    }

    fn hunk(
        &mut self,
        section: &mut Section,
        range: [(u64, u64); 2],
        added_ending: &str,
    ) -> Result<(), Failure> {
        let [(old_start, mut old_left), (new_start, mut new_left)] = range;
        section.is_empty = range.map(|side| side == (0, 0) && section.hunks.is_empty());
        let mut hunk = Hunk {
            old_start,
            new_start,
            ..Hunk::default()
        };
        let mut newest_sides = (0, 0);
        let mut has_a_change = false;
        self.taken += 1;
        let began = self.taken;
        while let Some(line) = self
            .lines
            .get(self.taken)
            .map(|line| line.strip_suffix(added_ending).unwrap_or(line))
        {
            let (old, new) = match line.bytes().next() {
                Some(b'\\') => (0, 0),
                _ if (old_left, new_left) == (0, 0) => break,
                // Trimming leaves nothing of a blank line of context.
                Some(b' ') | None => (1, 1),
                Some(b'\r') if line.len() == 1 => (1, 1),
                Some(b'-') => (1, 0),
                Some(b'+') => (0, 1),
                Some(_) => break,
            };
            if old > old_left || new > new_left {
                return Err(miscounted(began));
            }
            (old_left, new_left, self.taken) = (old_left - old, new_left - new, self.taken + 1);
            section.has_context |= (old, new) == (1, 1);
            has_a_change |= old != new;
            match (old, new) {
                (0, 0) => hunk.leave_open(newest_sides),
                (1, 1) => hunk.push((1, 1), line.strip_prefix(' ').unwrap_or(line)),
                sides => hunk.push(sides, &line[1..]),
            }
            newest_sides = (old, new);
        }
        let is_last = (0..)
            .map_while(|ahead| self.header(ahead))
            .next()
            .is_none_or(|next| !next.starts_with('\t'));
        if old_left != new_left || old_left > MOST_LOST_BLANKS || !is_last || self.has_surplus() {
            return Err(miscounted(began));
        }
        if !has_a_change {
            return Err(unreadable(
                began,
                "this hunk adds and removes no line; it was cut short or edited by hand",
            ));
        }
        // The hunk fits only where these lines really are blank.
        for _ in 0..old_left {
            hunk.push((1, 1), "");
        }
        section.hunks.push(hunk);
        Ok(())
    }

    /// Whether changes follow that the hunk's counts leave out. Git would drop them in silence.
    fn has_surplus(&self) -> bool {
        let mut rest = (0..).map_while(|ahead| Some((ahead, self.header(ahead)?)));
        rest.find(|(_, line)| !line.starts_with(' '))
            .is_some_and(|(ahead, line)| {
                let is_next_file = line.starts_with("--- ")
                    && self
                        .header(ahead + 1)
                        .is_some_and(|next| next.starts_with("+++ "));
                let is_a_rule = line.len() > 1 && line.trim_end().bytes().all(|byte| byte == b'-');
                line.starts_with(['+', '-']) && !is_next_file && !is_a_rule
            })
    }
}

fn miscounted(line: usize) -> Failure {
    unreadable(
        line,
        "this hunk's lines do not match the counts in its header; it was cut short, wrapped or edited by hand",
    )
}

/// The start and the count of each side in `@@ -1,2 +1,3 @@`.
fn range(line: &str) -> Option<[(u64, u64); 2]> {
    let (old, new) = line
        .strip_prefix("@@ -")?
        .split_once(" @@")?
        .0
        .split_once(" +")?;
    let side = |side: &str| {
        let (start, count) = side.split_once(',').unwrap_or((side, "1"));
        Some((
            start.parse::<u32>().ok()?.into(),
            count.parse::<u32>().ok()?.into(),
        ))
    };
    Some([side(old)?, side(new)?])
}
