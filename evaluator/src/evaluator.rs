//! The evaluator of one host. One engine runs in each slot at a time, and one build; a build may run beside engines.

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_config::{Campaign, CampaignId, Digest, PatchHash};
use scrutineer_report::{Failure, Image, Inspection, Job, Pushed, Report};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::assets::survey::{Survey, survey};
use crate::assets::{self, Assets, Ground};
use crate::build::{Builder, baseline_hash, baselines, imports, log_name, registry};
use crate::gates::Change;
use crate::gathered::Gathered;
use crate::gpus::{Rack, Slot, count_slots, on_offer};
use crate::sandbox::{Docker, Role, Sandbox, gpu_access};
use crate::sift::Sift;
use crate::start::{Finished, Start};
use crate::workload::Pool;
use crate::{OrHostFault, Settings, blocking, pause};

pub struct Evaluator {
    pub(crate) settings: Settings,
    docker: OnceCell<Docker>,
    grounds: Gathered<Ground>,
    assets: Gathered<Assets>,
    building: Mutex<()>,
    removing_images: Mutex<()>,
    rack: Arc<Rack>,
}

impl Evaluator {
    /// Docker is reached on first use, so a node can run, and set weights, while it is down.
    pub fn new(settings: Settings) -> Self {
        let (docker, grounds, assets, building, removing_images, rack) = Default::default();
        Self {
            settings,
            docker,
            grounds,
            assets,
            building,
            removing_images,
            rack,
        }
    }

    pub async fn docker_version(&self) -> Result<String, Failure> {
        Ok(self
            .docker()
            .await?
            .api
            .version()
            .await
            .or_host_fault("reach Docker")?
            .version
            .unwrap_or_default())
    }

    /// Fetches what the campaign needs, checks the GPUs and builds the baseline. It is quick once done.
    /// It must not be called while an engine runs.
    pub async fn prepare(&self, campaign: &Campaign) -> Result<(), Failure> {
        self.clear_the_bench(&Slot::default()).await?;
        self.check_hardware(campaign).await?;
        self.gather(campaign).await
    }

    /// As [`Self::prepare`], beside the engines of other slots. It waits while those leave too little free.
    pub async fn take_slot(&self, campaign: &Campaign) -> Result<Slot, Failure> {
        self.clear_the_bench(&Slot::default()).await?;
        let slot = self.rack.take_slot(campaign, &self.settings).await?;
        self.gather(campaign).await.map(|()| slot)
    }

    async fn gather(&self, campaign: &Campaign) -> Result<(), Failure> {
        self.settings.make_folders()?;
        self.assets(campaign).await?;
        // The assets may have been loaded months ago.
        Assets::check_models(&self.settings, campaign).await?;
        self.build(campaign, None).await.map(drop)
    }

    /// The campaigns whose pools, tokenizers or inherited changes are in memory.
    pub fn loaded_campaigns(&self) -> BTreeSet<CampaignId> {
        self.grounds
            .campaigns()
            .into_iter()
            .chain(self.assets.campaigns())
            .collect()
    }

    /// Frees what no other campaign shares with it. Any later work loads it again from the cache.
    pub fn unload(&self, campaign: CampaignId) {
        self.grounds.forget(campaign);
        self.assets.forget(campaign);
    }

    /// Whether the host has enough of the campaign's GPUs that are free and well.
    pub async fn check_hardware(&self, campaign: &Campaign) -> Result<(), Failure> {
        self.rack
            .choose(&Slot::default(), campaign, &self.settings)
            .await
            .map(drop)
    }

    /// How many of the campaign's rounds could run side by side. A GPU that is in use counts, as a node may be running.
    pub async fn count_slots(&self, campaign: &Campaign) -> Result<usize, Failure> {
        count_slots(campaign, &self.settings).await
    }

    /// Starts a container that does nothing, with one of the host's GPUs. A campaign that needs none passes.
    pub async fn check_gpu_access(&self, campaign: &Campaign) -> Result<(), Failure> {
        let Some(gpu) = self.gpu_to_probe(campaign).await? else {
            return Ok(());
        };
        gpu_access::check_toolkit(
            &self.docker().await?.in_role(Role::Probe),
            &self.settings.docker,
            &[gpu],
        )
        .await
    }

    async fn check_base_image(&self, campaign: &Campaign) -> Result<(), Failure> {
        let ground = self.ground(campaign).await?;
        let Some(gpu) = self.gpu_to_probe(campaign).await? else {
            return Ok(());
        };
        let docker = self.docker().await?.in_role(Role::Probe);
        gpu_access::check_image(&docker, &self.settings.docker, &ground.base_image, &[gpu]).await
    }

    /// A probe computes nothing, so the GPU may be in use.
    async fn gpu_to_probe(&self, campaign: &Campaign) -> Result<Option<String>, Failure> {
        let offered = on_offer(campaign, &self.settings).await?;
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
        survey(
            &self.docker().await?.in_role(Role::Assets),
            image,
            python,
            package,
        )
        .await
    }

    /// Applies the patch and judges the result. Only a failure on a source that has just proved sound counts.
    pub async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Inspection, Failure> {
        let ground = self.ground(campaign).await?;
        if let Ok(inspection) = ground.source.gate(campaign, patch).await {
            return Ok(inspection);
        }
        let ground = self.sound_ground(campaign).await?;
        ground.source.gate(campaign, patch).await
    }

    /// The image of a patch, or of the baseline for `None`. One that exists already is not built again.
    pub async fn build(&self, campaign: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure> {
        let hash = patch.map_or(baseline_hash(), PatchHash::of);
        let builder = self.builder(campaign).await?;
        if let Some(unused) = baselines::adopt(&builder)? {
            // Docker refuses while a patch's image lies over it, and that is no reason not to build.
            if let Err(failure) = self.remove_repository(&unused).await {
                tracing::warn!("the unused baseline {unused} stays: {failure}");
            }
        }
        match builder.find(hash).await? {
            Some(image) => Ok(image),
            None => {
                self.build_changes(campaign, &self.changes(campaign, patch).await?, hash)
                    .await
            }
        }
    }

    pub(crate) async fn build_changes(
        &self,
        campaign: &Campaign,
        changes: &[Change],
        hash: PatchHash,
    ) -> Result<Image, Failure> {
        let (builder, ground, _turn) = (
            self.builder(campaign).await?,
            self.ground(campaign).await?,
            self.turn_to_build().await?,
        );
        let baseline = builder.baseline(&ground).await?;
        if changes.is_empty() {
            return Ok(baseline);
        }
        pause::excusing(Box::pin(builder.patched(&baseline, changes, hash))).await
    }

    /// Refuses a patch whose modules plainly cannot be imported. It takes no GPU.
    pub async fn check_imports(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        let (baseline, patched) = (
            self.build(campaign, None).await?,
            self.build(campaign, Some(patch)).await?,
        );
        let log_path = self
            .settings
            .log(&log_name(campaign.id, "imports-", PatchHash::of(patch)));
        let (changes, _turn) = (
            self.changes(campaign, Some(patch)).await?,
            self.turn_to_build().await?,
        );
        let builder = self.builder(campaign).await?;
        imports::check(
            &builder,
            &campaign.engine,
            [&baseline.id, &patched.id],
            &changes,
            &log_path,
        )
        .await
    }

    /// `None` where no registry is configured.
    pub async fn push(
        &self,
        campaign: &Campaign,
        image: &Image,
    ) -> Result<Option<Pushed>, Failure> {
        let Some(registry) = &self.settings.docker.registry else {
            return Ok(None);
        };
        registry::push(&self.builder(campaign).await?, registry, image)
            .await
            .map(Some)
    }

    /// `patch` is the one that the job's image was built from. It serves only to explain a failure.
    ///
    /// A scorer never runs inherited patches: an earlier winner could have taught it to pass its next patch.
    pub async fn run(&self, campaign: &Campaign, job: &Job, patch: Option<&[u8]>) -> Report {
        self.run_in(&Slot::default(), campaign, job, patch).await
    }

    /// As [`Self::run`], on the slot's GPUs and cores.
    pub async fn run_in(
        &self,
        slot: &Slot,
        campaign: &Campaign,
        job: &Job,
        patch: Option<&[u8]>,
    ) -> Report {
        let changes = self
            .changes(campaign, patch)
            .await
            .or_host_fault("read a patch again")?;
        let mut job = job.clone();
        if job.prompt_set.is_none() && campaign.engine.inherits.is_some() {
            job.image_id = self.build_origin(campaign).await?.id;
        }
        Ok(self.start(slot, campaign, &job, &changes).await?.measured)
    }

    /// As [`Self::run`] for a timed start of the baseline, with how long it took to become ready.
    pub async fn run_baseline(&self, campaign: &Campaign, job: &Job) -> Result<Finished, Failure> {
        self.start(&Slot::default(), campaign, job, &[]).await
    }

    /// The baseline without any inherited patch.
    pub async fn build_origin(&self, campaign: &Campaign) -> Result<Image, Failure> {
        let (builder, ground) = (self.builder(campaign).await?, self.ground(campaign).await?);
        if let Some(image) = builder.find_origin().await? {
            return Ok(image);
        }
        let _turn = self.turn_to_build().await?;
        builder.origin(&ground.base_image).await
    }

    pub(crate) async fn start(
        &self,
        slot: &Slot,
        campaign: &Campaign,
        job: &Job,
        changes: &[Change],
    ) -> Result<Finished, Failure> {
        let settings = &self.settings;
        let launcher = &Sandbox {
            docker: self.clear_the_bench(slot).await?,
            settings: &settings.docker,
        };
        let assets = &self.assets(campaign).await?;
        Start {
            launcher,
            rack: &self.rack,
            slot,
            settings,
            campaign,
            assets,
            job,
            changes,
        }
        .run()
        .await
    }

    /// The rows that the campaign has not dropped.
    pub async fn count_rows(&self, campaign: &Campaign, pool: Pool) -> Result<usize, Failure> {
        Ok(self.assets(campaign).await?.prompts.count_rows(pool))
    }

    /// Puts rows of a pool to the baseline, in one start.
    pub async fn sift(&self, campaign: &Campaign, sift: Sift<'_>) -> Result<(), Failure> {
        let job = &Job {
            name: format!("{}-sift-{:?}", campaign.id, sift.pool).to_lowercase(),
            image_id: self.build(campaign, None).await?.id,
            seed: campaign.workload.pool_hash,
            prompt_set: None,
            verify: Vec::new(),
        };
        let slot = &Slot::default();
        let settings = &self.settings;
        let launcher = &Sandbox {
            docker: self.clear_the_bench(slot).await?,
            settings: &settings.docker,
        };
        let assets = &self.assets(campaign).await?;
        Start {
            launcher,
            rack: &self.rack,
            slot,
            settings,
            campaign,
            assets,
            job,
            changes: &[],
        }
        .sift(sift)
        .await
    }

    /// Removes this node's containers, whichever process made them.
    pub async fn remove_containers(&self) -> Result<(), Failure> {
        for role in [Role::Engine, Role::Build, Role::Assets, Role::Probe] {
            self.docker()
                .await?
                .in_role(role)
                .remove_containers()
                .await?;
        }
        Ok(())
    }

    /// Removes the images that this node built, and their caches, but for the patches in `keep`.
    /// The baseline's hash is that of no bytes.
    pub async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure> {
        let _turn = self.removing_images.lock().await;
        for (id, tag) in self.docker().await?.built_images().await? {
            if !keep.iter().any(|hash| tag.ends_with(&hash.0.hex())) {
                self.remove_image(&id).await?;
            }
        }
        Ok(())
    }

    /// Removes the cached files and built images of `spent` campaigns, but for what one of `kept` uses too.
    /// It does nothing while a campaign's files are being fetched.
    pub async fn remove_assets(
        &self,
        spent: &[Campaign],
        kept: &[Campaign],
    ) -> Result<(), Failure> {
        let Ok(_turns) = self
            .grounds
            .turn
            .try_lock()
            .and_then(|one| Ok((one, self.assets.turn.try_lock()?)))
        else {
            return Ok(());
        };
        for campaign in spent {
            self.unload(campaign.id);
        }
        let (settings, lists) = (self.settings.clone(), (spent.to_vec(), kept.to_vec()));
        blocking(move || assets::spent::remove(&settings, &lists.0, &lists.1)).await?;
        for campaign in spent {
            let builder = self.builder(campaign).await?;
            self.remove_repository(&builder.patch_repository()).await?;
            if kept
                .iter()
                .all(|other| other.engine.build_hash() != campaign.engine.build_hash())
            {
                self.remove_repository(&builder.baseline_repository())
                    .await?;
            }
        }
        Ok(())
    }

    async fn remove_repository(&self, repository: &str) -> Result<(), Failure> {
        let _turn = self.removing_images.lock().await;
        for (id, tag) in self.docker().await?.built_images().await? {
            if tag
                .rsplit_once(':')
                .is_some_and(|(name, _)| name == repository)
            {
                self.remove_image(&id).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn remove_image(&self, id: &str) -> Result<(), Failure> {
        self.settings.forget_image(id);
        self.docker().await?.remove_image(id).await
    }

    /// Nothing left by an earlier fault may run beside a timed engine. Returns the slot's Docker.
    async fn clear_the_bench(&self, slot: &Slot) -> Result<Docker, Failure> {
        let docker = self.docker().await?.in_slot(slot.number);
        if let Ok(_nobody_builds) = self.building.try_lock() {
            docker.in_role(Role::Build).remove_containers().await?;
        }
        docker
            .remove_containers_but(|other| self.rack.is_in_use(other))
            .await
            .map(|()| docker)
    }

    async fn turn_to_build(&self) -> Result<MutexGuard<'_, ()>, Failure> {
        let turn = self.building.lock().await;
        self.docker()
            .await?
            .in_role(Role::Build)
            .remove_containers()
            .await
            .map(|()| turn)
    }

    async fn builder<'a>(&'a self, campaign: &'a Campaign) -> Result<Builder<'a>, Failure> {
        Ok(Builder {
            docker: self.docker().await?.in_role(Role::Build),
            settings: &self.settings,
            campaign,
        })
    }

    /// As in [`Self::gate`], a first failure may be the cache's.
    async fn changes(
        &self,
        campaign: &Campaign,
        patch: Option<&[u8]>,
    ) -> Result<Vec<Change>, Failure> {
        let Some(patch) = patch else {
            return Ok(Vec::new());
        };
        let ground = self.ground(campaign).await?;
        if let Ok(changes) = ground.source.apply(campaign, patch).await {
            return Ok(changes);
        }
        let ground = self.sound_ground(campaign).await?;
        ground.source.apply(campaign, patch).await
    }

    pub(crate) async fn docker(&self) -> Result<&Docker, Failure> {
        let connect = || {
            let data_dir = std::fs::canonicalize(&self.settings.data_dir)
                .unwrap_or_else(|_| self.settings.data_dir.clone());
            let owner = format!(
                "{:.12}",
                Digest::of(data_dir.as_os_str().as_encoded_bytes()).hex()
            );
            Docker::connect(&self.settings.docker, owner)
        };
        self.docker.get_or_try_init(connect).await
    }

    pub(crate) async fn ground(&self, campaign: &Campaign) -> Result<Arc<Ground>, Failure> {
        let gather = async {
            self.settings.make_folders()?;
            let docker = self.docker().await?.in_role(Role::Assets);
            docker.remove_containers().await?;
            Ground::gather(&docker, &self.settings, campaign).await
        };
        self.grounds.find_or_gather(campaign, gather).await
    }

    /// As [`Self::ground`], but a source that has been damaged since it was gathered is made again.
    async fn sound_ground(&self, campaign: &Campaign) -> Result<Arc<Ground>, Failure> {
        if let Some(ground) = self.grounds.find(campaign)
            && !ground.source.is_sound().await?
        {
            self.grounds.forget(campaign.id);
        }
        self.ground(campaign).await
    }

    /// The cheapest steps come first, so that no fault waits behind a download of an image or of the weights.
    async fn assets(&self, campaign: &Campaign) -> Result<Arc<Assets>, Failure> {
        // Held to the end, so that its pools need not be read again.
        let earlier = self.assets.find(campaign);
        if earlier
            .as_ref()
            .is_some_and(|assets| assets.have_models_changed())
        {
            self.assets.forget(campaign.id);
        }

        let gather = async {
            self.settings.make_folders()?;
            self.check_gpu_access(campaign).await?;
            let prompts = Assets::try_out(&self.settings, campaign).await?;
            self.check_base_image(campaign).await?;
            Assets::with_weights(&self.settings, campaign, prompts).await
        };
        self.assets.find_or_gather(campaign, gather).await
    }
}
