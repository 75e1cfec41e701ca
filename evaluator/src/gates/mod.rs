//! The gates: a patch is applied to a scratch index, and the resulting tree is judged, not the diff's text.

mod baseline;
pub(crate) mod git;
mod reader;
mod source;
#[cfg(test)]
mod tests;
mod tree;

use std::path::Path;
use std::time::Duration;

pub(crate) use baseline::Baseline;
use baseline::Listing;
use git::Git;
use reader::Commit;
pub use reader::SIZE_LIMIT;
use scrutineer_config::{Globs, PathRules};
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
pub(crate) async fn apply(baseline: Baseline<'_>, rules: &PathRules, patch: &[u8]) -> Result<Vec<Change>, Failure> {
    in_time(async {
        let scratch = tempfile::tempdir().or_host_fault("make a scratch folder")?;
        let ((git, listing), patch) = (baseline.open(scratch.path()).await?, patch.to_vec());
        let (patch, listing) = blocking(move || Ok((reader::read(&patch, &listing)?, listing))).await?;
        let before = baseline.fill(&git, &patch.paths).await?;
        for commit in &patch.commits {
            apply_to_index(&git, commit).await?;
        }
        let changes = tree::changes(&git, &before, rules).await?.into_iter();
        Ok(changes.map(|change| Change { is_module: listing.would_import(&change.path), ..change }).collect())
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
        for commit in &blocking(move || reader::read(&patch, &so_far)).await?.commits {
            apply_to_index(&git, commit).await?;
        }
    }
    let anywhere = PathRules::new(vec!["*".to_owned()].try_into().map_err(Failure::host)?, Globs::default());
    let changes = tree::changes(&git, &origin.commit.to_string(), &anywhere).await?.into_iter();
    let changes = changes.map(|change| Change { is_module: listing.would_import(&change.path), ..change }).collect();
    Ok((Source { repository: folder.into(), commit: git.commit_index().await? }, changes))
}

async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let timed_out = |_| Failure::new(Reason::GateTimeout, format!("the limit is {} s", TIME_LIMIT.as_secs()));
    tokio::time::timeout(TIME_LIMIT, work).await.map_err(timed_out)?
}

async fn apply_to_index(git: &Git, commit: &Commit) -> Result<(), Failure> {
    let attempt = async |text: &str, more: &[&str]| {
        let no_context: &[_] = if commit.has_context { &[] } else { &["--unidiff-zero"] };
        git.attempt(&[&["apply", "--cached", "--whitespace=nowarn"], no_context, more].concat(), text.as_bytes()).await
    };
    let Err(message) = attempt(&commit.text, &[]).await? else { return Ok(()) };
    // A full disk fails with the same status. It is the patch's fault only if git can still write.
    git.run(&["hash-object", "-w", "--stdin"], format!("{message}{}", commit.text).as_bytes()).await?;

    // Git's own leniency stops short of spaces added to the end of a line.
    let (mut cause, trimmed) = ("", String::from_iter(commit.text.lines().flat_map(|line| [line.trim_end(), "\n"])));
    for (flag, finding) in [
        (
            "--ignore-whitespace",
            "its context differs from the baseline in spacing or line ends (CRLF or LF), which an editor may have changed: ",
        ),
        ("--reverse", "it is reversed, or the baseline has this change already: "),
    ] {
        if cause.is_empty() && attempt(&trimmed, &["--check", flag]).await?.is_ok() {
            cause = finding;
        }
    }
    let message = message.replace("error: ", "").replace("in index", "in the baseline");
    Err(Failure::new(Reason::PatchDoesNotApply, format!("{cause}{message}")))
}
