//! A campaign's prompt pools and its trace, checked and cached.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use scrutineer_config::{Campaign, Digest, ModelSettings, PoolSource, redacted};
use scrutineer_report::Failure;
use tempfile::NamedTempFile;

use super::files::{self, SIZE_LIMIT, fetch_as_saved};
use super::{shards, tidy};
use crate::workload::{
    Layout, Pool, PoolFile, Progress, Prompts, Proposal, Recording, Rows, Shared, Table, propose,
};
use crate::{OrHostFault, Settings, blocking};

/// One that is no larger is parsed where it is, beside its rows.
const KEPT_IN_MEMORY_BYTES: usize = 64 << 20;
const CHECKING: &str = "checking the prompt pool's hash";

/// The pools that some campaign has in memory.
static LOADED: Shared<TableKey, Table> = Shared::empty();

#[derive(PartialEq)]
struct TableKey {
    /// The pool's file in the cache, which is named for its hash.
    path: PathBuf,
    layout: Layout,
}

/// What can be said of a campaign's public pool without a network.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolCheck {
    /// `None` if the pool is not a file on this machine.
    pub rows: Option<usize>,
    pub warning: Option<String>,
}

/// An error means that no node would run the campaign with this pool, or with its trace.
pub async fn check_pool(campaign: &Campaign) -> Result<PoolCheck, Failure> {
    let mut warnings = Vec::from_iter(check_trace(campaign).await?);

    let workload = &campaign.workload;
    let mut count = None;
    if is_here(campaign, &workload.pool) {
        let models = ModelSettings::default();
        let file =
            open_without_cache(campaign, &models, &workload.pool, workload.pool_hash).await?;
        let rows = Rows::read(campaign, Pool::Public, file)?;
        warnings.extend(rows.warning.clone());
        warnings.extend(rows.template_reminder(workload));
        count = Some(rows.count());
    } else {
        warnings.push(not_here("prompt pool", &workload.pool));
    }
    Ok(PoolCheck {
        rows: count,
        warning: (!warnings.is_empty()).then(|| warnings.join("; ")),
    })
}

/// Returns any warning.
async fn check_trace(campaign: &Campaign) -> Result<Option<String>, Failure> {
    let Some(trace) = &campaign.workload.trace else {
        return Ok(None);
    };
    if !is_here(campaign, &trace.file) {
        return Ok(Some(not_here("trace", &trace.file)));
    }
    let models = ModelSettings::default();
    let file = open_without_cache(campaign, &models, &trace.file, trace.hash).await?;
    Ok(Recording::read(&campaign.workload, trace, file)?.warning)
}

fn is_here(campaign: &Campaign, location: &str) -> bool {
    match PoolSource::of(location) {
        Some(PoolSource::Path(path)) => shards::are_here(&campaign.resolve(path)),
        _ => false,
    }
}

fn not_here(kind: &str, location: &str) -> String {
    format!("the {kind} {location} is not here, so `campaign prepare` will check it")
}

/// A pool that a new campaign is to have.
pub struct NewPool {
    /// Every copy of a JSONL file matches it, however its lines end.
    pub hash: Digest,
    location: String,
    bytes: Bytes,
}

impl NewPool {
    pub async fn read(models: &ModelSettings, location: &str) -> Result<Self, Failure> {
        let bytes = files::read(models, location).await?;
        let is_path = matches!(PoolSource::of(location), Some(PoolSource::Path(_)));
        let tidy_hash = is_path.then(|| tidy::hash(bytes.as_slice())).flatten();
        Ok(Self {
            hash: tidy_hash.unwrap_or_else(|| Digest::of(&bytes)),
            location: redacted(location),
            bytes: Bytes::from(bytes),
        })
    }

    /// One file that holds it all, even if it has shards.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Guesses its columns from its first rows.
    pub fn propose(&self) -> Result<Proposal, Failure> {
        propose(self.file()).map_err(|problem| {
            Failure::host(format!("the prompt pool {}: {problem}", self.location))
        })
    }

    /// Why no node would run the campaign with this pool, or else what one would warn of.
    pub fn problem(&self, campaign: &Campaign) -> Option<String> {
        match Rows::read(campaign, Pool::Public, self.file()) {
            Ok(rows) => rows.warning,
            Err(failure) => Some(failure.detail),
        }
    }

    pub(crate) fn file(&self) -> PoolFile {
        PoolFile::InMemory(self.bytes.clone())
    }
}

/// Loads the campaign's pools, and the tokenizer that is in `model_folder`.
pub(crate) async fn prompts(
    settings: &Settings,
    campaign: &Campaign,
    model_folder: &Path,
) -> Result<Prompts, Failure> {
    let workload = &campaign.workload;
    let public = table(
        settings,
        campaign,
        Pool::Public,
        &workload.pool,
        workload.pool_hash,
    )
    .await?;
    let held_out = match &workload.held_out {
        Some(held_out) => {
            let hash = held_out.pool_hash;
            Some(table(settings, campaign, Pool::HeldOut, &held_out.pool, hash).await?)
        }
        None => None,
    };

    let recording = recording(settings, campaign).await?;

    let campaign = campaign.clone();
    let model_folder = model_folder.to_owned();
    blocking(move || {
        let public = Rows::of(&campaign, Pool::Public, public)?;
        let held_out = held_out
            .map(|table| Rows::of(&campaign, Pool::HeldOut, table))
            .transpose()?;
        let prompts = Prompts::new(
            campaign.workload,
            public,
            held_out,
            recording,
            &campaign.model,
            &model_folder,
        )?;
        for warning in prompts.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(prompts)
    })
    .await
}

async fn recording(settings: &Settings, campaign: &Campaign) -> Result<Option<Recording>, Failure> {
    let Some(trace) = campaign.workload.trace.clone() else {
        return Ok(None);
    };
    let file = open_through_cache(settings, campaign, &trace.file, trace.hash).await?;
    let workload = campaign.workload.clone();
    blocking(move || Recording::read(&workload, &trace, file).map(Some)).await
}

/// A pool that another campaign has in memory is not read again.
async fn table(
    settings: &Settings,
    campaign: &Campaign,
    pool: Pool,
    location: &str,
    hash: Digest,
) -> Result<Arc<Table>, Failure> {
    let key = TableKey {
        path: cached_path(settings, hash),
        layout: Layout::of(&campaign.workload),
    };
    if let Some(table) = LOADED.find(&key)
        && table.suits(campaign, pool)
    {
        return Ok(table);
    }

    let file = open_through_cache(settings, campaign, location, hash).await?;
    let campaign = campaign.clone();
    let table = blocking(move || Table::read(&campaign, pool, file)).await?;
    Ok(LOADED.share(key, table))
}

pub(super) fn cached_path(settings: &Settings, hash: Digest) -> PathBuf {
    settings
        .cache_dir
        .join(format!("pool-{}.jsonl", hash.hex()))
}

/// The pool's file. It is fetched only if the cache has no copy with the right hash.
pub(crate) async fn open_through_cache(
    settings: &Settings,
    campaign: &Campaign,
    location: &str,
    hash: Digest,
) -> Result<PoolFile, Failure> {
    let path = cached_path(settings, hash);
    if let Some(file) = open_if_sound(path.clone(), hash).await? {
        return Ok(file);
    }

    let bytes = fetch_as_saved(campaign, &settings.models, location, hash).await?;
    let folder = settings.cache_dir.clone();
    let file =
        blocking(move || store(&bytes, &folder, &path).or_host_fault("cache the prompt pool"));
    Ok(PoolFile::OnDisk(file.await?))
}

/// The file takes its name only once it is whole, since another node may be reading the cache.
fn store(bytes: &[u8], folder: &Path, path: &Path) -> std::io::Result<File> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist(path)?)
}

/// A pool's file, or a trace's. One that lies on this machine is read where it is.
pub(crate) async fn open_without_cache(
    campaign: &Campaign,
    models: &ModelSettings,
    location: &str,
    hash: Digest,
) -> Result<PoolFile, Failure> {
    if let Some(file) = open_if_sound(campaign.resolve(location), hash).await? {
        return Ok(file);
    }

    let bytes = fetch_as_saved(campaign, models, location, hash).await?;
    if bytes.len() <= KEPT_IN_MEMORY_BYTES {
        return Ok(PoolFile::InMemory(bytes.into()));
    }
    blocking(move || {
        let doing = "keep the prompt pool in a temporary file";
        let mut file = tempfile::tempfile().or_host_fault(doing)?;
        file.write_all(&bytes).or_host_fault(doing)?;
        Ok(PoolFile::OnDisk(file))
    })
    .await
}

/// `None` unless there is a file at the path, and it has the hash.
async fn open_if_sound(path: PathBuf, hash: Digest) -> Result<Option<PoolFile>, Failure> {
    blocking(move || Ok(open_with_hash(&path, hash).map(PoolFile::OnDisk))).await
}

fn open_with_hash(path: &Path, hash: Digest) -> Option<File> {
    let metadata = std::fs::metadata(path).ok()?;
    if !metadata.is_file() || metadata.len() > SIZE_LIMIT as u64 {
        return None;
    }

    let mut file = File::open(path).ok()?;
    let progress = Progress::new(CHECKING, metadata.len());
    if Digest::of_reader(progress.watch(&mut file)).ok()? == hash {
        return Some(file);
    }

    file.rewind().ok()?;
    progress.set_share(0.0);
    let tidy_hash = tidy::hash(progress.watch(&mut file))?;
    (tidy_hash == hash).then_some(file)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Its pool has four rows, of which the last has no prompt.
    fn campaign(folder: &Path, dropped_rows: &[u32]) -> Campaign {
        let pool = "{\"prompt\":\"a\"}\n{\"prompt\":\"b\"}\n{\"prompt\":\"c\"}\n{}\n";
        let path = folder.join("pool.jsonl");
        std::fs::write(&path, pool).unwrap();

        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("../config/tests/format-2.toml");
        let mut terms = json!(Campaign::load(&sample).unwrap());
        terms["workload"]["pool"] = json!(path);
        terms["workload"]["pool_hash"] = json!(Digest::of(pool));
        terms["workload"]["dropped_rows"] = json!(dropped_rows);
        serde_json::from_value(terms).unwrap()
    }

    async fn load(folder: &Path, dropped_rows: &[u32]) -> Result<Arc<Table>, Failure> {
        let settings = Settings::new(folder.into(), folder.into());
        let campaign = campaign(folder, dropped_rows);
        table(
            &settings,
            &campaign,
            Pool::Public,
            &campaign.workload.pool,
            campaign.workload.pool_hash,
        )
        .await
    }

    #[tokio::test]
    async fn campaigns_share_a_pool_whatever_rows_they_drop_until_the_last_lets_go() {
        let folder = tempfile::tempdir().unwrap();
        let first = load(folder.path(), &[3]).await.unwrap();
        let second = load(folder.path(), &[0, 3]).await.unwrap();
        assert!(Arc::ptr_eq(&first, &second));

        let refusal = load(folder.path(), &[]).await.err().unwrap();
        assert!(refusal.detail.contains("drop row 3"), "{refusal}");

        let watched = Arc::downgrade(&first);
        drop((first, second));
        assert!(watched.upgrade().is_none());
    }
}
