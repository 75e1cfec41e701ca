//! Docker's images: pulling, pinning, reading, listing and removing them.

use std::path::Path;

use bollard::models::ImageInspect;
use bollard::query_parameters::{
    CreateImageOptions, DownloadFromContainerOptions, ListImagesOptions, RemoveImageOptions,
};
use futures::TryStreamExt;
use scrutineer_config::{Digest, PatchHash};
use scrutineer_report::Failure;
use tokio::io::AsyncWriteExt;

use super::docker::unless_missing;
use super::login::login_for;
use super::{Container, Docker, TarEntry, tar_of};
use crate::OrHostFault;

/// The relay's static program, from build.rs.
const RELAY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay"));

/// An image that this node built.
pub(crate) struct BuiltImage {
    pub id: String,
    /// Each as `repository:version`, in no useful order. A push adds one in the registry's name.
    tags: Vec<String>,
}

impl BuiltImage {
    pub fn is_in(&self, repository: &str) -> bool {
        self.tags
            .iter()
            .any(|tag| without_tag(tag) == Some(repository))
    }

    /// Whether it is the patch's image, or a stage on the way to it.
    pub fn is_of(&self, patch: PatchHash) -> bool {
        let hash = patch.0.hex();
        self.tags.iter().any(|tag| tag.ends_with(&hash))
    }
}

impl Docker {
    /// `None` if Docker has no image of that name.
    pub async fn image(&self, name: &str) -> Result<Option<ImageInspect>, Failure> {
        unless_missing(self.api.inspect_image(name).await).or_host_fault("inspect an image")
    }

    /// The local id of a pinned image.
    pub async fn pull_if_missing(&self, name: &str) -> Result<String, Failure> {
        // A name with no digest is never pulled.
        if self.image(name).await?.is_none() && name.contains('@') {
            self.pull(name).await?;
        }
        let id = self.image(name).await?.and_then(|image| image.id);
        id.ok_or_else(|| Failure::host(format!("Docker has no image {name}")))
    }

    /// The name by which every host finds the image that `name` means here. It is pulled if it is
    /// missing.
    pub async fn pin(&self, name: &str) -> Result<String, Failure> {
        let untagged = without_tag(name);
        if self.image(name).await?.is_none() {
            let tagged = match untagged {
                Some(_) => name.to_owned(),
                // With no tag, Docker would pull them all.
                None => format!("{name}:latest"),
            };
            self.pull(&tagged).await?;
        }

        let image = self.image(name).await?.unwrap_or_default();
        let repository = without_digest(untagged.unwrap_or(name).trim_start_matches("docker.io/"));
        // An image that came from no registry has only its local id.
        let pinned = image
            .repo_digests
            .into_iter()
            .flatten()
            .find(|pinned| without_digest(pinned) == repository)
            .or(image.id);
        pinned.ok_or_else(|| Failure::host(format!("Docker has no image {name}")))
    }

    async fn pull(&self, name: &str) -> Result<(), Failure> {
        tracing::info!("pulling {name}");
        let options = CreateImageOptions {
            from_image: Some(name.into()),
            ..Default::default()
        };
        let login = login_for(name, self.own_registry.as_deref()).await;
        let mend = match login {
            Some(_) => "a login for its registry was sent",
            None => "if it is private, run `docker login` as this user",
        };
        let progress = self.api.create_image(Some(options), None, login);
        progress
            .try_for_each(async |_| Ok(()))
            .await
            .or_host_fault(&format!("pull the base image ({mend})"))
    }

    /// An image that holds the relay and nothing else.
    pub async fn relay_image(&self) -> Result<String, Failure> {
        let name = format!("scrutineer-relay:{:.16}", Digest::of(RELAY).hex());
        if self.image(&name).await?.is_some() {
            return Ok(name);
        }

        let root = tar_of([TarEntry {
            path: "relay".into(),
            content: RELAY,
            is_executable: true,
        }])?;
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(name.clone()),
            ..Default::default()
        };
        let body = bollard::body_full(root.into());
        let progress = self.api.create_image(Some(options), Some(body), None);
        progress
            .try_for_each(async |_| Ok(()))
            .await
            .or_host_fault("import the relay's image")?;
        Ok(name)
    }

    /// Writes `path` of `image` to a tar file.
    pub async fn export_path(
        &self,
        image: &str,
        path: &str,
        archive: &Path,
    ) -> Result<(), Failure> {
        let container = Container::never_started(self, image, None).await?;
        let copied = self.download(&container, path, archive).await;
        let removed = self.remove_container(&container.id).await;
        copied.and(removed)
    }

    async fn download(
        &self,
        container: &Container,
        path: &str,
        archive: &Path,
    ) -> Result<(), Failure> {
        let doing = &format!("copy {path} out of the base image");
        let mut file = tokio::fs::File::create(archive)
            .await
            .or_host_fault(doing)?;

        let options = DownloadFromContainerOptions { path: path.into() };
        let mut chunks = self
            .api
            .download_from_container(&container.id, Some(options));
        while let Some(chunk) = chunks.try_next().await.or_host_fault(doing)? {
            file.write_all(&chunk).await.or_host_fault(doing)?;
        }
        file.flush().await.or_host_fault(doing)
    }

    pub async fn built_images(&self) -> Result<Vec<BuiltImage>, Failure> {
        let options = ListImagesOptions {
            filters: Some(self.owner_filter()),
            ..Default::default()
        };
        let images = self
            .api
            .list_images(Some(options))
            .await
            .or_host_fault("list images")?;
        let built = images.into_iter().map(|image| BuiltImage {
            id: image.id,
            tags: image.repo_tags,
        });
        Ok(built.collect())
    }

    pub async fn remove_image(&self, id: &str) -> Result<(), Failure> {
        // Pruning would take an untagged base image with it.
        let options = RemoveImageOptions {
            force: true,
            noprune: true,
            ..Default::default()
        };
        unless_missing(self.api.remove_image(id, Some(options), None).await)
            .map(drop)
            .or_host_fault("remove an image")
    }
}

/// `None` if the name has no tag. A colon before a slash begins a registry's port, not a tag.
fn without_tag(name: &str) -> Option<&str> {
    let (repository, tag) = name.rsplit_once(':')?;
    (!tag.contains('/')).then_some(repository)
}

fn without_digest(name: &str) -> &str {
    name.split_once('@')
        .map_or(name, |(repository, _)| repository)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_known_by_any_of_its_tags() {
        let [one, two, other] = [b"1", b"2", b"3"].map(|patch| PatchHash::of(&patch[..]));
        let image = BuiltImage {
            id: String::new(),
            tags: vec![
                format!("registry.example:5000/campaign:{}", one.0.hex()),
                format!("scrutineer/node/campaign:{}", two.0.hex()),
            ],
        };

        assert!(image.is_in("scrutineer/node/campaign"));
        assert!(!image.is_in("scrutineer/node"));
        assert!(image.is_of(one) && image.is_of(two));
        assert!(!image.is_of(other));
    }
}
