//! What a campaign needs on this host before anything can be judged, fetched once and cached.

mod download;
pub(crate) mod files;
pub(crate) mod hub;
mod inventory;
pub(crate) mod model;
pub(crate) mod pools;
pub(crate) mod source;
pub(crate) mod spent;
pub(crate) mod survey;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use inventory::Stamp;
use model::Part;
use scrutineer_config::Campaign;
use scrutineer_report::Failure;
pub(crate) use source::Source;

use crate::gates::Change;
use crate::sandbox::Docker;
use crate::workload::{Pool, Prompts};
use crate::{Settings, blocking};

/// What gates and builds need.
pub(crate) struct Ground {
    pub base_image: String,
    pub source: Source,
    /// What earlier winners changed in the base image.
    pub inherited: Vec<Change>,
}

impl Ground {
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
            .with_inheritance(campaign, &settings.models, &folder)
            .await?;
        Ok(Self {
            base_image,
            source,
            inherited,
        })
    }
}

/// What a start needs besides.
pub(crate) struct Assets {
    pub model: PathBuf,
    pub draft_model: Option<PathBuf>,
    pub prompts: Arc<Prompts>,
    /// Each model's folder, and its files as they were once they had been checked.
    stamps: Vec<(PathBuf, BTreeMap<String, Stamp>)>,
}

impl Assets {
    /// Finds whatever is wrong with the tokenizer, the pools or the disk, at the cost of a few small files.
    pub async fn try_out(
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
                .try_for_each(|made| made.map(drop))
        })
        .await?;

        let models = Vec::from_iter([&campaign.model].into_iter().chain(&campaign.draft_model));
        model::check_fit(settings, &models).await?;
        Ok(prompts)
    }

    pub async fn with_weights(
        settings: &Settings,
        campaign: &Campaign,
        prompts: Arc<Prompts>,
    ) -> Result<Self, Failure> {
        let model =
            model::folder(settings, &campaign.model, Part::for_engine(&campaign.model)).await?;
        let draft_model = match &campaign.draft_model {
            Some(draft) => Some(model::folder(settings, draft, Part::for_engine(draft)).await?),
            None => None,
        };

        let folders = [&model].into_iter().chain(&draft_model);
        let stamps = folders
            .map(|folder| (folder.clone(), inventory::stamps(folder)))
            .collect();
        Ok(Self {
            model,
            draft_model,
            prompts,
            stamps,
        })
    }

    /// Holds the cached models to their inventories, and mends them if need be.
    pub async fn check_models(settings: &Settings, campaign: &Campaign) -> Result<(), Failure> {
        model::folder(settings, &campaign.model, Part::for_engine(&campaign.model)).await?;
        if let Some(draft) = &campaign.draft_model {
            model::folder(settings, draft, Part::for_engine(draft)).await?;
        }
        Ok(())
    }

    /// Whether any of their files has been written, replaced or removed. It reads none of them.
    pub fn have_models_changed(&self) -> bool {
        self.stamps
            .iter()
            .any(|(folder, stamps)| inventory::stamps(folder) != *stamps)
    }
}
