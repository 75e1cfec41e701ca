//! Spares a miner's next check the work of its last. No round comes this way.
//!
//! The last patch that was built as a validator would build it is the **groundwork**. A patch that
//! differs from it only in Python modules is laid over its image, so nothing is compiled again, and
//! its priming begins from a copy of the groundwork's caches. Every such edit begins from the same
//! groundwork, so neither layers nor caches pile up.

use std::path::{Path, PathBuf};

use scrutineer_config::{Campaign, Digest, PatchHash};
use scrutineer_report::Failure;
use serde::{Deserialize, Serialize};

use crate::gates::Change;
use crate::{OrHostFault, Settings, checksum};

/// How much of an earlier check a patch may take over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    Nothing,
    /// Only what a validator would have made of this very patch.
    SamePatch,
    /// Also what was made of a patch that differs only in Python modules.
    AcrossEdits,
}

/// A miner's own patch, which has been built and has passed the import check.
pub struct OwnBuild {
    pub image_id: String,
    /// Whether it lies over an earlier patch's build, which a validator's would not.
    pub is_an_edit: bool,
}

/// Where patches are built: in Docker, or in copies of an installed engine.
pub(crate) trait Workshop {
    /// Tells its groundwork from that of the other.
    const NAME: &'static str;

    async fn changes(&self, patch: &[u8]) -> Result<Vec<Change>, Failure>;

    /// The id of the patch's image, unless that is known to be gone.
    async fn find(&self, patch: &[u8]) -> Result<Option<String>, Failure>;

    /// Removes every other patch's image and caches. The baseline's stay.
    async fn remove_all_but(&self, kept: &[PatchHash]) -> Result<(), Failure>;

    /// Returns the image's id. One that exists is not built again.
    async fn build(&self, patch: &[u8]) -> Result<String, Failure>;

    /// As [`Self::build`], for a patch that is `earlier` with these edits to its modules.
    async fn build_edit(
        &self,
        patch: &[u8],
        earlier: &[u8],
        edits: &[Change],
    ) -> Result<String, Failure>;

    async fn check_imports(&self, patch: &[u8]) -> Result<(), Failure>;
}

#[derive(Serialize, Deserialize)]
struct Groundwork {
    manifest_hash: Digest,
    /// In hex, since a patch need not be UTF-8.
    patch: String,
    image_id: String,
    /// Of the last edit that passed the import check, or else the groundwork's own.
    last_image_id: String,
}

/// Builds one miner's patches, one check after another.
pub(crate) struct Rebuilder<'a, W> {
    pub workshop: W,
    pub settings: &'a Settings,
    pub campaign: &'a Campaign,
    /// The files of the leader that the patch races, whose image and caches stay.
    pub leader: Option<PatchHash>,
}

impl<W: Workshop> Rebuilder<'_, W> {
    pub async fn build(&self, patch: &[u8], reuse: Reuse) -> Result<OwnBuild, Failure> {
        let found = match reuse {
            Reuse::Nothing => None,
            Reuse::SamePatch | Reuse::AcrossEdits => self.find_groundwork().await?,
        };
        let Some((groundwork, earlier)) = found else {
            return self.build_afresh(patch, &[]).await;
        };

        if earlier == patch {
            return Ok(OwnBuild {
                image_id: self.workshop.build(patch).await?,
                is_an_edit: false,
            });
        }
        if reuse == Reuse::AcrossEdits {
            let earlier_changes = self.workshop.changes(&earlier).await?;
            let changes = self.workshop.changes(patch).await?;
            if let Some(edits) = module_edits(&earlier_changes, &changes) {
                return self.build_edit(patch, groundwork, &earlier, &edits).await;
            }
        }
        // The groundwork stays for now, in case this build fails and the miner goes back.
        self.build_afresh(patch, &[PatchHash::of(&earlier)]).await
    }

    /// With its patch. `None` unless it was made under these very terms, and is still there.
    async fn find_groundwork(&self) -> Result<Option<(Groundwork, Vec<u8>)>, Failure> {
        let Some((groundwork, patch)) = self.read_record() else {
            return Ok(None);
        };
        if groundwork.manifest_hash != self.campaign.manifest_hash() {
            return Ok(None);
        }
        let image_id = self.workshop.find(&patch).await?;
        let is_there = image_id.as_ref() == Some(&groundwork.image_id);
        Ok(is_there.then_some((groundwork, patch)))
    }

    /// The patch becomes the groundwork, so any image of it that was made as an edit goes first.
    async fn build_afresh(&self, patch: &[u8], kept: &[PatchHash]) -> Result<OwnBuild, Failure> {
        self.remove_all_but(kept).await?;
        let image_id = self.workshop.build(patch).await?;
        self.workshop.check_imports(patch).await?;

        self.write_record(&Groundwork {
            manifest_hash: self.campaign.manifest_hash(),
            patch: hex::encode(patch),
            image_id: image_id.clone(),
            last_image_id: image_id.clone(),
        })?;
        Ok(OwnBuild {
            image_id,
            is_an_edit: false,
        })
    }

    async fn build_edit(
        &self,
        patch: &[u8],
        mut groundwork: Groundwork,
        earlier: &[u8],
        edits: &[Change],
    ) -> Result<OwnBuild, Failure> {
        // If the groundwork never got as far as its priming, the first edit that did stands in.
        let shared = self.primed(&groundwork.image_id).with_extension("shared");
        link_if_possible(&self.primed(&groundwork.image_id), &shared);
        link_if_possible(&self.primed(&groundwork.last_image_id), &shared);

        let kept = [PatchHash::of(earlier), PatchHash::of(patch)];
        self.remove_all_but(&kept).await?;
        let image_id = self.workshop.build_edit(patch, earlier, edits).await?;
        link_if_possible(&shared, &head_start(&self.primed(&image_id)));

        if image_id != groundwork.last_image_id {
            self.workshop.check_imports(patch).await?;
            groundwork.last_image_id.clone_from(&image_id);
            self.write_record(&groundwork)?;
        }
        Ok(OwnBuild {
            image_id,
            is_an_edit: true,
        })
    }

    async fn remove_all_but(&self, kept: &[PatchHash]) -> Result<(), Failure> {
        let kept = [kept, self.leader.as_slice()].concat();
        self.workshop.remove_all_but(&kept).await
    }

    /// The archive of the image's first priming. A start that fails is repeated with the next,
    /// which begins from nothing.
    fn primed(&self, image_id: &str) -> PathBuf {
        self.settings.engine_cache(image_id, 0, self.campaign)
    }

    fn record_path(&self) -> PathBuf {
        let name = format!("groundwork-{}", W::NAME);
        self.settings.data_dir.join(name)
    }

    fn read_record(&self) -> Option<(Groundwork, Vec<u8>)> {
        let text = checksum::read(&self.record_path())?;
        let groundwork: Groundwork = serde_json::from_str(&text).ok()?;
        let patch = hex::decode(&groundwork.patch).ok()?;
        Some((groundwork, patch))
    }

    fn write_record(&self, groundwork: &Groundwork) -> Result<(), Failure> {
        let doing = "note the build for the next check";
        let text = serde_json::to_string(groundwork).or_host_fault(doing)?;
        checksum::write(&self.record_path(), &text).or_host_fault(doing)
    }
}

/// Where the priming that makes `archive` finds caches to begin from. Only an edit has any.
pub(crate) fn head_start(archive: &Path) -> PathBuf {
    archive.with_extension("head-start")
}

/// An archive may be missing, or be linked already. At worst, a priming begins from nothing.
fn link_if_possible(archive: &Path, link: &Path) {
    let _ = std::fs::hard_link(archive, link);
}

/// What turns the `earlier` patch's files into the `later` one's. `None` if that is more than
/// Python modules.
fn module_edits(earlier: &[Change], later: &[Change]) -> Option<Vec<Change>> {
    let mut edits = later.to_vec();
    edits.retain(|change| !earlier.contains(change));

    for change in earlier {
        let is_still_changed = later.iter().any(|other| other.path == change.path);
        if is_still_changed {
            continue;
        }
        // A layer can put a file back, but not a link.
        if change.was_a_link {
            return None;
        }
        edits.push(Change {
            content: change.before.clone(),
            ..change.clone()
        });
    }
    edits.iter().all(|edit| edit.is_module).then_some(edits)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The baseline has every file but `new.py`.
    fn change(path: &str, content: &str) -> Change {
        Change {
            path: path.into(),
            before: (path != "new.py").then(|| b"baseline".to_vec()),
            content: Some(content.into()),
            is_module: path.ends_with(".py"),
            ..Change::default()
        }
    }

    fn described(earlier: &[Change], later: &[Change]) -> Option<Vec<String>> {
        let edits = module_edits(earlier, later)?.into_iter().map(|edit| {
            let content = edit.content.unwrap_or(b"removed".to_vec());
            format!("{} {}", edit.path, String::from_utf8_lossy(&content))
        });
        Some(edits.collect())
    }

    #[test]
    fn an_edit_writes_what_differs_and_undoes_what_the_patch_has_dropped() {
        let earlier = [
            change("kernel.cu", "fused"),
            change("same.py", "1"),
            change("edited.py", "1"),
            change("dropped.py", "1"),
            change("new.py", "1"),
        ];
        let later = [
            change("kernel.cu", "fused"),
            change("same.py", "1"),
            change("edited.py", "2"),
        ];
        assert_eq!(
            described(&earlier, &later).unwrap(),
            ["edited.py 2", "dropped.py baseline", "new.py removed"]
        );
    }

    #[test]
    fn any_difference_beyond_modules_needs_a_build_of_its_own() {
        let fused = [change("kernel.cu", "fused")];
        assert_eq!(described(&fused, &[change("kernel.cu", "tiled")]), None);
        assert_eq!(described(&fused, &[]), None);
        assert_eq!(described(&[], &fused), None);

        let unlinked = Change {
            was_a_link: true,
            ..change("linked.py", "1")
        };
        assert_eq!(described(&[unlinked], &[]), None);
    }
}
