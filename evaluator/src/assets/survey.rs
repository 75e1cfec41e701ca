//! Finds out what a new manifest must say of an engine's image.

use std::time::Duration;

use bollard::models::ContainerCreateBody;
use scrutineer_config::{GitCommit, private};
use scrutineer_report::Failure;
use serde::Deserialize;

use super::Source;
use crate::OrHostFault;
use crate::sandbox::{Container, Docker, locked_down};

const SCRIPT_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Where an image keeps an engine's package, and how the engine is run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survey {
    /// `name@sha256:…`, or the id of an image that is in no registry.
    pub base_image: String,
    pub python: String,
    /// The program that has the package's name.
    pub launcher: Option<String>,
    pub source_root: String,
    pub source_path: String,
    /// The commit that the package's files make.
    pub commit: GitCommit,
}

pub(crate) const SCRIPT: &str = include_str!("survey.py");

/// What the script prints.
#[derive(Deserialize)]
pub(crate) struct PackageLocation {
    pub python: String,
    pub launcher: Option<String>,
    pub source_root: String,
    pub source_path: String,
}

pub(crate) async fn survey(
    docker: &Docker,
    image: &str,
    python: &str,
    package: &str,
) -> Result<Survey, Failure> {
    let base_image = docker.pin(image).await?;
    let location = run_script(docker, image, &base_image, python, package).await?;

    tracing::info!("reading {}/{}", location.source_root, location.source_path);
    let work = private::scratch().or_host_fault("make a scratch folder")?;
    let paths = std::slice::from_ref(&location.source_path);
    let source = Source::export(
        docker,
        &base_image,
        &location.source_root,
        paths,
        work.path(),
    )
    .await?;

    Ok(Survey {
        base_image,
        python: location.python,
        launcher: location.launcher,
        source_root: location.source_root,
        source_path: location.source_path,
        commit: source.commit,
    })
}

/// Runs [`SCRIPT`] in `pinned_image`. A failure names `image`, as the caller wrote it.
async fn run_script(
    docker: &Docker,
    image: &str,
    pinned_image: &str,
    python: &str,
    package: &str,
) -> Result<PackageLocation, Failure> {
    let body = ContainerCreateBody {
        image: Some(pinned_image.to_owned()),
        entrypoint: Some([python, "-c", SCRIPT, package].map(String::from).into()),
        working_dir: Some("/".into()),
        host_config: Some(locked_down()),
        ..Default::default()
    };
    let output = Container::output_of(docker, body, SCRIPT_TIME_LIMIT).await?;

    let last_line = output.lines().next_back().unwrap_or_default();
    serde_json::from_str(last_line).map_err(|_| {
        Failure::host(format!(
            "cannot find {package} in {image} with {python}: {last_line}; if the image has it \
                 in another Python, such as a virtual environment's, name that one with --python"
        ))
    })
}
