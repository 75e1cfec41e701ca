//! Reads a patch as people save it, into headers for git and hunks for each file.

mod names;
mod sections;
mod text;

use std::collections::BTreeSet;

use names::{Paths, Resolver};
use scrutineer_report::{Failure, Reason};
pub(super) use sections::Hunk;
use sections::Section;
pub use text::SIZE_LIMIT;

use super::baseline::Listing;

const FILE_LIMIT: usize = 2000;
const COMMIT_LIMIT: usize = 250;

pub(super) struct Patch {
    /// To be applied in turn. Within one, every file is read as it was before any of them changed.
    pub commits: Vec<Commit>,
    /// Every path that it reads or writes.
    pub paths: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Commit {
    /// A diff with no hunks, of the files that are made, moved or removed, or that change their mode.
    pub headers: String,
    pub edits: Vec<Edit>,
    pub has_context: bool,
}

/// What happens to one file. A path is `None` on the side where the file does not exist.
pub(super) struct Edit {
    pub old: Option<String>,
    pub new: Option<String>,
    pub is_copy: bool,
    pub hunks: Vec<Hunk>,
}

pub(super) fn read(bytes: &[u8], baseline: &Listing) -> Result<Patch, Failure> {
    let text = text::decode(bytes)?;
    let sections = sections::split(&text)?;
    let mut resolver = Resolver::new(baseline, &sections);
    let mut patch = Patch {
        commits: Vec::new(),
        paths: BTreeSet::new(),
    };
    let (mut files, mut written_in_commit) = (BTreeSet::new(), BTreeSet::new());
    for section in sections {
        let paths = resolver.resolve(&section)?;
        let written = || {
            paths
                .new
                .iter()
                .chain(paths.old.iter().filter(|_| !section.is_copy))
                .cloned()
        };
        if patch.commits.is_empty()
            || section.begins_a_commit
            || written().any(|path| written_in_commit.contains(&path))
        {
            written_in_commit.clear();
            patch.commits.push(Commit::default());
        }
        written_in_commit.extend(written());
        files.extend(written().take(1));
        patch
            .paths
            .extend(paths.old.iter().chain(&paths.new).cloned());
        if files.len() > FILE_LIMIT {
            return Err(Failure::new(
                Reason::PatchTooLarge,
                format!("it touches more than {FILE_LIMIT} files"),
            ));
        } else if patch.commits.len() > COMMIT_LIMIT {
            return Err(Failure::new(
                Reason::PatchTooLarge,
                format!("it is a series of more than {COMMIT_LIMIT}; squash it"),
            ));
        }
        if let Some(commit) = patch.commits.last_mut() {
            if paths.old != paths.new || section.new_mode.is_some() {
                commit.headers += &header(&section, &paths);
            }
            commit.has_context |= section.has_context;
            commit.edits.push(Edit {
                old: paths.old,
                new: paths.new,
                is_copy: section.is_copy,
                hunks: section.hunks,
            });
        }
    }
    Ok(patch)
}

fn header(section: &Section, Paths { old, new }: &Paths) -> String {
    let quoted = |prefix: &str, path: &String| {
        format!(
            "\"{prefix}{}\"",
            path.replace('\\', "\\\\").replace('"', "\\\"")
        )
    };
    let side = |prefix, path: Option<&String>| {
        path.map_or("/dev/null".into(), |path| quoted(prefix, path))
    };
    let (from, to) = (old.as_ref().or(new.as_ref()), new.as_ref().or(old.as_ref()));
    let mut text = format!("diff --git {} {}\n", side("a/", from), side("b/", to));
    let mode = section.new_mode.unwrap_or("100644");
    match (old, new) {
        (None, _) => text += &format!("new file mode {mode}\n"),
        (_, None) => text += "deleted file mode 100644\n",
        (Some(old), Some(new)) => {
            if section.new_mode.is_some() {
                text += &format!(
                    "old mode {}\nnew mode {mode}\n",
                    if mode == "100644" { "100755" } else { "100644" }
                );
            }
            if old != new {
                let verb = if section.is_copy { "copy" } else { "rename" };
                text += &format!(
                    "{verb} from {}\n{verb} to {}\n",
                    quoted("", old),
                    quoted("", new)
                );
            }
        }
    }
    text
}

fn unreadable(line: usize, why: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::PatchDoesNotApply, format!("line {line}: {why}"))
}
