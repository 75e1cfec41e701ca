//! Takes a patch through the gates, its build and the import check.

use scrutineer_config::{Campaign, PatchHash};
use scrutineer_report::{Failure, Image, Inspection, Merge, Merged, Pushed};
use tokio::sync::MutexGuard;

use super::Evaluator;
use crate::build::{Builder, baseline_hash, baselines, imports, registry};
use crate::gates::Change;
use crate::pause;
use crate::sandbox::Role;

impl Evaluator {
    /// Applies the patch to the baseline, and judges the result.
    pub async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Inspection, Failure> {
        self.gate_on(campaign, &[], patch).await
    }

    /// As [`Self::gate`], for a patch that was written on the tree `base`, as in [`Merge`].
    pub async fn gate_on(
        &self,
        campaign: &Campaign,
        base: &[u8],
        patch: &[u8],
    ) -> Result<Inspection, Failure> {
        let inputs = self.build_inputs(campaign).await?;
        if let Ok(inspection) = inputs.source.gate_on(campaign, base, patch).await {
            return Ok(inspection);
        }

        // The cached source may be damaged, so only a failure on one that has just proved sound
        // counts.
        let inputs = self.sound_build_inputs(campaign).await?;
        inputs.source.gate_on(campaign, base, patch).await
    }

    pub async fn merge(&self, campaign: &Campaign, merge: Merge<'_>) -> Result<Merged, Failure> {
        let inputs = self.build_inputs(campaign).await?;
        if let Ok(merged @ (Merged::Tree(_) | Merged::AddsNothing)) =
            inputs.source.merge(merge).await
        {
            return Ok(merged);
        }

        // As in `gate_on`, the first failure may be the cache's.
        let inputs = self.sound_build_inputs(campaign).await?;
        inputs.source.merge(merge).await
    }

    /// The image of a patch, or of the baseline for `None`. One that exists already is not built
    /// again.
    pub async fn build(&self, campaign: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure> {
        let hash = patch.map_or(baseline_hash(), PatchHash::of);
        let builder = self.builder(campaign).await?;

        let unused_baseline = baselines::adopt(&builder)?;
        if let Some(unused) = unused_baseline {
            // Docker refuses while a patch's image lies over it, and that is no reason not to
            // build.
            let removed = self.remove_repository(&unused).await;
            if let Err(failure) = removed {
                tracing::warn!("the unused baseline {unused} stays: {failure}");
            }
        }

        if let Some(image) = builder.find(hash).await? {
            return Ok(image);
        }
        let changes = self.changes(campaign, patch).await?;
        self.build_changes(campaign, &changes, hash).await
    }

    /// Fails if the patch no longer builds, though its image may exist. That image stays as it is.
    pub async fn check_build(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        let baseline = self.build(campaign, None).await?;
        let changes = self.changes(campaign, Some(patch)).await?;
        let hash = PatchHash::of(patch);

        let builder = self.builder(campaign).await?;
        let _turn = self.turn_to_build().await?;
        pause::excusing(Box::pin(builder.run_again(&baseline, &changes, hash))).await
    }

    /// Builds the baseline if it is missing, and then `changes` over it.
    pub(crate) async fn build_changes(
        &self,
        campaign: &Campaign,
        changes: &[Change],
        hash: PatchHash,
    ) -> Result<Image, Failure> {
        let builder = self.builder(campaign).await?;
        let inputs = self.build_inputs(campaign).await?;
        let _turn = self.turn_to_build().await?;

        let baseline = builder
            .baseline(&inputs.base_image, &inputs.inherited)
            .await?;
        if changes.is_empty() {
            return Ok(baseline);
        }
        pause::excusing(Box::pin(builder.patched(&baseline, changes, hash))).await
    }

    /// The baseline without any inherited patch.
    pub async fn build_origin(&self, campaign: &Campaign) -> Result<Image, Failure> {
        let builder = self.builder(campaign).await?;
        let inputs = self.build_inputs(campaign).await?;
        if let Some(image) = builder.find_origin().await? {
            return Ok(image);
        }

        let _turn = self.turn_to_build().await?;
        builder.origin(&inputs.base_image).await
    }

    /// Refuses a patch whose modules plainly cannot be imported. It takes no GPU.
    pub async fn check_imports(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        let baseline = self.build(campaign, None).await?;
        let patched = self.build(campaign, Some(patch)).await?;
        let log_path = self.settings.import_log(campaign.id, PatchHash::of(patch));
        let changes = self.changes(campaign, Some(patch)).await?;

        let _turn = self.turn_to_build().await?;
        let builder = self.builder(campaign).await?;
        let images = imports::Images {
            baseline: &baseline.id,
            patched: &patched.id,
        };
        imports::check(&builder, &campaign.engine, images, &changes, &log_path).await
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
        let builder = self.builder(campaign).await?;
        registry::push(&builder, registry, image).await.map(Some)
    }

    /// Waits until nobody else builds, and removes any container that an earlier build left.
    pub(super) async fn turn_to_build(&self) -> Result<MutexGuard<'_, ()>, Failure> {
        let turn = self.building.lock().await;
        let docker = self.docker_for(Role::Build).await?;
        docker.remove_containers().await?;
        Ok(turn)
    }

    pub(super) async fn builder<'a>(
        &'a self,
        campaign: &'a Campaign,
    ) -> Result<Builder<'a>, Failure> {
        Ok(Builder {
            docker: self.docker_for(Role::Build).await?,
            settings: &self.settings,
            campaign,
        })
    }

    /// The files that the patch makes, changes or removes. The baseline, `None`, has none.
    pub(super) async fn changes(
        &self,
        campaign: &Campaign,
        patch: Option<&[u8]>,
    ) -> Result<Vec<Change>, Failure> {
        // A tree's files are empty once none of its winners merges any longer.
        let Some(patch) = patch.filter(|patch| !patch.is_empty()) else {
            return Ok(Vec::new());
        };
        let inputs = self.build_inputs(campaign).await?;
        if let Ok(changes) = inputs.source.apply(campaign, patch).await {
            return Ok(changes);
        }

        // As in `gate_on`, the first failure may be the cache's.
        let inputs = self.sound_build_inputs(campaign).await?;
        inputs.source.apply(campaign, patch).await
    }
}
