//! The flags that `check` and `submit` share, and the patch that they name.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use scrutineer_config::Campaign;
use scrutineer_evaluator::{Evaluator, PlainProcesses, Settings, Traces, inspect_patch};
use scrutineer_report::{Failure, Inspection};
use url::Url;

use crate::cli::{CommandError, inspect};

#[derive(Args)]
pub(super) struct PatchFlags {
    /// A patch, or a git checkout of the baseline with your changes in it
    #[arg(value_name = "PATCH|CHECKOUT")]
    patch: PathBuf,
    /// The last step to run
    #[arg(long, value_name = "STEP", default_value = "timing")]
    pub up_to: Depth,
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
    pub api: Option<Url>,
}

#[derive(Args)]
pub(super) struct InstalledFlags {
    /// Use the engine that is installed here in place of the campaign's image. Nothing confines a patch that runs so
    #[arg(long)]
    pub no_docker: bool,
    /// The Python that has the engine
    #[arg(long, value_name = "PROGRAM", default_value = "python3", requires = "no_docker")]
    python: String,
}

impl InstalledFlags {
    /// With `--no-docker`, this also puts the baseline's source into the settings' cache.
    pub async fn find(&self, settings: &Settings, campaign: &Campaign) -> anyhow::Result<Option<PlainProcesses>> {
        if !self.no_docker {
            return Ok(None);
        }
        let found = PlainProcesses::new(settings.clone(), campaign.clone(), &self.python).await;
        found.map(Some).map_err(|failure| anyhow!(failure.detail))
    }
}

pub(super) fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("it must start with http:// or https://".into())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(super) enum Depth {
    Gates,
    Build,
    Timing,
}

/// The patch, read or made, and what the gates say of it.
pub(super) async fn gates(
    PatchFlags { patch: path, baseline, .. }: &PatchFlags,
    campaign: &Campaign,
    settings: &Settings,
    traces: Traces,
) -> Result<(Vec<u8>, Result<Inspection, Failure>), CommandError> {
    let checkout = path.is_dir().then_some(path.as_path());
    let read =
        checkout.is_none().then(|| inspect::read(path).with_context(|| format!("cannot read {}", path.display())));
    let patch = read.transpose().map_err(CommandError::bad_input)?.map(|(patch, _)| patch);
    if let Some(folder) = baseline {
        let misuse =
            || CommandError::bad_input(anyhow!("--baseline takes a folder, and goes with a patch, not a checkout"));
        let patch = patch.filter(|_| folder.is_dir()).ok_or_else(misuse)?;
        let outcome = inspect_patch(&patch, folder, &campaign.patch, &campaign.api.modules).await;
        return Ok((patch, outcome));
    }
    let source = Evaluator::new(settings.clone()).baseline_source(campaign, checkout, traces).await;
    let mend = "give a checkout that holds the baseline commit, or a patch and --baseline DIR";
    let source = source.map_err(|failure| anyhow!("cannot get the baseline's source: {}; {mend}", failure.detail))?;
    let patch = match patch {
        Some(patch) => patch,
        None => source.diff(campaign, path).await.map_err(|failure| {
            CommandError::bad_input(anyhow!("{} is no checkout of the baseline: {}", path.display(), failure.detail))
        })?,
    };
    let outcome = source.gate(campaign, &patch).await;
    Ok((patch, outcome))
}
