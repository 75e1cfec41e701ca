//! Imports a patch's modules in a container with no GPU, so that a plainly broken one never waits for a round.

use std::time::Duration;

use bollard::models::{ContainerCreateBody, HostConfig};
use scrutineer_config::Engine;
use scrutineer_report::{Failure, Reason};

use super::Builder;
use crate::engine::profile;
use crate::explain::explained;
use crate::gates::Change;
use crate::sandbox::{Container, assignments, confined, save_log, scratch_folders};

pub(crate) const SCRIPT: &str = include_str!("check_imports.py");
/// The script's status for an error that no GPU would mend.
pub(crate) const BROKEN: i64 = 86;
/// What fits in a command line with room to spare. Files past it are left to the engine's start.
const MOST_PATH_BYTES: usize = 500_000;

/// The script's arguments for a patch.
pub(crate) struct ImportCheck {
    pub on_the_patch: Vec<String>,
    /// The patch is refused only if the baseline passes with these.
    pub on_the_baseline: Vec<String>,
}

impl ImportCheck {
    /// `None` if there is nothing to check.
    pub fn of(engine: &Engine, changes: &[Change]) -> Option<Self> {
        let mut check = Self { on_the_patch: Vec::new(), on_the_baseline: Vec::new() };
        let mut bytes = 0;
        for change in changes.iter().filter(|change| change.path.ends_with(".py") && change.content.is_some()) {
            bytes += change.path.len() + 16;
            if bytes > MOST_PATH_BYTES {
                break;
            }
            // A new module has no baseline to show that it can be imported here, so it is only compiled.
            if change.before.is_none() {
                check.on_the_patch.push(format!("compile:{}", change.path));
                continue;
            }
            check.on_the_patch.push(format!("import:{}", change.path));
            check.on_the_baseline.push(format!("import:{}", change.path));
        }
        (engine.import_check && !check.on_the_patch.is_empty()).then_some(check)
    }
}

pub(crate) fn refusal(log: &[u8], changes: &[Change]) -> Failure {
    explained(Failure::new(Reason::ImportFailed, "the baseline passes the same check"), log, changes)
}

/// Anything short of a plain error lets the patch through to its round.
pub(crate) async fn check(
    builder: &Builder<'_>,
    [baseline, patched]: [&str; 2],
    changes: &[Change],
    name: &str,
) -> Result<(), Failure> {
    let Some(check) = ImportCheck::of(&builder.campaign.engine, changes) else { return Ok(()) };
    let (status, log) = run(builder, patched, check.on_the_patch).await?;
    save_log(&builder.settings.log(name), &log).await?;
    if status != Some(BROKEN) || run(builder, baseline, check.on_the_baseline).await?.0 != Some(0) {
        return Ok(());
    }
    Err(refusal(&log, changes))
}

/// The status is `None` if it took longer than a start may.
async fn run(builder: &Builder<'_>, image: &str, arguments: Vec<String>) -> Result<(Option<i64>, Vec<u8>), Failure> {
    let Builder { docker, settings, campaign } = builder;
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
    let mut container = Container::create(docker, body).await?;
    let exit = match container.start().await {
        Ok(()) => {
            tokio::time::timeout(Duration::from_secs(campaign.time_limits.start_s.into()), container.exit()).await.ok()
        }
        Err(_) => None,
    };
    let log = container.remove().await?;
    Ok((exit.transpose()?.map(|exit| exit.code), log))
}
