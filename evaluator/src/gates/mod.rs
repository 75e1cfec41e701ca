//! The gates: a patch is applied to a scratch index, and the resulting tree is judged, not the diff's text.

pub(crate) mod git;

use std::time::Duration;

use scrutineer_config::{PathFault, PathRules, decode_text};
use scrutineer_report::{Failure, Reason};

use crate::OrHostFault;
use crate::assets::Source;
use git::Git;

pub(crate) const SIZE_LIMIT: usize = 5 << 20;
const FILE_LIMIT: usize = 2000;
/// A short patch can copy a large file many times.
const CHANGED_BYTES_LIMIT: u64 = 128 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(120);

const ABSENT: &str = "000000";
const EXECUTABLE: &str = "100755";
const SYMLINK: &str = "120000";
const SUBMODULE: &str = "160000";

pub(crate) struct Change {
    pub path: String,
    /// `None` if the file is removed.
    pub content: Option<Vec<u8>>,
    pub is_executable: bool,
}

/// The files that `patch` makes, changes or removes. A rename is a removal and a new file.
pub(crate) async fn apply(source: &Source, rules: &PathRules, patch: &[u8]) -> Result<Vec<Change>, Failure> {
    let gates = async {
        let scratch = tempfile::tempdir().or_host_fault("make a scratch folder")?;
        let git = Git::scratch(source, scratch.path()).await?;
        apply_to_index(&git, &read_text(patch)?).await?;
        let baseline = source.commit.to_string();
        let listing = on_patch(&git, &["diff-index", "--cached", "--raw", "-z", "--no-renames", &baseline], "").await?;
        let entries = judge_paths(&listing, rules)?;
        read_contents(&git, entries).await
    };
    let timed_out = || Failure::new(Reason::GateTimeout, format!("the limit is {} s", TIME_LIMIT.as_secs()));
    tokio::time::timeout(TIME_LIMIT, gates).await.map_err(|_| timed_out())?
}

fn read_text(patch: &[u8]) -> Result<String, Failure> {
    if patch.len() > SIZE_LIMIT {
        return Err(Failure::new(Reason::PatchTooLarge, "it is larger than 5 MiB"));
    }
    let text = decode_text(patch).filter(|text| !text.contains('\0'));
    let mut text = text.ok_or_else(|| Failure::new(Reason::PatchNotText, "save it as UTF-8"))?;
    if text.trim().is_empty() {
        return Err(Failure::new(Reason::EmptyPatch, "the file is empty"));
    }
    // Refused before git sees it, since a binary hunk can inflate without bound.
    if text.lines().any(|line| line == "GIT binary patch") {
        return Err(Failure::new(Reason::BinaryForbidden, "it holds a binary hunk"));
    }
    // Git ends its own header lines with LF alone, so CRLF on every line is an editor's doing.
    if text.matches('\n').count() == text.matches("\r\n").count() {
        text = text.replace("\r\n", "\n");
    }
    if !text.ends_with('\n') {
        text.push('\n');
    }
    Ok(text)
}

/// Runs a git command that a patch can make fail.
async fn on_patch(git: &Git, arguments: &[&str], input: &str) -> Result<Vec<u8>, Failure> {
    match git.attempt(arguments, input.as_bytes()).await? {
        Ok(output) => Ok(output),
        Err(message) => {
            // A full disk fails with the same status. It is the patch's fault only if git can still write.
            git.run(&["hash-object", "-w", "--stdin"], format!("{message}{input}").as_bytes()).await?;
            Err(Failure::new(Reason::PatchDoesNotApply, message))
        }
    }
}

async fn apply_to_index(git: &Git, patch: &str) -> Result<(), Failure> {
    let sections = on_patch(git, &["apply", "--numstat", "-z"], patch).await?;
    let files = sections.iter().filter(|byte| **byte == 0).count();
    if files > FILE_LIMIT {
        return Err(Failure::new(
            Reason::PatchTooLarge,
            format!("it touches {files} files, and the limit is {FILE_LIMIT}"),
        ));
    }
    on_patch(git, &["apply", "--cached", "--whitespace=nowarn"], patch).await.map(drop)
}

/// No file system holds a longer name, and in an image's layer `.wh.x` means "remove x".
fn fits_in_an_image(path: &str) -> bool {
    path.len() <= 1024 && path.split('/').all(|name| name.len() <= 255 && !name.starts_with(".wh."))
}

/// A change without its content, and the object that holds the content.
type Entry<'a> = (Change, Option<&'a str>);

fn judge_paths<'a>(listing: &'a [u8], rules: &PathRules) -> Result<Vec<Entry<'a>>, Failure> {
    let listing = str::from_utf8(listing).map_err(|_| Failure::new(Reason::PathNotAllowed, "a path is not UTF-8"))?;
    let mut parts = listing.split_terminator('\0');
    let mut entries = Vec::new();
    while let (Some(summary), Some(path)) = (parts.next(), parts.next()) {
        let [old_mode, new_mode, _, object, _] = summary.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..]
        else {
            return Err(Failure::host(format!("cannot read git's listing: {summary}")));
        };
        let modes = [old_mode, new_mode];
        let reason = match rules.check(path) {
            _ if modes.contains(&SYMLINK) => Some(Reason::SymlinkForbidden),
            _ if modes.contains(&SUBMODULE) || path == ".gitmodules" => Some(Reason::SubmoduleForbidden),
            Err(PathFault::Denied) => Some(Reason::PathDenied),
            Err(PathFault::NotAllowed) => Some(Reason::PathNotAllowed),
            Ok(()) if !fits_in_an_image(path) => Some(Reason::PathNotAllowed),
            Ok(()) => None,
        };
        if let Some(reason) = reason {
            return Err(Failure::new(reason, path));
        }
        let change = Change { path: path.into(), content: None, is_executable: new_mode == EXECUTABLE };
        entries.push((change, (new_mode != ABSENT).then_some(object)));
    }
    if entries.is_empty() {
        return Err(Failure::new(Reason::EmptyPatch, "the tree is the same after applying it"));
    }
    Ok(entries)
}

async fn read_contents(git: &Git, entries: Vec<Entry<'_>>) -> Result<Vec<Change>, Failure> {
    let objects: String = entries.iter().filter_map(|(_, object)| Some(format!("{}\n", (*object)?))).collect();
    let sizes = git.run(&["cat-file", "--batch-check=%(objectsize)"], objects.as_bytes()).await?;
    let sizes = String::from_utf8_lossy(&sizes).lines().map(str::parse).collect::<Result<Vec<usize>, _>>();
    let sizes = sizes.or_host_fault("read the sizes of the changed files")?;
    if sizes.iter().map(|size| *size as u64).sum::<u64>() > CHANGED_BYTES_LIMIT {
        return Err(Failure::new(Reason::PatchTooLarge, "the files that it changes hold more than 128 MiB"));
    }

    // With an empty format, each object comes between two line feeds.
    let contents = git.run(&["cat-file", "--batch="], objects.as_bytes()).await?;
    let (mut rest, mut sizes) = (&contents[..], sizes.into_iter());
    let mut changes = Vec::new();
    for (mut change, object) in entries {
        if object.is_some() {
            let framed = sizes.next().and_then(|size| rest.split_off(..size + 2));
            let Some([b'\n', content @ .., b'\n']) = framed else {
                return Err(Failure::host("git returned less than it listed"));
            };
            if content.contains(&0) {
                return Err(Failure::new(Reason::BinaryForbidden, change.path));
            }
            change.content = Some(content.to_vec());
        }
        changes.push(change);
    }
    Ok(changes)
}

#[cfg(test)]
mod tests;
