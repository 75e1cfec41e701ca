//! Imports a patch's modules in a container with no GPU, so that a plainly broken one never waits for a round.

use std::time::Duration;

use bollard::models::{ContainerCreateBody, HostConfig};
use scrutineer_report::{Failure, Reason};

use super::Builder;
use crate::engine::profile;
use crate::explain::explained;
use crate::gates::Change;
use crate::sandbox::{Container, confined, save_log, scratch_folders};

const SCRIPT: &str = include_str!("check_imports.py");
/// The script's status for an error that no GPU would mend.
const BROKEN: i64 = 86;
/// What fits in a command line with room to spare. Files past it are left to the engine's start.
const MOST_PATH_BYTES: usize = 500_000;

/// Anything short of a plain error lets the patch through to its round.
pub(crate) async fn check(
    builder: &Builder<'_>,
    images: [&str; 2],
    changes: &[Change],
    name: &str,
) -> Result<(), Failure> {
    let (mut room, [baseline, patched]) = (MOST_PATH_BYTES, images);
    let modules = changes.iter().filter(|change| change.path.ends_with(".py") && change.content.is_some());
    let modules: Vec<_> = modules
        .take_while(|change| room.checked_sub(change.path.len() + 16).map(|left| room = left).is_some())
        .collect();
    // A new module has no baseline to show that it can be imported here, so it is only compiled.
    let argument =
        |change: &&Change| format!("{}:{}", if change.before.is_some() { "import" } else { "compile" }, change.path);
    if modules.is_empty() || !builder.campaign.engine.import_check {
        return Ok(());
    }
    let (status, log) = run(builder, patched, modules.iter().map(argument)).await?;
    save_log(&builder.settings.log(name), &log).await?;
    let control = modules.iter().filter(|change| change.before.is_some()).map(argument);
    if status != Some(BROKEN) || run(builder, baseline, control).await?.0 != Some(0) {
        return Ok(());
    }
    Err(explained(Failure::new(Reason::ImportFailed, "the baseline passes the same check"), &log, changes))
}

/// The status is `None` if it took longer than a start may.
async fn run(
    builder: &Builder<'_>,
    image: &str,
    arguments: impl Iterator<Item = String>,
) -> Result<(Option<i64>, Vec<u8>), Failure> {
    let Builder { docker, settings, campaign } = builder;
    let engine = &campaign.engine;
    let command = [engine.interpreter(), "-c", SCRIPT, &engine.source_root].map(String::from);
    // NVIDIA's runtime hands out every GPU unasked, where it is Docker's default.
    let no_gpu = ["NVIDIA_VISIBLE_DEVICES=void".into()];
    let body = ContainerCreateBody {
        image: Some(image.into()),
        entrypoint: Some(command.into_iter().chain(arguments).collect()),
        env: Some(profile::environment(engine).into_iter().chain(no_gpu).collect()),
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
