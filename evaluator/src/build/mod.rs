//! Makes images. The baseline's is the base image after the campaign's fetch and install; a patch's lies over that.

pub(crate) mod baselines;
mod disk;
pub(crate) mod imports;
mod overlay;
pub(crate) mod registry;
mod step;
mod volumes;

use std::path::PathBuf;

use scrutineer_config::{Campaign, CampaignId, Digest, PatchHash};
use scrutineer_report::{Blame, Failure, Image, Reason};
use step::{Step, Trust};

use crate::Settings;
use crate::assets::Ground;
use crate::gates::Change;
use crate::sandbox::Docker;

/// Holds the hash of the terms that an image was built under.
const TERMS_LABEL: &str = "scrutineer.terms";

pub(crate) struct Builder<'a> {
    pub docker: Docker,
    pub settings: &'a Settings,
    pub campaign: &'a Campaign,
}

/// An image to be made.
struct Target {
    repository: String,
    version: String,
    terms: Digest,
}

impl Target {
    fn tag(&self) -> String {
        format!("{}:{}", self.repository, self.version)
    }
}

pub(crate) fn baseline_hash() -> PatchHash {
    PatchHash::of(b"")
}

pub(crate) fn log_name(campaign: CampaignId, step: &str, hash: PatchHash) -> String {
    format!("{campaign}-{step}{}", hash.0.hex())
}

impl Builder<'_> {
    /// Where the images of the campaign's patches lie.
    pub fn patch_repository(&self) -> String {
        format!("scrutineer/{}/{}", self.docker.owner, self.campaign.id)
    }

    /// A baseline can take hours to compile, so campaigns that build the same one share it. A calibration keeps it.
    pub fn baseline_repository(&self) -> String {
        format!(
            "scrutineer/{}/baseline-{:.32}",
            self.docker.owner,
            self.campaign.engine.build_hash().hex()
        )
    }

    /// `stage` is empty for a finished image. Every name ends in the hash, by which images are kept or collected.
    fn target(&self, stage: &str, hash: PatchHash) -> Target {
        let (repository, terms) = if hash == baseline_hash() {
            (
                self.baseline_repository(),
                self.campaign.engine.build_hash(),
            )
        } else {
            (self.patch_repository(), self.campaign.manifest_hash())
        };
        Target {
            repository,
            version: format!("{stage}{}", hash.0.hex()),
            terms,
        }
    }

    fn log(&self, stage: &str, hash: PatchHash) -> PathBuf {
        self.settings
            .log(&log_name(self.campaign.id, &format!("build-{stage}"), hash))
    }

    /// The image, if it has been built under these very terms.
    pub async fn find(&self, hash: PatchHash) -> Result<Option<Image>, Failure> {
        self.find_stage("", hash).await
    }

    async fn find_stage(&self, stage: &str, hash: PatchHash) -> Result<Option<Image>, Failure> {
        let target = self.target(stage, hash);
        let image = self.docker.image(&target.tag()).await?.unwrap_or_default();
        let terms = image
            .config
            .and_then(|config| config.labels?.remove(TERMS_LABEL));
        let id = image.id.filter(|_| terms == Some(target.terms.to_string()));
        let build_log = self.log(stage, hash).display().to_string();
        Ok(id.map(|id| Image {
            id,
            tag: target.tag(),
            build_log,
        }))
    }

    async fn found(&self, stage: &str, hash: PatchHash) -> Result<Image, Failure> {
        self.find_stage(stage, hash)
            .await?
            .ok_or_else(|| Failure::host("the image that was just built is gone"))
    }

    /// Inherited patches are miners' code, and are built as a miner's patch is.
    pub async fn baseline(&self, ground: &Ground) -> Result<Image, Failure> {
        if let Some(image) = self.find(baseline_hash()).await? {
            return Ok(image);
        }
        let origin = self.origin(&ground.base_image).await?;
        if ground.inherited.is_empty() {
            return Ok(origin);
        }
        self.patched(&origin, &ground.inherited, baseline_hash())
            .await
            .map_err(baseline_failed)
    }

    fn origin_stage(&self) -> &'static str {
        if self.campaign.engine.inherits.is_some() {
            "origin-"
        } else {
            ""
        }
    }

    pub async fn find_origin(&self) -> Result<Option<Image>, Failure> {
        self.find_stage(self.origin_stage(), baseline_hash()).await
    }

    /// The engine with no miner's code in it.
    pub async fn origin(&self, base_image: &str) -> Result<Image, Failure> {
        if let Some(image) = self.find_origin().await? {
            return Ok(image);
        }
        let engine = &self.campaign.engine;
        let hash = baseline_hash();
        let mut image = volumes::without_volumes(self, base_image).await?;
        for (stage, command, trust) in [
            ("fetched-", &engine.fetch, Trust::Online),
            ("installed-", &engine.install, Trust::Baseline),
        ] {
            if !command.is_empty() {
                tracing::info!("running {command:?} for the baseline");
                let step = Step {
                    builder: self,
                    image: &image,
                    changes: &[],
                    command,
                    trust,
                };
                let target = self.target(stage, hash);
                step.run(&self.log(stage, hash), Some(&target))
                    .await
                    .map_err(baseline_failed)?;
                image = target.tag();
            }
        }
        self.lay_over(&image, &[], self.origin_stage(), hash)
            .await
            .map_err(baseline_failed)?;
        self.found(self.origin_stage(), hash).await
    }

    /// Only a patch that touches something other than Python's modules runs the install command.
    pub async fn patched(
        &self,
        baseline: &Image,
        changes: &[Change],
        hash: PatchHash,
    ) -> Result<Image, Failure> {
        let is_native = changes.iter().any(|change| !change.is_module);
        let command = if is_native {
            &self.campaign.engine.install[..]
        } else {
            &[]
        };
        let step = Step {
            builder: self,
            image: &baseline.id,
            changes,
            command,
            trust: Trust::Patch,
        };
        let outcome = match command {
            [] => self.lay_over(&baseline.id, changes, "", hash).await,
            _ => {
                step.run(&self.log("", hash), Some(&self.target("", hash)))
                    .await
            }
        };
        if let Err(failure) = outcome {
            // The patch is at fault only if the baseline still passes the same step here.
            // Its own files are written again, so that an incremental build has the same work to do.
            let unchanged = |change: &Change| {
                Some(Change {
                    content: Some(change.before.clone()?),
                    ..change.clone()
                })
            };
            let control = Step {
                changes: &Vec::from_iter(changes.iter().filter_map(unchanged)),
                ..step
            };
            return control
                .run(&self.log("control-", hash), None)
                .await
                .map_err(baseline_failed)
                .and(Err(failure));
        }
        self.found("", hash).await
    }

    async fn lay_over(
        &self,
        image: &str,
        changes: &[Change],
        stage: &str,
        hash: PatchHash,
    ) -> Result<(), Failure> {
        let target = self.target(stage, hash);
        let log = self.log(stage, hash);
        let mut how = "laid";
        if let Err(refusal) = overlay::load(self, image, changes, &target).await {
            tracing::debug!(
                "Docker takes no bare layer, so a container copies the files: {refusal}"
            );
            let copy = Step {
                builder: self,
                image,
                changes,
                command: &[],
                trust: Trust::Patch,
            };
            copy.run(&log, Some(&target)).await?;
            how = "copied";
        }
        let note = format!(
            "{} file(s) were {how} over {image}; there was nothing to compile.\n",
            changes.len()
        );
        crate::sandbox::save_log(&log, note.as_bytes()).await
    }
}

fn baseline_failed(failure: Failure) -> Failure {
    match failure.reason.blame() {
        Blame::Host => failure,
        Blame::Miner | Blame::Unclear => Failure::new(Reason::BaselineFailed, failure),
    }
}
