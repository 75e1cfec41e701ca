//! Where an evaluator keeps its files, and how it reaches Docker and models.

use std::path::{Path, PathBuf};

use scrutineer_config::{
    Campaign, CampaignId, Digest, DockerSettings, ModelSettings, NodeFile, PatchHash, private,
};
use scrutineer_report::{Failure, log_names};
use serde_json::json;

use crate::OrHostFault;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Logs go under it, and its path marks this node's containers and images.
    pub data_dir: PathBuf,
    pub cache_dir: PathBuf,
    pub docker: DockerSettings,
    pub models: ModelSettings,
    /// Engines then get GPUs of any model, in any state.
    pub any_gpu: bool,
}

impl Settings {
    /// Both folders must be absolute.
    pub fn new(data_dir: PathBuf, cache_dir: PathBuf) -> Self {
        Self {
            data_dir,
            cache_dir,
            docker: DockerSettings::default(),
            models: ModelSettings::default(),
            any_gpu: false,
        }
    }

    /// Where the logs of a patch's build and of its import check are, if it got so far.
    pub fn build_logs(&self, campaign: CampaignId, hash: PatchHash) -> [PathBuf; 2] {
        [
            self.build_log(campaign, "", hash),
            self.import_log(campaign, hash),
        ]
    }

    /// Where the logs of a job's priming start, its own start and its scorer's start are, if it had
    /// them.
    pub fn start_logs(&self, job_name: &str) -> [PathBuf; 3] {
        log_names::starts_of(job_name).map(|name| self.log(&name))
    }

    /// Those logs, that of any start of the baseline that the job needed, and the record of the
    /// GPUs' use beside each.
    pub fn start_files(&self, job_name: &str) -> Vec<PathBuf> {
        let mut logs = Vec::from(self.start_logs(job_name));
        logs.push(self.log(&log_names::baseline_job_for(job_name)));
        logs.iter()
            .map(|log| gpu_record(log))
            .chain(logs.clone())
            .collect()
    }

    /// Tells this node's containers and images from those of other nodes on the host.
    pub(crate) fn docker_owner(&self) -> String {
        let data_dir =
            std::fs::canonicalize(&self.data_dir).unwrap_or_else(|_| self.data_dir.clone());
        let hash = Digest::of(data_dir.as_os_str().as_encoded_bytes());
        format!("{:.12}", hash.hex())
    }

    /// Makes the cache and log folders, for this user alone.
    ///
    /// Docker itself resolves a mount's source, so engines can read theirs though it lies in a
    /// private folder.
    pub(crate) fn make_folders(&self) -> Result<(), Failure> {
        for folder in [self.cache_dir.clone(), self.data_dir.join("logs")] {
            private::create_folder(&folder).or_host_fault(&format!("make {}", folder.display()))?;
        }
        private::sweep(&self.cache_dir);
        Ok(())
    }

    pub(crate) fn log(&self, name: &str) -> PathBuf {
        self.data_dir.join(format!("logs/{name}.log"))
    }

    /// `stage_prefix` is empty for the step that finishes an image.
    pub(crate) fn build_log(
        &self,
        campaign: CampaignId,
        stage_prefix: &str,
        hash: PatchHash,
    ) -> PathBuf {
        self.log(&log_names::build(campaign, stage_prefix, hash))
    }

    pub(crate) fn import_log(&self, campaign: CampaignId, hash: PatchHash) -> PathBuf {
        self.log(&log_names::imports(campaign, hash))
    }

    /// The repository in which a campaign's inherited patches are applied.
    pub(crate) fn inherited(&self, campaign: &Campaign) -> PathBuf {
        self.data_dir
            .join(format!("inherited-{}", campaign.manifest_hash().hex()))
    }

    /// The file that holds the name of the Docker repository of the campaign's baseline.
    pub(crate) fn baseline_record(&self, campaign: &Campaign) -> PathBuf {
        self.data_dir.join(format!("baselines/{}", campaign.id))
    }

    /// The folder that holds what the campaign's baseline needed in its last starts.
    pub(crate) fn baseline_figures(&self, campaign: &Campaign) -> PathBuf {
        self.cache_dir.join(format!("figures-{}", campaign.id))
    }

    pub(crate) fn compiler_cache(&self, campaign: &Campaign) -> PathBuf {
        self.cache_dir
            .join(format!("compiler-{}", campaign.engine.build_hash().hex()))
    }

    /// What one priming left in an image's cache paths. It is kept apart for each set of terms that
    /// could change it.
    pub(crate) fn engine_cache(
        &self,
        image_id: &str,
        priming: u32,
        campaign: &Campaign,
    ) -> PathBuf {
        // The JSON of these tuples is hashed, so any change to them orphans every cache.
        let engine = &campaign.engine;
        let command = (
            &engine.entrypoint,
            &engine.args,
            &engine.env,
            &engine.user,
            &engine.cache_paths,
        );
        let workload = &campaign.workload;
        let shape = (workload.concurrency, &workload.tiers, workload.sampling);
        let terms = json!((
            command,
            shape,
            &campaign.model,
            &campaign.draft_model,
            &campaign.hardware
        ));

        let prefix = image_file_prefix(image_id);
        let terms_hash = Digest::of(terms.to_string()).hex();
        // The first has no number, so that the one cache of an earlier release is still found.
        let name = match priming {
            0 => format!("{prefix}-{terms_hash:.16}.tar"),
            _ => format!("{prefix}-{terms_hash:.16}-{priming}.tar"),
        };
        self.cache_dir.join(name)
    }

    /// How often the image has left a GPU in need of a reset.
    pub(crate) fn reset_count(&self, image_id: &str) -> PathBuf {
        self.cache_dir
            .join(format!("{}.resets", image_file_prefix(image_id)))
    }

    /// Removes all that is kept for an image. Most have nothing.
    pub(crate) fn forget_image(&self, image_id: &str) {
        self.forget_images(image_id, &[]);
    }

    /// The same for every image whose id begins with `id_prefix`, but for those in `kept_ids`.
    pub(crate) fn forget_images(&self, id_prefix: &str, kept_ids: &[String]) {
        let Ok(files) = std::fs::read_dir(&self.cache_dir) else {
            return;
        };
        for file in files.flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            let is_kept = kept_ids
                .iter()
                .any(|id| name.starts_with(&image_file_prefix(id)));
            if name.starts_with(&image_file_prefix(id_prefix)) && !is_kept {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }
}

/// How the names of an image's files in the cache begin.
fn image_file_prefix(image_id: &str) -> String {
    format!("engine-{}", image_id.trim_start_matches("sha256:"))
}

/// Where the GPUs' use during a start is recorded, beside its log.
pub(crate) fn gpu_record(log: &Path) -> PathBuf {
    log.with_extension("gpus.json")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_priming_has_an_archive_of_its_own_and_all_go_with_their_image() {
        let sample = include_str!("../../config/tests/format-2.toml");
        let campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::new(folder.path().into(), folder.path().into());
        for image in ["sha256:aa", "plain-bb"] {
            for priming in [0, 1, 15] {
                std::fs::write(settings.engine_cache(image, priming, &campaign), "").unwrap();
            }
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 6);

        settings.forget_image("sha256:aa");
        assert_eq!(folder.path().read_dir().unwrap().count(), 3);
        settings.forget_image("plain-bb");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
