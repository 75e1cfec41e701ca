//! Works out the contents of a patch's files, as `git apply` would, in a time that follows the
//! patch's size.

mod draft;
mod offsets;

use std::collections::{BTreeMap, HashMap};

use draft::{Draft, Splice};
use memchr::memmem;
use scrutineer_report::{Failure, Reason};

use super::objects::{BYTES_LIMIT, too_large};
use super::reader::{Commit, Edit, Hunk};

/// Some seconds of work. A patch that a tool has made against the baseline needs far less.
const MOST_STEPS: usize = 100_000_000;
/// Moving this many lines in memory costs about as much as looking at one.
const MOVES_IN_A_STEP: usize = 16;

/// Equal lines have equal ids. A line includes its line feed, if it has one.
type LineId = u32;

/// The steps that are left. It bounds the work that can outgrow the patch's size: searches through
/// look-alike lines, and copies of copies.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, steps: usize) -> Result<(), Failure> {
        let Some(left) = self.0.checked_sub(steps) else {
            let why = "it takes too much searching or copying; make it again with one `git diff` \
                       against the baseline";
            return Err(Failure::new(Reason::PatchTooLarge, why));
        };
        self.0 = left;
        Ok(())
    }
}

/// `originals` holds each file of the baseline that the patch names. Returns those that exist
/// afterwards, and those that it makes.
pub(super) fn apply(
    originals: &BTreeMap<String, Vec<u8>>,
    commits: &[Commit],
) -> Result<BTreeMap<String, Vec<u8>>, Failure> {
    let mut files = Files {
        lines: Lines::default(),
        by_path: BTreeMap::new(),
        budget: Budget(MOST_STEPS),
    };
    for (path, content) in originals {
        let lines = files.lines.split(content);
        files.by_path.insert(path, lines);
    }
    for commit in commits {
        files.apply(commit)?;
    }

    if files.total_bytes() > BYTES_LIMIT {
        return Err(too_large());
    }
    Ok(files.contents())
}

/// Gives each distinct line an id, so that lines are compared and moved as numbers.
#[derive(Default)]
struct Lines<'a> {
    ids: HashMap<&'a [u8], LineId>,
    texts: Vec<&'a [u8]>,
}

impl<'a> Lines<'a> {
    fn split(&mut self, content: &'a [u8]) -> Vec<LineId> {
        let mut lines = Vec::new();
        for text in content.split_inclusive(|byte| *byte == b'\n') {
            let unused = self.texts.len() as LineId;
            let id = *self.ids.entry(text).or_insert(unused);
            if id == unused {
                self.texts.push(text);
            }
            lines.push(id);
        }
        lines
    }

    fn texts(&self, lines: &[LineId]) -> impl Iterator<Item = &'a [u8]> {
        lines.iter().map(move |id| self.texts[*id as usize])
    }

    fn join(&self, lines: &[LineId]) -> Vec<u8> {
        Vec::from_iter(self.texts(lines)).concat()
    }
}

struct Files<'a> {
    lines: Lines<'a>,
    by_path: BTreeMap<&'a str, Vec<LineId>>,
    budget: Budget,
}

impl<'a> Files<'a> {
    fn total_bytes(&self) -> usize {
        let lines = self
            .by_path
            .values()
            .flat_map(|file| self.lines.texts(file));
        lines.map(<[u8]>::len).sum()
    }

    fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        self.by_path
            .iter()
            .map(|(path, file)| (String::from(*path), self.lines.join(file)))
            .collect()
    }

    fn apply(&mut self, commit: &'a Commit) -> Result<(), Failure> {
        // A copy is of the file as it was before the commit, so copies go first, and results are
        // stored last.
        let copies = commit.edits.iter().filter(|edit| edit.is_copy);
        let others = commit.edits.iter().filter(|edit| !edit.is_copy);
        let mut results = Vec::new();
        for edit in copies.chain(others) {
            let before = self.take_old_file(edit)?;
            let after = self.apply_hunks(&before, edit, commit.has_context)?;
            match &edit.new {
                Some(path) => results.push((path.as_str(), after)),
                None if after.is_empty() => {}
                None => {
                    return Err(refusal(
                        edit,
                        "it is removed, but has lines that the patch does not show",
                    ));
                }
            }
        }
        self.by_path.extend(results);
        Ok(())
    }

    fn take_old_file(&mut self, edit: &Edit) -> Result<Vec<LineId>, Failure> {
        let Some(path) = edit.old.as_deref() else {
            return Ok(Vec::new());
        };
        let lines = if edit.is_copy {
            self.by_path.get(path).cloned()
        } else {
            self.by_path.remove(path)
        };
        let lines = lines.ok_or_else(|| refusal(edit, "it does not exist in the baseline"))?;

        // A copy is paid for in full, which bounds the memory too.
        let steps = if edit.is_copy {
            lines.len()
        } else {
            lines.len() / MOVES_IN_A_STEP
        };
        self.budget.spend(steps)?;
        Ok(lines)
    }

    fn apply_hunks(
        &mut self,
        file: &[LineId],
        edit: &'a Edit,
        has_context: bool,
    ) -> Result<Vec<LineId>, Failure> {
        let mut splices = Vec::new();
        for hunk in &edit.hunks {
            // A hunk lacks context on one side only where the file ends, unless the whole diff
            // has none.
            splices.push(Splice {
                before: self.lines.split(hunk.before.as_bytes()),
                after: self.lines.split(hunk.after.as_bytes()),
                expected_at: hunk.new_start.saturating_sub(1) as usize,
                is_at_start: hunk.old_start == 0 || (hunk.old_start == 1 && has_context),
                is_at_end: has_context && !hunk.ends_in_context,
            });
        }

        let mut draft = Draft::new(file, &splices);
        for (splice, hunk) in splices.iter().zip(&edit.hunks) {
            let has_fitted = draft.apply(splice, &mut self.budget)?;
            if !has_fitted {
                let cause = likely_cause(&self.lines.join(file), hunk);
                let why = format!("the hunk at line {} does not fit{cause}", hunk.old_start);
                return Err(refusal(edit, &why));
            }
        }
        Ok(draft.finish())
    }
}

fn refusal(edit: &Edit, why: &str) -> Failure {
    let path = edit
        .old
        .as_deref()
        .or(edit.new.as_deref())
        .unwrap_or_default();
    Failure::new(Reason::PatchDoesNotApply, format!("{path}: {why}"))
}

/// The end of the message for a hunk that does not fit. It is empty if no cause shows.
fn likely_cause(file: &[u8], hunk: &Hunk) -> &'static str {
    let before = hunk.before.as_bytes();
    let after = hunk.after.as_bytes();
    let differs_only_in_spacing =
        !has_lines(file, before) && has_lines(&without_spaces(file), &without_spaces(before));
    if differs_only_in_spacing {
        "; its context differs from the baseline in spacing or line ends (CRLF or LF), which an \
         editor may have changed"
    } else if has_lines(file, after) {
        "; it is reversed, or the baseline has this change already"
    } else {
        ""
    }
}

fn has_lines(file: &[u8], lines: &[u8]) -> bool {
    let after_a_line = ["\n".as_bytes(), lines].concat();
    !lines.is_empty() && (file.starts_with(lines) || memmem::find(file, &after_a_line).is_some())
}

fn without_spaces(text: &[u8]) -> Vec<u8> {
    text.iter()
        .copied()
        .filter(|byte| *byte == b'\n' || !byte.is_ascii_whitespace())
        .collect()
}
