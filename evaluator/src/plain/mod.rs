//! Runs the engine that is installed on this machine as a plain process, on a patched copy.
//!
//! Nothing confines it, so it is only for code that the user trusts. A node holds an
//! [`crate::Evaluator`], which cannot do this.

mod installed;
mod launcher;
mod own_patch;
mod path_map;
mod process;

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use installed::Installed;
use launcher::PlainLauncher;
use process::Process;
use scrutineer_config::{Campaign, PatchHash};
use scrutineer_report::{Failure, Job, Report};
use tokio::sync::OnceCell;

use crate::assets::{Assets, Source};
use crate::build::imports::{self, Imported, Importer};
use crate::gates::Change;
use crate::gpus::{GpuPool, Slot};
use crate::start::Start;
use crate::time_spent::Stopwatch;
use crate::tools::Tool;
use crate::{OrHostFault, Settings, Traces};

const PATCH_ID_PREFIX: &str = "plain-patch-";

pub struct PlainProcesses {
    settings: Settings,
    campaign: Campaign,
    launcher: PlainLauncher,
    /// The campaign's baseline, and what earlier winners changed to make it.
    source: Source,
    inherited: Vec<Change>,
    assets: OnceCell<Assets>,
    gpu_pool: GpuPool,
    /// Keeps a second check out of the folder of copies.
    _folder_lock: File,
}

impl PlainProcesses {
    /// Copies the engine that `python` has, and fails unless it is the campaign's.
    ///
    /// The baseline's source is in the cache afterwards, so the gates need no image.
    pub async fn new(
        settings: Settings,
        campaign: Campaign,
        python: &str,
    ) -> Result<Self, Failure> {
        settings.make_folders()?;

        // Compiled kernels are keyed by their sources' paths, so the copies lie in the same place
        // each time.
        let folder = settings.data_dir.join("plain");
        let lock = File::create(folder.with_extension("lock")).or_host_fault("make a lock file")?;
        lock.try_lock()
            .map_err(|_| Failure::host(format!("another check is using {}", folder.display())))?;
        installed::make_empty_folder(&folder)?;

        let installed = Installed::find(python, &campaign.engine).await?;
        let launcher = PlainLauncher {
            installed,
            folder,
            own_tree: OnceLock::new(),
        };
        let copy = launcher.tree(&origin_id(&campaign));
        launcher.installed.copy_to(&copy).await?;
        let origin = launcher
            .installed
            .verified_source(&copy, &campaign.engine, &settings.cache_dir)
            .await?;

        let inheritance = launcher.folder.join("inherited");
        let (source, inherited) = origin
            .with_inheritance(&campaign, &settings, &inheritance, Traces::Cached)
            .await?;

        Ok(Self {
            settings,
            campaign,
            launcher,
            source,
            inherited,
            assets: OnceCell::new(),
            gpu_pool: GpuPool::default(),
            _folder_lock: lock,
        })
    }

    pub fn logs(&self) -> PathBuf {
        self.settings.data_dir.join("logs")
    }

    /// Makes the copy for a patch, or for the baseline. Its name takes the place of an image's id.
    pub async fn build(&self, patch: Option<&[u8]>) -> Result<String, Failure> {
        let own_changes = self.changes(patch).await?;
        let changes = [self.inherited.clone(), own_changes].concat();

        let is_compiled = !self.campaign.engine.install.is_empty();
        let native_change = changes.iter().find(|change| !change.is_module);
        if is_compiled && let Some(change) = native_change {
            return Err(Failure::host(format!(
                "{} needs `engine.install`, which would change the engine that is installed \
                 here; build and start both servers yourself, and use --baseline-url and \
                 --patched-url",
                change.path
            )));
        }

        let id = self.id_of(patch);
        let tree = self.launcher.tree(&id);
        if !tree.exists() {
            self.launcher.installed.copy_to(&tree).await?;
            installed::write_changes(&tree, &changes).or_host_fault("patch the engine's copy")?;
        }
        Ok(id)
    }

    /// As [`crate::Evaluator::check_imports`], once both are built.
    async fn check_imports(&self, patch: &[u8]) -> Result<(), Failure> {
        let changes = self.changes(Some(patch)).await?;
        let baseline = self.id_of(None);
        let patched = self.id_of(Some(patch));
        let images = imports::Images {
            baseline: &baseline,
            patched: &patched,
        };
        let log_path = self
            .settings
            .import_log(self.campaign.id, PatchHash::of(patch));
        imports::check(self, &self.campaign.engine, images, &changes, &log_path).await
    }

    pub async fn check_hardware(&self) -> Result<(), Failure> {
        self.gpu_pool
            .choose(&Slot::default(), &self.campaign, &self.settings)
            .await
            .map(drop)
    }

    /// As [`crate::Evaluator::run`].
    pub async fn run(&self, job: &Job, patch: Option<&[u8]>) -> Report {
        let assets = self.assets.get_or_try_init(|| self.gather_assets()).await?;
        let stopwatch = &Stopwatch::start();
        let changes = &self.changes(patch).await?;

        // A scorer never runs inherited patches.
        let mut job = job.clone();
        if job.prompt_set.is_none() {
            job.image_id = origin_id(&self.campaign);
        }

        let slot = &Slot::default();
        let start = Start {
            launcher: &self.launcher,
            gpu_pool: &self.gpu_pool,
            slot,
            settings: &self.settings,
            campaign: &self.campaign,
            assets,
            job: &job,
            changes,
            stopwatch,
        };
        let outcome = start.run(Box::pin(self.build(None))).await;
        stopwatch.stamp(outcome.map(|finished| finished.measured))
    }

    /// As [`crate::Evaluator::run_tool`].
    pub async fn run_tool(&self, image_id: &str, patch: Option<&[u8]>, tool: Tool) -> Report {
        let assets = self.assets.get_or_try_init(|| self.gather_assets()).await?;
        let changes = self.changes(patch).await?;
        let job = tool.job(image_id, patch.is_some());

        let slot = Slot::default();
        let stopwatch = Stopwatch::start();
        let start = Start {
            launcher: &self.launcher,
            gpu_pool: &self.gpu_pool,
            slot: &slot,
            settings: &self.settings,
            campaign: &self.campaign,
            assets,
            job: &job,
            changes: &changes,
            stopwatch: &stopwatch,
        };
        start.run_tool(tool).await
    }

    async fn gather_assets(&self) -> Result<Assets, Failure> {
        let prompts = Assets::load_prompts(&self.settings, &self.campaign).await?;
        Assets::with_weights(&self.settings, &self.campaign, prompts).await
    }

    async fn changes(&self, patch: Option<&[u8]>) -> Result<Vec<Change>, Failure> {
        let Some(patch) = patch else {
            return Ok(Vec::new());
        };
        self.source.apply(&self.campaign, patch).await
    }

    fn id_of(&self, patch: Option<&[u8]>) -> String {
        match patch {
            Some(patch) => patch_id(PatchHash::of(patch)),
            None => format!("plain-{}", self.campaign.engine.baseline_commit),
        }
    }
}

impl Importer for PlainProcesses {
    async fn import(&self, image: &str, arguments: Vec<String>) -> Result<Imported, Failure> {
        let command = self
            .launcher
            .import_command(&self.campaign, image, arguments)?;
        let process = Process::spawn(command)?;
        let limit = Duration::from_secs(self.campaign.time_limits.start_s.into());
        let exit = tokio::time::timeout(limit, process.exit())
            .await
            .ok()
            .transpose()?;
        Ok(Imported {
            status: exit.map(|exit| exit.code),
            log: process.remove().await,
        })
    }
}

impl Drop for PlainProcesses {
    /// An engine can be gigabytes. What cannot be removed now goes at the next check.
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.launcher.folder);
    }
}

fn patch_id(hash: PatchHash) -> String {
    format!("{PATCH_ID_PREFIX}{}", hash.0.hex())
}

/// Names the copy that has no miner's code in it.
fn origin_id(campaign: &Campaign) -> String {
    format!("plain-{}", campaign.engine.origin_commit())
}
