//! Merges a patch three ways, from the tree that it was written on onto another.
//!
//! Git only stores the trees. Its own merges differ from one version to the next, and every seat
//! must get the same files, so each file is merged here.

use std::collections::BTreeMap;

use scrutineer_config::private;
use scrutineer_report::{Blame, Failure, Merge, Merged};

use super::git::StoredCommit;
use super::trees::{File, Tree, Trees};
use super::{Change, in_time, three_way};
use crate::{OrHostFault, blocking};

/// A comparison of two files takes at most about the square of their lines. A limit on time would
/// not give every seat the same answer. This is enough for ten files of 7,000 lines.
const MOST_STEPS: u64 = 4_000_000_000;

/// The patch must have passed the gates on its base.
pub(crate) async fn merge(baseline: StoredCommit<'_>, merge: Merge<'_>) -> Result<Merged, Failure> {
    let scratch = private::scratch().or_host_fault("make a scratch folder")?;
    let trees = Trees::new(baseline, scratch).await?;
    trees.merge(&trees.stock(), merge).await
}

impl Trees {
    /// As a validator merges in a campaign with this `baseline`.
    pub async fn merge(&self, baseline: &Tree, merge: Merge<'_>) -> Result<Merged, Failure> {
        if merge.base.is_empty() && merge.onto.is_empty() {
            return Ok(Merged::Tree(merge.patch.to_vec()));
        }
        match in_time(merge_in(self, baseline, merge)).await {
            // Each side is sound, so it is the two together that pass a limit.
            Err(failure) if failure.reason.blame() == Blame::Miner => {
                Ok(Merged::Conflict(failure.to_string()))
            }
            outcome => outcome,
        }
    }

    /// The tree that has these `files`, which are given as in a [`Merge`].
    pub async fn of_files(&self, baseline: &Tree, files: &[u8]) -> Result<Tree, Failure> {
        if files.is_empty() {
            return Ok(baseline.clone());
        }
        self.patched(baseline, files.to_vec()).await
    }
}

async fn merge_in(trees: &Trees, baseline: &Tree, merge: Merge<'_>) -> Result<Merged, Failure> {
    let base = trees.of_files(baseline, merge.base).await?;
    let onto = trees.of_files(baseline, merge.onto).await?;
    let written = trees.patched(&base, merge.patch.to_vec()).await?;

    let merged = if onto == base {
        written
    } else {
        let own = trees.changes_between(&base, &written).await?;
        let theirs = trees.changes_between(&base, &onto).await?;
        match blocking(move || Ok(merge_files(own, theirs))).await? {
            Ok(files) => trees.with_files(&onto, &files).await?,
            Err(why) => return Ok(Merged::Conflict(why)),
        }
    };
    if merged == onto || merged == *baseline {
        return Ok(Merged::AddsNothing);
    }

    // A build reads the tree back from this patch.
    let files = trees.diff(baseline, &merged).await?;
    if trees.of_files(baseline, &files).await? != merged {
        return Ok(Merged::Conflict(
            "no patch can spell the merged files".into(),
        ));
    }
    Ok(Merged::Tree(files))
}

/// What each of the patch's own files becomes, or why they do not merge.
fn merge_files(own: Vec<Change>, theirs: Vec<Change>) -> Result<Vec<File>, String> {
    let theirs = BTreeMap::from_iter(theirs.into_iter().map(|it| (it.path.clone(), it)));
    let mut steps = 0;
    let mut files = Vec::new();
    for change in own {
        if let Some(other) = in_the_way_of(&change, &theirs) {
            return Err(format!("{} and {other} cannot both be files", change.path));
        }
        let Some(their_change) = theirs.get(&change.path) else {
            files.push(File::of(change));
            continue;
        };

        if change.content != their_change.content {
            steps += steps_to_compare(&change) + steps_to_compare(their_change);
        }
        if steps > MOST_STEPS {
            return Err("the files that both change are too long to merge".into());
        }
        files.push(merge_file(change, their_change)?);
    }
    Ok(files)
}

/// A file of theirs where the patch needs a folder, or under the patch's file.
fn in_the_way_of<'a>(own: &Change, theirs: &'a BTreeMap<String, Change>) -> Option<&'a str> {
    own.content.as_ref()?;
    let above = super::baseline::folders_above(&own.path).filter_map(|it| theirs.get(it));
    let folder = format!("{}/", own.path);
    let from_the_folder_on = theirs.range(folder.clone()..).map(|(_, change)| change);
    let under = from_the_folder_on.take_while(|it| it.path.starts_with(&folder));

    let file = above.chain(under).find(|it| it.content.is_some())?;
    Some(&file.path)
}

fn steps_to_compare(change: &Change) -> u64 {
    let bytes = change.before.iter().chain(&change.content).flatten();
    let lines = bytes.filter(|byte| **byte == b'\n').count() as u64;
    lines * lines
}

fn merge_file(mut own: Change, theirs: &Change) -> Result<File, String> {
    if own.is_executable == own.was_executable {
        own.is_executable = theirs.is_executable;
    }
    if own.content == theirs.content {
        return Ok(File::of(own));
    }

    let path = &own.path;
    let (Some(base), Some(own_text), Some(their_text)) =
        (&own.before, &own.content, &theirs.content)
    else {
        return Err(format!("both make {path}, or one of them removes it"));
    };
    let merged = three_way::merge(base, their_text, own_text)
        .ok_or_else(|| format!("both change the same lines of {path}"))?;

    own.content = Some(merged);
    Ok(File::of(own))
}
