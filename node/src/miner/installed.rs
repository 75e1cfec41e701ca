//! An engine that is installed on the miner's machine, and takes the place of the campaign's image.

use anyhow::anyhow;
use scrutineer_config::Campaign;
use scrutineer_evaluator::{PlainProcesses, Settings};

pub(crate) struct InstalledEngine {
    /// The Python that has the engine.
    pub python: String,
}

impl InstalledEngine {
    /// This also puts the baseline's source into the settings' cache.
    pub(super) async fn find(
        &self,
        settings: &Settings,
        campaign: &Campaign,
    ) -> anyhow::Result<PlainProcesses> {
        PlainProcesses::new(settings.clone(), campaign.clone(), &self.python)
            .await
            .map_err(|failure| anyhow!(failure.detail))
    }
}
