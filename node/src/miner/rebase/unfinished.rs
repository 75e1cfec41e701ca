//! Refuses a checkout in which git waits for its user, since that holds only part of the work.

use std::path::{Path, PathBuf};

use super::git::UsersGit;
use crate::host::errors::{CommandError, Refusal};
use crate::host::hint;

const REASON: &str = "merge_in_progress";

/// The file by which git knows that it is in the middle of each.
const MERGES: [(&str, &str); 3] = [
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];

pub(in crate::miner) fn refuse_during_a_rebase(checkout: &Path) -> Result<(), Refusal> {
    let folder = git_folder(checkout);
    let marks = ["rebase-merge", "rebase-apply"];
    if marks.iter().any(|mark| folder.join(mark).exists()) {
        return Err(refusal(checkout, "rebase"));
    }
    Ok(())
}

pub(super) async fn refuse_during_any_merge(
    checkout: &Path,
    git: &UsersGit,
) -> Result<(), CommandError> {
    refuse_during_a_rebase(checkout)?;
    let folder = git_folder(checkout);
    if let Some((_, command)) = MERGES.iter().find(|(mark, _)| folder.join(mark).exists()) {
        return Err(refusal(checkout, command).into());
    }

    // As `git stash pop` may leave them.
    if let Some(file) = git.conflicts().await?.first() {
        let why = format!("{file} has conflicts; resolve them, and then `git add` it");
        return Err(Refusal::new(REASON, why).into());
    }
    Ok(())
}

fn refusal(checkout: &Path, command: &str) -> Refusal {
    let why = format!(
        "git is in the middle of a {command} in {}. There, resolve what `git status` lists and run \
         `git {command} --continue`, or give up with `git {command} --abort`",
        hint::word(checkout)
    );
    Refusal::new(REASON, why)
}

/// In a linked work tree, `.git` is a file that names it.
fn git_folder(checkout: &Path) -> PathBuf {
    let dot_git = checkout.join(".git");
    let link = std::fs::read_to_string(&dot_git).unwrap_or_default();
    match link.trim_end().strip_prefix("gitdir: ") {
        Some(folder) => checkout.join(folder),
        None => dot_git,
    }
}
