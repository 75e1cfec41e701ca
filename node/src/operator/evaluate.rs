//! `scrutineer evaluate`: one whole comparison on this host, beside any others that Nomad has placed here.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use clap::Args;
use scrutineer_config::{WorkerFile, durable};
use scrutineer_evaluator::{Evaluator, Settings};
use serde_json::json;

use crate::host::errors::{CommandError, Refusal};
use super::Output;
use crate::runner::workbench;
use crate::host::cores::keep_off;
use crate::remote::store::Store;
use crate::runner::fleet::worker::Assignment;

#[derive(Args)]
pub(super) struct Arguments {
    /// The job's path in the store, such as jobs/NODE/HASH/job.json
    job: String,
    /// The worker file
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/scrutineer/worker.toml"
    )]
    config: PathBuf,
    /// The GPUs that this job may use, by index or UUID [default: `docker.gpus`]
    #[arg(
        long,
        value_name = "LIST",
        env = "NVIDIA_VISIBLE_DEVICES",
        value_delimiter = ','
    )]
    gpus: Vec<String>,
    /// The cores that it may use, such as 8-15; the first is kept for the clock [default: `docker.engine_cpus`]
    #[arg(long, value_name = "LIST", env = "NOMAD_CPU_CORES")]
    cores: Option<String>,
}

pub(super) async fn evaluate(arguments: &Arguments) -> Result<Output, CommandError> {
    let file = WorkerFile::load(&arguments.config).map_err(CommandError::bad_input)?;
    let store = Store::for_jobs(&file.store, "store").map_err(CommandError::bad_input)?;
    let (_lock, mut settings) = own_folder(&file).await?;
    take_the_share(&mut settings, arguments).map_err(CommandError::bad_input)?;
    let job = Assignment::read(store, &arguments.job, &settings.cache_dir)
        .await?
        .map_err(CommandError::bad_input)?;
    if !job.claim().await? {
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
    let text = format!(
        "The reports of {starts} start(s) lie beside {}.",
        arguments.job
    );
    Ok(Output::new(
        json!({"job": job.id, "starts": starts, "judgement": judgement}),
        text,
    ))
}

/// Each process on a host has a folder, and so containers and images, of its own. All share the cache.
async fn own_folder(file: &WorkerFile) -> anyhow::Result<(File, Settings)> {
    let (mut own, cache_dir) = (None, file.data_dir.join("cache"));
    for number in 1.. {
        let mut settings = Settings::new(
            file.data_dir.join(format!("slot-{number}")),
            cache_dir.clone(),
        );
        (settings.docker, settings.models) = (file.docker.clone(), file.models.clone());
        if own.is_some() && !settings.data_dir.exists() {
            break;
        }
        let Some(lock) = lock(&settings.data_dir)? else {
            continue;
        };
        // A worker that was killed has left its engine running. A fault of Docker shows again in the job.
        let _ = Evaluator::new(settings.clone()).remove_containers().await;
        if own.is_none() {
            // The node has the last job's logs.
            let _ = std::fs::remove_dir_all(settings.data_dir.join("logs"));
            own = Some((lock, settings));
        }
    }
    own.ok_or_else(|| anyhow::anyhow!("no folder is free"))
}

/// `None` if another process has it.
fn lock(folder: &Path) -> std::io::Result<Option<File>> {
    let file = durable::private_folder(folder).and_then(|()| File::create(folder.join("lock")))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn take_the_share(
    settings: &mut Settings,
    Arguments { gpus, cores, .. }: &Arguments,
) -> anyhow::Result<()> {
    let docker = &mut settings.docker;
    docker.slots = Some(1);
    // NVIDIA's images set these words.
    if gpus
        .iter()
        .any(|gpu| !["", "all", "none", "void"].contains(&gpu.as_str()))
    {
        docker.gpus.clone_from(gpus);
    }
    let Some(list) = cores.as_ref().filter(|list| !list.is_empty()) else {
        return keep_off(docker.reserved_cores());
    };
    (docker.engine_cpus, docker.build_cpus) = (Some(list.clone()), None);
    let cores = Vec::from_iter(docker.engine_cores());
    let (_, engines) = cores
        .split_first()
        .ok_or_else(|| anyhow::anyhow!("--cores must list cores, such as 0,2-5"))?;
    if !engines.is_empty() {
        docker.engine_cpus = Some(Vec::from_iter(engines.iter().map(u16::to_string)).join(","));
    }
    keep_off(engines.iter().copied())
}
