//! `scrutineer patch inspect`: the validator's own gates, on any folder.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::Args;
use scrutineer_config::{Campaign, Digest, Globs, PathRules, printable};
use scrutineer_evaluator::{PATCH_SIZE_LIMIT, inspect_patch};
use scrutineer_report::Blame;
use serde_json::json;

use crate::host::errors::CommandError;
use super::Output;

#[derive(Args)]
pub(super) struct Arguments {
    /// The patch, or - for standard input
    patch: PathBuf,
    /// The unpatched source, which is only read
    #[arg(long, value_name = "DIR")]
    baseline: PathBuf,
    /// Paths that the patch may touch [default: all]
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    allow: Vec<String>,
    /// Paths that it may not
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    deny: Vec<String>,
    /// Python files that must keep their public names and parameters
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    api: Vec<String>,
    /// A manifest to take those three from
    #[arg(long, value_name = "FILE", conflicts_with_all = ["allow", "deny", "api"])]
    campaign: Option<PathBuf>,
}

pub(super) async fn inspect(arguments: Arguments) -> Result<Output, CommandError> {
    let (rules, api) = rules(&arguments).map_err(CommandError::bad_input)?;
    if !arguments.baseline.is_dir() {
        return Err(CommandError::bad_input(anyhow!(
            "the baseline {} is not a folder",
            arguments.baseline.display()
        )));
    }
    let read = read(&arguments.patch)
        .with_context(|| format!("cannot read {}", arguments.patch.display()));
    let (patch, hash) = read.map_err(CommandError::bad_input)?;

    let outcome = inspect_patch(&patch, &arguments.baseline, &rules, &api).await;
    let text = match &outcome {
        Err(failure) if failure.reason.blame() == Blame::Host => {
            return Err(anyhow!("{}", failure.detail).into());
        }
        Err(failure) => format!(
            "Refused ({}): {}\n{}",
            failure.reason,
            failure.reason.sentence(),
            failure.detail
        ),
        Ok(found) => {
            let files: String = found
                .files
                .iter()
                .map(|file| format!("  {}\n", printable(file, 1024)))
                .collect();
            let hashes = hash.map(|hash| {
                format!(
                    "patch_hash: {hash}\npatch_fingerprint: {}",
                    found.fingerprint
                )
            });
            format!(
                "The patch passes the gates. It changes:\n{files}{}",
                hashes.unwrap_or_default()
            )
        }
    };
    let (found, failure) = (outcome.as_ref().ok(), outcome.as_ref().err());
    let json = json!({
        "ok": outcome.is_ok(), "reason": failure.map(|failure| failure.reason), "patch_hash": hash,
        "message": failure.map(|failure| failure.reason.sentence()), "detail": failure.map(|failure| &failure.detail),
        "files": found.map_or(&[][..], |found| &found.files), "patch_fingerprint": found.map(|found| found.fingerprint),
    });
    Ok(Output {
        json,
        text,
        is_no: outcome.is_err(),
    })
}

fn rules(arguments: &Arguments) -> anyhow::Result<(PathRules, Globs)> {
    if let Some(path) = &arguments.campaign {
        let campaign = Campaign::load(path)?;
        return Ok((campaign.patch, campaign.api.modules));
    }
    let globs = |written: &[String]| {
        Globs::try_from(written.to_vec()).map_err(|error| anyhow!("{}", printable(&error, 300)))
    };
    let allowed = if arguments.allow.is_empty() {
        globs(&["*".into()])?
    } else {
        globs(&arguments.allow)?
    };
    Ok((
        PathRules::new(allowed, globs(&arguments.deny)?),
        globs(&arguments.api)?,
    ))
}

