//! Runs jobs on built images, each in a sandbox.

use scrutineer_config::Campaign;
use scrutineer_report::{Failure, Job, Report};

use super::Evaluator;
use crate::OrHostFault;
use crate::gates::Change;
use crate::gpus::Slot;
use crate::sandboxed::SandboxLauncher;
use crate::sift::Sift;
use crate::start::{Finished, Start};
use crate::time_spent::Stopwatch;
use crate::tools::Tool;

impl Evaluator {
    /// `patch` is the one that the job's image was built from. With none, the image is taken for
    /// the baseline's, whose time and GPU memory set the limits for patches.
    ///
    /// A scorer never runs inherited patches: an earlier winner could have taught it to pass its
    /// next patch.
    pub async fn run(&self, campaign: &Campaign, job: &Job, patch: Option<&[u8]>) -> Report {
        self.run_in(&Slot::default(), campaign, job, patch).await
    }

    /// As [`Self::run`], on the slot's GPUs and cores.
    pub async fn run_in(
        &self,
        slot: &Slot,
        campaign: &Campaign,
        job: &Job,
        patch: Option<&[u8]>,
    ) -> Report {
        let stopwatch = Stopwatch::start();
        let changes = self
            .changes(campaign, patch)
            .await
            .or_host_fault("read a patch again")?;

        let outcome = self.start(slot, campaign, job, &changes, &stopwatch).await;
        stopwatch.stamp(outcome.map(|finished| finished.measured))
    }

    /// As [`Self::run`] for the baseline, with how long it took to fill its caches and to become
    /// ready.
    pub async fn run_baseline(&self, campaign: &Campaign, job: &Job) -> Result<Finished, Failure> {
        let stopwatch = Stopwatch::start();
        let slot = Slot::default();
        let mut finished = self.start(&slot, campaign, job, &[], &stopwatch).await?;
        finished.measured.spent = stopwatch.read();
        Ok(finished)
    }

    pub(crate) async fn start(
        &self,
        slot: &Slot,
        campaign: &Campaign,
        job: &Job,
        changes: &[Change],
        stopwatch: &Stopwatch,
    ) -> Result<Finished, Failure> {
        let mut job = job.clone();
        let is_scorer = job.prompt_set.is_none();
        if is_scorer && campaign.engine.inherits.is_some() {
            job.image_id = self.build_origin(campaign).await?.id;
        }

        let launcher = self.launcher(slot).await?;
        let assets = self.assets(campaign).await?;
        let start = Start {
            launcher: &launcher,
            gpu_pool: &self.gpu_pool,
            slot,
            settings: &self.settings,
            campaign,
            assets: &assets,
            job: &job,
            changes,
            stopwatch,
        };
        start.run(Box::pin(self.baseline_image(campaign))).await
    }

    async fn baseline_image(&self, campaign: &Campaign) -> Result<String, Failure> {
        Ok(self.build(campaign, None).await?.id)
    }

    /// Puts rows of a pool to the baseline, in one start.
    pub async fn sift(&self, campaign: &Campaign, sift: Sift<'_>) -> Result<(), Failure> {
        let baseline = self.build(campaign, None).await?;
        let job = Job {
            name: format!("{}-sift-{:?}", campaign.id, sift.pool).to_lowercase(),
            image_id: baseline.id,
            seed: campaign.workload.pool_hash,
            prompt_set: None,
            verify: Vec::new(),
            verifies_itself: false,
            priming: 0,
        };

        let slot = Slot::default();
        let stopwatch = Stopwatch::start();
        let launcher = self.launcher(&slot).await?;
        let assets = self.assets(campaign).await?;
        let start = Start {
            launcher: &launcher,
            gpu_pool: &self.gpu_pool,
            slot: &slot,
            settings: &self.settings,
            campaign,
            assets: &assets,
            job: &job,
            changes: &[],
            stopwatch: &stopwatch,
        };
        start.sift(sift).await
    }

    /// Starts the image's engine for a miner's tool. `patch` is the one that it was built from.
    pub async fn run_tool(
        &self,
        campaign: &Campaign,
        image_id: &str,
        patch: Option<&[u8]>,
        tool: Tool,
    ) -> Report {
        let changes = self.changes(campaign, patch).await?;
        let job = tool.job(image_id, patch.is_some());

        let slot = Slot::default();
        let stopwatch = Stopwatch::start();
        let launcher = self.launcher(&slot).await?;
        let assets = self.assets(campaign).await?;
        let start = Start {
            launcher: &launcher,
            gpu_pool: &self.gpu_pool,
            slot: &slot,
            settings: &self.settings,
            campaign,
            assets: &assets,
            job: &job,
            changes: &changes,
            stopwatch: &stopwatch,
        };
        start.run_tool(tool).await
    }

    /// Clears the slot, and gives what starts engines in it.
    async fn launcher(&self, slot: &Slot) -> Result<SandboxLauncher<'_>, Failure> {
        self.remove_leftovers(slot).await?;
        Ok(SandboxLauncher {
            docker: self.docker().await?.in_slot(slot.number),
            settings: &self.settings.docker,
        })
    }
}
