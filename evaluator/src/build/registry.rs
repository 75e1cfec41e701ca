//! Pushes a built image to the operator's OCI registry.

use std::time::Duration;

use bollard::query_parameters::{PushImageOptions, TagImageOptions};
use futures::TryStreamExt;
use scrutineer_report::{Failure, Image, Pushed};

use super::Builder;
use crate::OrHostFault;
use crate::sandbox::Docker;
use crate::sandbox::login::login_for;

pub(crate) async fn push(
    builder: &Builder<'_>,
    registry: &str,
    image: &Image,
) -> Result<Pushed, Failure> {
    let doing = "push an image";
    let docker = &builder.docker;
    let campaign = builder.campaign;
    let repository = format!("{registry}/{}", campaign.id);
    let tag = image.tag.rsplit(':').next().map(String::from);

    let name = TagImageOptions {
        repo: Some(repository.clone()),
        tag: tag.clone(),
    };
    docker
        .api
        .tag_image(&image.id, Some(name))
        .await
        .or_host_fault(doing)?;

    let credentials = login_for(&repository, Some(registry))
        .await
        .unwrap_or_default();
    let options = PushImageOptions {
        tag,
        ..Default::default()
    };
    // Docker answers 200 at once, and reports a failure inside the stream.
    let progress = docker
        .api
        .push_image(&repository, Some(options), Some(credentials));
    let limit = Duration::from_secs(campaign.time_limits.build_s.into());
    tokio::time::timeout(limit, progress.try_for_each(async |_| Ok(())))
        .await
        .or_host_fault(doing)?
        .or_host_fault(doing)?;

    let digest = pushed_digest(docker, &image.id, &repository).await?;
    Ok(Pushed {
        registry: registry.into(),
        reference: format!("{repository}@{digest}"),
        digest,
    })
}

/// The digest that `repository` gave the image, as Docker noted it during the push.
async fn pushed_digest(
    docker: &Docker,
    image_id: &str,
    repository: &str,
) -> Result<String, Failure> {
    let image = docker.image(image_id).await?.unwrap_or_default();
    for reference in image.repo_digests.unwrap_or_default() {
        if let Some((name, digest)) = reference.split_once('@')
            && repository.ends_with(name)
        {
            return Ok(digest.to_owned());
        }
    }
    Err(Failure::host("the registry gave no digest for the image"))
}
