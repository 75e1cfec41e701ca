//! Removes this node's containers, images and cached files.

use scrutineer_config::{Campaign, PatchHash};
use scrutineer_report::Failure;

use super::Evaluator;
use crate::gpus::Slot;
use crate::sandbox::Role;
use crate::{assets, blocking};

impl Evaluator {
    /// Removes this node's containers, whichever process made them.
    pub async fn remove_containers(&self) -> Result<(), Failure> {
        for role in [Role::Engine, Role::Build, Role::Assets, Role::Probe] {
            self.docker_for(role).await?.remove_containers().await?;
        }
        Ok(())
    }

    /// Removes the containers that an earlier fault left, as none may run beside a timed engine.
    /// It spares a build that is under way, and the engines of other slots that are in use.
    pub(super) async fn remove_leftovers(&self, slot: &Slot) -> Result<(), Failure> {
        let docker = self.docker().await?.in_slot(slot.number);
        if let Ok(_nobody_builds) = self.building.try_lock() {
            docker.in_role(Role::Build).remove_containers().await?;
        }
        docker
            .remove_containers_but(|other| self.gpu_pool.is_in_use(other))
            .await
    }

    /// Removes the images that this node built, and their caches, but for the patches in `keep`.
    /// The baseline's hash is that of no bytes.
    pub async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure> {
        let _turn = self.removing_images.lock().await;
        for image in self.docker().await?.built_images().await? {
            let is_kept = keep.iter().any(|hash| image.is_of(*hash));
            if !is_kept {
                self.remove_image(&image.id).await?;
            }
        }
        Ok(())
    }

    /// Removes the cached files and built images of `spent` campaigns, but for what one of `kept`
    /// uses too. It does nothing while a campaign's files are being fetched.
    pub async fn remove_assets(
        &self,
        spent: &[Campaign],
        kept: &[Campaign],
    ) -> Result<(), Failure> {
        let Ok(_inputs_turn) = self.build_inputs.turn.try_lock() else {
            return Ok(());
        };
        let Ok(_assets_turn) = self.assets.turn.try_lock() else {
            return Ok(());
        };

        for campaign in spent {
            self.unload(campaign.id);
        }
        self.remove_cached_files(spent.to_vec(), kept.to_vec())
            .await?;

        for campaign in spent {
            let builder = self.builder(campaign).await?;
            self.remove_repository(&builder.patch_repository()).await?;

            let build_hash = campaign.engine.build_hash();
            let is_baseline_shared = kept
                .iter()
                .any(|other| other.engine.build_hash() == build_hash);
            if !is_baseline_shared {
                self.remove_repository(&builder.baseline_repository())
                    .await?;
            }
        }
        Ok(())
    }

    async fn remove_cached_files(
        &self,
        spent: Vec<Campaign>,
        kept: Vec<Campaign>,
    ) -> Result<(), Failure> {
        let settings = self.settings.clone();
        blocking(move || assets::spent::remove(&settings, &spent, &kept)).await
    }

    /// Removes every image that this node built under that name, whatever its version.
    pub(super) async fn remove_repository(&self, repository: &str) -> Result<(), Failure> {
        let _turn = self.removing_images.lock().await;
        for image in self.docker().await?.built_images().await? {
            if image.is_in(repository) {
                self.remove_image(&image.id).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn remove_image(&self, id: &str) -> Result<(), Failure> {
        self.settings.forget_image(id);
        self.docker().await?.remove_image(id).await
    }
}
