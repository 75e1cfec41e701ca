//! One start of one engine, from its launch to its removal, and what the host saw of any failure.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use scrutineer_config::{Campaign, Digest};
use scrutineer_report::{Blame, Failure, Job, Measurements, Reason, Sequence};
use tokio::time::timeout;

use crate::assets::Assets;
use crate::disk::unless_missing;
use crate::engine::{EngineClient, profile};
use crate::exit::Exit;
use crate::explain::explained;
use crate::gates::Change;
use crate::gpus::{GpuPool, Slot, Usage, Watch, check_memory, resets};
use crate::launch::{Cache, Launch, Launcher, RunningEngine};
use crate::sandbox::save_log;
use crate::settings::gpu_record;
use crate::sift::Sift;
use crate::workload::PromptSet;
use crate::{OrHostFault, Settings, blocking, checksum, pause};

/// vLLM answers with an error some three seconds before it exits, and the exit is the truer reason.
const DYING_TIME: Duration = Duration::from_secs(8);

pub(crate) struct Start<'a, L> {
    pub launcher: &'a L,
    pub gpu_pool: &'a GpuPool,
    pub slot: &'a Slot,
    pub settings: &'a Settings,
    pub campaign: &'a Campaign,
    pub assets: &'a Assets,
    pub job: &'a Job,
    /// What the image's patch changed.
    pub changes: &'a [Change],
}

/// What a start that passed has shown.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished {
    pub measured: Measurements,
    /// How long the engine took to become ready, which `time_limits.start_s` bounds.
    pub ready_after: Duration,
}

/// What is done with an engine once it is ready.
enum Work<'a> {
    /// Fills the image's caches, untimed, and saves them here.
    Prime(PromptSet, &'a Path),
    /// Times the prompts, and then teacher-forces these lists.
    Time(PromptSet, &'a [Vec<Sequence>]),
    /// Teacher-forces the job's lists.
    Score,
    Sift(Sift<'a>),
}

impl<L: Launcher> Start<'_, L> {
    /// Does the job, which may take a priming start and a scorer's start besides its own.
    pub async fn run(&self) -> Result<Finished, Failure> {
        let Some(set) = self.job.prompt_set else {
            return self.run_primed(Work::Score).await;
        };
        let prompts = self.draw(self.job.seed, set).await?;
        if self.job.verify.is_empty() || !profile::speculates(&self.campaign.engine) {
            return self.run_primed(Work::Time(prompts, &self.job.verify)).await;
        }

        // An engine that speculates can give wrong log-probabilities for a prompt, with no error.
        let mut finished = self.run_primed(Work::Time(prompts, &[])).await?;
        let scored = self.run_primed(Work::Score).await?;
        finished.measured.gaps = scored.measured.gaps;
        Ok(finished)
    }

    pub async fn sift(&self, sift: Sift<'_>) -> Result<(), Failure> {
        self.run_primed(Work::Sift(sift.reborrowed()))
            .await
            .map(drop)
    }

    /// Does the work in an engine that has a copy of its image's primed caches, if it has any.
    async fn run_primed(&self, work: Work<'_>) -> Result<Finished, Failure> {
        resets::refuse_a_repeat(&self.job.image_id, self.settings)?;
        if self.campaign.engine.cache_paths.is_empty() {
            return self.run_once(Cache::Empty, work).await;
        }

        let archive = self
            .settings
            .engine_cache(&self.job.image_id, self.campaign);
        self.prime_if_needed(&archive).await?;

        let outcome = self.run_once(Cache::CopyOf(&archive), work).await;
        if outcome.is_err() && !is_whole(&archive).await? {
            return Err(Failure::host(
                "the engine's cache was damaged or removed during its start",
            ));
        }
        outcome
    }

    /// Leaves a whole archive of the image's caches at `archive`.
    async fn prime_if_needed(&self, archive: &Path) -> Result<(), Failure> {
        if archive.exists() && !is_whole(archive).await? {
            tracing::warn!(
                file = %archive.display(),
                "an engine's cache fails its checksum, so it is filled again"
            );
            unless_missing(std::fs::remove_file(archive))
                .or_host_fault("remove a damaged cache")?;
        }
        if !archive.exists() {
            // The same prompts for every image, so that the baseline has shown that they can be
            // answered.
            let prompts = self.draw(self.campaign.workload.pool_hash, 0).await?;
            self.run_once(Cache::Empty, Work::Prime(prompts, archive))
                .await?;
        }
        Ok(())
    }

    async fn draw(&self, seed: Digest, set: u32) -> Result<PromptSet, Failure> {
        let prompts = self.assets.prompts.clone();
        blocking(move || prompts.draw(seed, set)).await
    }

    /// One launch. A pause of the host, or a change to the model, makes its failure the host's.
    async fn run_once(&self, cache: Cache<'_>, work: Work<'_>) -> Result<Finished, Failure> {
        let outcome = pause::excusing(Box::pin(self.launch_and_remove(cache, work))).await;
        // Even a start that passed may have run another model.
        if self.assets.have_models_changed() {
            return Err(Failure::host("the model's files changed during a start"));
        }
        outcome
    }

    async fn launch_and_remove(
        &self,
        cache: Cache<'_>,
        work: Work<'_>,
    ) -> Result<Finished, Failure> {
        let log_path = self.log_path(&work);
        let is_timed = matches!(work, Work::Time(..));

        let gpus = self
            .gpu_pool
            .choose(self.slot, self.campaign, self.settings)
            .await?;
        let watch = if gpus.is_empty() {
            None
        } else {
            Some(Watch::start(gpus.clone()).await?)
        };
        let placement = self
            .slot
            .placement(&gpus, self.campaign, &self.settings.docker)
            .await?;
        let launch = Launch {
            campaign: self.campaign,
            assets: self.assets,
            image: &self.job.image_id,
            gpus: &gpus,
            placement,
            as_scorer: matches!(work, Work::Score),
            cache,
        };
        let engine = self.launcher.launch(launch).await?;

        let outcome = tokio::select! {
            biased;
            outcome = self.drive(&engine, work) => outcome,
            exit = engine.exit() => exit.and_then(|exit| Err(failure_of(exit))),
        };
        let mut outcome = match outcome {
            Ok(finished) => Ok(finished),
            Err(failure) => Err(true_cause(&engine, failure).await),
        };

        // Before the engine is killed, which makes the driver report errors of its own.
        let usages = match watch {
            Some(watch) => watch.finish().await,
            None => Ok(Vec::new()),
        };
        let log = engine.remove().await?;
        save_log(&log_path, &log).await?;

        let usages = usages?;
        if !gpus.is_empty() {
            outcome = self.judge_gpus(outcome, &usages, is_timed, &log_path).await;
        }
        outcome.map_err(|failure| explained(failure, &log, self.changes))
    }

    fn log_path(&self, work: &Work<'_>) -> PathBuf {
        let [priming, own, scorer] = self.settings.start_logs(&self.job.name);
        match work {
            Work::Prime(..) => priming,
            Work::Score if self.job.prompt_set.is_some() => scorer,
            Work::Score | Work::Time(..) | Work::Sift(_) => own,
        }
    }

    /// Adds what the GPUs' driver saw to the outcome of a start, and keeps a record of it.
    async fn judge_gpus(
        &self,
        outcome: Result<Finished, Failure>,
        usages: &[Usage],
        is_timed: bool,
        log_path: &Path,
    ) -> Result<Finished, Failure> {
        let gpu_fault = self.gpu_pool.note_engine_end(usages, self.settings);
        let failure = gpu_fault.as_ref().or(outcome.as_ref().err());
        self.note_gpu_health(usages, failure).await?;

        let doing = "record the GPUs' use";
        let record = serde_json::to_vec(usages).or_host_fault(doing)?;
        tokio::fs::write(gpu_record(log_path), record)
            .await
            .or_host_fault(doing)?;

        // A fault of the host outranks the driver's errors, which outrank what the engine answered.
        let finished = match (outcome, gpu_fault) {
            (Err(failure), _) if failure.reason.blame() == Blame::Host => return Err(failure),
            (_, Some(fault)) => return Err(fault),
            (outcome, None) => outcome?,
        };

        // Other prompts, or teacher forcing, need other memory.
        let has_public_prompts = self.job.prompt_set < Some(Job::FIRST_HELD_OUT_SET);
        if is_timed && has_public_prompts && self.job.verify.is_empty() {
            check_memory(self.campaign, self.settings, self.is_baseline(), usages)?;
        }
        Ok(finished)
    }

    /// Counts a baseline's failure against its GPUs, and a GPU that needs a reset against a patch.
    async fn note_gpu_health(
        &self,
        usages: &[Usage],
        failure: Option<&Failure>,
    ) -> Result<(), Failure> {
        if failure.is_some_and(|failure| failure.reason.blame() == Blame::Host) {
            return Ok(());
        }

        let gpus = Vec::from_iter(usages.iter().map(|usage| usage.uuid.clone()));
        if !self.is_baseline() {
            return resets::note_start(&self.job.image_id, &gpus, self.settings).await;
        }
        // A baseline that verifies reads a patch's tokens, and no patch may get a GPU set aside.
        if self.job.verify.is_empty() {
            let has_passed = failure.is_none();
            self.gpu_pool
                .note_baseline(self.campaign.id, &gpus, has_passed, self.settings);
        }
        Ok(())
    }

    fn is_baseline(&self) -> bool {
        self.changes.is_empty()
    }

    /// Waits until the engine is ready, and then does the work.
    async fn drive(&self, engine: &L::Engine, work: Work<'_>) -> Result<Finished, Failure> {
        let limits = &self.campaign.time_limits;
        let limit_s = if matches!(work, Work::Prime(..)) {
            limits.priming_start_s
        } else {
            limits.start_s
        };
        let limit = Duration::from_secs(limit_s.into());

        let client: EngineClient = engine.client(self.campaign)?;
        let launched_at = Instant::now();
        timeout(limit, client.until_ready())
            .await
            .map_err(|_| too_slow(limit_s))?;
        let ready_after = launched_at.elapsed();

        let reader = &self.assets.prompts;
        let measured = match work {
            Work::Time(prompts, verify) => client.measure(Some(prompts), verify, reader).await?,
            Work::Score => client.measure(None, &self.job.verify, reader).await?,
            Work::Prime(prompts, archive) => {
                client.run_untimed(prompts.warm_up, reader).await?;
                timeout(limit, engine.save_cache(self.campaign, archive))
                    .await
                    .map_err(|_| too_slow(limit_s))??;
                Measurements::default()
            }
            Work::Sift(sift) => {
                sift.run(&client, self.campaign, reader).await?;
                Measurements::default()
            }
        };
        Ok(Finished {
            measured,
            ready_after,
        })
    }
}

async fn is_whole(archive: &Path) -> Result<bool, Failure> {
    let archive = archive.to_owned();
    blocking(move || Ok(checksum::is_right(&archive))).await
}

fn too_slow(limit_s: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::StartTimeout, format!("the limit is {limit_s} s"))
}

/// For an engine that stopped before its work was done.
fn failure_of(exit: Exit) -> Failure {
    let reason = if exit.was_killed() {
        Reason::EngineKilled
    } else {
        Reason::EngineCrashed
    };
    Failure::new(reason, exit)
}

/// A failed request may be only the first sign of a dead engine.
async fn true_cause(engine: &impl RunningEngine, seen: Failure) -> Failure {
    if matches!(seen.reason, Reason::RequestFailed | Reason::ApiProbeFailed) {
        let _ = timeout(DYING_TIME, engine.exit()).await;
    }
    match engine.ended().await {
        Ok(None) => seen,
        Ok(Some(exit)) => failure_of(exit),
        Err(host_fault) => host_fault,
    }
}
