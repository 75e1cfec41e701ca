//! Makes images. The baseline's is the base image after the campaign's fetch and install; a patch's
//! lies over that.

pub(crate) mod baselines;
mod disk;
pub(crate) mod imports;
mod overlay;
pub(crate) mod registry;
pub(crate) mod release;
mod step;
mod volumes;

use std::path::PathBuf;

use scrutineer_config::{Campaign, Digest, PatchHash};
use scrutineer_report::{Blame, Failure, Image, Reason};
use step::{Step, Trust};

use crate::Settings;
use crate::gates::Change;
use crate::sandbox::{Docker, save_log};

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
    /// The hash of what the image depends on. One with the same tag and other terms is built again.
    terms: Digest,
}

impl Target {
    fn tag(&self) -> String {
        format!("{}:{}", self.repository, self.version)
    }
}

/// Which of a build's images or logs is meant.
#[derive(Clone, Copy)]
enum Stage {
    /// The base image's files alone, exported and imported again.
    Flat,
    /// The base image without its volumes.
    Plain,
    /// After the campaign's fetch command.
    Fetched,
    /// After its install command.
    Installed,
    /// The engine before the inherited patches, in a campaign that has any.
    Origin,
    /// The image that engines start from.
    Finished,
    /// A failed step, run again without the patch under suspicion. It leaves only a log.
    Control,
}

impl Stage {
    /// What comes before the hash in the names of its image and its log.
    fn prefix(self) -> &'static str {
        match self {
            Self::Flat => "flat-",
            Self::Plain => "plain-",
            Self::Fetched => "fetched-",
            Self::Installed => "installed-",
            Self::Origin => "origin-",
            Self::Finished => "",
            Self::Control => "control-",
        }
    }
}

/// The baseline goes by the hash of an empty patch.
pub(crate) fn baseline_hash() -> PatchHash {
    PatchHash::of(b"")
}

impl Builder<'_> {
    /// Where the images of the campaign's patches lie.
    pub fn patch_repository(&self) -> String {
        format!("scrutineer/{}/{}", self.docker.owner, self.campaign.id)
    }

    /// A baseline can take hours to compile, so campaigns that build the same one share it. A
    /// calibration keeps it.
    pub fn baseline_repository(&self) -> String {
        format!(
            "scrutineer/{}/baseline-{:.32}",
            self.docker.owner,
            self.campaign.engine.build_hash().hex()
        )
    }

    /// Every name ends in the hash, by which images are kept or collected.
    fn target(&self, stage: Stage, hash: PatchHash) -> Target {
        let version = format!("{}{}", stage.prefix(), hash.0.hex());
        if hash == baseline_hash() {
            Target {
                repository: self.baseline_repository(),
                version,
                terms: self.campaign.engine.build_hash(),
            }
        } else {
            Target {
                repository: self.patch_repository(),
                version,
                terms: self.campaign.manifest_hash(),
            }
        }
    }

    fn log(&self, stage: Stage, hash: PatchHash) -> PathBuf {
        self.settings
            .build_log(self.campaign.id, stage.prefix(), hash)
    }

    /// The image, if it has been built under these very terms.
    pub async fn find(&self, hash: PatchHash) -> Result<Option<Image>, Failure> {
        self.find_stage(Stage::Finished, hash).await
    }

    async fn find_stage(&self, stage: Stage, hash: PatchHash) -> Result<Option<Image>, Failure> {
        let target = self.target(stage, hash);
        let image = self.docker.image(&target.tag()).await?.unwrap_or_default();
        let terms = image
            .config
            .and_then(|config| config.labels?.remove(TERMS_LABEL));
        if terms != Some(target.terms.to_string()) {
            return Ok(None);
        }

        Ok(image.id.map(|id| Image {
            id,
            tag: target.tag(),
            build_log: self.log(stage, hash).display().to_string(),
        }))
    }

    async fn just_built(&self, stage: Stage, hash: PatchHash) -> Result<Image, Failure> {
        self.find_stage(stage, hash)
            .await?
            .ok_or_else(|| Failure::host("the image that was just built is gone"))
    }

    /// The origin with the `inherited` changes, which are miners' code and are built as a miner's
    /// patch is.
    pub async fn baseline(&self, base_image: &str, inherited: &[Change]) -> Result<Image, Failure> {
        if let Some(image) = self.find(baseline_hash()).await? {
            return Ok(image);
        }

        let origin = self.origin(base_image).await?;
        if inherited.is_empty() {
            return Ok(origin);
        }
        self.patched(&origin, inherited, baseline_hash())
            .await
            .map_err(baseline_failed)
    }

    /// In a campaign that inherits nothing, the origin is the finished baseline.
    fn origin_stage(&self) -> Stage {
        if self.campaign.engine.inherits.is_some() {
            Stage::Origin
        } else {
            Stage::Finished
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
        let plain = volumes::without_volumes(self, base_image).await?;
        let fetched = self
            .run_for_origin(plain, &engine.fetch, Trust::Online, Stage::Fetched)
            .await?;
        let installed = self
            .run_for_origin(fetched, &engine.install, Trust::Baseline, Stage::Installed)
            .await?;

        // A layer with no changes gives the image its final name and its labels.
        let stage = self.origin_stage();
        self.lay_over(&installed, &[], stage, baseline_hash())
            .await
            .map_err(baseline_failed)?;
        self.just_built(stage, baseline_hash()).await
    }

    /// Runs one of the campaign's own commands in `image`, and returns the name of the result.
    /// An empty command leaves the image as it is.
    async fn run_for_origin(
        &self,
        image: String,
        command: &[String],
        trust: Trust,
        stage: Stage,
    ) -> Result<String, Failure> {
        if command.is_empty() {
            return Ok(image);
        }

        tracing::info!("running {command:?} for the baseline");
        let step = Step {
            builder: self,
            image: &image,
            changes: &[],
            command,
            trust,
        };
        let target = self.target(stage, baseline_hash());
        let log = self.log(stage, baseline_hash());
        step.run(&log, Some(&target))
            .await
            .map_err(baseline_failed)?;
        Ok(target.tag())
    }

    /// Only a patch that touches something other than Python's modules runs the install command.
    fn step_for<'s>(&'s self, baseline: &'s Image, changes: &'s [Change]) -> Step<'s> {
        let is_native = changes.iter().any(|change| !change.is_module);
        let command = if is_native {
            &self.campaign.engine.install[..]
        } else {
            &[]
        };
        Step {
            builder: self,
            image: &baseline.id,
            changes,
            command,
            trust: Trust::Patch,
        }
    }

    /// Runs the command of [`Self::patched`], if it has one, and throws the result away.
    pub async fn run_again(
        &self,
        baseline: &Image,
        changes: &[Change],
        hash: PatchHash,
    ) -> Result<(), Failure> {
        let step = self.step_for(baseline, changes);
        if step.command.is_empty() {
            return Ok(());
        }
        step.run(&self.log(Stage::Control, hash), None).await
    }

    pub async fn patched(
        &self,
        baseline: &Image,
        changes: &[Change],
        hash: PatchHash,
    ) -> Result<Image, Failure> {
        let step = self.step_for(baseline, changes);
        let outcome = if step.command.is_empty() {
            self.lay_over(&baseline.id, changes, Stage::Finished, hash)
                .await
        } else {
            let log = self.log(Stage::Finished, hash);
            let target = self.target(Stage::Finished, hash);
            step.run(&log, Some(&target)).await
        };
        let Err(failure) = outcome else {
            return self.just_built(Stage::Finished, hash).await;
        };

        // The patch is at fault only if the baseline still passes the same step here. Its own files
        // are written again, so that an incremental build has the same work to do.
        let baseline_files = Vec::from_iter(changes.iter().filter_map(undone));
        let control = Step {
            changes: &baseline_files,
            ..step
        };
        let log = self.log(Stage::Control, hash);
        control.run(&log, None).await.map_err(baseline_failed)?;
        Err(failure)
    }

    /// Makes an image of `changes` over `image`, with no command run in it.
    async fn lay_over(
        &self,
        image: &str,
        changes: &[Change],
        stage: Stage,
        hash: PatchHash,
    ) -> Result<(), Failure> {
        let target = self.target(stage, hash);
        let log = self.log(stage, hash);

        let loaded = overlay::load(self, image, changes, &target).await;
        let how = match loaded {
            Ok(()) => "laid",
            Err(refusal) => {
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
                "copied"
            }
        };

        let count = changes.len();
        let note =
            format!("{count} file(s) were {how} over {image}; there was nothing to compile.\n");
        save_log(&log, note.as_bytes()).await
    }
}

/// The change that writes the baseline's own content to the same path. `None` if it had none.
fn undone(change: &Change) -> Option<Change> {
    Some(Change {
        content: Some(change.before.clone()?),
        ..change.clone()
    })
}

/// No failure of the baseline's build may be blamed on a miner.
fn baseline_failed(failure: Failure) -> Failure {
    match failure.reason.blame() {
        Blame::Host => failure,
        Blame::Miner | Blame::Unclear => Failure::new(Reason::BaselineFailed, failure),
    }
}
