//! Launches an untrusted engine in a container, with the trusted relay whose empty network
//! namespace it joins. The relay's socket is the only way to reach the engine.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerCreateBody, ExecConfig, HealthConfig, HostConfig};
use futures::TryStreamExt;
use scrutineer_config::{Campaign, DockerSettings, private};
use scrutineer_report::{Failure, Reason};
use tempfile::{TempDir, TempPath};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use crate::engine::EngineClient;
use crate::engine::profile::{self, Serving};
use crate::engine::profiler::TRACE_FOLDER;
use crate::exit::Exit;
use crate::launch::{Cache, Launch, Launcher, RunningEngine};
use crate::sandbox::gpu_access::{self, device_request};
use crate::sandbox::{
    Container, Docker, assignments, bind, confined, locked_down, mebibytes, scratch_folders, ulimit,
};
use crate::{OrHostFault, blocking, checksum, tools};

/// Where an engine's container sees the archive of its primed caches.
const CACHE_ARCHIVE: &str = "/scrutineer-cache.tar";
const SAVING_CACHE: &str = "save an engine's cache";

/// Starts engines in containers. It is the only launcher that a node has.
pub(crate) struct SandboxLauncher<'a> {
    pub docker: Docker,
    pub settings: &'a DockerSettings,
}

pub(crate) struct SandboxedEngine {
    docker: Docker,
    relay: Container,
    engine: Container,
    /// Only this user can enter it. The socket lies in a folder inside, which is all that the relay
    /// sees.
    socket_folder: TempDir,
}

impl Launcher for SandboxLauncher<'_> {
    type Engine = SandboxedEngine;

    async fn launch(&self, launch: Launch<'_>) -> Result<SandboxedEngine, Failure> {
        let connections = launch.campaign.workload.concurrency;
        let (mut relay, socket_folder) = create_relay(&self.docker, connections).await?;

        match self.start_both(&launch, &mut relay).await {
            Ok(engine) => Ok(SandboxedEngine {
                docker: self.docker.clone(),
                relay,
                engine,
                socket_folder,
            }),
            Err(failure) => {
                // This slot's relay and engine go, and every other slot is spared.
                self.docker.remove_containers_but(|_| true).await?;
                Err(failure)
            }
        }
    }
}

impl SandboxLauncher<'_> {
    /// Starts the relay, and then the engine, which it returns.
    async fn start_both(
        &self,
        launch: &Launch<'_>,
        relay: &mut Container,
    ) -> Result<Container, Failure> {
        // Only the engine's start needs a running relay, so its container is made meanwhile.
        let creating = Container::create(&self.docker, self.container(launch, relay));
        let (relay_started, created) = tokio::join!(relay.start(), creating);
        relay_started?;

        let mut engine = created?;
        let Err(refusal) = engine.start().await else {
            return Ok(engine);
        };

        // If the base image cannot start with these GPUs either, the fault is the host's.
        if !launch.gpus.is_empty() {
            let base_image = &launch.campaign.engine.base_image;
            gpu_access::check_image(&self.docker, self.settings, base_image, launch.gpus).await?;
        }
        // An install step can wreck an image so that it cannot even be entered. Whose fault that
        // is, the baseline's start will tell.
        Err(Failure::new(Reason::EngineKilled, refusal.detail))
    }

    fn container(&self, launch: &Launch<'_>, relay: &Container) -> ContainerCreateBody {
        let engine = &launch.campaign.engine;
        let mut mounts = vec![bind(&launch.assets.model, profile::MODEL_PATH, true)];
        if let Some(draft) = &launch.assets.draft_model {
            mounts.push(bind(draft, profile::DRAFT_PATH, true));
        }

        let script = match launch.cache {
            Cache::Empty => "exec \"$@\"".to_owned(),
            Cache::CopyOf(archive) => {
                mounts.push(bind(archive, CACHE_ARCHIVE, true));
                // Its status is ignored: tar always fails to set the mode of the mount points.
                format!("tar -xf {CACHE_ARCHIVE} -C / 2>/dev/null; exec \"$@\"")
            }
        };
        // A shell runs the command, so one that a patch broke is an exit, not a fault of the host.
        let mut command = vec!["sh".into(), "-c".into(), script, "sh".into()];
        command.extend(launch.command(Serving::IN_A_SANDBOX));

        let host = HostConfig {
            network_mode: Some(format!("container:{}", relay.id)),
            init: Some(!profile::kills_itself(engine.kind)),
            tmpfs: Some(scratch_folders(engine)),
            mounts: Some(mounts),
            cpuset_cpus: launch.placement.cores.clone(),
            cpuset_mems: launch.placement.memory_nodes.clone(),
            device_requests: (!launch.gpus.is_empty()).then(|| vec![device_request(launch.gpus)]),
            ..confined(engine, self.settings)
        };
        ContainerCreateBody {
            image: Some(launch.image.into()),
            entrypoint: Some(command),
            env: Some(assignments(&launch.variables())),
            user: Some(engine.user.clone()),
            working_dir: Some("/tmp".into()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            host_config: Some(host),
            ..Default::default()
        }
    }
}

impl RunningEngine for SandboxedEngine {
    fn client<'a>(&self, campaign: &'a Campaign) -> Result<EngineClient<'a>, Failure> {
        EngineClient::new(&self.socket_folder.path().join("relay/socket"), campaign)
    }

    async fn exit(&self) -> Result<Exit, Failure> {
        self.engine.exit().await
    }

    async fn ended(&self) -> Result<Option<Exit>, Failure> {
        if let Some(exit) = self.relay.ended().await? {
            return Err(Failure::host(format!("the relay stopped with {exit}")));
        }
        self.engine.ended().await
    }

    /// The host never unpacks the archive.
    async fn save_cache(&self, campaign: &Campaign, archive: &Path) -> Result<(), Failure> {
        // One name for each slot, so that even a killed process leaves only one such file.
        let name = format!(
            "engine-{}-{}.unfinished",
            self.docker.owner, self.docker.slot
        );
        let unfinished = archive.with_file_name(name);
        let mut file = File::create(&unfinished)
            .await
            .or_host_fault(SAVING_CACHE)?;
        let unfinished = TempPath::try_from_path(unfinished).or_host_fault(SAVING_CACHE)?;

        let folders = campaign.engine.cache_paths.len() as i64;
        let room = 2 * mebibytes(campaign.engine.scratch_mib) * folders;
        let paths = &campaign.engine.cache_paths;
        let Some(exec_id) = self.run_tar(paths, &mut file, room, SAVING_CACHE).await? else {
            return Err(Failure::new(
                Reason::EngineKilled,
                "its cache is larger than `engine.scratch_mib` allows",
            ));
        };

        self.check_tar_status(&exec_id).await?;
        finish_archive(file, unfinished, archive).await
    }

    async fn save_traces(&self, archive: &Path) -> Result<(), Failure> {
        let doing = "copy the engine's traces";
        let mut file = File::create(archive).await.or_host_fault(doing)?;
        let arguments = ["-C", TRACE_FOLDER, "."].map(String::from);
        let room = tools::MOST_ARCHIVE_BYTES as i64;

        let run = self.run_tar(&arguments, &mut file, room, doing).await?;
        if run.is_none() {
            return Err(tools::too_large());
        }
        file.flush().await.or_host_fault(doing)
    }

    async fn remove(self) -> Result<Vec<u8>, Failure> {
        // Side by side, since the slot is held until both are gone.
        let (log, relay_log) = tokio::join!(self.engine.remove(), self.relay.remove());
        relay_log.and(log)
    }
}

impl SandboxedEngine {
    /// Runs tar in the engine's container, and writes its archive to `file`. Returns Docker's id for
    /// the run, or `None` as soon as the archive has more than `room` bytes.
    async fn run_tar(
        &self,
        arguments: &[String],
        file: &mut File,
        mut room: i64,
        doing: &str,
    ) -> Result<Option<String>, Failure> {
        let mut command = Vec::from(["tar", "-cf", "-"].map(String::from));
        command.extend_from_slice(arguments);
        let config = ExecConfig {
            cmd: Some(command),
            attach_stdout: Some(true),
            ..Default::default()
        };

        let api = &self.docker.api;
        let exec = api
            .create_exec(&self.engine.id, config)
            .await
            .or_host_fault(doing)?;
        let streams = api.start_exec(&exec.id, None).await.or_host_fault(doing)?;
        let StartExecResults::Attached {
            mut output,
            input: _input,
        } = streams
        else {
            return Err(Failure::host("Docker did not attach to tar"));
        };

        while let Some(LogOutput::StdOut { message }) =
            output.try_next().await.or_host_fault(doing)?
        {
            room -= message.len() as i64;
            if room < 0 {
                return Ok(None);
            }
            file.write_all(&message).await.or_host_fault(doing)?;
        }
        Ok(Some(exec.id))
    }

    async fn check_tar_status(&self, exec_id: &str) -> Result<(), Failure> {
        let api = &self.docker.api;
        let exec = api
            .inspect_exec(exec_id)
            .await
            .or_host_fault(SAVING_CACHE)?;
        // Status 1 means only that a file changed while it was read.
        if exec.exit_code.is_some_and(|status| status > 1) {
            return Err(Failure::new(
                Reason::EngineKilled,
                "its cache could not be read whole",
            ));
        }
        Ok(())
    }
}

/// Gives the written file its checksum, and moves it to `archive`.
async fn finish_archive(
    mut file: File,
    unfinished: TempPath,
    archive: &Path,
) -> Result<(), Failure> {
    file.flush().await.or_host_fault(SAVING_CACHE)?;
    let written = unfinished.to_path_buf();
    blocking(move || checksum::append(&written).or_host_fault(SAVING_CACHE)).await?;

    // The engine runs as another user, whatever the node's umask.
    file.set_permissions(PermissionsExt::from_mode(0o644))
        .await
        .or_host_fault(SAVING_CACHE)?;
    match unfinished.persist_noclobber(archive) {
        // Another slot was first, and its starts must keep the cache that they began with.
        Err(_) if archive.exists() => Ok(()),
        outcome => outcome.or_host_fault(SAVING_CACHE),
    }
}

/// Returns the relay, not yet started, and the private folder under which its socket lies.
async fn create_relay(docker: &Docker, connections: u32) -> Result<(Container, TempDir), Failure> {
    let doing = "make a folder for the relay's socket";
    // Not under TMPDIR, which may be too deep: a socket's path has at most 107 bytes.
    let folder = private::scratch_in(Path::new("/tmp")).or_host_fault(doing)?;
    let shared = folder.path().join("relay");
    std::fs::create_dir(&shared).or_host_fault(doing)?;
    std::fs::set_permissions(&shared, PermissionsExt::from_mode(0o777)).or_host_fault(doing)?;

    // Two files for each connection, and as many for those that are closing. Some Dockers allow
    // only 1024 unasked.
    let open_files = 1024 + 4 * i64::from(connections);
    let body = ContainerCreateBody {
        image: Some(docker.relay_image().await?),
        entrypoint: Some(vec![
            "/relay".into(),
            "/shared/socket".into(),
            profile::PORT.to_string(),
        ]),
        // The engine inherits this name, and must be able to resolve it.
        hostname: Some("localhost".into()),
        user: Some("65533:65533".into()),
        host_config: Some(HostConfig {
            mounts: Some(vec![bind(&shared, "/shared", false)]),
            ulimits: Some(vec![ulimit("nofile", open_files)]),
            pids_limit: None,
            ..locked_down()
        }),
        ..Default::default()
    };
    let relay = Container::create(docker, body).await?;
    Ok((relay, folder))
}
