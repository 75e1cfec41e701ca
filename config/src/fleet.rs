//! Rounds on other hosts: the node file's `[nomad]`, and the file of a worker, which has no wallet
//! and no chain.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::validate::{http_url, known_format, require, within};
use crate::{DockerSettings, FileError, ModelSettings, S3Settings, document};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NomadSettings {
    pub address: String,
    /// The most jobs at once: the number of slots in the fleet.
    pub slots: u16,
    /// How many cores are reserved for each job.
    pub cores: u16,
    #[serde(default = "nomads_default")]
    pub namespace: String,
    #[serde(default = "nomads_default")]
    pub node_pool: String,
    /// The path of `scrutineer` on the workers.
    #[serde(default = "installed_program")]
    pub program: String,
    /// The path of the [`WorkerFile`] on the workers.
    #[serde(default = "installed_worker_file")]
    pub worker_file: String,
    /// How long to wait for a job to be placed, and for a Nomad that does not answer.
    #[serde(default = "quarter_of_an_hour")]
    pub wait_s: u64,
    pub store: JobStore,
}

fn nomads_default() -> String {
    "default".into()
}

fn installed_program() -> String {
    "/usr/local/bin/scrutineer".into()
}

fn installed_worker_file() -> String {
    "/etc/scrutineer/worker.toml".into()
}

fn quarter_of_an_hour() -> u64 {
    900
}

impl NomadSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        http_url("nomad.address", &self.address)?;
        within("nomad.slots", self.slots, 1..=256)?;
        within("nomad.cores", self.cores, 1..=4096)?;
        within("nomad.wait_s", self.wait_s, 1..=86_400)?;
        self.store.check("nomad.store")
    }
}

/// Where jobs and reports pass: a folder that every host has mounted, or a bucket.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct JobStore {
    #[serde(default)]
    pub folder: Option<PathBuf>,
    #[serde(default)]
    pub s3: Option<S3Settings>,
}

impl JobStore {
    fn check(&self, key: &str) -> Result<(), String> {
        require(
            self.folder.is_some() != self.s3.is_some(),
            key,
            "needs either `folder` or `s3`",
        )?;
        if let Some(s3) = &self.s3 {
            s3.check(&format!("{key}.s3"))?;
        }
        Ok(())
    }
}

/// A worker's own settings. After loading, every path in it is absolute.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkerFile {
    pub format: u32,
    /// All that it holds can be made again.
    pub data_dir: PathBuf,
    pub store: JobStore,
    #[serde(default)]
    pub docker: DockerSettings,
    #[serde(default)]
    pub models: ModelSettings,
}

impl WorkerFile {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let text = document::read(path)?;
        let mut file: Self = document::parse_settings(&text, path, Self::check)?;

        let folder = document::folder_of(path);
        document::anchor(&mut file.data_dir, &folder);
        if let Some(store_folder) = &mut file.store.folder {
            document::anchor(store_folder, &folder);
        }
        file.models.anchor(&folder);
        Ok(file)
    }

    fn check(&self) -> Result<(), String> {
        known_format(self.format, 1)?;
        require(
            self.docker.slots.is_none(),
            "docker.slots",
            "has no use here, since Nomad shares the host out",
        )?;
        self.store.check("store")?;
        self.docker.check()?;
        self.models.check()
    }
}
