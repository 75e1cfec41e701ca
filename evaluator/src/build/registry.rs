//! Pushes a built image to the operator's OCI registry.

use std::time::Duration;

use bollard::query_parameters::{PushImageOptions, TagImageOptions};
use futures::TryStreamExt;
use scrutineer_report::{Failure, Image, Pushed};

use super::Builder;
use crate::OrHostFault;
use crate::sandbox::login::login_for;

pub(crate) async fn push(
    builder: &Builder<'_>,
    registry: &str,
    image: &Image,
) -> Result<Pushed, Failure> {
    let (
        Builder {
            docker, campaign, ..
        },
        doing,
    ) = (builder, "push an image");
    let (repository, tag) = (
        format!("{registry}/{}", campaign.id),
        image.tag.rsplit(':').next().map(String::from),
    );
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
    // Docker answers 200 at once, and reports a failure inside the stream.
    let progress = docker.api.push_image(
        &repository,
        Some(PushImageOptions {
            tag,
            ..Default::default()
        }),
        Some(credentials),
    );
    let limit = Duration::from_secs(campaign.time_limits.build_s.into());
    tokio::time::timeout(limit, progress.try_for_each(async |_| Ok(())))
        .await
        .or_host_fault(doing)?
        .or_host_fault(doing)?;

    let references = docker
        .image(&image.id)
        .await?
        .and_then(|image| image.repo_digests)
        .unwrap_or_default();
    let digest = references.iter().find_map(|reference| {
        reference
            .split_once('@')
            .filter(|(name, _)| repository.ends_with(name))
    });
    let (_, digest) =
        digest.ok_or_else(|| Failure::host("the registry gave no digest for the image"))?;
    Ok(Pushed {
        registry: registry.into(),
        reference: format!("{repository}@{digest}"),
        digest: digest.into(),
    })
}
