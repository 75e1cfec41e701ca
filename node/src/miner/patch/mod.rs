//! The flags that `check` and `submit` share, and the patch that they name.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use scrutineer_config::{Campaign, private};
use scrutineer_evaluator::{
    BaselineSource, Evaluator, PlainProcesses, Settings, Traces, inspect_patch,
};
use scrutineer_report::{Failure, Inspection};
use url::Url;

use super::left_out::{BY_PRODUCTS, possibly_meant};
use super::lineage;
use crate::host::errors::CommandError;
use crate::cli::inspect;

#[derive(Args)]
pub(super) struct PatchFlags {
    /// A patch, or a git checkout of the baseline with your changes in it
    #[arg(value_name = "PATCH|CHECKOUT")]
    patch: PathBuf,
    /// The last step to run
    #[arg(long, value_name = "STEP", default_value = "timing")]
    pub up_to: Depth,
    /// Files or folders of the checkout that are not meant for the patch, with commas between them
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    leave_out: Vec<PathBuf>,
    /// The unpatched source, such as a site-packages folder, where neither Docker nor a repository can give it
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// An unpatched server that you have started. With --patched-url, the two take Docker's place
    #[arg(long, value_name = "URL", requires = "patched_url", conflicts_with = "no_docker", value_parser = http_url)]
    pub baseline_url: Option<Url>,
    /// A server that runs your patch
    #[arg(long, value_name = "URL", requires = "baseline_url", value_parser = http_url)]
    pub patched_url: Option<Url>,
    #[command(flatten)]
    pub installed: InstalledFlags,
    /// Time on GPUs of another model than the campaign's
    #[arg(long)]
    pub any_gpu: bool,
    /// The indices or UUIDs of the GPUs to use [default: Docker picks]
    #[arg(long, value_name = "GPUS", value_delimiter = ',')]
    pub gpus: Vec<String>,
    /// A folder that holds the campaign's model already
    #[arg(long, value_name = "DIR")]
    pub model_dir: Option<PathBuf>,
    /// A validator's server [default: those that the campaign lists]
    #[arg(long, value_name = "URL", alias = "api-base", env = "SCRUTINEER_API", value_parser = http_url)]
    #[arg(hide_env_values = true)]
    pub api: Option<Url>,
}

#[derive(Args)]
pub(super) struct InstalledFlags {
    /// Use the engine that is installed here in place of the campaign's image. Nothing confines a patch that runs so
    #[arg(long)]
    pub no_docker: bool,
    /// The Python that has the engine
    #[arg(
        long,
        value_name = "PROGRAM",
        default_value = "python3",
        requires = "no_docker"
    )]
    python: String,
}

impl InstalledFlags {
    /// With `--no-docker`, this also puts the baseline's source into the settings' cache.
    pub async fn find(
        &self,
        settings: &Settings,
        campaign: &Campaign,
    ) -> anyhow::Result<Option<PlainProcesses>> {
        if !self.no_docker {
            return Ok(None);
        }
        let found = PlainProcesses::new(settings.clone(), campaign.clone(), &self.python).await;
        found.map(Some).map_err(|failure| anyhow!(failure.detail))
    }
}

pub(super) fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("it must start with http:// or https://".into())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(super) enum Depth {
    Gates,
    Build,
    Timing,
}

/// The cache holds patched sources, and logs that quote them.
pub(super) fn make_cache_private(settings: &Settings) {
    for folder in [&settings.data_dir, &settings.cache_dir] {
        // The gates can do without a cache, and a step that needs one reports its own error.
        if let Err(error) = private::create_folder(folder) {
            tracing::debug!("cannot make {}: {error}", folder.display());
        }
    }
}

pub(super) struct Gated {
    pub patch: Vec<u8>,
    /// The files of a checkout that are not in the patch, and that the miner may have meant.
    pub left_out: Vec<String>,
    pub outcome: Result<Inspection, Failure>,
}

/// The patch, read or made, and what the gates say of it.
pub(super) async fn gates(
    flags: &PatchFlags,
    campaign: &Campaign,
    settings: &Settings,
    traces: Traces,
) -> Result<Gated, CommandError> {
    let path = flags.patch.as_path();
    if flags
        .baseline
        .as_ref()
        .is_some_and(|folder| path.is_dir() || !folder.is_dir())
    {
        let misuse = anyhow!("--baseline takes a folder, and goes with a patch, not a checkout");
        return Err(CommandError::bad_input(misuse));
    }
    if path.is_dir() {
        return gate_checkout(flags, campaign, settings, traces).await;
    }

    let read = inspect::read(path).with_context(|| format!("cannot read {}", path.display()));
    let (patch, _) = read.map_err(CommandError::bad_input)?;
    let outcome = match &flags.baseline {
        Some(folder) => gate_against(folder, &patch, campaign, settings).await,
        None => {
            baseline_source(campaign, settings, None, traces)
                .await?
                .gate(campaign, &patch)
                .await
        }
    };
    Ok(Gated {
        patch,
        left_out: Vec::new(),
        outcome,
    })
}

async fn gate_checkout(
    flags: &PatchFlags,
    campaign: &Campaign,
    settings: &Settings,
    traces: Traces,
) -> Result<Gated, CommandError> {
    let checkout = flags.patch.as_path();
    let source = baseline_source(campaign, settings, Some(checkout), traces).await?;
    let patch = source.diff(campaign, checkout).await.map_err(|failure| {
        CommandError::bad_input(anyhow!(
            "{} is no checkout of the baseline: {}",
            checkout.display(),
            failure.detail
        ))
    })?;
    lineage::check_history(&source, campaign, checkout).await?;
    lineage::check_winners(campaign, &settings.models, &patch).await?;

    let others = source.left_out(checkout, BY_PRODUCTS).await?;
    let left_out = possibly_meant(
        &others,
        &patch,
        &campaign.engine.source_paths,
        &flags.leave_out,
    );
    let outcome = source.gate(campaign, &patch).await;
    Ok(Gated {
        patch,
        left_out,
        outcome,
    })
}

async fn gate_against(
    folder: &Path,
    patch: &[u8],
    campaign: &Campaign,
    settings: &Settings,
) -> Result<Inspection, Failure> {
    // An installed engine, or an old checkout, lacks the inherited winners. The true baseline is better if it is near.
    if campaign.engine.inherits.is_some()
        && let Ok(source) = baseline_source(campaign, settings, Some(folder), Traces::None).await
    {
        return source.gate(campaign, patch).await;
    }
    inspect_patch(patch, folder, &campaign.patch, &campaign.api.modules).await
}

async fn baseline_source(
    campaign: &Campaign,
    settings: &Settings,
    checkout: Option<&Path>,
    traces: Traces,
) -> anyhow::Result<BaselineSource> {
    let source = Evaluator::new(settings.clone())
        .baseline_source(campaign, checkout, traces)
        .await;
    let mend = "give a checkout that holds the baseline commit, or a patch and --baseline DIR";
    source.map_err(|failure| {
        anyhow!(
            "cannot get the baseline's source: {}; {mend}",
            failure.detail
        )
    })
}
