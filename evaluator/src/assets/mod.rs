//! What a campaign needs on this host before anything can be judged, fetched once and cached.

mod model;
pub(crate) mod source;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use scrutineer_config::{Campaign, Digest};
use scrutineer_report::Failure;
pub(crate) use source::Source;

use crate::sandbox::Docker;
use crate::workload::Prompts;
use crate::{OrHostFault, Settings, blocking, http};

const POOL_LIMIT: usize = 1 << 30;

pub(crate) struct Assets {
    pub base_image: String,
    pub source: Source,
    pub model: PathBuf,
    pub draft_model: Option<PathBuf>,
    pub prompts: Arc<Prompts>,
}

impl Assets {
    pub async fn gather(docker: &Docker, settings: &Settings, campaign: &Campaign) -> Result<Self, Failure> {
        let base_image = docker.pull_if_missing(&campaign.engine.base_image).await?;
        let source = Source::prepare(docker, &settings.cache_dir, &campaign.engine, &base_image).await?;
        let model = model::folder(settings, &campaign.model).await?;
        let draft_model = match &campaign.draft_model {
            Some(draft) => Some(model::folder(settings, draft).await?),
            None => None,
        };
        let (pool, tokenizer) = (pool(settings, campaign).await?, model.join("tokenizer.json"));
        let workload = campaign.workload.clone();
        let prompts = blocking(move || Prompts::new(workload, &pool, &tokenizer).map(Arc::new)).await?;
        Ok(Self { base_image, source, model, draft_model, prompts })
    }
}

async fn pool(settings: &Settings, campaign: &Campaign) -> Result<Vec<u8>, Failure> {
    let (location, hash) = (&campaign.workload.pool, campaign.workload.pool_hash);
    let cached = settings.cache_dir.join(format!("pool-{}.jsonl", hash.hex()));
    if let Some(bytes) = tokio::fs::read(&cached).await.ok().filter(|bytes| Digest::of(bytes) == hash) {
        return Ok(bytes);
    }
    let bytes = if location.starts_with("https://") || location.starts_with("http://") {
        let download = async {
            let client = http::client().read_timeout(Duration::from_secs(60)).build()?;
            http::read_body(client.get(location).send().await?.error_for_status()?, POOL_LIMIT).await
        };
        let bytes = download.await.or_host_fault("download the prompt pool")?;
        bytes.ok_or_else(|| Failure::host("the prompt pool is larger than 1 GiB"))?
    } else {
        tokio::fs::read(campaign.resolve(location)).await.or_host_fault(&format!("read the prompt pool {location}"))?
    };
    let found = Digest::of(&bytes);
    if found != hash {
        return Err(Failure::host(format!(
            "the prompt pool {location} hashes to {found}, not to `workload.pool_hash`"
        )));
    }
    tokio::fs::write(cached, &bytes).await.or_host_fault("cache the prompt pool")?;
    Ok(bytes)
}
