//! Rounds on other hosts: the node file's `[nomad]`, and the file of a worker, which has no wallet
//! and no chain.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::validate::{http_url, known_format, require, within};
use crate::{DockerSettings, FileError, ModelSettings, S3Settings, document};

/// Runs each round as a Nomad batch job on another host, called a worker. This node still checks
/// and builds patches, but needs no GPU. Do not make its host a worker too, since its builds would
/// disturb the timings. This table cannot go with `[follow]`.
///
/// `campaign prepare` and `campaign calibrate` do not use Nomad, so run them on a host with the
/// GPUs.
///
/// Each job asks Nomad for the campaign's GPUs, for `cores`, and for the campaign's
/// `engine.memory_mib` and 2 GiB more. Nomad 1.11 is tested, but not its NVIDIA device plugin, its
/// ACLs or a store on NFS.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NomadSettings {
    /// The `https://` or `http://` address of Nomad's API, which must not ask for a client
    /// certificate. An ACL token goes in `NOMAD_TOKEN` in the environment, and must be allowed to
    /// submit, read and list jobs.
    pub address: String,
    /// The most jobs that run at once. Set it to the number of rounds for which the workers have
    /// GPUs.
    #[schemars(range(min = 1, max = 256))]
    pub slots: u16,
    /// How many cores are reserved for each job. The first keeps the clock, and the engine and
    /// builds get the rest. A worker builds each patch again, so give it enough to do that within
    /// the campaign's `time_limits.build_s`.
    #[schemars(range(min = 1, max = 4096))]
    pub cores: u16,
    /// The Nomad namespace in which the jobs run.
    #[serde(default = "nomads_default")]
    pub namespace: String,
    /// The Nomad node pool that holds the workers.
    #[serde(default = "nomads_default")]
    pub node_pool: String,
    /// The path of `scrutineer` on the workers. It must be the same release as this node.
    #[serde(default = "installed_program")]
    pub program: String,
    /// The path of the worker's file on the workers.
    #[serde(default = "installed_worker_file")]
    pub worker_file: String,
    /// For how many seconds a job may wait for a worker, or Nomad may fail to answer. After that,
    /// the campaign rests for a while and tries again, and no miner is blamed.
    #[serde(default = "quarter_of_an_hour")]
    #[schemars(range(min = 1, max = 86_400))]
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

/// The place through which the node and its workers pass jobs and their results. Give either
/// `folder` or `s3`.
///
/// Guard it as you do the node's own host. It holds miners' patches, and whoever can write to it
/// can forge a measurement.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct JobStore {
    /// A folder that the node and every worker have mounted.
    #[serde(default)]
    pub folder: Option<PathBuf>,
    /// An S3 bucket, in place of a folder. Put its access keys in the environment of the node and
    /// of each Nomad client.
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

/// The settings of a host that runs rounds for a node under Nomad. It has no wallet and no chain.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkerFile {
    /// The version of the file's format.
    #[schemars(range(min = 1, max = 1))]
    pub format: u32,
    /// The folder for the worker's caches and its last job's logs. All that it holds can be made
    /// again.
    pub data_dir: PathBuf,
    /// The same place as the node's `[nomad.store]`, with the same keys.
    pub store: JobStore,
    /// It has the keys of the node file's `[docker]`, except for `slots`, since Nomad shares the
    /// host out.
    #[serde(default)]
    pub docker: DockerSettings,
    /// It has the keys of the node file's `[models]`.
    #[serde(default)]
    pub models: ModelSettings,
}

impl WorkerFile {
    /// Every path in the result is absolute.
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
