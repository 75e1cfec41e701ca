//! Rounds on other hosts. Nomad places each as a batch job, and jobs and reports pass through an object store.

mod dispatch;
mod files;
mod nomad;
pub(crate) mod worker;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub(crate) use dispatch::Dispatch;
use files::{FILES, FORMAT, Folder, JOB, Job, named_by_path};
use futures::TryStreamExt;
use nomad::Nomad;
use scrutineer_config::{Campaign, Digest, Hotkey, NodeFile};
use scrutineer_evaluator::{Settings, fetch_file};
use scrutineer_report::Report;

use crate::remote::store::Store;
use crate::runner::comparison::Comparison;

/// A host that fails at once is always free, and would otherwise get every job.
const SHUNNED_FOR: Duration = Duration::from_secs(3600);

pub(crate) struct Fleet {
    nomad: Nomad,
    /// This node's part of the store.
    folder: Folder,
    /// Begins the names of this node's jobs in Nomad.
    prefix: String,
    settings: Settings,
    look_every: Duration,
    patience: Duration,
    /// By Nomad's id: when a job last failed there.
    failed_hosts: Mutex<HashMap<String, Instant>>,
}

pub(crate) struct JobFile {
    pub id: Digest,
    bytes: Vec<u8>,
}

impl Fleet {
    /// `None` for a node that runs its rounds itself.
    pub fn of(file: &NodeFile, validator: Hotkey) -> anyhow::Result<Option<Self>> {
        let Some(settings) = &file.nomad else {
            return Ok(None);
        };
        // Two nodes may share a cluster, and neither may clear the other's jobs.
        let own = Digest::of(format!(
            "{validator}:{}:{}",
            file.chain.netuid,
            file.data_dir.display()
        ));
        let own = format!("{:.12}", own.hex());
        Ok(Some(Self {
            nomad: Nomad::new(settings)?,
            folder: Folder {
                store: Store::for_jobs(&settings.store, "nomad.store")?,
                path: format!("jobs/{own}"),
            },
            prefix: format!("scrutineer-{own}-"),
            settings: file.into(),
            look_every: Duration::from_millis(file.chain.block_ms.clamp(100, 1000)),
            patience: Duration::from_secs(settings.wait_s),
            failed_hosts: Mutex::default(),
        }))
    }

    /// Asks both Nomad and the store. Returns the number of this node's jobs.
    pub async fn check(&self) -> anyhow::Result<usize> {
        self.folder.store.list(&self.folder.path).try_next().await?;
        Ok(self.nomad.jobs(&self.prefix).await?.len())
    }

    pub fn job_file(
        campaign: &Campaign,
        comparison: &Comparison,
        reports: &[Report],
    ) -> anyhow::Result<JobFile> {
        let bytes = serde_json::to_vec(&Job {
            format: FORMAT,
            nonce: uuid::Uuid::new_v4().to_string(),
            manifest: serde_json::to_value(campaign)?,
            manifest_hash: campaign.manifest_hash(),
            comparison: comparison.clone(),
            reports: reports.into(),
        })?;
        Ok(JobFile {
            id: Digest::of(&bytes),
            bytes,
        })
    }

    pub async fn submit(
        &self,
        campaign: &Campaign,
        JobFile { id, bytes }: JobFile,
    ) -> anyhow::Result<Digest> {
        let (files, folder) = (self.folder.inner(FILES), self.folder.inner(&id.hex()));
        for (location, hash) in named_by_path(campaign) {
            if !files.has(&hash.hex()).await? {
                files
                    .write(
                        &hash.hex(),
                        fetch_file(campaign, &self.settings.models, location, hash).await?,
                    )
                    .await?;
            }
        }
        folder.write(JOB, bytes).await?;
        let shunned = {
            let mut hosts = self
                .failed_hosts
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            hosts.retain(|_, failed| failed.elapsed() < SHUNNED_FOR);
            Vec::from_iter(hosts.keys().cloned())
        };
        self.nomad
            .submit(&self.name(id), &folder.path_of(JOB), campaign, &shunned)
            .await?;
        tracing::info!("Nomad has the job {}", self.name(id));
        Ok(id)
    }

    fn name(&self, job: Digest) -> String {
        format!("{}{}", self.prefix, job.hex())
    }

    /// What cannot be removed now is found again by [`Self::jobs`].
    pub async fn dismiss(&self, job: Digest, has_failed: bool) {
        if has_failed && let Ok(Some(host)) = self.nomad.host_of(&self.name(job)).await {
            self.failed_hosts
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(host, Instant::now());
        }
        if let Err(error) = self.remove(job).await {
            tracing::warn!("cannot remove the job {}: {error:#}", self.name(job));
        }
    }

    /// Those of which Nomad or the store has anything.
    pub async fn jobs(&self) -> anyhow::Result<BTreeSet<Digest>> {
        let folders = self.folder.store.list(&self.folder.path);
        let folders = folders.map_ok(|object| {
            object
                .location
                .as_ref()
                .split('/')
                .nth(2)
                .unwrap_or("")
                .to_owned()
        });
        let names = [
            self.nomad.jobs(&self.prefix).await?,
            folders.try_collect().await?,
        ]
        .concat();
        Ok(names
            .iter()
            .filter_map(|name| format!("sha256:{name}").parse().ok())
            .collect())
    }

    pub async fn remove(&self, job: Digest) -> anyhow::Result<()> {
        let (store, stopped) = (&self.folder.store, self.nomad.remove(&self.name(job)).await);
        store
            .list(&self.folder.path_of(&job.hex()))
            .try_for_each(async |object| store.remove(&object).await)
            .await?;
        stopped
    }

    pub async fn keep_only_the_files_of(
        &self,
        campaigns: &[std::sync::Arc<Campaign>],
    ) -> anyhow::Result<()> {
        let needed = BTreeSet::from_iter(
            campaigns
                .iter()
                .flat_map(|it| named_by_path(it))
                .map(|(_, hash)| hash.hex()),
        );
        let mut files = self.folder.store.list(&self.folder.path_of(FILES));
        while let Some(file) = files.try_next().await? {
            if !file
                .location
                .filename()
                .is_some_and(|name| needed.contains(name))
            {
                self.folder.store.remove(&file).await?;
            }
        }
        Ok(())
    }
}
