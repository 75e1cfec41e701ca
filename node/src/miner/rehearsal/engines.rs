//! The two ways in which a rehearsal builds and starts engines: in Docker, and as plain processes.

use scrutineer_config::Campaign;
use scrutineer_evaluator::{Evaluator, PlainProcesses};
use scrutineer_report::{Failure, Job, Report};

pub(super) enum Engines<'a> {
    InDocker(&'a Evaluator, &'a Campaign),
    Plain(&'a PlainProcesses),
}

impl Engines<'_> {
    /// Builds the baseline and the patch, and imports the patch's modules. Returns the ids of the two.
    pub async fn build(&self, patch: &[u8]) -> Result<[String; 2], Failure> {
        match self {
            Self::InDocker(evaluator, campaign) => {
                let ids = [
                    evaluator.build(campaign, None).await?.id,
                    evaluator.build(campaign, Some(patch)).await?.id,
                ];
                evaluator.check_imports(campaign, patch).await.map(|()| ids)
            }
            Self::Plain(processes) => {
                let ids = [
                    processes.build(None).await?,
                    processes.build(Some(patch)).await?,
                ];
                processes.check_imports(patch).await.map(|()| ids)
            }
        }
    }

    pub async fn check_hardware(&self) -> Result<(), Failure> {
        match self {
            Self::InDocker(evaluator, campaign) => evaluator.check_hardware(campaign).await,
            Self::Plain(processes) => processes.check_hardware().await,
        }
    }

    pub async fn run(&self, job: &Job, patch: Option<&[u8]>) -> Report {
        match self {
            Self::InDocker(evaluator, campaign) => evaluator.run(campaign, job, patch).await,
            Self::Plain(processes) => processes.run(job, patch).await,
        }
    }
}
