//! Judges what differs between the baseline's tree and the patched one.

use scrutineer_config::{PathFault, PathRules};
use scrutineer_report::{Failure, Reason};

use super::git::Git;
use crate::OrHostFault;

/// Before and after together. A short patch can copy a large file many times.
const CHANGED_BYTES_LIMIT: usize = 128 << 20;

const ABSENT: &str = "000000";
const EXECUTABLE: &str = "100755";
const SYMLINK: &str = "120000";
const SUBMODULE: &str = "160000";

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
pub(super) async fn changes(git: &Git, baseline: &str, rules: &PathRules) -> Result<Vec<Change>, Failure> {
    let listing = git.run(&["diff-index", "--cached", "--raw", "-z", "--no-renames", baseline], b"").await?;
    read_contents(git, judge_paths(&String::from_utf8_lossy(&listing), rules)?).await
}

fn judge_paths<'a>(listing: &'a str, rules: &PathRules) -> Result<Vec<Entry<'a>>, Failure> {
    let mut parts = listing.split_terminator('\0');
    let mut entries = Vec::new();
    while let (Some(summary), Some(path)) = (parts.next(), parts.next()) {
        let [old_mode, new_mode, old, new, _] = summary.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..]
        else {
            return Err(Failure::host(format!("cannot read git's listing: {summary}")));
        };
        let modes = [old_mode, new_mode];
        let reason = match rules.check(path) {
            _ if modes.contains(&SYMLINK) => Some(Reason::SymlinkForbidden),
            _ if modes.contains(&SUBMODULE) || path == ".gitmodules" => Some(Reason::SubmoduleForbidden),
            Err(PathFault::Denied) => Some(Reason::PathDenied),
            Err(PathFault::NotAllowed) => Some(Reason::PathNotAllowed),
            Ok(()) => None,
        };
        if let Some(reason) = reason {
            return Err(Failure::new(reason, path));
        }
        let change = Change { path: path.into(), is_executable: new_mode == EXECUTABLE, ..Change::default() };
        entries.push((change, [(old_mode != ABSENT).then_some(old), (new_mode != ABSENT).then_some(new)]));
    }
    if entries.is_empty() {
        return Err(Failure::new(Reason::EmptyPatch, "the tree is the same after applying it"));
    }
    Ok(entries)
}

async fn read_contents(git: &Git, entries: Vec<Entry<'_>>) -> Result<Vec<Change>, Failure> {
    let objects: String =
        entries.iter().flat_map(|(_, objects)| objects).flatten().map(|id| format!("{id}\n")).collect();
    let sizes = git.run(&["cat-file", "--batch-check=%(objectsize)"], objects.as_bytes()).await?;
    let sizes = String::from_utf8_lossy(&sizes).lines().map(str::parse).collect::<Result<Vec<usize>, _>>();
    let sizes = sizes.or_host_fault("read the sizes of the changed files")?;
    if sizes.iter().sum::<usize>() > CHANGED_BYTES_LIMIT {
        return Err(Failure::new(
            Reason::PatchTooLarge,
            "the files that it changes hold more than 128 MiB, before and after",
        ));
    }

    // With an empty format, each object comes between two line feeds.
    let contents = git.run(&["cat-file", "--batch="], objects.as_bytes()).await?;
    let (mut rest, mut sizes) = (&contents[..], sizes.into_iter());
    let mut take = |path: &str| match sizes.next().and_then(|size| rest.split_off(..size + 2)) {
        Some([b'\n', content @ .., b'\n']) if content.contains(&0) => Err(Failure::new(Reason::BinaryForbidden, path)),
        Some([b'\n', content @ .., b'\n']) => Ok(content.to_vec()),
        _ => Err(Failure::host("git returned less than it listed")),
    };
    let with_contents = |(mut change, [old, new]): Entry| {
        change.before = old.map(|_| take(&change.path)).transpose()?;
        change.content = new.map(|_| take(&change.path)).transpose()?;
        Ok(change)
    };
    entries.into_iter().map(with_contents).collect()
}
