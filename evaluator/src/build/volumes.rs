//! Rids a base image of its volumes. Each would give an engine or a build a folder on disk with no
//! limit.

use bollard::models::ContainerConfig;
use bollard::query_parameters::{CommitContainerOptions, CreateImageOptions};
use futures::TryStreamExt;
use scrutineer_report::Failure;

use super::{Builder, Stage, Target, baseline_hash, overlay};
use crate::OrHostFault;
use crate::sandbox::{Container, Docker, OWNER_LABEL};

const DOING: &str = "copy the base image without its volumes";

/// The name of an image with the same files and variables.
pub(super) async fn without_volumes(builder: &Builder<'_>, image: &str) -> Result<String, Failure> {
    let docker = &builder.docker;
    let config = docker
        .image(image)
        .await?
        .and_then(|image| image.config)
        .unwrap_or_default();
    if config.volumes.is_none_or(|volumes| volumes.is_empty()) {
        return Ok(image.into());
    }

    let plain = builder.target(Stage::Plain, baseline_hash());
    let loaded = overlay::load(builder, image, &[], &plain).await;
    if loaded.is_ok() {
        return Ok(plain.tag());
    }

    // containerd's image store takes no bare layer, and a commit keeps volumes. An import keeps
    // only files.
    tracing::info!("copying the base image without its volumes");
    let flat = builder.target(Stage::Flat, baseline_hash()).tag();
    let source = Container::never_started(docker, image, None).await?;
    let imported = import(docker, &source, &flat).await;
    source.remove().await?;
    imported?;

    commit_with_variables(docker, &flat, config.env, &plain).await?;
    Ok(plain.tag())
}

/// Makes `target` from `image` and the variables that an import has lost.
async fn commit_with_variables(
    docker: &Docker,
    image: &str,
    variables: Option<Vec<String>>,
    target: &Target,
) -> Result<(), Failure> {
    let container = Container::never_started(docker, image, variables).await?;
    let options = CommitContainerOptions {
        container: Some(container.id.clone()),
        repo: Some(target.repository.clone()),
        tag: Some(target.version.clone()),
        ..Default::default()
    };
    let committed = docker
        .api
        .commit_container(options, ContainerConfig::default())
        .await
        .or_host_fault(DOING);
    container.remove().await?;
    committed.map(drop)
}

/// Makes an image named `tag` from the container's files alone.
async fn import(docker: &Docker, source: &Container, tag: &str) -> Result<(), Failure> {
    let files = docker
        .api
        .export_container(&source.id)
        .map_err(std::io::Error::other);
    let options = CreateImageOptions {
        from_src: Some("-".into()),
        repo: Some(tag.into()),
        changes: vec![format!("LABEL {OWNER_LABEL}={}", docker.owner)],
        ..Default::default()
    };
    let progress =
        docker
            .api
            .create_image(Some(options), Some(bollard::body_try_stream(files)), None);
    progress
        .try_for_each(async |_| Ok(()))
        .await
        .or_host_fault(DOING)
}
