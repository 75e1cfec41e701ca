//! The ways in which a rehearsal runs the baseline, the leader and the patch.

use scrutineer_config::{Campaign, PatchHash};
use scrutineer_evaluator::{Evaluator, OwnServers, PlainProcesses, Reuse};
use scrutineer_report::{Failure, Job, Report};
use scrutineer_weights::Contender;

use super::options::ServerUrls;
use super::timing::LEADER;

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
    /// Builds the baseline and the patch, and imports the patch's modules. What an earlier check
    /// has made of the `leader`'s files is kept.
    pub async fn build(
        &self,
        patch: &[u8],
        leader: Option<&[u8]>,
        reuse: Reuse,
    ) -> Result<ImageIds, Failure> {
        let leader = leader.map(PatchHash::of);
        // The patch comes first, since that removes the images which may lie over an old baseline.
        let own = match self {
            Self::InDocker(evaluator, campaign) => {
                Box::pin(evaluator.build_own(campaign, patch, leader, reuse)).await?
            }
            Self::Plain(processes) => Box::pin(processes.build_own(patch, leader, reuse)).await?,
        };
        Ok(ImageIds {
            baseline: self.build_as_it_is(None).await?,
            patched: own.image_id,
            is_an_edit: own.is_an_edit,
        })
    }

    /// Returns the id of the image that has these files, or of the baseline's for `None`.
    pub async fn build_as_it_is(&self, files: Option<&[u8]>) -> Result<String, Failure> {
        match self {
            Self::InDocker(evaluator, campaign) => Ok(evaluator.build(campaign, files).await?.id),
            Self::Plain(processes) => processes.build(files).await,
        }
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

pub(super) struct BuiltLeader {
    pub image_id: String,
    pub files: Vec<u8>,
}

/// The baseline, the patch and perhaps the leader, ready to be timed.
pub(super) enum Contenders<'a> {
    /// Each job starts an engine of its own.
    Built {
        engines: &'a Engines<'a>,
        images: ImageIds,
        patch: &'a [u8],
        leader: Option<BuiltLeader>,
    },
    /// The miner has started the two, and they stay up.
    Running {
        servers: OwnServers<'a>,
        urls: &'a ServerUrls,
    },
}

impl Contenders<'_> {
    pub fn has_the_leader(&self) -> bool {
        self.as_leader(Contender::Entry(LEADER)).is_some()
    }

    /// `None` for any contender but the leader.
    fn as_leader(&self, contender: Contender) -> Option<&BuiltLeader> {
        match self {
            Self::Built { leader, .. } if contender == Contender::Entry(LEADER) => leader.as_ref(),
            Self::Built { .. } | Self::Running { .. } => None,
        }
    }

    /// Empty for the miner's own servers, which have no image.
    pub fn image_id(&self, contender: Contender) -> String {
        if let Some(leader) = self.as_leader(contender) {
            return leader.image_id.clone();
        }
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
                let leaders_files = self.as_leader(contender).map(|it| it.files.as_slice());
                let files = leaders_files.or(is_patched.then_some(*patch));
                engines.run(job, files).await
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
