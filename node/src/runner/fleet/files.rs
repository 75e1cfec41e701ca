//! What the node and a worker pass through the store. Each job has a folder, named by its file's
//! hash.

use std::path::Path;

use anyhow::Context;
use scrutineer_config::{Campaign, Digest, PatchHash, PoolSource};
use scrutineer_protocol::round::Provenance;
use scrutineer_report::{Report, RequestSample};
use scrutineer_weights::Step;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::remote::store::Store;
use crate::runner::comparison::Comparison;

/// A worker works the next start out for itself, so this rises whenever the rules change.
pub(super) const FORMAT: u32 = 2;
pub(super) const JOB: &str = "job.json";
/// The worker that makes it has reserved the job, so that no job runs twice.
pub(super) const RESERVATION: &str = "claim";
/// The worker has its GPUs, the model and the baseline.
pub(super) const READY: &str = "ready";
/// Why the worker gave up.
pub(super) const ERROR: &str = "error.txt";
/// Beside the jobs' folders: the files that manifests name by a path on the node, each under its
/// hash.
pub(super) const FILES: &str = "files";
const SIZE_LIMIT: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Job {
    pub format: u32,
    /// So that no two jobs have one hash, even for the same round.
    pub nonce: String,
    pub manifest: Value,
    pub manifest_hash: Digest,
    pub comparison: Comparison,
    /// Of the round's starts so far, where another host has failed in it.
    pub reports: Vec<Report>,
    /// The patches that the node expects to run again. A worker that has their images keeps them,
    /// with their primed caches.
    pub kept_images: Vec<PatchHash>,
}

impl Job {
    /// The baseline, its own patches, and those that the node keeps.
    pub fn images_to_keep(&self) -> Vec<PatchHash> {
        let baseline = PatchHash::of(b"");
        let patches = self.comparison.patches.values();

        let mut keep = vec![baseline];
        keep.extend(patches.map(|patch| PatchHash::of(&patch.0)));
        keep.extend(&self.kept_images);
        keep
    }
}

/// A worker's report of one start.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Answer {
    pub job: Digest,
    pub start: usize,
    pub step: Step,
    pub provenance: Provenance,
    pub report: Report,
}

impl Answer {
    pub fn name(start: usize) -> String {
        format!("start-{start}.json")
    }

    /// Only the answer to this very start of this very job.
    pub fn accept(bytes: &[u8], job: Digest, start: usize, step: &Step) -> anyhow::Result<Self> {
        let answer: Self = serde_json::from_slice(bytes).context("it is not a report")?;
        anyhow::ensure!(answer.job == job, "it answers another job, {}", answer.job);
        anyhow::ensure!(
            answer.start == start && answer.step == *step,
            "it answers another start"
        );
        if let Ok(measured) = &answer.report {
            anyhow::ensure!(
                measured.requests().all(arrivals_fit_the_output),
                "more tokens arrive than an output has"
            );
        }
        Ok(answer)
    }
}

fn arrivals_fit_the_output(request: &RequestSample) -> bool {
    let arrivals = request.arrivals.iter();
    let arrived: u64 = arrivals.map(|arrival| u64::from(arrival.tokens)).sum();
    arrived <= request.sequence.output.len() as u64
}

/// A file that a manifest names: a pool of prompts, a trace, or an inherited patch.
pub(super) struct NamedFile<'a> {
    pub location: &'a str,
    pub hash: Digest,
}

/// The files that lie on the node's own disk, so that a worker can get them only from the store.
pub(super) fn named_by_path(campaign: &Campaign) -> Vec<NamedFile<'_>> {
    let workload = &campaign.workload;
    let mut files = Vec::new();

    if let Some(held_out) = &workload.held_out {
        files.push(NamedFile {
            location: &held_out.pool,
            hash: held_out.pool_hash,
        });
    }
    files.push(NamedFile {
        location: &workload.pool,
        hash: workload.pool_hash,
    });
    if let Some(trace) = &workload.trace {
        files.push(NamedFile {
            location: &trace.file,
            hash: trace.hash,
        });
    }
    if let Some(inheritance) = &campaign.engine.inherits {
        files.extend(inheritance.patches.iter().map(|patch| NamedFile {
            location: &patch.file,
            hash: patch.hash,
        }));
    }

    files.retain(|file| matches!(PoolSource::of(file.location), Some(PoolSource::Path(_))));
    files
}

/// A folder in the store.
#[derive(Clone)]
pub(super) struct Folder {
    pub store: Store,
    pub path: String,
}

impl Folder {
    pub fn inner(&self, name: &str) -> Self {
        Self {
            store: self.store.clone(),
            path: self.path_of(name),
        }
    }

    pub fn path_of(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    pub async fn has(&self, name: &str) -> anyhow::Result<bool> {
        Ok(self.store.open(&self.path_of(name)).await?.is_some())
    }

    pub async fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(object) = self.store.open(&self.path_of(name)).await? else {
            return Ok(None);
        };
        anyhow::ensure!(
            object.meta.size <= SIZE_LIMIT,
            "{name} is past the limit of {SIZE_LIMIT} bytes"
        );
        Ok(Some(object.bytes().await?.into()))
    }

    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        Ok(self.store.replace(&self.path_of(name), bytes).await?)
    }
}

/// A log has the same name in the store as on either host.
pub(super) fn name_of(log: &Path) -> String {
    log.file_name().unwrap_or_default().to_string_lossy().into()
}
