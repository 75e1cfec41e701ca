//! One step of a build: the changed files go over an image, and a command runs in it.
//!
//! It is a container and a commit rather than a Dockerfile, because only a container takes memory
//! and process limits, and because no miner's file name then has to be quoted.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use bollard::models::{ContainerConfig, ContainerCreateBody, HostConfig};
use bollard::query_parameters::{CommitContainerOptions, UploadToContainerOptions};
use scrutineer_report::{Failure, Reason};

use super::disk::DiskLimit;
use super::{Builder, TERMS_LABEL, Target};
use crate::OrHostFault;
use crate::explain::explained;
use crate::gates::Change;
use crate::sandbox::{Container, TarEntry, assignments, bind, confined, save_log, tar_of};

/// Applies what [`archive`] holds to the working folder. The files are dated anew, since a
/// release's archive is older than the install that comes before it.
pub(super) const APPLY: &str = "set -e\n\
    xargs -0 -r rm -f -- </scrutineer-patch/removed\n\
    if [ -d /scrutineer-patch/files ]; then \
    tar -C /scrutineer-patch/files -cf - . | tar -xmpf - --no-overwrite-dir; fi\n\
    rm -rf /scrutineer-patch\n";

/// Whose code runs, and so what it may reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    /// The campaign's own fetch command. It alone has a network.
    Online,
    /// It fills the compiler cache.
    Baseline,
    /// It can only read the compiler cache.
    Patch,
}

pub(super) struct Step<'a> {
    pub builder: &'a Builder<'a>,
    pub image: &'a str,
    pub changes: &'a [Change],
    pub command: &'a [String],
    pub trust: Trust,
}

impl Step<'_> {
    /// With no `target`, the result is thrown away.
    pub async fn run(&self, log_path: &Path, target: Option<&Target>) -> Result<(), Failure> {
        let body = self.container(target)?;
        let mut container = Container::create(&self.builder.docker, body).await?;

        let mut outcome = self.execute(&mut container).await;
        if let (Ok(()), Some(target)) = (&outcome, target) {
            outcome = self.commit(&container, target).await;
        }

        let log = container.remove().await?;
        save_log(log_path, &log).await?;
        outcome.map_err(|failure| explained(failure, &log, self.changes))
    }

    fn container(&self, target: Option<&Target>) -> Result<ContainerCreateBody, Failure> {
        let Builder {
            settings, campaign, ..
        } = self.builder;
        let engine = &campaign.engine;

        let mut script = APPLY.to_owned();
        let mut mounts = Vec::new();
        if let Some(path) = &engine.compiler_cache {
            let cache = settings.compiler_cache(campaign);
            std::fs::create_dir_all(&cache).or_host_fault("make the compiler cache")?;
            // An install may compile as another user, whatever the node's umask. The folder above
            // is private.
            let _ = std::fs::set_permissions(&cache, PermissionsExt::from_mode(0o755));
            mounts.push(bind(&cache, path, self.trust == Trust::Patch));

            // Set here, since the container's own variables would stay in the image.
            script += &format!("export CCACHE_DIR={path} SCCACHE_DIR={path} CCACHE_TEMPDIR=/tmp\n");
            if self.trust == Trust::Patch {
                script +=
                    "export CCACHE_READONLY=1 CCACHE_NOSTATS=1 SCCACHE_LOCAL_RW_MODE=READ_ONLY\n";
            }
        }

        let shell = [
            "sh".into(),
            "-c".into(),
            script + "exec \"$@\"",
            "sh".into(),
        ];
        Ok(ContainerCreateBody {
            image: Some(self.image.into()),
            entrypoint: Some([&shell, self.command].concat()),
            env: Some(assignments(&engine.env)),
            user: Some("0:0".into()),
            working_dir: Some(engine.source_root.clone()),
            labels: target.map(|target| [(TERMS_LABEL.into(), target.terms.to_string())].into()),
            host_config: Some(HostConfig {
                readonly_rootfs: Some(false),
                cap_add: Some(["CHOWN", "DAC_OVERRIDE", "FOWNER"].map(String::from).into()),
                network_mode: (self.trust == Trust::Online)
                    .then(|| settings.docker.fetch_network.clone()),
                mounts: Some(mounts),
                cpuset_cpus: settings.docker.cpus_for_builds(),
                ..confined(engine, &settings.docker)
            }),
            ..Default::default()
        })
    }

    /// Copies the changes in, and runs the command within its limits of time and disk.
    async fn execute(&self, container: &mut Container) -> Result<(), Failure> {
        let Builder {
            docker, campaign, ..
        } = self.builder;
        let options = UploadToContainerOptions {
            path: "/".into(),
            ..Default::default()
        };
        let upload = docker.api.upload_to_container(
            &container.id,
            Some(options),
            bollard::body_full(archive(self.changes)?.into()),
        );
        upload.await.or_host_fault("copy the patched files")?;

        let disk = DiskLimit::from_now(docker, campaign.engine.build_disk_mib).await?;
        container.start().await?;

        let limit_s = campaign.time_limits.build_s;
        let exit = tokio::select! {
            exit = container.exit() => exit?,
            failure = disk.until_exceeded(container) => return Err(failure),
            () = tokio::time::sleep(Duration::from_secs(limit_s.into())) => {
                let detail = format!("it passed the limit of {limit_s} s");
                return Err(Failure::new(Reason::BuildKilled, detail));
            }
        };

        let outcome = if exit.was_killed() {
            Err(Failure::new(Reason::BuildKilled, exit))
        } else if exit.code != 0 {
            Err(Failure::new(Reason::BuildFailed, exit))
        } else {
            Ok(())
        };
        disk.check(container, outcome).await
    }

    async fn commit(&self, container: &Container, target: &Target) -> Result<(), Failure> {
        let options = CommitContainerOptions {
            container: Some(container.id.clone()),
            repo: Some(target.repository.clone()),
            tag: Some(target.version.clone()),
            ..Default::default()
        };
        let Builder {
            docker, campaign, ..
        } = self.builder;
        let disk = DiskLimit::from_now(docker, campaign.engine.build_disk_mib).await?;
        let commit = docker
            .api
            .commit_container(options, ContainerConfig::default());
        disk.watch_commit(commit).await
    }
}

/// The new content of each file, and a list of the removed ones with a NUL after each.
pub(super) fn archive(changes: &[Change]) -> Result<Vec<u8>, Failure> {
    let mut removed = String::new();
    let mut entries = Vec::new();
    for change in changes {
        // The image's `tar` may be one that writes through a link, so `rm` takes that first.
        if change.content.is_none() || change.was_a_link {
            removed.push_str(&change.path);
            removed.push('\0');
        }
        if let Some(content) = change.content.as_deref() {
            entries.push(TarEntry {
                path: format!("scrutineer-patch/files/{}", change.path),
                content,
                is_executable: change.is_executable,
            });
        }
    }

    entries.push(TarEntry::file(
        "scrutineer-patch/removed",
        removed.as_bytes(),
    ));
    tar_of(entries)
}
