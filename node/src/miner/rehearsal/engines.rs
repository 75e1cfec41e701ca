//! The ways in which a rehearsal runs the baseline and the patch.

use scrutineer_config::Campaign;
use scrutineer_evaluator::{Evaluator, OwnServers, PlainProcesses, Reuse};
use scrutineer_report::{Failure, Job, Report};
use scrutineer_weights::Contender;

use super::options::ServerUrls;

/// What builds the engines and starts them.
pub(super) enum Engines<'a> {
    InDocker(&'a Evaluator, &'a Campaign),
    Plain(&'a PlainProcesses),
}

#[derive(Clone)]
pub(super) struct ImageIds {
    pub baseline: String,
    pub patched: String,
    /// Whether the patch lies over an earlier check's build.
    pub is_an_edit: bool,
}

impl Engines<'_> {
    /// Builds the baseline and the patch, and imports the patch's modules.
    pub async fn build(&self, patch: &[u8], reuse: Reuse) -> Result<ImageIds, Failure> {
        // The patch comes first, since that removes the images which may lie over an old baseline.
        let own = match self {
            Self::InDocker(evaluator, campaign) => {
                Box::pin(evaluator.build_own(campaign, patch, reuse)).await?
            }
            Self::Plain(processes) => Box::pin(processes.build_own(patch, reuse)).await?,
        };
        let baseline = match self {
            Self::InDocker(evaluator, campaign) => evaluator.build(campaign, None).await?.id,
            Self::Plain(processes) => processes.build(None).await?,
        };
        Ok(ImageIds {
            baseline,
            patched: own.image_id,
            is_an_edit: own.is_an_edit,
        })
    }

    pub async fn check_hardware(&self) -> Result<(), Failure> {
        match self {
            Self::InDocker(evaluator, campaign) => evaluator.check_hardware(campaign).await,
            Self::Plain(processes) => processes.check_hardware().await,
        }
    }

    async fn run(&self, job: &Job, patch: Option<&[u8]>) -> Report {
        match self {
            Self::InDocker(evaluator, campaign) => evaluator.run(campaign, job, patch).await,
            Self::Plain(processes) => processes.run(job, patch).await,
        }
    }
}

/// The baseline and the patch, ready to be timed.
pub(super) enum Contenders<'a> {
    /// Each job starts an engine of its own.
    Built {
        engines: &'a Engines<'a>,
        images: ImageIds,
        patch: &'a [u8],
    },
    /// The miner has started the two, and they stay up.
    Running {
        servers: OwnServers<'a>,
        urls: &'a ServerUrls,
    },
}

impl Contenders<'_> {
    /// Empty for the miner's own servers, which have no image.
    pub fn image_id(&self, contender: Contender) -> String {
        match (self, contender) {
            (Self::Built { images, .. }, Contender::Baseline) => images.baseline.clone(),
            (Self::Built { images, .. }, Contender::Entry(_)) => images.patched.clone(),
            (Self::Running { .. }, _) => String::new(),
        }
    }

    pub async fn run(&self, contender: Contender, job: &Job) -> Report {
        let is_patched = contender != Contender::Baseline;
        match self {
            Self::Built { engines, patch, .. } => {
                engines.run(job, is_patched.then_some(*patch)).await
            }
            Self::Running { servers, urls } => {
                let url = if is_patched {
                    &urls.patched
                } else {
                    &urls.baseline
                };
                servers.run(url, job).await
            }
        }
    }
}
