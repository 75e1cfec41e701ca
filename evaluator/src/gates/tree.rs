//! Judges what differs between the baseline's tree and the patched one.

use scrutineer_config::{PathFault, PathRules};
use scrutineer_report::{Failure, Reason};

use super::git::Git;
use super::objects;

const ABSENT: &str = "000000";
const EXECUTABLE: &str = "100755";
const SYMLINK: &str = "120000";
pub(super) const SUBMODULE: &str = "160000";

#[derive(Clone, Default)]
pub(crate) struct Change {
    pub path: String,
    /// `None` if the file is new.
    pub before: Option<Vec<u8>>,
    /// `None` if the file is removed.
    pub content: Option<Vec<u8>>,
    pub is_executable: bool,
    /// Python inside one of the baseline's packages, unlike `setup.py` or a script that generates kernels.
    pub is_module: bool,
}

/// A change without its contents, and the objects that hold those.
type Entry<'a> = (Change, [Option<&'a str>; 2]);

/// In order of path.
pub(super) async fn changes(
    git: &Git,
    baseline: &str,
    rules: &PathRules,
) -> Result<Vec<Change>, Failure> {
    let listing = git
        .run(
            &[
                "diff-index",
                "--cached",
                "--raw",
                "-z",
                "--no-renames",
                baseline,
            ],
            b"",
        )
        .await?;
    read_contents(git, judge_paths(&String::from_utf8_lossy(&listing), rules)?).await
}

fn judge_paths<'a>(listing: &'a str, rules: &PathRules) -> Result<Vec<Entry<'a>>, Failure> {
    let mut parts = listing.split_terminator('\0');
    let mut entries = Vec::new();
    while let (Some(summary), Some(path)) = (parts.next(), parts.next()) {
        let [old_mode, new_mode, old, new, _] = summary
            .trim_start_matches(':')
            .split(' ')
            .collect::<Vec<_>>()[..]
        else {
            return Err(Failure::host(format!(
                "cannot read git's listing: {summary}"
            )));
        };
        let modes = [old_mode, new_mode];
        let reason = match rules.check(path) {
            _ if modes.contains(&SYMLINK) => Some(Reason::SymlinkForbidden),
            _ if modes.contains(&SUBMODULE) || path == ".gitmodules" => {
                Some(Reason::SubmoduleForbidden)
            }
            Err(PathFault::Denied) => Some(Reason::PathDenied),
            Err(PathFault::NotAllowed) => Some(Reason::PathNotAllowed),
            Ok(()) => None,
        };
        if let Some(reason) = reason {
            return Err(Failure::new(reason, path));
        }
        let change = Change {
            path: path.into(),
            is_executable: new_mode == EXECUTABLE,
            ..Change::default()
        };
        entries.push((
            change,
            [
                (old_mode != ABSENT).then_some(old),
                (new_mode != ABSENT).then_some(new),
            ],
        ));
    }
    if entries.is_empty() {
        return Err(Failure::new(
            Reason::EmptyPatch,
            "the tree is the same after applying it",
        ));
    }
    Ok(entries)
}

async fn read_contents(git: &Git, entries: Vec<Entry<'_>>) -> Result<Vec<Change>, Failure> {
    let ids = Vec::from_iter(entries.iter().flat_map(|(_, ids)| *ids).flatten());
    let mut contents = objects::read(git, ids).await?.into_iter();

    let mut changes = Vec::new();
    for (mut change, [old, new]) in entries {
        change.before = old.and_then(|_| contents.next());
        change.content = new.and_then(|_| contents.next());
        if change
            .before
            .iter()
            .chain(&change.content)
            .any(|bytes| bytes.contains(&0))
        {
            return Err(Failure::new(Reason::BinaryForbidden, &change.path));
        }
        changes.push(change);
    }
    Ok(changes)
}
