//! Imports a patch's modules in a container with no GPU, so that a plainly broken one never waits
//! for a round.

use std::path::Path;
use std::time::Duration;

use bollard::models::{ContainerCreateBody, HostConfig};
use scrutineer_config::Engine;
use scrutineer_report::{Failure, Reason};

use super::Builder;
use crate::engine::profile;
use crate::explain::explained;
use crate::gates::Change;
use crate::pause;
use crate::sandbox::{Container, assignments, confined, save_log, scratch_folders};

pub(crate) const SCRIPT: &str = include_str!("check_imports.py");
/// The script's status for an error that no GPU would mend.
const BROKEN: i64 = 86;
/// What fits in a command line with room to spare. Files past it are left to the engine's start.
const MOST_PATH_BYTES: usize = 500_000;
/// What each argument is reckoned to take besides its path.
const ARGUMENT_OVERHEAD: usize = 16;

/// How one run of the script ended.
pub(crate) struct Imported {
    /// `None` if it did not start, or took longer than a start may.
    pub status: Option<i64>,
    pub log: Vec<u8>,
}

/// Runs the script: in a container, or as a plain process.
pub(crate) trait Importer: Sync {
    fn import(
        &self,
        image: &str,
        arguments: Vec<String>,
    ) -> impl Future<Output = Result<Imported, Failure>> + Send;
}

/// The ids of the two images that a check compares.
pub(crate) struct Images<'a> {
    pub baseline: &'a str,
    pub patched: &'a str,
}

/// The script's arguments for a patch.
struct ImportCheck {
    on_the_patch: Vec<String>,
    /// The patch is refused only if the baseline passes with these.
    on_the_baseline: Vec<String>,
}

impl ImportCheck {
    /// `None` if there is nothing to check.
    fn of(engine: &Engine, changes: &[Change]) -> Option<Self> {
        if !engine.import_check {
            return None;
        }

        let modules = changes
            .iter()
            .filter(|change| change.path.ends_with(".py") && change.content.is_some());
        let mut on_the_patch = Vec::new();
        let mut on_the_baseline = Vec::new();
        let mut bytes = 0;
        for Change { path, before, .. } in modules {
            bytes += path.len() + ARGUMENT_OVERHEAD;
            if bytes > MOST_PATH_BYTES {
                break;
            }
            if before.is_some() {
                on_the_patch.push(format!("import:{path}"));
                on_the_baseline.push(format!("import:{path}"));
            } else {
                // A new module has no baseline to show that it can be imported here, so it is only
                // compiled.
                on_the_patch.push(format!("compile:{path}"));
            }
        }

        if on_the_patch.is_empty() {
            return None;
        }
        Some(Self {
            on_the_patch,
            on_the_baseline,
        })
    }
}

/// Anything short of a plain error lets the patch through to its round.
pub(crate) async fn check(
    importer: &impl Importer,
    engine: &Engine,
    images: Images<'_>,
    changes: &[Change],
    log_path: &Path,
) -> Result<(), Failure> {
    let Some(check) = ImportCheck::of(engine, changes) else {
        return Ok(());
    };

    let on_the_patch = pause::forbidding(Box::pin(
        importer.import(images.patched, check.on_the_patch),
    ))
    .await?;
    save_log(log_path, &on_the_patch.log).await?;
    if on_the_patch.status != Some(BROKEN) {
        return Ok(());
    }

    let on_the_baseline = pause::forbidding(Box::pin(
        importer.import(images.baseline, check.on_the_baseline),
    ))
    .await?;
    if on_the_baseline.status != Some(0) {
        return Ok(());
    }
    let failure = Failure::new(
        Reason::ImportFailed,
        "an import fails with the patch, and not without it",
    );
    Err(explained(failure, &on_the_patch.log, changes))
}

impl Importer for Builder<'_> {
    async fn import(&self, image: &str, arguments: Vec<String>) -> Result<Imported, Failure> {
        let Builder {
            docker,
            settings,
            campaign,
        } = self;
        let engine = &campaign.engine;
        let command = [engine.interpreter(), "-c", SCRIPT, &engine.source_root].map(String::from);
        let body = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(command.into_iter().chain(arguments).collect()),
            env: Some(assignments(&profile::environment(engine))),
            user: Some(engine.user.clone()),
            working_dir: Some("/tmp".into()),
            hostname: Some("localhost".into()),
            host_config: Some(HostConfig {
                init: Some(true),
                tmpfs: Some(scratch_folders(engine)),
                cpuset_cpus: settings.docker.cpus_for_builds(),
                ..confined(engine, &settings.docker)
            }),
            ..Default::default()
        };

        let limit = Duration::from_secs(campaign.time_limits.start_s.into());
        let mut container = Container::create(docker, body).await?;
        let exit = match container.start().await {
            Ok(()) => tokio::time::timeout(limit, container.exit()).await.ok(),
            Err(_) => None,
        };
        let log = container.remove().await?;
        Ok(Imported {
            status: exit.transpose()?.map(|exit| exit.code),
            log,
        })
    }
}
