//! What a campaign needs on this host before anything can be judged, fetched once and cached.

mod model;
pub(crate) mod pools;
pub(crate) mod source;

use std::path::PathBuf;
use std::sync::Arc;

use scrutineer_config::Campaign;
use scrutineer_report::Failure;
pub(crate) use source::Source;

use crate::Settings;
use crate::sandbox::Docker;
use crate::workload::Prompts;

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
        let prompts = Arc::new(pools::prompts(settings, campaign, &model).await?);
        Ok(Self { base_image, source, model, draft_model, prompts })
    }
}
