//! The patches that a baseline inherits, which are fetched once and then kept in the cache.

use std::path::PathBuf;

use scrutineer_config::{Campaign, Digest, InheritedPatch, durable};
use scrutineer_report::Failure;

use super::files::fetch_file;
use crate::{Settings, Traces};

pub(super) fn cached_path(settings: &Settings, patch: &InheritedPatch) -> PathBuf {
    let name = format!("patch-{}.diff", patch.hash.hex());
    settings.cache_dir.join(name)
}

/// The patch's bytes. They are fetched only if the cache has no copy with the right hash.
pub async fn inherited_patch(
    settings: &Settings,
    campaign: &Campaign,
    patch: &InheritedPatch,
    traces: Traces,
) -> Result<Vec<u8>, Failure> {
    let path = cached_path(settings, patch);
    if let Ok(cached) = std::fs::read(&path)
        && Digest::of(&cached) == patch.hash
    {
        return Ok(cached);
    }

    let bytes = fetch_file(campaign, &settings.models, &patch.file, patch.hash).await?;
    if traces == Traces::Cached {
        // With no room for it, it is merely fetched again.
        let _ = durable::write(&path, &bytes);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_patch_is_fetched_again_only_after_a_dry_run_or_damage() {
        let sample = include_str!("../../../config/tests/format-2.toml");
        let campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::new(folder.path().into(), folder.path().into());

        let published = folder.path().join("winner.diff");
        std::fs::write(&published, "the winner").unwrap();
        let listed = json!({"file": published, "hash": Digest::of("the winner")});
        let patch: InheritedPatch = serde_json::from_value(listed).unwrap();
        let read = async |traces: Traces| {
            let outcome = inherited_patch(&settings, &campaign, &patch, traces).await;
            assert_eq!(outcome.unwrap(), b"the winner");
        };

        read(Traces::None).await;
        assert!(!cached_path(&settings, &patch).exists());
        std::fs::write(cached_path(&settings, &patch), "damaged").unwrap();
        read(Traces::Cached).await;

        std::fs::remove_file(&published).unwrap();
        read(Traces::None).await;
    }
}
