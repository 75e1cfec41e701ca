//! A campaign's prompt pools, from a file, a URL or a Hugging Face hub, checked against their hashes.

use std::path::Path;
use std::time::Duration;

use scrutineer_config::{Campaign, Digest, PoolSource};
use scrutineer_report::Failure;
use tokio::io::AsyncReadExt;

use super::model::with_hub_token;
use crate::workload::{Pool, Prompts, Rows};
use crate::{OrHostFault, Settings, blocking, http};

const POOL_LIMIT: usize = 1 << 30;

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
    let bytes = fetch(campaign, "", location, campaign.workload.pool_hash).await?;
    let (rows, warning) = Rows::read(campaign, Pool::Public, bytes)?;
    Ok(PoolCheck { rows: Some(rows.count()), warning })
}

pub(super) async fn prompts(settings: &Settings, campaign: &Campaign, model: &Path) -> Result<Prompts, Failure> {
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
        Prompts::new(campaign.workload, public, held_out.map(|(rows, _)| rows), &model)
    })
    .await
}

async fn cached(settings: &Settings, campaign: &Campaign, location: &str, hash: Digest) -> Result<Vec<u8>, Failure> {
    let path = settings.cache_dir.join(format!("pool-{}.jsonl", hash.hex()));
    if let Some(bytes) = tokio::fs::read(&path).await.ok().filter(|bytes| Digest::of(bytes) == hash) {
        return Ok(bytes);
    }
    let bytes = fetch(campaign, settings.models.hub.trim_end_matches('/'), location, hash).await?;
    tokio::fs::write(path, &bytes).await.or_host_fault("cache the prompt pool")?;
    Ok(bytes)
}

async fn fetch(campaign: &Campaign, hub: &str, location: &str, hash: Digest) -> Result<Vec<u8>, Failure> {
    let doing = &format!("read the prompt pool {location}");
    let client = || http::client().read_timeout(Duration::from_secs(60)).build().or_host_fault(doing);
    let download = async |request: reqwest::RequestBuilder| {
        http::read_body(request.send().await?.error_for_status()?, POOL_LIMIT).await
    };
    let bytes = match PoolSource::of(location) {
        Some(PoolSource::Url(url)) => download(client()?.get(url)).await.or_host_fault(doing)?,
        Some(PoolSource::Hub { dataset, revision, file }) => {
            let request = client()?.get(format!("{hub}/datasets/{dataset}/resolve/{revision}/{file}"));
            download(with_hub_token(request)).await.or_host_fault(doing)?
        }
        _ => {
            let (file, mut bytes) = (tokio::fs::File::open(campaign.resolve(location)).await, Vec::new());
            file.or_host_fault(doing)?
                .take(POOL_LIMIT as u64 + 1)
                .read_to_end(&mut bytes)
                .await
                .or_host_fault(doing)?;
            Some(bytes).filter(|bytes| bytes.len() <= POOL_LIMIT)
        }
    };
    let bytes = bytes.ok_or_else(|| Failure::host(format!("the prompt pool {location} is larger than 1 GiB")))?;
    match Digest::of(&bytes) {
        found if found == hash => Ok(bytes),
        found => Err(Failure::host(format!("the prompt pool {location} hashes to {found}, not to its `pool_hash`"))),
    }
}
