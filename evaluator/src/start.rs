//! One start of one engine, and the side starts that it may need: one that fills its caches, the
//! scorer's, and the baseline's.
//!
//! `one_launch` takes each of them from its launch to its removal, and `figures` holds a patch to
//! what the baseline needed.

mod figures;
mod one_launch;

use std::path::Path;
use std::time::{Duration, Instant};

use figures::BaselineFigures;
pub use figures::load_limit;
use scrutineer_config::{Campaign, Digest};
use scrutineer_report::{Blame, Failure, Job, Measurements, Reason, Sequence, log_names};
use tokio::task::JoinHandle;

use crate::assets::Assets;
use crate::disk::unless_missing;
use crate::engine::{outputs_to_verify, profile};
use crate::gates::Change;
use crate::gpus::{GpuPool, Slot, resets};
use crate::launch::{Cache, Launcher};
use crate::sift::Sift;
use crate::time_spent::{Activity, Stopwatch};
use crate::tools::{Listening, Profiling, Tool};
use crate::workload::{Pool, PromptSet};
use crate::{OrHostFault, Settings, blocking, checksum, pause, reuse};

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
    pub stopwatch: &'a Stopwatch,
}

/// What a start that passed has shown.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished {
    pub measured: Measurements,
    /// How long the engine took to become ready, which `time_limits.start_s` bounds.
    pub ready_after: Duration,
    /// How long it took to fill its caches first. A later start with the same priming is spared it.
    pub priming_time: Duration,
}

/// What is done with an engine once it is ready.
enum Work<'a> {
    /// Fills the image's caches, untimed, and saves them here.
    Prime(Drawing, &'a Path),
    Time(Drawing),
    /// Times the prompts, and then teacher-forces what the job asks for.
    TimeAndVerify(Drawing),
    /// Teacher-forces these lists.
    Score(&'a [Vec<Sequence>]),
    Sift(Sift<'a>),
    Profile(Drawing, Profiling),
    Serve(Listening),
}

/// Prompts that are being drawn while the engine loads. No request is sent until they are done.
struct Drawing(JoinHandle<Result<PromptSet, Failure>>);

impl Drawing {
    async fn finish(self) -> Result<PromptSet, Failure> {
        self.0.await.or_host_fault("draw prompts")?
    }
}

impl<L: Launcher> Start<'_, L> {
    /// Does the job. `baseline_image` gives that image's id, and is awaited only if the baseline
    /// must run first.
    pub async fn run(
        &self,
        baseline_image: impl Future<Output = Result<String, Failure>>,
    ) -> Result<Finished, Failure> {
        let Some(set) = self.job.prompt_set else {
            return self.run_primed(Work::Score(&self.job.verify)).await;
        };

        if self.lacks_the_baselines_peak().await? {
            let image_id = baseline_image.await?;
            Box::pin(self.run_the_baseline(image_id, set)).await?;
        }

        let prompts = self.draw(self.job.seed, set);
        let verifies = self.job.verifies_itself || !self.job.verify.is_empty();
        // An engine that speculates can give wrong log-probabilities for a prompt, with no error.
        let needs_a_scorer = verifies && profile::speculates(&self.campaign.engine);
        let work = if verifies && !needs_a_scorer {
            Work::TimeAndVerify(prompts)
        } else {
            Work::Time(prompts)
        };
        let mut finished = self.run_primed(work).await?;

        if needs_a_scorer {
            let outputs = outputs_to_verify(self.job, &finished.measured);
            let scored = self.run_primed(Work::Score(&outputs)).await?;
            finished.measured.gaps = scored.measured.gaps;
        }
        Ok(finished)
    }

    pub async fn sift(&self, sift: Sift<'_>) -> Result<(), Failure> {
        self.run_primed(Work::Sift(sift.reborrowed()))
            .await
            .map(drop)
    }

    pub async fn run_tool(&self, tool: Tool) -> Result<Measurements, Failure> {
        let work = match tool {
            Tool::Profile(profiling) => Work::Profile(self.draw(self.job.seed, 0), profiling),
            Tool::Serve(listening) => Work::Serve(listening),
        };
        Ok(self.run_primed(work).await?.measured)
    }

    /// Whether it is a patch whose memory is capped, on GPUs that have not run the baseline.
    async fn lacks_the_baselines_peak(&self) -> Result<bool, Failure> {
        if self.is_baseline() || self.campaign.hardware.max_extra_memory_mib.is_none() {
            return Ok(false);
        }
        let gpus = self
            .gpu_pool
            .choose(self.slot, self.campaign, self.settings)
            .await?;
        Ok(!gpus.is_empty() && self.baseline_figures().peak_mib(&gpus).is_none())
    }

    /// Times the baseline on the job's prompts, only for the figures that this leaves.
    async fn run_the_baseline(&self, image_id: String, set: u32) -> Result<(), Failure> {
        tracing::info!("starting the baseline first, to learn how much GPU memory it needs");
        let job = Job {
            name: log_names::baseline_job_for(&self.job.name),
            image_id,
            seed: self.job.seed,
            prompt_set: Some(set),
            verify: Vec::new(),
            verifies_itself: false,
            priming: self.job.priming,
        };
        let baseline = Start {
            job: &job,
            changes: &[],
            ..*self
        };

        let prompts = baseline.draw(job.seed, set);
        let outcome = baseline.run_primed(Work::Time(prompts)).await;
        outcome.map(drop).map_err(as_the_hosts_fault)
    }

    /// Does the work in an engine that has a copy of the job's primed caches, if it has any.
    async fn run_primed(&self, work: Work<'_>) -> Result<Finished, Failure> {
        let job = self.job;
        resets::refuse_a_repeat(&job.image_id, self.settings)?;
        if self.campaign.engine.cache_paths.is_empty() {
            return self.run_once(Cache::Empty, work).await;
        }

        let archive = self
            .settings
            .engine_cache(&job.image_id, job.priming, self.campaign);
        let priming_time = self.prime_if_needed(&archive).await?;

        let outcome = self.run_once(Cache::CopyOf(&archive), work).await;
        if outcome.is_err() && !is_whole(&archive).await? {
            return Err(Failure::host(
                "the engine's cache was damaged or removed during its start",
            ));
        }

        let mut finished = outcome?;
        finished.priming_time = priming_time;
        Ok(finished)
    }

    /// Leaves a whole archive of the image's caches at `archive`. Returns how long the start that
    /// filled it took, or zero if it was there.
    async fn prime_if_needed(&self, archive: &Path) -> Result<Duration, Failure> {
        if archive.exists() && !is_whole(archive).await? {
            tracing::warn!(
                file = %archive.display(),
                "an engine's cache fails its checksum, so it is filled again"
            );
            unless_missing(std::fs::remove_file(archive))
                .or_host_fault("remove a damaged cache")?;
        }
        if archive.exists() {
            return Ok(Duration::ZERO);
        }

        let began = Instant::now();
        // All of it counts as compilation, so its own parts go to a stopwatch that nobody reads.
        let _lap = self.stopwatch.lap(Activity::Compilation);
        let unread = Stopwatch::start();
        let priming = Start {
            stopwatch: &unread,
            ..*self
        };

        let head_start = reuse::head_start(archive);
        let cache = if head_start.exists() && is_whole(&head_start).await? {
            Cache::CopyOf(&head_start)
        } else {
            Cache::Empty
        };

        // The same prompts for every image, so that the baseline has shown that they can be
        // answered.
        let prompts = self.draw(self.campaign.workload.pool_hash, 0);
        priming
            .run_once(cache, Work::Prime(prompts, archive))
            .await?;
        Ok(began.elapsed())
    }

    fn draw(&self, seed: Digest, set: u32) -> Drawing {
        let prompts = self.assets.prompts.clone();
        Drawing(tokio::task::spawn_blocking(move || prompts.draw(seed, set)))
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

    /// Those for the pool that the job's prompts come from.
    fn baseline_figures(&self) -> BaselineFigures<'_> {
        let pool = self.job.prompt_set.map_or(Pool::Public, Pool::of_set);
        BaselineFigures::new(self.settings, self.campaign, pool)
    }

    fn is_baseline(&self) -> bool {
        self.changes.is_empty()
    }
}

async fn is_whole(archive: &Path) -> Result<bool, Failure> {
    let archive = archive.to_owned();
    blocking(move || Ok(checksum::is_right(&archive))).await
}

/// For a failure of the baseline, in a start that is a patch's.
fn as_the_hosts_fault(failure: Failure) -> Failure {
    if failure.reason.blame() == Blame::Host {
        return failure;
    }
    tracing::warn!(reason = %failure.reason, "the baseline failed: {failure}");
    // The reason alone, since the rest may quote held-out prompts, and a host's fault is public.
    let detail = format!("{}, while its GPU memory was measured", failure.reason);
    Failure::new(Reason::BaselineFailed, detail)
}
