//! A campaign's prompt pools, checked and cached.

use std::path::{Path, PathBuf};

use scrutineer_config::{Campaign, Digest, ModelSettings, PoolSource};
use scrutineer_report::Failure;

use super::files::{fetch_as_saved, has_hash};
use crate::workload::{Pool, Prompts, Rows};
use crate::{OrHostFault, Settings, blocking};

/// What can be said of a campaign's public pool without a network.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolCheck {
    /// `None` if the pool is not a file on this machine.
    pub rows: Option<usize>,
    pub warning: Option<String>,
}

/// An error means that no node would run the campaign with this pool.
pub async fn check_pool(campaign: &Campaign) -> Result<PoolCheck, Failure> {
    let location = &campaign.workload.pool;
    if !matches!(PoolSource::of(location), Some(PoolSource::Path(path)) if campaign.resolve(path).exists()) {
        let warning = format!("the prompt pool {location} is not here, so `campaign prepare` will check it");
        return Ok(PoolCheck { rows: None, warning: Some(warning) });
    }
    let bytes = fetch_as_saved(campaign, &ModelSettings::default(), location, campaign.workload.pool_hash).await?;
    let (rows, warning) = Rows::read(campaign, Pool::Public, bytes)?;
    Ok(PoolCheck { rows: Some(rows.count()), warning })
}

pub(crate) async fn prompts(settings: &Settings, campaign: &Campaign, model: &Path) -> Result<Prompts, Failure> {
    let public = cached(settings, campaign, &campaign.workload.pool, campaign.workload.pool_hash).await?;
    let held_out = match &campaign.workload.held_out {
        Some(held_out) => Some(cached(settings, campaign, &held_out.pool, held_out.pool_hash).await?),
        None => None,
    };
    let (campaign, model) = (campaign.clone(), model.to_owned());
    blocking(move || {
        let (public, warning) = Rows::read(&campaign, Pool::Public, public)?;
        warning.inspect(|warning| tracing::warn!("{warning}"));
        let held_out = held_out.map(|bytes| Rows::read(&campaign, Pool::HeldOut, bytes)).transpose()?;
        Prompts::new(campaign.workload, public, held_out.map(|(rows, _)| rows), &campaign.model, &model)
    })
    .await
}

pub(super) fn cached_path(settings: &Settings, hash: Digest) -> PathBuf {
    settings.cache_dir.join(format!("pool-{}.jsonl", hash.hex()))
}

async fn cached(settings: &Settings, campaign: &Campaign, location: &str, hash: Digest) -> Result<Vec<u8>, Failure> {
    let path = cached_path(settings, hash);
    if let Some(bytes) = tokio::fs::read(&path).await.ok().filter(|bytes| has_hash(bytes, hash)) {
        return Ok(bytes);
    }
    let bytes = fetch_as_saved(campaign, &settings.models, location, hash).await?;
    tokio::fs::write(path, &bytes).await.or_host_fault("cache the prompt pool")?;
    Ok(bytes)
}
