//! `scrutineer evaluate`: one round's starts on this host, beside any other jobs that Nomad has
//! placed here.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::Context;
use scrutineer_config::{Digest, DockerSettings, WorkerFile, durable};
use scrutineer_evaluator::{Evaluator, Settings};
use scrutineer_weights::Judgement;
use serde::Serialize;

use crate::host::cores::keep_off;
use crate::host::errors::{CommandError, Refusal};
use crate::remote::store::Store;
use crate::runner::fleet::worker::Assignment;
use crate::runner::workbench;

/// What NVIDIA_VISIBLE_DEVICES can hold in place of a GPU. NVIDIA's images set these words.
const NOT_GPUS: [&str; 4] = ["", "all", "none", "void"];

pub(crate) struct Options {
    /// The job's path in the store.
    pub job: String,
    /// The worker file.
    pub config: PathBuf,
    /// These two are the job's share of the host. Where one is not given, the worker file says.
    pub gpus: Vec<String>,
    pub cores: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Evaluated {
    pub job: Digest,
    pub starts: usize,
    pub judgement: Judgement,
}

pub(crate) async fn evaluate(options: &Options) -> Result<Evaluated, CommandError> {
    let file = WorkerFile::load(&options.config).map_err(CommandError::bad_input)?;
    let store = Store::for_jobs(&file.store, "store").map_err(CommandError::bad_input)?;
    let Slot {
        lock: _lock,
        mut settings,
    } = take_a_slot(&file).await?;
    keep_to_the_share(&mut settings.docker, options).map_err(CommandError::bad_input)?;

    let job = Assignment::read(store, &options.job, &settings.cache_dir)
        .await?
        .map_err(CommandError::bad_input)?;
    let is_ours = job.reserve().await?;
    if !is_ours {
        return Err(Refusal::new("claimed", "a worker has had this job already").into());
    }

    let outcome = workbench::tidily(settings.clone(), async |evaluator| {
        job.run(evaluator, &settings).await
    })
    .await;
    if let Err(error) = &outcome {
        job.give_up(error).await;
    }

    let (judgement, starts) = outcome?;
    Ok(Evaluated {
        job: job.id,
        starts,
        judgement,
    })
}

/// A data folder that one process has to itself, and with it its own containers and images.
struct Slot {
    lock: File,
    settings: Settings,
}

/// Takes the first slot that is free, and removes the containers of every free one.
async fn take_a_slot(file: &WorkerFile) -> anyhow::Result<Slot> {
    let mut taken = None;
    for number in 1.. {
        let settings = slot_settings(file, number);
        if taken.is_some() && !settings.data_dir.exists() {
            break;
        }
        let Some(lock) = try_lock(&settings.data_dir)? else {
            continue;
        };

        // A worker that was killed has left its engine running. A fault of Docker shows again in
        // the job.
        let _ = Evaluator::new(settings.clone()).remove_containers().await;
        if taken.is_none() {
            // The node has the last job's logs.
            let _ = std::fs::remove_dir_all(settings.data_dir.join("logs"));
            taken = Some(Slot { lock, settings });
        }
    }
    taken.context("no folder is free")
}

/// All slots share the cache.
fn slot_settings(file: &WorkerFile, number: u32) -> Settings {
    let data_dir = file.data_dir.join(format!("slot-{number}"));
    let mut settings = Settings::new(data_dir, file.data_dir.join("cache"));
    settings.docker = file.docker.clone();
    settings.models = file.models.clone();
    settings
}

/// `None` if another process has the folder.
fn try_lock(folder: &Path) -> std::io::Result<Option<File>> {
    durable::private_folder(folder)?;
    let file = File::create(folder.join("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Holds the engines to the job's GPUs and cores, and moves this process off the engines' cores.
fn keep_to_the_share(docker: &mut DockerSettings, options: &Options) -> anyhow::Result<()> {
    docker.slots = Some(1);
    let names_a_gpu = options
        .gpus
        .iter()
        .any(|gpu| !NOT_GPUS.contains(&gpu.as_str()));
    if names_a_gpu {
        docker.gpus.clone_from(&options.gpus);
    }

    let Some(list) = options.cores.as_ref().filter(|list| !list.is_empty()) else {
        return keep_off(docker.reserved_cores());
    };
    docker.engine_cpus = Some(list.clone());
    docker.build_cpus = None;

    // The first core is kept for the clock. If it is the only one, the engines have it too.
    let cores = Vec::from_iter(docker.engine_cores());
    let (_, engine_cores) = cores
        .split_first()
        .context("--cores must list cores, such as 0,2-5")?;
    if !engine_cores.is_empty() {
        let numbers = Vec::from_iter(engine_cores.iter().map(u16::to_string));
        docker.engine_cpus = Some(numbers.join(","));
    }
    keep_off(engine_cores.iter().copied())
}
