//! Rids a base image of its volumes. Each would give an engine or a build a folder on disk with no limit.

use bollard::models::{ContainerConfig, ContainerCreateBody};
use bollard::query_parameters::{CommitContainerOptions, CreateImageOptions};
use futures::TryStreamExt;
use scrutineer_report::Failure;

use super::{Builder, baseline_hash, overlay};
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
    let plain = builder.target("plain-", baseline_hash());
    if overlay::load(builder, image, &[], &plain).await.is_ok() {
        return Ok(plain.tag());
    }

    // containerd's image store takes no bare layer, and a commit keeps volumes. An import keeps only files.
    tracing::info!("copying the base image without its volumes");
    let flat = builder.target("flat-", baseline_hash()).tag();
    let source = never_started(docker, image, None).await?;
    let imported = import(docker, &source, &flat).await;
    source.remove().await.and(imported)?;

    let with_variables = never_started(docker, &flat, config.env).await?;
    let options = CommitContainerOptions {
        container: Some(with_variables.id.clone()),
        repo: Some(plain.repository.clone()),
        tag: Some(plain.version.clone()),
        ..Default::default()
    };
    let committed = docker
        .api
        .commit_container(options, ContainerConfig::default())
        .await
        .or_host_fault(DOING);
    with_variables.remove().await.and(committed)?;
    Ok(plain.tag())
}

async fn never_started(
    docker: &Docker,
    image: &str,
    env: Option<Vec<String>>,
) -> Result<Container, Failure> {
    let body = ContainerCreateBody {
        image: Some(image.into()),
        cmd: Some(vec!["-".into()]),
        env,
        ..Default::default()
    };
    Container::create(docker, body).await
}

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
