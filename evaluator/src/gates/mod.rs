//! The gates: a patch is applied to a scratch index, and the resulting tree is judged, not the diff's text.

mod baseline;
pub(crate) mod git;
mod hunks;
mod index;
mod objects;
mod reader;
mod source;
#[cfg(test)]
mod tests;
mod tree;

use std::path::Path;
use std::time::Duration;

pub(crate) use baseline::Baseline;
use baseline::Listing;
pub use reader::SIZE_LIMIT;
use scrutineer_config::{Globs, PathRules, private};
use scrutineer_report::{Failure, Inspection, Reason};
pub(crate) use source::with_python_syntax;
pub(crate) use tree::Change;

use crate::assets::Source;
use crate::{OrHostFault, blocking};

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Runs the gates on any folder, with no Docker. `api` names the modules whose public names must stay.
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
    let (changes, api) = (apply(baseline, rules, patch).await?, api.clone());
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
        let ((git, listing), patch) = (baseline.open(scratch.path()).await?, patch.to_vec());
        let (patch, listing) =
            blocking(move || Ok((reader::read(&patch, &listing)?, listing))).await?;
        let before = baseline.fill(&git, &patch.paths).await?;
        index::apply(&git, patch).await?;
        let changes = tree::changes(&git, &before, rules).await?.into_iter();
        Ok(changes
            .map(|change| Change {
                is_module: listing.would_import(&change.path),
                ..change
            })
            .collect())
    })
    .await
}

/// Applies patches that have passed the gates, one on another. The new commit's repository is `folder`.
pub(crate) async fn stack(
    origin: &Source,
    patches: Vec<Vec<u8>>,
    folder: &Path,
) -> Result<(Source, Vec<Change>), Failure> {
    let (git, listing) = Baseline::Commit(origin).open(folder).await?;
    for patch in patches {
        let so_far = Listing::of_index(&git).await?;
        let patch = blocking(move || reader::read(&patch, &so_far)).await?;
        index::apply(&git, patch).await?;
    }
    let anywhere = PathRules::new(
        vec!["*".to_owned()].try_into().map_err(Failure::host)?,
        Globs::default(),
    );
    let changes = tree::changes(&git, &origin.commit.to_string(), &anywhere)
        .await?
        .into_iter();
    let changes = changes
        .map(|change| Change {
            is_module: listing.would_import(&change.path),
            ..change
        })
        .collect();
    Ok((
        Source {
            repository: folder.into(),
            commit: git.commit_index().await?,
        },
        changes,
    ))
}

async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let timed_out = |_| {
        Failure::new(
            Reason::GateTimeout,
            format!("the limit is {} s", TIME_LIMIT.as_secs()),
        )
    };
    tokio::time::timeout(TIME_LIMIT, work)
        .await
        .map_err(timed_out)?
}
