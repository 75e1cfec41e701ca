//! Builds a miner's own patch in Docker, with what its last check has left.

use scrutineer_config::{Campaign, PatchHash};
use scrutineer_report::Failure;

use super::Evaluator;
use crate::build::baseline_hash;
use crate::gates::Change;
use crate::reuse::{OwnBuild, Rebuilder, Reuse, Workshop};

impl Evaluator {
    /// Builds the patch and checks its imports. It removes the images of other patches, but for the
    /// `leader`'s and the one that the next check may build on, so it is not for a node.
    pub async fn build_own(
        &self,
        campaign: &Campaign,
        patch: &[u8],
        leader: Option<PatchHash>,
        reuse: Reuse,
    ) -> Result<OwnBuild, Failure> {
        let rebuilder = Rebuilder {
            workshop: Images {
                evaluator: self,
                campaign,
            },
            settings: &self.settings,
            campaign,
            leader,
        };
        rebuilder.build(patch, reuse).await
    }
}

struct Images<'a> {
    evaluator: &'a Evaluator,
    campaign: &'a Campaign,
}

impl Workshop for Images<'_> {
    const NAME: &'static str = "docker";

    async fn changes(&self, patch: &[u8]) -> Result<Vec<Change>, Failure> {
        self.evaluator.changes(self.campaign, Some(patch)).await
    }

    async fn find(&self, patch: &[u8]) -> Result<Option<String>, Failure> {
        let builder = self.evaluator.builder(self.campaign).await?;
        let image = builder.find(PatchHash::of(patch)).await?;
        Ok(image.map(|image| image.id))
    }

    async fn remove_all_but(&self, kept: &[PatchHash]) -> Result<(), Failure> {
        let mut kept = kept.to_vec();
        kept.push(baseline_hash());
        self.evaluator.remove_images(&kept).await
    }

    async fn build(&self, patch: &[u8]) -> Result<String, Failure> {
        Ok(self.evaluator.build(self.campaign, Some(patch)).await?.id)
    }

    async fn build_edit(
        &self,
        patch: &[u8],
        earlier: &[u8],
        edits: &[Change],
    ) -> Result<String, Failure> {
        let hash = PatchHash::of(patch);
        let builder = self.evaluator.builder(self.campaign).await?;
        if let Some(image) = builder.find(hash).await? {
            return Ok(image.id);
        }

        let under = self.evaluator.build(self.campaign, Some(earlier)).await?;
        let _turn = self.evaluator.turn_to_build().await?;
        Ok(Box::pin(builder.patched(&under, edits, hash)).await?.id)
    }

    async fn check_imports(&self, patch: &[u8]) -> Result<(), Failure> {
        self.evaluator.check_imports(self.campaign, patch).await
    }
}
