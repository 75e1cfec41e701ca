//! The connection to Docker, its images, and the sweep of this node's containers.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, ImageInspect};
use bollard::query_parameters::{
    CreateImageOptions, DownloadFromContainerOptions, ListContainersOptions, ListImagesOptions,
    RemoveContainerOptions, RemoveImageOptions,
};
use futures::TryStreamExt;
use scrutineer_config::{Digest, DockerSettings};
use scrutineer_report::Failure;
use tokio::io::AsyncWriteExt;

use super::Container;
use super::login::login_for;
use crate::OrHostFault;

pub(crate) const OWNER_LABEL: &str = "scrutineer.node";
pub(super) const ROLE_LABEL: &str = "scrutineer.role";
pub(super) const SLOT_LABEL: &str = "scrutineer.slot";
const RELAY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay"));
/// Committing a layer of a large image can take minutes.
const REQUEST_LIMIT: Duration = Duration::from_secs(900);

#[derive(Clone)]
pub(crate) struct Docker {
    pub api: bollard::Docker,
    /// Tells this node's containers and images from those of other nodes on the host.
    pub owner: String,
    /// As `docker.registry`.
    own_registry: Option<String>,
    pub(super) role: Role,
    pub(super) slot: usize,
}

/// What a container is for. Each role, and each slot of engines, can be swept while the others work.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Role {
    Assets,
    Build,
    Engine,
    /// Shows that Docker can give a container a GPU.
    Probe,
}

fn unless_missing<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        other => other.map(Some),
    }
}

impl Docker {
    pub async fn connect(settings: &DockerSettings, owner: String) -> Result<Self, Failure> {
        let host = settings.host.as_deref();
        let api = host.map_or_else(
            bollard::Docker::connect_with_defaults,
            bollard::Docker::connect_with_host,
        );
        let api = api
            .or_host_fault("reach Docker")?
            .with_timeout(Duration::from_secs(20));
        let api = api
            .negotiate_version()
            .await
            .or_host_fault("reach Docker")?;
        let own_registry = settings.registry.clone();
        Ok(Self {
            api: api.with_timeout(REQUEST_LIMIT),
            owner,
            own_registry,
            role: Role::Engine,
            slot: 0,
        })
    }

    pub fn in_role(&self, role: Role) -> Self {
        Self {
            role,
            ..self.clone()
        }
    }

    pub fn in_slot(&self, slot: usize) -> Self {
        Self {
            slot,
            ..self.clone()
        }
    }

    pub async fn image(&self, name: &str) -> Result<Option<ImageInspect>, Failure> {
        unless_missing(self.api.inspect_image(name).await).or_host_fault("inspect an image")
    }

    /// The local id of a pinned image.
    pub async fn pull_if_missing(&self, name: &str) -> Result<String, Failure> {
        if self.image(name).await?.is_none() && name.contains('@') {
            self.pull(name).await?;
        }
        let id = self.image(name).await?.and_then(|image| image.id);
        id.ok_or_else(|| Failure::host(format!("Docker has no image {name}")))
    }

    /// The name by which every host finds the image that `name` means here. It is pulled if it is missing.
    pub async fn pin(&self, name: &str) -> Result<String, Failure> {
        let tagless = name
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .map(|(repository, _)| repository);
        if self.image(name).await?.is_none() {
            // With no tag, Docker would pull them all.
            self.pull(&tagless.map_or_else(|| format!("{name}:latest"), |_| name.into()))
                .await?;
        }
        let image = self.image(name).await?.unwrap_or_default();
        let repository = tagless.unwrap_or(name).trim_start_matches("docker.io/");
        let is_its = |pinned: &String| pinned.split('@').next() == repository.split('@').next();
        let pinned = image
            .repo_digests
            .into_iter()
            .flatten()
            .find(is_its)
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
    pub(super) async fn relay_image(&self) -> Result<String, Failure> {
        let name = format!("scrutineer-relay:{:.16}", Digest::of(RELAY).hex());
        if self.image(&name).await?.is_none() {
            let root = tar_of([("relay".into(), RELAY, true)])?;
            let options = CreateImageOptions {
                from_src: Some("-".into()),
                repo: Some(name.clone()),
                ..Default::default()
            };
            let progress =
                self.api
                    .create_image(Some(options), Some(bollard::body_full(root.into())), None);
            progress
                .try_for_each(async |_| Ok(()))
                .await
                .or_host_fault("import the relay's image")?;
        }
        Ok(name)
    }

    /// Writes `path` of `image` to a tar file.
    pub async fn export_path(
        &self,
        image: &str,
        path: &str,
        archive: &Path,
    ) -> Result<(), Failure> {
        let never_started = ContainerCreateBody {
            image: Some(image.into()),
            cmd: Some(vec!["-".into()]),
            ..Default::default()
        };
        let container = Container::create(self, never_started).await?;
        let doing = &format!("copy {path} out of the base image");
        let copy = async {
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
        };
        copy.await.and(self.remove_container(&container.id).await)
    }

    /// Docker gives up on a container that takes over twelve seconds to die, as a large engine may.
    pub async fn remove_container(&self, id: &str) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            let options = RemoveContainerOptions {
                force: true,
                v: true,
                link: false,
            };
            match unless_missing(self.api.remove_container(id, Some(options)).await) {
                Err(Error::DockerResponseServerError { .. }) if began.elapsed() < REQUEST_LIMIT => {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                outcome => return outcome.map(drop).or_host_fault("remove a container"),
            }
        }
    }

    /// Removes this node's containers of this role, including those that a killed process left.
    pub async fn remove_containers(&self) -> Result<(), Failure> {
        self.remove_containers_but(|_| false).await
    }

    /// Those of this slot are never spared.
    pub async fn remove_containers_but(
        &self,
        spares_slot: impl Fn(usize) -> bool,
    ) -> Result<(), Failure> {
        let mut filters = self.own();
        filters
            .entry("label".into())
            .or_default()
            .push(format!("{ROLE_LABEL}={:?}", self.role));
        let options = ListContainersOptions {
            all: true,
            filters: Some(filters),
            ..Default::default()
        };
        let containers = self
            .api
            .list_containers(Some(options))
            .await
            .or_host_fault("list containers")?;
        for container in containers {
            let slot = container
                .labels
                .and_then(|labels| labels.get(SLOT_LABEL)?.parse().ok())
                .unwrap_or(0);
            if let Some(id) = container
                .id
                .filter(|_| slot == self.slot || !spares_slot(slot))
            {
                self.remove_container(&id).await?;
            }
        }
        Ok(())
    }

    /// The (id, tag) of each image that this node built.
    pub async fn built_images(&self) -> Result<Vec<(String, String)>, Failure> {
        let options = ListImagesOptions {
            filters: Some(self.own()),
            ..Default::default()
        };
        let images = self
            .api
            .list_images(Some(options))
            .await
            .or_host_fault("list images")?;
        Ok(images
            .into_iter()
            .map(|image| {
                (
                    image.id,
                    image.repo_tags.into_iter().next().unwrap_or_default(),
                )
            })
            .collect())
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

    fn own(&self) -> HashMap<String, Vec<String>> {
        [(
            "label".into(),
            vec![format!("{OWNER_LABEL}={}", self.owner)],
        )]
        .into()
    }
}

/// An archive of (path, content, is executable). A path that ends in `/` is a folder.
/// All are dated now, so that build tools see them as changed.
pub(crate) fn tar_of<'a>(
    files: impl IntoIterator<Item = (String, &'a [u8], bool)>,
) -> Result<Vec<u8>, Failure> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content, is_executable) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_entry_type(if path.ends_with('/') {
            tar::EntryType::Directory
        } else {
            tar::EntryType::Regular
        });
        header.set_uid(0);
        header.set_gid(0);
        header.set_mode(if is_executable { 0o755 } else { 0o644 });
        header.set_mtime(
            std::time::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs(),
        );
        archive
            .append_data(&mut header, path, content)
            .or_host_fault("write an archive")?;
    }
    archive.into_inner().or_host_fault("write an archive")
}
