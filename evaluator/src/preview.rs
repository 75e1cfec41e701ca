//! The first requests of a campaign's workload, made as a start makes them, but with no engine.

use std::path::Path;

use scrutineer_config::{Campaign, Digest, PoolSource, private};
use scrutineer_report::Failure;

use crate::assets::model::{self, Part};
use crate::assets::pools;
use crate::workload::{Pool, PoolFile, Prompts, Recording, Rows, ShownPrompt};
use crate::{OrHostFault, Settings, Traffic, blocking};

#[derive(Debug)]
#[non_exhaustive]
pub struct Preview {
    pub prompts: Vec<ShownPrompt>,
    /// Less the dropped ones.
    pub pool_rows: usize,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub enum PreviewError {
    /// The manifest, or a file on this machine, must change.
    BadInput(Failure),
    /// The pool, the trace or the tokenizer could not be fetched and stored.
    Download(Failure),
}

/// Draws from the public pool. With no `model_folder`, the model's tokenizer is fetched.
pub async fn preview(
    settings: &Settings,
    campaign: &Campaign,
    model_folder: Option<&Path>,
    seed: Digest,
    count: usize,
) -> Result<Preview, PreviewError> {
    let prompts = load(settings, campaign, model_folder).await?;
    let drawn = blocking(move || {
        Ok(Preview {
            prompts: prompts.first_requests(seed, count)?,
            pool_rows: prompts.count_rows(Pool::Public),
            warnings: prompts.warnings(),
        })
    });
    drawn.await.map_err(PreviewError::BadInput)
}

/// As [`preview`], for all the requests of one start, and ready to be sent.
pub async fn draw_traffic(
    settings: &Settings,
    campaign: &Campaign,
    model_folder: Option<&Path>,
    seed: Digest,
) -> Result<Traffic, PreviewError> {
    let prompts = load(settings, campaign, model_folder).await?;
    let drawn = blocking(move || {
        for warning in prompts.warnings() {
            tracing::warn!("{warning}");
        }
        prompts.draw(seed, 0)
    });
    let requests = drawn.await.map_err(PreviewError::BadInput)?;
    Ok(Traffic { requests })
}

async fn load(
    settings: &Settings,
    campaign: &Campaign,
    model_folder: Option<&Path>,
) -> Result<Prompts, PreviewError> {
    let model_folder = match model_folder {
        Some(folder) => folder.to_owned(),
        None => {
            make_cache(settings)?;
            let fetched = model::folder(settings, &campaign.model, Part::Tokenizer).await;
            fetched.map_err(PreviewError::Download)?
        }
    };

    let workload = campaign.workload.clone();
    let pool = open(settings, campaign, &workload.pool, workload.pool_hash).await?;
    let trace_file = match &workload.trace {
        Some(trace) => Some(open(settings, campaign, &trace.file, trace.hash).await?),
        None => None,
    };

    let campaign = campaign.clone();
    let loaded = blocking(move || {
        let recording = match workload.trace.as_ref().zip(trace_file) {
            Some((trace, file)) => Some(Recording::read(&workload, trace, file)?),
            None => None,
        };
        let rows = Rows::read(&campaign, Pool::Public, pool)?;
        Prompts::new(
            workload,
            rows,
            None,
            recording,
            &campaign.model,
            &model_folder,
        )
    });
    loaded.await.map_err(PreviewError::BadInput)
}

/// Only a file that must be downloaded goes into the cache.
async fn open(
    settings: &Settings,
    campaign: &Campaign,
    location: &str,
    hash: Digest,
) -> Result<PoolFile, PreviewError> {
    if matches!(PoolSource::of(location), Some(PoolSource::Path(_))) {
        let opened = pools::open_without_cache(campaign, &settings.models, location, hash).await;
        return opened.map_err(PreviewError::BadInput);
    }
    make_cache(settings)?;
    let opened = pools::open_through_cache(settings, campaign, location, hash).await;
    opened.map_err(PreviewError::Download)
}

pub(crate) fn make_cache(settings: &Settings) -> Result<(), PreviewError> {
    private::create_folder(&settings.cache_dir)
        .or_host_fault("make the cache folder")
        .map_err(PreviewError::Download)
}
