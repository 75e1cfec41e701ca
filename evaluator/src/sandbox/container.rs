//! One container: its start, its end as Docker saw it, and its output.

use std::time::Duration;

use bollard::models::{ContainerCreateBody, HostConfigLogConfig};
use bollard::query_parameters::AttachContainerOptions;
use futures::StreamExt;
use scrutineer_report::Failure;
use tokio::task::JoinHandle;

use super::Docker;
use super::docker::{OWNER_LABEL, ROLE_LABEL, SLOT_LABEL};
use super::log::Log;
use crate::OrHostFault;
use crate::exit::Exit;

const GPU_VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";

/// If its task is cancelled, a container stays until the next [`Docker::remove_containers`].
pub(crate) struct Container {
    docker: Docker,
    pub id: String,
    output: Option<JoinHandle<Log>>,
}

impl Container {
    /// Labels it as this node's. It gets no network and no GPU unless `body` asks for them.
    pub async fn create(docker: &Docker, mut body: ContainerCreateBody) -> Result<Self, Failure> {
        let labels = body.labels.get_or_insert_default();
        labels.insert(OWNER_LABEL.into(), docker.owner.clone());
        labels.insert(ROLE_LABEL.into(), format!("{:?}", docker.role));
        labels.insert(SLOT_LABEL.into(), docker.slot.to_string());

        show_only_requested_gpus(&mut body);
        let host = body.host_config.get_or_insert_default();
        host.network_mode.get_or_insert_with(|| "none".into());
        host.security_opt = Some(vec!["no-new-privileges".into()]);
        // Docker's own log would grow without bound, so the output is read by attaching.
        host.log_config = Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        });

        let created = docker
            .api
            .create_container(None, body)
            .await
            .or_host_fault("create a container")?;
        Ok(Self {
            docker: docker.clone(),
            id: created.id,
            output: None,
        })
    }

    /// A container that serves only to read or commit its image's files. Its command is a dummy.
    pub async fn never_started(
        docker: &Docker,
        image: &str,
        env: Option<Vec<String>>,
    ) -> Result<Self, Failure> {
        let body = ContainerCreateBody {
            image: Some(image.into()),
            cmd: Some(vec!["-".into()]),
            env,
            ..Default::default()
        };
        Self::create(docker, body).await
    }

    /// Runs a helper to its end, or for `limit`, and returns what it printed.
    pub async fn output_of(
        docker: &Docker,
        body: ContainerCreateBody,
        limit: Duration,
    ) -> Result<String, Failure> {
        let mut container = Self::create(docker, body).await?;
        let started = container.start().await;
        if started.is_ok() {
            let _ = tokio::time::timeout(limit, container.exit()).await;
        }
        let output = container.remove().await;
        started?;
        Ok(String::from_utf8_lossy(&output?).into_owned())
    }

    pub async fn start(&mut self) -> Result<(), Failure> {
        // Attached before the start, so that no output is missed.
        let options = AttachContainerOptions {
            stream: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let attached = self
            .docker
            .api
            .attach_container(&self.id, Some(options))
            .await
            .or_host_fault("attach to a container")?;
        self.output = Some(tokio::spawn(async move {
            let mut output = attached.output;
            let _input = attached.input;
            let mut log = Log::default();
            while let Some(Ok(chunk)) = output.next().await {
                log.push(chunk.as_ref());
            }
            log
        }));

        self.docker
            .api
            .start_container(&self.id, None)
            .await
            .or_host_fault("start a container")
    }

    /// Waits for the container to stop.
    pub async fn exit(&self) -> Result<Exit, Failure> {
        // The wait's own answer is an error for most exit codes, and lacks the memory flag.
        let _ = self.docker.api.wait_container(&self.id, None).next().await;
        loop {
            match self.ended().await? {
                Some(exit) => return Ok(exit),
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    /// `None` while it runs.
    pub async fn ended(&self) -> Result<Option<Exit>, Failure> {
        let container = self
            .docker
            .api
            .inspect_container(&self.id, None)
            .await
            .or_host_fault("inspect a container")?;
        let state = container.state.filter(|state| state.running != Some(true));
        Ok(state.map(|state| Exit {
            code: state.exit_code.unwrap_or(-1),
            out_of_memory: state.oom_killed == Some(true),
        }))
    }

    /// Kills and removes the container, and returns its output.
    pub async fn remove(self) -> Result<Vec<u8>, Failure> {
        self.docker.remove_container(&self.id).await?;
        let Some(output) = self.output else {
            return Ok(Vec::new());
        };

        let doing = "read a container's output";
        let log = tokio::time::timeout(Duration::from_secs(30), output)
            .await
            .or_host_fault(doing)?;
        Ok(log.or_host_fault(doing)?.into_bytes())
    }
}

/// CUDA images ask for every GPU, and NVIDIA's runtime obeys them where it is Docker's default.
///
/// A commit keeps the variable, so it is set for a container that has GPUs too.
fn show_only_requested_gpus(body: &mut ContainerCreateBody) {
    let requests = body
        .host_config
        .iter()
        .flat_map(|host| host.device_requests.iter().flatten());
    let uuids =
        Vec::from_iter(requests.flat_map(|request| request.device_ids.clone().unwrap_or_default()));
    let visible = if uuids.is_empty() {
        "void".into()
    } else {
        uuids.join(",")
    };

    let variables = body.env.get_or_insert_default();
    variables.retain(|variable| variable.split('=').next() != Some(GPU_VARIABLE));
    variables.push(format!("{GPU_VARIABLE}={visible}"));
}
