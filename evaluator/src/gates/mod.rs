//! The gates: a patch is applied to a scratch index, and the resulting tree is judged, not the
//! diff's text.
//!
//! `reader` parses the patch, `index` applies it, `tree` judges the paths and kinds of the changed
//! files, and `source` judges their contents and takes the fingerprint.

mod baseline;
pub(crate) mod git;
mod hunks;
mod index;
mod links;
mod merge;
mod modes;
mod objects;
mod plain_form;
mod reader;
mod source;
#[cfg(test)]
mod tests;
mod three_way;
mod tree;
mod trees;

use std::path::Path;
use std::time::Duration;

pub(crate) use baseline::Baseline;
use baseline::Listing;
use git::{Git, StoredCommit};
pub(crate) use merge::merge;
pub(crate) use plain_form::check_plain_form;
pub use reader::SIZE_LIMIT;
use scrutineer_config::{GitCommit, Globs, PathRules, private};
use scrutineer_report::{Failure, Inspection, Reason};
pub(crate) use source::with_python_syntax;
pub(crate) use tree::Change;
pub(crate) use trees::SHOW_EVERYTHING;
pub use trees::{CommitText, Tree, Trees};

use crate::{OrHostFault, blocking};

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Runs the gates on any folder, with no Docker. `api` names the modules whose public names must
/// stay.
pub async fn inspect_patch(
    patch: &[u8],
    baseline: &Path,
    rules: &PathRules,
    api: &Globs,
) -> Result<Inspection, Failure> {
    inspect(Baseline::Folder(baseline), rules, api, patch).await
}

pub(crate) async fn inspect(
    baseline: Baseline<'_>,
    rules: &PathRules,
    api: &Globs,
    patch: &[u8],
) -> Result<Inspection, Failure> {
    let changes = apply(baseline, rules, patch).await?;
    let api = api.clone();
    in_time(blocking(move || source::inspect(&changes, &api))).await
}

/// The files that `patch` makes, changes or removes. A rename is a removal and a new file.
pub(crate) async fn apply(
    baseline: Baseline<'_>,
    rules: &PathRules,
    patch: &[u8],
) -> Result<Vec<Change>, Failure> {
    in_time(async {
        let scratch = private::scratch().or_host_fault("make a scratch folder")?;
        let (git, listing) = baseline.open(scratch.path()).await?;
        let git = git.disposable();

        let bytes = patch.to_vec();
        let (patch, listing) = blocking(move || {
            let patch = reader::read(&bytes, &listing)?;
            Ok((patch, listing))
        })
        .await?;

        let baseline_tree = baseline.fill_index(&git, &patch.paths).await?;
        index::apply(&git, patch).await?;

        let mut changes = tree::changes(&git, &baseline_tree, rules).await?;
        mark_modules(&mut changes, &listing);
        Ok(changes)
    })
    .await
}

/// Applies patches that have passed the gates, each on top of the last, and commits the result to a
/// new repository in `folder`.
pub(crate) async fn stack(
    origin: StoredCommit<'_>,
    patches: Vec<Vec<u8>>,
    folder: &Path,
) -> Result<(GitCommit, Vec<Change>), Failure> {
    let (git, listing) = Baseline::Commit(origin).open(folder).await?;
    for patch in patches {
        let so_far = Listing::of_index(&git).await?;
        let patch = blocking(move || reader::read(&patch, &so_far)).await?;
        index::apply(&git, patch).await?;
    }

    let changes = changes_anywhere(&git, &origin.id.to_string(), &listing).await?;
    let commit = git.commit_index().await?;
    Ok((commit, changes))
}

/// How the index differs from the tree or commit `origin`, which has these `files`. The campaign's
/// rules on paths do not apply.
async fn changes_anywhere(
    git: &Git,
    origin: &str,
    files: &Listing,
) -> Result<Vec<Change>, Failure> {
    let every_path: Globs = vec!["*".to_owned()].try_into().map_err(Failure::host)?;
    let anywhere = PathRules::new(every_path, Globs::default());
    let mut changes = tree::changes(git, origin, &anywhere).await?;
    mark_modules(&mut changes, files);
    Ok(changes)
}

fn mark_modules(changes: &mut [Change], baseline: &Listing) {
    for change in changes {
        change.is_module = baseline.is_python_in_a_package(&change.path);
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let Ok(outcome) = tokio::time::timeout(TIME_LIMIT, work).await else {
        let why = format!("the limit is {} s", TIME_LIMIT.as_secs());
        return Err(Failure::new(Reason::GateTimeout, why));
    };
    outcome
}
