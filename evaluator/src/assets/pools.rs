//! A campaign's prompt pools, checked and cached.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use scrutineer_config::{Campaign, Digest, ModelSettings, PoolSource};
use scrutineer_report::Failure;

use super::files::{fetch_as_saved, has_hash};
use crate::workload::{Pool, Prompts, Rows, Shared, Table};
use crate::{OrHostFault, Settings, blocking};

/// The pools that some campaign has in memory.
static LOADED: Shared<TableKey, Table> = Shared::empty();

#[derive(PartialEq)]
struct TableKey {
    /// The pool's file in the cache, which is named for its hash.
    path: PathBuf,
    column: Option<String>,
}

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
    let is_here = match PoolSource::of(location) {
        Some(PoolSource::Path(path)) => campaign.resolve(path).exists(),
        _ => false,
    };
    if !is_here {
        let warning =
            format!("the prompt pool {location} is not here, so `campaign prepare` will check it");
        return Ok(PoolCheck {
            rows: None,
            warning: Some(warning),
        });
    }

    let hash = campaign.workload.pool_hash;
    let bytes = fetch_as_saved(campaign, &ModelSettings::default(), location, hash).await?;
    let rows = Rows::read(campaign, Pool::Public, bytes)?;
    Ok(PoolCheck {
        rows: Some(rows.count()),
        warning: rows.warning,
    })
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

    let campaign = campaign.clone();
    let model_folder = model_folder.to_owned();
    blocking(move || {
        let public = Rows::of(&campaign, Pool::Public, public)?;
        if let Some(warning) = &public.warning {
            tracing::warn!("{warning}");
        }
        let held_out = held_out
            .map(|table| Rows::of(&campaign, Pool::HeldOut, table))
            .transpose()?;
        Prompts::new(
            campaign.workload,
            public,
            held_out,
            &campaign.model,
            &model_folder,
        )
    })
    .await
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
        column: campaign.workload.column.clone(),
    };
    if let Some(table) = LOADED.find(&key)
        && table.suits(campaign, pool)
    {
        return Ok(table);
    }

    let bytes = read_through_cache(settings, campaign, location, hash).await?;
    let campaign = campaign.clone();
    let table = blocking(move || Table::read(&campaign, pool, bytes)).await?;
    Ok(LOADED.share(key, table))
}

pub(super) fn cached_path(settings: &Settings, hash: Digest) -> PathBuf {
    settings
        .cache_dir
        .join(format!("pool-{}.jsonl", hash.hex()))
}

/// The pool's file. It is fetched only if the cache has no copy with the right hash.
async fn read_through_cache(
    settings: &Settings,
    campaign: &Campaign,
    location: &str,
    hash: Digest,
) -> Result<Vec<u8>, Failure> {
    let path = cached_path(settings, hash);
    if let Ok(bytes) = tokio::fs::read(&path).await
        && has_hash(&bytes, hash)
    {
        return Ok(bytes);
    }

    let bytes = fetch_as_saved(campaign, &settings.models, location, hash).await?;
    tokio::fs::write(path, &bytes)
        .await
        .or_host_fault("cache the prompt pool")?;
    Ok(bytes)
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
