//! Rounds on other hosts: the node file's `[nomad]`, and the file of a worker, which has no wallet and no chain.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::validate::{self, require, url_with_scheme, within};
use crate::{DockerSettings, FileError, ModelSettings, S3Settings, document};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NomadSettings {
    pub address: String,
    /// The most jobs at once: the number of slots in the fleet.
    pub slots: u16,
    /// Reserved for each job.
    pub cores: u16,
    #[serde(default = "nomads_default")]
    pub namespace: String,
    #[serde(default = "nomads_default")]
    pub node_pool: String,
    /// Both are paths on the workers.
    #[serde(default = "installed_program")]
    pub program: String,
    #[serde(default = "installed_worker_file")]
    pub worker_file: String,
    /// For a job to be placed, and for a Nomad that does not answer.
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
        url_with_scheme("nomad.address", &self.address, ["https", "http"])?;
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
        let mut endpoint = self.s3.iter().flat_map(|s3| &s3.endpoint);
        endpoint.try_for_each(|url| {
            url_with_scheme(&format!("{key}.s3.endpoint"), url, ["https", "http"])
        })
    }
}

/// After loading, every path in it is absolute.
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
        let (mut file, folder) = (
            document::settings(&document::read(path)?, path, Self::checked)?,
            document::folder_of(path),
        );
        let paths = [&mut file.data_dir]
            .into_iter()
            .chain(&mut file.store.folder);
        paths.for_each(|path| document::anchor(path, &folder));
        file.models.anchor(&folder);
        Ok(file)
    }

    fn checked(self) -> Result<Self, String> {
        validate::format(self.format, 1)?;
        require(
            self.docker.slots.is_none(),
            "docker.slots",
            "has no use here, since Nomad shares the host out",
        )?;
        self.store
            .check("store")
            .and(self.docker.check())
            .and(self.models.check())
            .map(|()| self)
    }
}
