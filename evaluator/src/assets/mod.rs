//! What a campaign needs on this host before anything can be judged, fetched once and cached.

mod download;
pub(crate) mod files;
pub(crate) mod hub;
pub(crate) mod inherited;
mod inventory;
pub(crate) mod model;
pub(crate) mod overlap;
pub(crate) mod pools;
mod shards;
pub(crate) mod source;
pub(crate) mod spent;
pub(crate) mod survey;
mod tidy;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use inventory::Stamp;
use model::Part;
use scrutineer_config::{Campaign, Model};
use scrutineer_report::Failure;
pub(crate) use source::Source;

use crate::gates::Change;
use crate::sandbox::Docker;
use crate::workload::{Pool, Prompts};
use crate::{Settings, Traces, blocking};

/// What gates and builds need: the base image, and the source that patches apply to.
pub(crate) struct BuildInputs {
    pub base_image: String,
    pub source: Source,
    /// What earlier winners changed in the base image.
    pub inherited: Vec<Change>,
}

impl BuildInputs {
    /// Pulls the base image, reads its source, and applies the campaign's inherited patches.
    pub async fn gather(
        docker: &Docker,
        settings: &Settings,
        campaign: &Campaign,
    ) -> Result<Self, Failure> {
        let base_image = docker.pull_if_missing(&campaign.engine.base_image).await?;
        let origin =
            Source::from_image(docker, &settings.cache_dir, &campaign.engine, &base_image).await?;

        let folder = settings.inherited(campaign);
        // An earlier run may have left it unfinished.
        let _ = std::fs::remove_dir_all(&folder);
        let (source, inherited) = origin
            .with_inheritance(campaign, settings, &folder, Traces::Cached)
            .await?;
        Ok(Self {
            base_image,
            source,
            inherited,
        })
    }
}

/// What an engine's start needs besides its build: the models' folders, and the prompts.
pub(crate) struct Assets {
    pub model: PathBuf,
    pub draft_model: Option<PathBuf>,
    pub prompts: Arc<Prompts>,
    checked_models: Vec<CheckedModel>,
}

/// A model's folder, and its files as they were once they had been checked.
struct CheckedModel {
    folder: PathBuf,
    stamps: BTreeMap<String, Stamp>,
}

impl Assets {
    /// Loads the prompts without fetching any weights, so that a fault in the tokenizer or the
    /// pools, or a lack of disk space, shows before the long download.
    pub async fn load_prompts(
        settings: &Settings,
        campaign: &Campaign,
    ) -> Result<Arc<Prompts>, Failure> {
        let tokenizer = model::folder(settings, &campaign.model, Part::Tokenizer).await?;
        let prompts = Arc::new(pools::prompts(settings, campaign, &tokenizer).await?);

        // A template shows its faults only when it is used.
        let reader = prompts.clone();
        let seed = campaign.workload.pool_hash;
        blocking(move || {
            reader
                .one_for_each_row(Pool::Public, seed, 0..1)
                .try_for_each(|prompt| prompt.map(drop))
        })
        .await?;

        let models = Vec::from_iter([&campaign.model].into_iter().chain(&campaign.draft_model));
        model::check_fit(settings, &models).await?;
        Ok(prompts)
    }

    /// Fetches the models' weights, unless the cache has them.
    pub async fn with_weights(
        settings: &Settings,
        campaign: &Campaign,
        prompts: Arc<Prompts>,
    ) -> Result<Self, Failure> {
        let model = folder_for_engine(settings, &campaign.model).await?;
        let draft_model = match &campaign.draft_model {
            Some(draft) => Some(folder_for_engine(settings, draft).await?),
            None => None,
        };

        let folders = [&model].into_iter().chain(&draft_model);
        let checked_models = folders
            .map(|folder| CheckedModel {
                folder: folder.clone(),
                stamps: inventory::stamps(folder),
            })
            .collect();
        Ok(Self {
            model,
            draft_model,
            prompts,
            checked_models,
        })
    }

    /// Checks the cached models against their inventories, and mends them if need be.
    pub async fn check_models(settings: &Settings, campaign: &Campaign) -> Result<(), Failure> {
        folder_for_engine(settings, &campaign.model).await?;
        if let Some(draft) = &campaign.draft_model {
            folder_for_engine(settings, draft).await?;
        }
        Ok(())
    }

    /// Whether any of their files has been written, replaced or removed. It reads none of them.
    pub fn have_models_changed(&self) -> bool {
        self.checked_models
            .iter()
            .any(|model| inventory::stamps(&model.folder) != model.stamps)
    }
}

async fn folder_for_engine(settings: &Settings, model: &Model) -> Result<PathBuf, Failure> {
    model::folder(settings, model, Part::for_engine(model)).await
}
