//! Makes the copy for a miner's own patch, with the caches that its last check has left.
//!
//! The copy itself is made anew each time, since nothing has kept the last one, or the installed
//! engine, from changing.

use scrutineer_config::{Digest, PatchHash};
use scrutineer_report::Failure;

use super::launcher::OwnTree;
use super::{PATCH_ID_PREFIX, PlainProcesses, patch_id};
use crate::gates::Change;
use crate::reuse::{OwnBuild, Rebuilder, Reuse, Workshop};

impl PlainProcesses {
    /// As [`crate::Evaluator::build_own`]. It is for one patch in a process.
    pub async fn build_own(
        &self,
        patch: &[u8],
        leader: Option<PatchHash>,
        reuse: Reuse,
    ) -> Result<OwnBuild, Failure> {
        let changes = self.changes(Some(patch)).await?;
        self.launcher.own_tree.get_or_init(|| OwnTree {
            id: patch_id(PatchHash::of(patch)),
            name: tree_name(&changes),
        });

        let rebuilder = Rebuilder {
            workshop: Copies(self),
            settings: &self.settings,
            campaign: &self.campaign,
            leader,
        };
        rebuilder.build(patch, reuse).await
    }
}

/// Caches know a source by its path, so patches that may share caches have the same folder.
fn tree_name(changes: &[Change]) -> String {
    let mut beyond_modules = String::new();
    for change in changes.iter().filter(|change| !change.is_module) {
        let content = change.content.as_ref().map(Digest::of);
        beyond_modules += &format!("{} {content:?}\n", change.path);
    }
    format!("patched-{:.16}", Digest::of(beyond_modules).hex())
}

struct Copies<'a>(&'a PlainProcesses);

impl Workshop for Copies<'_> {
    const NAME: &'static str = "plain";

    async fn changes(&self, patch: &[u8]) -> Result<Vec<Change>, Failure> {
        self.0.changes(Some(patch)).await
    }

    async fn find(&self, patch: &[u8]) -> Result<Option<String>, Failure> {
        Ok(Some(patch_id(PatchHash::of(patch))))
    }

    async fn remove_all_but(&self, kept: &[PatchHash]) -> Result<(), Failure> {
        let kept = Vec::from_iter(kept.iter().copied().map(patch_id));
        self.0.settings.forget_images(PATCH_ID_PREFIX, &kept);
        Ok(())
    }

    async fn build(&self, patch: &[u8]) -> Result<String, Failure> {
        // The import check compares the patch's copy with the baseline's.
        self.0.build(None).await?;
        self.0.build(Some(patch)).await
    }

    async fn build_edit(&self, patch: &[u8], _: &[u8], _: &[Change]) -> Result<String, Failure> {
        self.build(patch).await
    }

    async fn check_imports(&self, patch: &[u8]) -> Result<(), Failure> {
        self.0.check_imports(patch).await
    }
}
