//! The engines that a rehearsal has built, to be started again for a miner's tools.

use scrutineer_config::Campaign;
use scrutineer_evaluator::{Evaluator, Settings, Tool};
use scrutineer_ledger::Ledger;
use scrutineer_report::Report;

use super::Rehearsal;
use super::engines::ImageIds;
use crate::runner::workbench;

/// It ends with [`Self::tidy`].
pub(in crate::miner) struct Built<'a> {
    rehearsal: &'a Rehearsal<'a>,
    images: &'a ImageIds,
    /// It reaches Docker only if it is used.
    evaluator: Evaluator,
    /// Keeps another check from removing the containers. Plain processes have a lock of their own.
    _lock: Option<Ledger>,
}

impl<'a> Built<'a> {
    /// `None` if the patch was not built.
    pub fn of(rehearsal: &'a Rehearsal<'a>) -> anyhow::Result<Option<Self>> {
        let Some(images) = &rehearsal.images else {
            return Ok(None);
        };
        let lock = match rehearsal.processes {
            Some(_) => None,
            None => Some(workbench::lock(&rehearsal.settings)?),
        };
        Ok(Some(Self {
            rehearsal,
            images,
            evaluator: Evaluator::new(rehearsal.settings.clone()),
            _lock: lock,
        }))
    }

    pub fn campaign(&self) -> &Campaign {
        &self.rehearsal.campaign
    }

    pub fn settings(&self) -> &Settings {
        &self.rehearsal.settings
    }

    pub fn baseline_image(&self) -> &str {
        &self.images.baseline
    }

    pub async fn run_baseline(&self, tool: Tool) -> Report {
        Box::pin(self.run(&self.images.baseline, None, tool)).await
    }

    pub async fn run_patch(&self, tool: Tool) -> Report {
        let patch = self.rehearsal.placement.files.as_deref();
        Box::pin(self.run(&self.images.patched, patch, tool)).await
    }

    async fn run(&self, image_id: &str, patch: Option<&[u8]>, tool: Tool) -> Report {
        let campaign = self.campaign();
        match &self.rehearsal.processes {
            Some(processes) => processes.run_tool(image_id, patch, tool).await,
            None => {
                self.evaluator
                    .run_tool(campaign, image_id, patch, tool)
                    .await
            }
        }
    }

    /// Removes the containers of a start that was interrupted. A plain process ends by itself.
    pub async fn tidy(self) -> anyhow::Result<()> {
        if self.rehearsal.processes.is_none() {
            self.evaluator.remove_containers().await?;
        }
        Ok(())
    }
}
