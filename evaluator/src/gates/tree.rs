//! Judges what differs between the baseline's tree and the patched one.

use scrutineer_config::{PathFault, PathRules};
use scrutineer_report::{Failure, Reason};

use super::git::Git;
use super::modes::{ABSENT, EXECUTABLE, SUBMODULE, SYMLINK};
use super::objects;

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Change {
    pub path: String,
    /// `None` if the file is new, or was a link.
    pub before: Option<Vec<u8>>,
    /// `None` if the file is removed.
    pub content: Option<Vec<u8>>,
    pub is_executable: bool,
    pub was_executable: bool,
    /// The baseline has a link at this path, which must go before anything is written there.
    pub was_a_link: bool,
    /// Python inside one of the baseline's packages, unlike `setup.py` or a script that generates
    /// kernels.
    pub is_module: bool,
}

/// A changed file as git lists it. An id is `None` on the side where there is no file, or a link.
struct ListedChange<'a> {
    path: &'a str,
    is_executable: bool,
    was_executable: bool,
    was_a_link: bool,
    old_id: Option<&'a str>,
    new_id: Option<&'a str>,
}

/// How the index differs from the tree or commit `baseline`, in order of path.
pub(super) async fn changes(
    git: &Git,
    baseline: &str,
    rules: &PathRules,
) -> Result<Vec<Change>, Failure> {
    let arguments = [
        "diff-index",
        "--cached",
        "--raw",
        "-z",
        "--no-renames",
        baseline,
    ];
    let output = git.run(&arguments, b"").await?;
    let listing = String::from_utf8_lossy(&output);

    let listed = judge_listing(&listing, rules)?;
    read_contents(git, listed).await
}

fn judge_listing<'a>(
    listing: &'a str,
    rules: &PathRules,
) -> Result<Vec<ListedChange<'a>>, Failure> {
    let mut parts = listing.split_terminator('\0');
    let mut listed = Vec::new();
    while let (Some(summary), Some(path)) = (parts.next(), parts.next()) {
        let fields: Vec<&str> = summary.trim_start_matches(':').split(' ').collect();
        let [old_mode, new_mode, old_id, new_id, _status] = fields[..] else {
            return Err(Failure::host(format!(
                "cannot read git's listing: {summary}"
            )));
        };
        if let Some(reason) = why_refused(path, [old_mode, new_mode], rules) {
            return Err(Failure::new(reason, path));
        }
        let was_a_link = old_mode == SYMLINK;
        listed.push(ListedChange {
            path,
            is_executable: new_mode == EXECUTABLE,
            was_executable: old_mode == EXECUTABLE,
            was_a_link,
            old_id: (old_mode != ABSENT && !was_a_link).then_some(old_id),
            new_id: (new_mode != ABSENT).then_some(new_id),
        });
    }

    if listed.is_empty() {
        let why = "the tree is the same after applying it";
        return Err(Failure::new(Reason::EmptyPatch, why));
    }
    Ok(listed)
}

fn why_refused(path: &str, modes: [&str; 2], rules: &PathRules) -> Option<Reason> {
    let [_, new_mode] = modes;
    if new_mode == SYMLINK {
        return Some(Reason::SymlinkForbidden);
    }
    if modes.contains(&SUBMODULE) || path == ".gitmodules" {
        return Some(Reason::SubmoduleForbidden);
    }
    match rules.check(path) {
        Err(PathFault::Denied) => Some(Reason::PathDenied),
        Err(PathFault::NotAllowed) => Some(Reason::PathNotAllowed),
        Ok(()) => None,
    }
}

async fn read_contents(git: &Git, listed: Vec<ListedChange<'_>>) -> Result<Vec<Change>, Failure> {
    let mut ids = Vec::new();
    for file in &listed {
        ids.extend(file.old_id);
        ids.extend(file.new_id);
    }
    let mut contents = objects::read(git, ids).await?.into_iter();

    let mut changes = Vec::new();
    for file in listed {
        // The contents come in the order of the ids.
        let before = file.old_id.and_then(|_| contents.next());
        let content = file.new_id.and_then(|_| contents.next());
        let is_binary = before
            .iter()
            .chain(&content)
            .any(|bytes| bytes.contains(&0));
        if is_binary {
            return Err(Failure::new(Reason::BinaryForbidden, file.path));
        }
        changes.push(Change {
            path: file.path.into(),
            before,
            content,
            is_executable: file.is_executable,
            was_executable: file.was_executable,
            was_a_link: file.was_a_link,
            is_module: false,
        });
    }
    Ok(changes)
}
