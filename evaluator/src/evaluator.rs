//! The evaluator of one host. One engine runs in each slot at a time, and one build; a build may
//! run beside engines.
//!
//! This file gets the host ready for a campaign. `builds` gates and builds a patch, `starts` runs
//! it, and `cleanup` removes what is left. `own_patch` is for a miner's machine alone.

mod builds;
mod cleanup;
mod own_patch;
mod starts;

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_config::{Campaign, CampaignId};
use scrutineer_report::Failure;
use tokio::sync::{Mutex, OnceCell};

use crate::assets::survey::{Survey, survey};
use crate::assets::{Assets, BuildInputs};
use crate::gathered::Gathered;
use crate::gpus::{GpuPool, Slot, count_slots, offered_gpus};
use crate::sandbox::{Docker, Role, gpu_access};
use crate::workload::Pool;
use crate::{OrHostFault, Settings};

pub struct Evaluator {
    pub(crate) settings: Settings,
    docker: OnceCell<Docker>,
    /// The base image and source of each campaign, which gates and builds need.
    build_inputs: Gathered<BuildInputs>,
    /// The models and prompts of each campaign, which starts need.
    assets: Gathered<Assets>,
    /// Held during a build or an import check.
    building: Mutex<()>,
    removing_images: Mutex<()>,
    /// Which GPUs and cores each slot has.
    gpu_pool: Arc<GpuPool>,
}

impl Evaluator {
    /// Docker is reached on first use, so a node can run, and set weights, while it is down.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            docker: OnceCell::new(),
            build_inputs: Gathered::default(),
            assets: Gathered::default(),
            building: Mutex::default(),
            removing_images: Mutex::default(),
            gpu_pool: Arc::default(),
        }
    }

    pub async fn docker_version(&self) -> Result<String, Failure> {
        let docker = self.docker().await?;
        let answer = docker.api.version().await.or_host_fault("reach Docker")?;
        Ok(answer.version.unwrap_or_default())
    }

    /// Fetches what the campaign needs, checks the GPUs and builds the baseline. It is quick once
    /// done. It must not be called while an engine runs.
    pub async fn prepare(&self, campaign: &Campaign) -> Result<(), Failure> {
        self.remove_leftovers(&Slot::default()).await?;
        self.check_hardware(campaign).await?;
        self.gather(campaign).await
    }

    /// As [`Self::prepare`], beside the engines of other slots. It waits while those leave too
    /// little free.
    pub async fn take_slot(&self, campaign: &Campaign) -> Result<Slot, Failure> {
        self.remove_leftovers(&Slot::default()).await?;
        let slot = self.gpu_pool.take_slot(campaign, &self.settings).await?;
        self.gather(campaign).await?;
        Ok(slot)
    }

    /// Loads the campaign's assets and builds its baseline.
    async fn gather(&self, campaign: &Campaign) -> Result<(), Failure> {
        self.settings.make_folders()?;
        self.assets(campaign).await?;
        // The assets may have been loaded months ago.
        Assets::check_models(&self.settings, campaign).await?;
        self.build(campaign, None).await.map(drop)
    }

    /// The campaigns whose pools, tokenizers or inherited changes are in memory.
    pub fn loaded_campaigns(&self) -> BTreeSet<CampaignId> {
        self.build_inputs
            .campaigns()
            .into_iter()
            .chain(self.assets.campaigns())
            .collect()
    }

    /// Frees the campaign's memory, but for what another campaign shares. Any later work loads it
    /// again from the cache.
    pub fn unload(&self, campaign: CampaignId) {
        self.build_inputs.forget(campaign);
        self.assets.forget(campaign);
    }

    /// Whether the host has enough of the campaign's GPUs that are free and well.
    pub async fn check_hardware(&self, campaign: &Campaign) -> Result<(), Failure> {
        self.gpu_pool
            .choose(&Slot::default(), campaign, &self.settings)
            .await
            .map(drop)
    }

    /// How many of the campaign's rounds could run side by side. A GPU that is in use counts, as a
    /// node may be running.
    pub async fn count_slots(&self, campaign: &Campaign) -> Result<usize, Failure> {
        count_slots(campaign, &self.settings).await
    }

    /// Starts a container that does nothing, with one of the host's GPUs. A campaign that needs
    /// none passes.
    pub async fn check_gpu_access(&self, campaign: &Campaign) -> Result<(), Failure> {
        let Some(gpu) = self.gpu_to_probe(campaign).await? else {
            return Ok(());
        };
        let docker = self.docker_for(Role::Probe).await?;
        gpu_access::check_toolkit(&docker, &self.settings.docker, &[gpu]).await
    }

    async fn check_base_image(&self, campaign: &Campaign) -> Result<(), Failure> {
        let inputs = self.build_inputs(campaign).await?;
        let Some(gpu) = self.gpu_to_probe(campaign).await? else {
            return Ok(());
        };
        let docker = self.docker_for(Role::Probe).await?;
        gpu_access::check_image(&docker, &self.settings.docker, &inputs.base_image, &[gpu]).await
    }

    /// A probe computes nothing, so the GPU may be in use.
    async fn gpu_to_probe(&self, campaign: &Campaign) -> Result<Option<String>, Failure> {
        let offered = offered_gpus(campaign, &self.settings).await?;
        Ok(offered
            .into_iter()
            .find(|gpu| gpu.damage().is_none())
            .map(|gpu| gpu.uuid))
    }

    /// Pins an image, pulling it if it is missing, and asks its `python` where `package` is.
    pub async fn survey(
        &self,
        image: &str,
        python: &str,
        package: &str,
    ) -> Result<Survey, Failure> {
        let docker = self.docker_for(Role::Assets).await?;
        survey(&docker, image, python, package).await
    }

    /// The rows that the campaign has not dropped.
    pub async fn count_rows(&self, campaign: &Campaign, pool: Pool) -> Result<usize, Failure> {
        Ok(self.assets(campaign).await?.prompts.count_rows(pool))
    }

    async fn docker(&self) -> Result<&Docker, Failure> {
        let settings = &self.settings;
        self.docker
            .get_or_try_init(|| Docker::connect(&settings.docker, settings.docker_owner()))
            .await
    }

    /// A handle whose containers are labelled, and swept, as those of `role`.
    pub(crate) async fn docker_for(&self, role: Role) -> Result<Docker, Failure> {
        Ok(self.docker().await?.in_role(role))
    }

    pub(crate) async fn build_inputs(
        &self,
        campaign: &Campaign,
    ) -> Result<Arc<BuildInputs>, Failure> {
        let gather = async {
            self.settings.make_folders()?;
            let docker = self.docker_for(Role::Assets).await?;
            docker.remove_containers().await?;
            BuildInputs::gather(&docker, &self.settings, campaign).await
        };
        self.build_inputs.find_or_gather(campaign, gather).await
    }

    /// As [`Self::build_inputs`], but a source that has been damaged since it was gathered is made
    /// again.
    async fn sound_build_inputs(&self, campaign: &Campaign) -> Result<Arc<BuildInputs>, Failure> {
        if let Some(inputs) = self.build_inputs.find(campaign)
            && !inputs.source.is_sound().await?
        {
            self.build_inputs.forget(campaign.id);
        }
        self.build_inputs(campaign).await
    }

    /// The cheapest steps come first, so that no fault waits behind a download of an image or of
    /// the weights.
    async fn assets(&self, campaign: &Campaign) -> Result<Arc<Assets>, Failure> {
        // Held to the end, so that its pools need not be read again.
        let earlier = self.assets.find(campaign);
        let is_stale = earlier
            .as_ref()
            .is_some_and(|assets| assets.have_models_changed());
        if is_stale {
            self.assets.forget(campaign.id);
        }

        let gather = async {
            self.settings.make_folders()?;
            self.check_gpu_access(campaign).await?;
            let prompts = Assets::load_prompts(&self.settings, campaign).await?;
            self.check_base_image(campaign).await?;
            Assets::with_weights(&self.settings, campaign, prompts).await
        };
        self.assets.find_or_gather(campaign, gather).await
    }
}
