//! The evaluator of one host. It runs one container at a time, so its calls must not overlap.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use scrutineer_config::{Campaign, Digest, DockerSettings, ModelSettings, NodeFile, PatchHash};
use scrutineer_report::{Blame, Failure, Image, Job, Reason, Report};
use tokio::sync::{Mutex, OnceCell};

use crate::assets::Assets;
use crate::build::{Build, MANIFEST_LABEL};
use crate::sandbox::{Docker, check_gpus};
use crate::start::Start;
use crate::{OrHostFault, gates};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Logs go under it, and its path marks this node's containers and images.
    pub data_dir: PathBuf,
    pub cache_dir: PathBuf,
    pub docker: DockerSettings,
    pub models: ModelSettings,
}

impl Settings {
    /// Both folders must be absolute.
    pub fn new(data_dir: PathBuf, cache_dir: PathBuf) -> Self {
        Self { data_dir, cache_dir, docker: DockerSettings::default(), models: ModelSettings::default() }
    }

    pub(crate) fn log(&self, name: &str) -> PathBuf {
        self.data_dir.join(format!("logs/{name}.log"))
    }

    pub(crate) fn engine_cache(&self, image_id: &str) -> PathBuf {
        self.cache_dir.join(format!("engine-{}.tar", image_id.trim_start_matches("sha256:")))
    }
}

impl From<&NodeFile> for Settings {
    fn from(file: &NodeFile) -> Self {
        Self {
            docker: file.docker.clone(),
            models: file.models.clone(),
            ..Self::new(file.data_dir.clone(), file.cache_dir())
        }
    }
}

pub struct Evaluator {
    settings: Settings,
    docker: OnceCell<Docker>,
    /// By manifest hash.
    assets: Mutex<HashMap<Digest, Arc<Assets>>>,
}

impl Evaluator {
    /// Docker is reached on first use, so a node can run, and set weights, while it is down.
    pub fn new(settings: Settings) -> Self {
        Self { settings, docker: OnceCell::new(), assets: Mutex::default() }
    }

    pub async fn docker_version(&self) -> Result<String, Failure> {
        Ok(self.docker().await?.api.version().await.or_host_fault("reach Docker")?.version.unwrap_or_default())
    }

    /// Fetches what the campaign needs, checks the GPUs and builds the baseline. It is quick once done.
    pub async fn prepare(&self, campaign: &Campaign) -> Result<(), Failure> {
        self.remove_containers().await?;
        let assets = self.assets(campaign).await?;
        check_gpus(self.docker().await?, &assets.base_image, &campaign.hardware, &self.settings.docker).await?;
        self.build(campaign, None).await.map(drop)
    }

    /// Applies the patch and judges the result. Returns the paths that it touches.
    pub async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Vec<String>, Failure> {
        let changes = gates::apply(&self.assets(campaign).await?.source, &campaign.patch, patch).await?;
        Ok(changes.into_iter().map(|change| change.path).collect())
    }

    /// The image of a patch, or of the baseline for `None`. One that exists already is not built again.
    pub async fn build(&self, campaign: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure> {
        let docker = self.docker().await?;
        let hash = PatchHash::of(patch.unwrap_or_default()).0.hex();
        let repository = format!("scrutineer/{}/{}", docker.owner, campaign.id);
        let tag = format!("{repository}:{hash}");
        let log = self.settings.log(&format!("{}-build-{hash}", campaign.id));
        let find = async || {
            let image = docker.image(&tag).await?.unwrap_or_default();
            let manifest = image.config.and_then(|config| config.labels?.remove(MANIFEST_LABEL));
            let id = image.id.filter(|_| manifest == Some(campaign.manifest_hash().to_string()));
            Ok::<_, Failure>(id.map(|id| Image { id, tag: tag.clone(), build_log: log.display().to_string() }))
        };
        if let Some(image) = find().await? {
            return Ok(image);
        }

        let assets = self.assets(campaign).await?;
        let baseline = Build { docker, campaign, base_image: &assets.base_image, changes: &[], log: &log };
        let baseline_failed = |failure: Failure| match failure.reason.blame() {
            Blame::Host => failure,
            Blame::Miner | Blame::Unclear => Failure::new(Reason::BaselineFailed, failure),
        };
        match patch {
            None => baseline.run((&repository, &hash)).await.map_err(baseline_failed)?,
            Some(patch) => {
                let changes = gates::apply(&assets.source, &campaign.patch, patch).await?;
                if let Err(failure) = (Build { changes: &changes, ..baseline }).run((&repository, &hash)).await {
                    // The patch is at fault only if the baseline still builds here.
                    let log = self.settings.log(&format!("{}-build-control", campaign.id));
                    return Build { log: &log, ..baseline }
                        .run((&repository, "control"))
                        .await
                        .map_err(baseline_failed)
                        .and(Err(failure));
                }
            }
        }
        find().await?.ok_or_else(|| Failure::host("the image that was just built is gone"))
    }

    pub async fn run(&self, campaign: &Campaign, job: &Job) -> Report {
        // Nothing left by an earlier fault may run beside a timed engine.
        self.remove_containers().await?;
        let (docker, assets) = (self.docker().await?, self.assets(campaign).await?);
        Start { docker, settings: &self.settings, campaign, assets: &assets, job }.run().await
    }

    /// Removes this node's containers, whichever process made them.
    pub async fn remove_containers(&self) -> Result<(), Failure> {
        self.docker().await?.remove_containers().await
    }

    /// Removes the images that this node built, and their caches, but for the patches in `keep`.
    /// The baseline's hash is that of no bytes.
    pub async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure> {
        let docker = self.docker().await?;
        for (id, tag) in docker.built_images().await? {
            if !keep.iter().any(|hash| tag.ends_with(&hash.0.hex())) {
                docker.remove_image(&id).await?;
                // Most images have no cache.
                let _ = std::fs::remove_file(self.settings.engine_cache(&id));
            }
        }
        Ok(())
    }

    async fn docker(&self) -> Result<&Docker, Failure> {
        let connect = || {
            let data_dir =
                std::fs::canonicalize(&self.settings.data_dir).unwrap_or_else(|_| self.settings.data_dir.clone());
            let owner = format!("{:.12}", Digest::of(data_dir.as_os_str().as_encoded_bytes()).hex());
            Docker::connect(self.settings.docker.host.as_deref(), owner)
        };
        self.docker.get_or_try_init(connect).await
    }

    async fn assets(&self, campaign: &Campaign) -> Result<Arc<Assets>, Failure> {
        let (mut known, hash) = (self.assets.lock().await, campaign.manifest_hash());
        if let Some(assets) = known.get(&hash) {
            return Ok(assets.clone());
        }
        for folder in [self.settings.cache_dir.clone(), self.settings.data_dir.join("logs")] {
            std::fs::create_dir_all(&folder).or_host_fault(&format!("make {}", folder.display()))?;
        }
        let assets = Arc::new(Assets::gather(self.docker().await?, &self.settings, campaign).await?);
        known.insert(hash, assets.clone());
        Ok(assets)
    }
}
