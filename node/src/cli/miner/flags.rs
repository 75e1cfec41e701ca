//! The flags that several of a miner's commands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use scrutineer_config::Hotkey;
use scrutineer_evaluator::Reuse;
use url::Url;

use crate::cli::network::ChainFlags;
use crate::host::errors::CommandError;
use crate::miner::installed::InstalledEngine;
use crate::miner::origin::current_checkout;
use crate::miner::patch::PatchChoice;
use crate::miner::rehearsal::{self, Depth, ServerUrls};
use crate::miner::terms::CampaignChoice;

#[derive(Args)]
pub(super) struct PatchFlags {
    /// A patch, or a git checkout of the baseline with your changes in it [default: the checkout
    /// that holds the current folder]
    #[arg(value_name = "PATCH|CHECKOUT")]
    patch: Option<PathBuf>,
    /// The last step to run
    #[arg(long, value_name = "STEP", default_value = "timing")]
    up_to: UpTo,
    /// Files or folders of the checkout that are not meant for the patch, with commas between them
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    leave_out: Vec<PathBuf>,
    /// The unpatched source, such as a site-packages folder, where neither Docker nor a repository
    /// can give it
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// An unpatched server that you have started. With --patched-url, the two take Docker's place
    #[arg(
        long,
        value_name = "URL",
        requires = "patched_url",
        conflicts_with = "no_docker"
    )]
    #[arg(value_parser = http_url)]
    baseline_url: Option<Url>,
    /// A server that runs your patch
    #[arg(long, value_name = "URL", requires = "baseline_url", value_parser = http_url)]
    patched_url: Option<Url>,
    #[command(flatten)]
    installed: InstalledFlags,
    /// Time on GPUs of another model than the campaign's
    #[arg(long)]
    any_gpu: bool,
    /// The indices or UUIDs of the GPUs to use [default: Docker picks]
    #[arg(long, value_name = "GPUS", value_delimiter = ',')]
    gpus: Vec<String>,
    /// A folder that holds the campaign's model already
    #[arg(long, value_name = "DIR")]
    model_dir: Option<PathBuf>,
    /// A validator's server [default: those that the campaign lists]
    #[arg(long, value_name = "URL", alias = "api-base", env = "SCRUTINEER_API")]
    #[arg(hide_env_values = true, value_parser = http_url)]
    api: Option<Url>,
}

impl PatchFlags {
    pub fn options(&self) -> Result<rehearsal::Options, CommandError> {
        let path = self.patch.clone().map_or_else(current_checkout, Ok)?;
        let urls = self.baseline_url.clone().zip(self.patched_url.clone());
        Ok(rehearsal::Options {
            patch: PatchChoice {
                path,
                leave_out: self.leave_out.clone(),
                baseline: self.baseline.clone(),
            },
            up_to: self.up_to.into(),
            reuse: Reuse::SamePatch,
            own_servers: urls.map(|(baseline, patched)| ServerUrls { baseline, patched }),
            installed: self.installed.engine(),
            any_gpu: self.any_gpu,
            gpus: self.gpus.clone(),
            model_dir: self.model_dir.clone(),
            api: self.api.clone(),
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum UpTo {
    Gates,
    Build,
    Timing,
}

impl From<UpTo> for Depth {
    fn from(step: UpTo) -> Self {
        match step {
            UpTo::Gates => Self::Gates,
            UpTo::Build => Self::Build,
            UpTo::Timing => Self::Timing,
        }
    }
}

#[derive(Args)]
pub(super) struct InstalledFlags {
    /// Use the engine that is installed here in place of the campaign's image. Nothing confines a
    /// patch that runs so
    #[arg(long)]
    no_docker: bool,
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
    pub fn engine(&self) -> Option<InstalledEngine> {
        self.no_docker.then(|| InstalledEngine {
            python: self.python.clone(),
        })
    }
}

#[derive(Args)]
pub(super) struct CampaignFlags {
    /// A published campaign's id or the start of it, or a manifest [default: the checkout's, or
    /// else the one published campaign that has not closed]
    #[arg(
        long,
        value_name = "ID|FILE",
        alias = "campaign-id",
        env = "SCRUTINEER_CAMPAIGN"
    )]
    campaign: Option<String>,
    /// The hotkey that publishes the campaigns [default: the subnet owner's]
    #[arg(long, value_name = "HOTKEY")]
    publisher: Option<Hotkey>,
    #[command(flatten)]
    chain: ChainFlags,
}

impl CampaignFlags {
    pub fn choice(&self) -> CampaignChoice {
        CampaignChoice {
            id_or_file: self.campaign.clone(),
            publisher: self.publisher,
            chain: self.chain.choice(),
        }
    }
}

pub(super) fn http_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        _ => Err("it must start with http:// or https://".into()),
    }
}
