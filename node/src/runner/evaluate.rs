//! The evaluator, behind a trait so that a test can stand in for Docker and the engines.

use std::collections::BTreeSet;

use async_trait::async_trait;
use scrutineer_config::{Campaign, CampaignId, PatchHash};
use scrutineer_evaluator::{Evaluator, Slot};
use scrutineer_protocol::round::Machine;
use scrutineer_report::{Failure, Image, Inspection, Job, Merge, Merged, Pushed, Report};

/// But for `machine`, each method is [`Evaluator`]'s of the same name.
#[async_trait]
pub trait Evaluate: Send + Sync {
    async fn machine(&self, slot: &Slot) -> Machine;
    async fn take_slot(&self, campaign: &Campaign) -> Result<Slot, Failure>;
    async fn gate_on(
        &self,
        campaign: &Campaign,
        base: &[u8],
        patch: &[u8],
    ) -> Result<Inspection, Failure>;
    async fn merge(&self, campaign: &Campaign, merge: Merge<'_>) -> Result<Merged, Failure>;
    async fn build(&self, campaign: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure>;
    async fn check_build(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure>;
    async fn check_imports(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure>;
    async fn push(&self, campaign: &Campaign, image: &Image) -> Result<Option<Pushed>, Failure>;
    async fn run_in(
        &self,
        slot: &Slot,
        campaign: &Campaign,
        job: &Job,
        patch: Option<&[u8]>,
    ) -> Report;
    async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure>;
    async fn remove_assets(&self, spent: &[Campaign], kept: &[Campaign]) -> Result<(), Failure>;
    async fn remove_containers(&self) -> Result<(), Failure>;
    fn loaded_campaigns(&self) -> BTreeSet<CampaignId>;
    fn unload(&self, campaign: CampaignId);
}

#[async_trait]
impl Evaluate for Evaluator {
    async fn machine(&self, slot: &Slot) -> Machine {
        let cpuinfo = tokio::fs::read_to_string("/proc/cpuinfo")
            .await
            .unwrap_or_default();
        let cpu = values_of(&cpuinfo, "model name").next().unwrap_or_default();
        Machine {
            cpu: cpu.into(),
            cores: values_of(&cpuinfo, "processor").count(),
            gpus: slot.gpu_names().into(),
        }
    }

    async fn take_slot(&self, campaign: &Campaign) -> Result<Slot, Failure> {
        self.take_slot(campaign).await
    }

    async fn gate_on(
        &self,
        campaign: &Campaign,
        base: &[u8],
        patch: &[u8],
    ) -> Result<Inspection, Failure> {
        self.gate_on(campaign, base, patch).await
    }

    async fn merge(&self, campaign: &Campaign, merge: Merge<'_>) -> Result<Merged, Failure> {
        self.merge(campaign, merge).await
    }

    async fn build(&self, campaign: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure> {
        self.build(campaign, patch).await
    }

    async fn check_build(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        self.check_build(campaign, patch).await
    }

    async fn check_imports(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        self.check_imports(campaign, patch).await
    }

    async fn push(&self, campaign: &Campaign, image: &Image) -> Result<Option<Pushed>, Failure> {
        self.push(campaign, image).await
    }

    async fn run_in(
        &self,
        slot: &Slot,
        campaign: &Campaign,
        job: &Job,
        patch: Option<&[u8]>,
    ) -> Report {
        self.run_in(slot, campaign, job, patch).await
    }

    async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure> {
        self.remove_images(keep).await
    }

    async fn remove_assets(&self, spent: &[Campaign], kept: &[Campaign]) -> Result<(), Failure> {
        self.remove_assets(spent, kept).await
    }

    async fn remove_containers(&self) -> Result<(), Failure> {
        self.remove_containers().await
    }

    fn loaded_campaigns(&self) -> BTreeSet<CampaignId> {
        self.loaded_campaigns()
    }

    fn unload(&self, campaign: CampaignId) {
        self.unload(campaign);
    }
}

/// From each line of the form `key : value`. There is one for each core.
fn values_of<'a>(cpuinfo: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    cpuinfo.lines().filter_map(move |line| {
        let (_, value) = line.strip_prefix(key)?.split_once(':')?;
        Some(value.trim())
    })
}
