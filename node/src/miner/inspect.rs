//! `scrutineer patch inspect`: the validator's own gates, on any folder.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use scrutineer_config::{Campaign, Digest, Globs, PathRules, printable};
use scrutineer_evaluator::inspect_patch;
use scrutineer_report::{Blame, Reason};
use serde::Serialize;

use crate::host::errors::CommandError;
use crate::host::files::read_patch;

pub(crate) struct Options {
    /// `-` is standard input.
    pub patch: PathBuf,
    /// The folder of the unpatched source.
    pub baseline: PathBuf,
    pub rules: RuleChoice,
}

/// Where the gates' rules come from.
pub(crate) enum RuleChoice {
    Manifest(PathBuf),
    Globs {
        /// With none, every path is allowed.
        allow: Vec<String>,
        deny: Vec<String>,
        api: Vec<String>,
    },
}

struct Rules {
    paths: PathRules,
    /// The Python files that must keep their public names and parameters.
    api_modules: Globs,
}

/// What the gates say. A refused patch has a reason, a message and a detail, and one that passes
/// has files and a fingerprint.
#[derive(Default, Serialize)]
pub(crate) struct Inspected {
    pub ok: bool,
    /// `None` for a file that is far past the size limit.
    pub patch_hash: Option<Digest>,
    pub reason: Option<Reason>,
    pub message: Option<&'static str>,
    pub detail: Option<String>,
    pub files: Vec<String>,
    pub patch_fingerprint: Option<Digest>,
}

pub(crate) async fn inspect(options: &Options) -> Result<Inspected, CommandError> {
    let rules = options.rules.load().map_err(CommandError::bad_input)?;
    let baseline = &options.baseline;
    if !baseline.is_dir() {
        return Err(CommandError::bad_input(anyhow!(
            "the baseline {} is not a folder",
            baseline.display()
        )));
    }
    let (patch, patch_hash) = read_patch(&options.patch)
        .with_context(|| format!("cannot read {}", options.patch.display()))
        .map_err(CommandError::bad_input)?;

    match inspect_patch(&patch, baseline, &rules.paths, &rules.api_modules).await {
        Ok(inspection) => Ok(Inspected {
            ok: true,
            patch_hash,
            files: inspection.files,
            patch_fingerprint: Some(inspection.fingerprint),
            ..Inspected::default()
        }),
        Err(failure) if failure.reason.blame() == Blame::Host => {
            Err(anyhow!(failure.detail).into())
        }
        Err(failure) => Ok(Inspected {
            ok: false,
            patch_hash,
            reason: Some(failure.reason),
            message: Some(failure.reason.sentence()),
            detail: Some(failure.detail),
            ..Inspected::default()
        }),
    }
}

impl RuleChoice {
    fn load(&self) -> anyhow::Result<Rules> {
        match self {
            Self::Manifest(path) => {
                let campaign = Campaign::load(path)?;
                Ok(Rules {
                    paths: campaign.patch,
                    api_modules: campaign.api.modules,
                })
            }
            Self::Globs { allow, deny, api } => {
                let allowed = if allow.is_empty() {
                    parse_globs(&["*".into()])?
                } else {
                    parse_globs(allow)?
                };
                Ok(Rules {
                    paths: PathRules::new(allowed, parse_globs(deny)?),
                    api_modules: parse_globs(api)?,
                })
            }
        }
    }
}

fn parse_globs(written: &[String]) -> anyhow::Result<Globs> {
    Globs::try_from(written.to_vec()).map_err(|error| anyhow!("{}", printable(&error, 300)))
}
