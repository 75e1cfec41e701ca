//! The flags that several of a miner's commands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use scrutineer_config::{GitCommit, Hotkey};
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
    /// A patch's file, or a checkout with your changes in it [default: the checkout that holds the
    /// current folder]
    #[arg(value_name = "PATCH|CHECKOUT")]
    patch: Option<PathBuf>,
    /// The last step to run
    #[arg(long, value_name = "STEP", default_value = "timing")]
    up_to: UpTo,
    /// New files or folders of the checkout that are not meant for the patch, with commas between
    /// them
    ///
    /// `submit` refuses a checkout with other new files that the patch lacks, and `.` names them
    /// all. By-products such as hidden files, caches, logs and notes need no naming.
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    leave_out: Vec<PathBuf>,
    /// The folder of the unpatched source, for a patch's file
    ///
    /// Use it where neither Docker nor a repository can give the source. A site-packages folder
    /// will do.
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// The name of the tree that a patch's file was written on, where gains stack [default: the
    /// baseline]
    ///
    /// `scrutineer checkout` prints that name, and puts it into the checkout's tag `tree-NAME`.
    #[arg(long, value_name = "NAME")]
    base: Option<GitCommit>,
    /// Run the patch on the tree that it was written on, and not merged onto the leader's
    ///
    /// A validator does so once the merged patch has failed or lost. It must then beat the leader's
    /// whole tree.
    #[arg(long)]
    as_written: bool,
    /// Time two servers of your own, in place of Docker. This is the unpatched one
    ///
    /// It also verifies the other's output, so give it the campaign's `engine.scorer_args`, and no
    /// speculation. A key for both comes from `$SCRUTINEER_API_KEY`. This cannot show that the
    /// patch builds, starts in time or runs in the validator's sandbox. Nor can it show how fresh
    /// starts differ, or that the two servers have the right code, flags and hardware.
    #[arg(
        long,
        value_name = "URL",
        requires = "patched_url",
        conflicts_with = "no_docker"
    )]
    #[arg(value_parser = http_url)]
    baseline_url: Option<Url>,
    /// The server of your own that runs your patch
    #[arg(long, value_name = "URL", requires = "baseline_url", value_parser = http_url)]
    patched_url: Option<Url>,
    #[command(flatten)]
    installed: InstalledFlags,
    /// With `--no-docker`, run the winners' code too, though nothing confines it
    ///
    /// Strangers wrote that code, and nobody has reviewed it. It can read your wallet and all your
    /// other files. Without this flag the leader is left out, and a patch that is written on
    /// winners' code is refused.
    #[arg(long, requires = "no_docker")]
    trust_winners: bool,
    /// Time on this machine's GPUs, even if they are not the campaign's model
    #[arg(long)]
    any_gpu: bool,
    /// The indices or UUIDs of the GPUs to use, with commas between them [default: any that are
    /// free]
    #[arg(long, value_name = "GPUS", value_delimiter = ',')]
    gpus: Vec<String>,
    /// A folder that holds the campaign's model, as real files and not links [default: it is
    /// downloaded]
    #[arg(long, value_name = "DIR")]
    model_dir: Option<PathBuf>,
    /// The validator's server to ask [default: those that the campaign lists]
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
                base: self.base,
            },
            up_to: self.up_to.into(),
            reuse: Reuse::SamePatch,
            as_written: self.as_written,
            own_servers: urls.map(|(baseline, patched)| ServerUrls { baseline, patched }),
            installed: self.installed.engine(),
            trusts_winners: self.trust_winners,
            any_gpu: self.any_gpu,
            gpus: self.gpus.clone(),
            model_dir: self.model_dir.clone(),
            api: self.api.clone(),
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum UpTo {
    /// Check the rules and look for copies, which needs no Docker
    Gates,
    /// Also build the patch
    Build,
    /// Also run it, verify its output and time it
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
    /// Use the engine that is installed here, in place of the campaign's image
    ///
    /// It is for hosts that cannot run containers, such as a rented GPU pod. The installed engine
    /// must be the campaign's baseline, and is only read. Nothing confines a patch that runs this
    /// way, so use it only for your own. A patch that needs `engine.install` is not built.
    #[arg(long)]
    no_docker: bool,
    /// The Python in which the engine is installed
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
    /// A published campaign's id, or a manifest [default: the checkout's, or else the one published
    /// campaign that has not closed]
    ///
    /// The first four or more characters of an id will do.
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
