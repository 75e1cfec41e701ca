//! One engine from its launch to its removal, and what the host saw of any failure.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use scrutineer_report::{Blame, Failure, Measurements, Reason};
use tokio::time::timeout;

use super::{Drawing, Finished, Start, Work};
use crate::OrHostFault;
use crate::engine::{EngineClient, outputs_to_verify, within};
use crate::exit::Exit;
use crate::explain::explained;
use crate::gpus::{Usage, Watch, resets};
use crate::launch::{Cache, Launch, Launcher, RunningEngine};
use crate::sandbox::save_log;
use crate::settings::gpu_record;
use crate::time_spent::Activity;

/// vLLM answers with an error some three seconds before it exits, and the exit is the truer reason.
const DYING_TIME: Duration = Duration::from_secs(8);

/// What is noted while an engine works, and is needed even if it then fails.
#[derive(Default)]
struct Progress {
    /// How long its warm-up, timed batches and probes took, once they are over.
    load_time: Option<Duration>,
    /// What its GPUs had shown before any teacher forcing, which needs other memory.
    early_usages: Vec<Usage>,
    has_got_a_patchs_tokens: bool,
}

impl Progress {
    async fn note_usages(&mut self, watch: Option<&Watch>) -> Result<(), Failure> {
        if let Some(watch) = watch {
            self.early_usages = watch.so_far().await?;
        }
        Ok(())
    }

    /// Whether a patch's tokens could be the cause of a failure.
    fn may_be_a_patchs_doing(&self) -> bool {
        self.has_got_a_patchs_tokens && !self.early_usages.iter().any(Usage::has_an_error)
    }
}

impl<L: Launcher> Start<'_, L> {
    pub(super) async fn launch_and_remove(
        &self,
        cache: Cache<'_>,
        work: Work<'_>,
    ) -> Result<Finished, Failure> {
        let log_path = self.log_path(&work);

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
            as_scorer: matches!(work, Work::Score(_)),
            with_profiler: matches!(work, Work::Profile(..)),
            cache,
        };
        let engine = self.launcher.launch(launch).await?;

        let earlier_waits_ms = self.stopwatch.read().model_load_ms;
        let mut progress = Progress::default();
        let outcome = tokio::select! {
            biased;
            outcome = self.drive(&engine, work, watch.as_ref(), &mut progress) => outcome,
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

        let waited_ms = self.stopwatch.read().model_load_ms - earlier_waits_ms;
        self.stopwatch.split_the_wait(waited_ms, &log);

        let usages = usages?;
        if !gpus.is_empty() {
            outcome = self
                .judge_gpus(outcome, &usages, &progress, &log_path)
                .await;
        }
        let finished = outcome.map_err(|failure| explained(failure, &log, self.changes))?;

        self.note_or_check_figures(&progress)?;
        Ok(finished)
    }

    fn log_path(&self, work: &Work<'_>) -> PathBuf {
        let [priming, own, scorer] = self.settings.start_logs(&self.job.name);
        match work {
            Work::Prime(..) => priming,
            Work::Score(_) if self.job.prompt_set.is_some() => scorer,
            Work::Score(_)
            | Work::Time(_)
            | Work::TimeAndVerify(_)
            | Work::Sift(_)
            | Work::Profile(..)
            | Work::Serve(_) => own,
        }
    }

    /// For a start that passed. If it was timed, a baseline sets the figures and a patch is held to
    /// them.
    fn note_or_check_figures(&self, progress: &Progress) -> Result<(), Failure> {
        let Some(load_time) = progress.load_time else {
            return Ok(());
        };
        let figures = self.baseline_figures();
        if self.is_baseline() {
            figures.note(load_time, &progress.early_usages)
        } else {
            figures.check_memory(&progress.early_usages)
        }
    }

    /// Adds what the GPUs' driver saw to the outcome of a start, and keeps a record of it.
    async fn judge_gpus(
        &self,
        outcome: Result<Finished, Failure>,
        usages: &[Usage],
        progress: &Progress,
        log_path: &Path,
    ) -> Result<Finished, Failure> {
        let gpu_fault = self.gpu_pool.note_engine_end(usages, self.settings);
        let failure = gpu_fault.as_ref().or(outcome.as_ref().err());
        self.note_gpu_health(usages, progress, failure).await?;

        let doing = "record the GPUs' use";
        let record = serde_json::to_vec(usages).or_host_fault(doing)?;
        tokio::fs::write(gpu_record(log_path), record)
            .await
            .or_host_fault(doing)?;

        // A fault of the host outranks the driver's errors, which outrank what the engine answered.
        match (outcome, gpu_fault) {
            (Err(failure), _) if failure.reason.blame() == Blame::Host => Err(failure),
            (_, Some(fault)) => Err(fault),
            (outcome, None) => outcome,
        }
    }

    /// Counts a baseline's failure against its GPUs, and a GPU that needs a reset against a patch.
    async fn note_gpu_health(
        &self,
        usages: &[Usage],
        progress: &Progress,
        failure: Option<&Failure>,
    ) -> Result<(), Failure> {
        if failure.is_some_and(|failure| failure.reason.blame() == Blame::Host) {
            return Ok(());
        }

        let gpus = Vec::from_iter(usages.iter().map(|usage| usage.uuid.clone()));
        if !self.is_baseline() {
            return resets::note_start(&self.job.image_id, &gpus, self.settings).await;
        }
        // No patch may get a GPU set aside.
        let has_passed = failure.is_none();
        if has_passed || !progress.may_be_a_patchs_doing() {
            self.gpu_pool
                .note_baseline(self.campaign.id, &gpus, has_passed, self.settings);
        }
        Ok(())
    }

    /// Waits until the engine is ready, and then does the work.
    async fn drive(
        &self,
        engine: &L::Engine,
        work: Work<'_>,
        watch: Option<&Watch>,
        progress: &mut Progress,
    ) -> Result<Finished, Failure> {
        let limits = &self.campaign.time_limits;
        let limit_s = if matches!(work, Work::Prime(..)) {
            limits.priming_start_s
        } else {
            limits.start_s
        };
        let limit = Duration::from_secs(limit_s.into());

        let client: EngineClient = engine.client(self.campaign)?;
        let launched_at = Instant::now();
        let lap = self.stopwatch.lap(Activity::ModelLoad);
        timeout(limit, client.until_ready())
            .await
            .map_err(|_| not_in_time(limit_s))?;
        let ready_after = launched_at.elapsed();
        drop(lap);

        let reader = &self.assets.prompts;
        // The job does not say whose its lists are, so any may be a patch's.
        let verifies_a_patch = !self.job.verify.is_empty();
        let mut measured = Measurements::default();
        match work {
            Work::Time(prompts) => {
                measured = self.time(&client, prompts, watch, progress).await?;
            }
            Work::TimeAndVerify(prompts) => {
                measured = self.time(&client, prompts, watch, progress).await?;
                progress.has_got_a_patchs_tokens = verifies_a_patch;
                let outputs = outputs_to_verify(self.job, &measured);
                client
                    .verify(&outputs, &mut measured, self.stopwatch)
                    .await?;
            }
            Work::Score(outputs) => {
                progress.note_usages(watch).await?;
                progress.has_got_a_patchs_tokens = verifies_a_patch;
                client
                    .verify(outputs, &mut measured, self.stopwatch)
                    .await?;
            }
            Work::Prime(prompts, archive) => {
                let prompts = prompts.finish().await?;
                // Kernels may be compiled on first use, so what is left of `limit` is allowed too.
                let allowed = self.load_limit().map(|load| load.saturating_add(limit));
                let warm_up = Box::pin(client.run_untimed(prompts.warm_up, reader));
                within(allowed, launched_at, warm_up).await?;
                timeout(limit, engine.save_cache(self.campaign, archive))
                    .await
                    .map_err(|_| not_in_time(limit_s))??;
            }
            Work::Sift(sift) => sift.run(&client, self.campaign, reader).await?,
            Work::Profile(prompts, profiling) => {
                let prompts = prompts.finish().await?;
                let batch = Box::pin(profiling.run(engine, &client, prompts, reader)).await?;
                measured.batches.push(batch);
            }
            Work::Serve(listening) => listening.run(&client, self.campaign).await,
        }
        Ok(Finished {
            measured,
            ready_after,
            priming_time: Duration::ZERO,
        })
    }

    async fn time(
        &self,
        client: &EngineClient<'_>,
        prompts: Drawing,
        watch: Option<&Watch>,
        progress: &mut Progress,
    ) -> Result<Measurements, Failure> {
        let prompts = prompts.finish().await?;
        let limit = self.load_limit();
        let reader = &self.assets.prompts;
        let timed = client
            .measure(prompts, limit, reader, self.stopwatch)
            .await?;

        progress.load_time = Some(timed.load_time);
        progress.note_usages(watch).await?;
        Ok(timed.measured)
    }

    /// The baseline is never cut short, so that the limit follows a host that has slowed.
    fn load_limit(&self) -> Option<Duration> {
        if self.is_baseline() {
            return None;
        }
        self.baseline_figures().load_limit()
    }
}

fn not_in_time(limit_s: impl std::fmt::Display) -> Failure {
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
