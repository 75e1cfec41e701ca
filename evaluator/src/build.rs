//! Builds an image: the changed files go over the base image, and the install command runs with no network.
//!
//! It is a container and a commit rather than a Dockerfile, because only a container takes memory and
//! process limits, and because no miner's file name then has to be quoted.

use std::path::Path;
use std::time::Duration;

use bollard::models::{ContainerConfig, ContainerCreateBody, HostConfig};
use bollard::query_parameters::{CommitContainerOptions, UploadToContainerOptions};
use scrutineer_config::Campaign;
use scrutineer_report::{Failure, Reason};

use crate::OrHostFault;
use crate::gates::Change;
use crate::sandbox::{Container, Docker, locked_down, mebibytes, save_log, tar_of, with_logged_cause};

pub(crate) const MANIFEST_LABEL: &str = "scrutineer.manifest";

const APPLY_AND_INSTALL: &str = r#"set -e
xargs -0 -r rm -f -- </scrutineer-patch/removed
if [ -d /scrutineer-patch/files ]; then tar -C /scrutineer-patch/files -cf - . | tar -xpf - --no-overwrite-dir; fi
rm -rf /scrutineer-patch
exec "$@""#;

pub(crate) struct Build<'a> {
    pub docker: &'a Docker,
    pub campaign: &'a Campaign,
    pub base_image: &'a str,
    /// Empty for the baseline.
    pub changes: &'a [Change],
    pub log: &'a Path,
}

impl Build<'_> {
    /// `name` is the image's repository and tag.
    pub async fn run(&self, name: (&str, &str)) -> Result<(), Failure> {
        let mut container = Container::create(self.docker, self.container()).await?;
        let outcome = self.install_and_commit(&mut container, name).await;
        let log = container.remove().await?;
        save_log(self.log, &log).await?;
        outcome.map_err(|failure| with_logged_cause(failure, &log))
    }

    fn container(&self) -> ContainerCreateBody {
        let engine = &self.campaign.engine;
        let shell = ["sh", "-c", APPLY_AND_INSTALL, "sh"].map(String::from);
        ContainerCreateBody {
            image: Some(self.base_image.into()),
            entrypoint: Some([&shell, &engine.install[..]].concat()),
            env: Some(engine.env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            user: Some("0:0".into()),
            working_dir: Some(engine.source_root.clone()),
            labels: Some([(MANIFEST_LABEL.into(), self.campaign.manifest_hash().to_string())].into()),
            host_config: Some(HostConfig {
                readonly_rootfs: Some(false),
                cap_add: Some(["CHOWN", "DAC_OVERRIDE", "FOWNER"].map(String::from).into()),
                memory: Some(mebibytes(engine.memory_mib)),
                memory_swap: Some(mebibytes(engine.memory_mib)),
                ..locked_down()
            }),
            ..Default::default()
        }
    }

    async fn install_and_commit(&self, container: &mut Container, name: (&str, &str)) -> Result<(), Failure> {
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let upload = self.docker.api.upload_to_container(
            &container.id,
            Some(options),
            bollard::body_full(self.archive()?.into()),
        );
        upload.await.or_host_fault("copy the patched files")?;
        container.start().await?;

        let limit = self.campaign.time_limits.build_s;
        let exit = tokio::time::timeout(Duration::from_secs(limit.into()), container.exit()).await;
        match exit.map_err(|_| Failure::new(Reason::BuildKilled, format!("it passed the limit of {limit} s")))?? {
            exit if exit.was_killed() => return Err(Failure::new(Reason::BuildKilled, exit)),
            exit if exit.code != 0 => return Err(Failure::new(Reason::BuildFailed, exit)),
            _ => {}
        }
        let (container, repo, tag) = (Some(container.id.clone()), Some(name.0.into()), Some(name.1.into()));
        let options = CommitContainerOptions { container, repo, tag, ..Default::default() };
        // An install step can leave files that no layer can hold, so this is not surely the host's fault.
        let committed = self.docker.api.commit_container(options, ContainerConfig::default()).await;
        committed
            .map(drop)
            .map_err(|error| Failure::new(Reason::BuildKilled, format!("cannot commit the image: {error}")))
    }

    fn archive(&self) -> Result<Vec<u8>, Failure> {
        let removed = self.changes.iter().filter(|change| change.content.is_none());
        let removed: String = removed.map(|change| format!("{}\0", change.path)).collect();
        let files = self.changes.iter().filter_map(|change| {
            Some((format!("scrutineer-patch/files/{}", change.path), change.content.as_deref()?, change.is_executable))
        });
        tar_of(files.chain([("scrutineer-patch/removed".into(), removed.as_bytes(), false)]))
    }
}
