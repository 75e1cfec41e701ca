//! Finds out what a new manifest must say of an engine's image.

use std::time::Duration;

use bollard::models::ContainerCreateBody;
use scrutineer_config::{GitCommit, private};
use scrutineer_report::Failure;
use serde::Deserialize;

use super::Source;
use crate::OrHostFault;
use crate::sandbox::{Container, Docker, locked_down};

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
pub(crate) struct Found {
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
    let body = ContainerCreateBody {
        image: Some(base_image.clone()),
        entrypoint: Some([python, "-c", SCRIPT, package].map(String::from).into()),
        working_dir: Some("/".into()),
        host_config: Some(locked_down()),
        ..Default::default()
    };
    let output = Container::output_of(docker, body, Duration::from_secs(120)).await?;
    let last_line = output.lines().next_back().unwrap_or_default();
    let Found {
        python,
        launcher,
        source_root,
        source_path,
    } = serde_json::from_str(last_line)
        .map_err(|_| Failure::host(format!("cannot find {package} in {image}: {last_line}")))?;

    tracing::info!("reading {source_root}/{source_path}");
    let work = private::scratch().or_host_fault("make a scratch folder")?;
    let paths = (&source_root[..], std::slice::from_ref(&source_path));
    let commit = Source::export(docker, &base_image, paths, work.path())
        .await?
        .commit;
    Ok(Survey {
        base_image,
        python,
        launcher,
        source_root,
        source_path,
        commit,
    })
}
