//! Finds a held-out pool that has got into the public one, as a file in a folder of shards does.

use scrutineer_config::{Campaign, PoolSource};

use super::files::SIZE_LIMIT;
use super::shards;

/// Whether a file of the held-out pool lies whole in one of the public pool's. That may be a shard
/// itself, or a file into which shards have been joined. Only files on this machine are compared.
pub fn public_pool_has_held_out_file(campaign: &Campaign) -> bool {
    let Some(held_out) = &campaign.workload.held_out else {
        return false;
    };
    let mut private_files: Vec<Vec<u8>> = Vec::new();
    for path in local_shards(campaign, &held_out.pool) {
        private_files.extend(contents(&path));
    }
    if private_files.is_empty() {
        return false;
    }

    for path in local_shards(campaign, &campaign.workload.pool) {
        let Some(public) = contents(&path) else {
            continue;
        };
        for private in &private_files {
            if memchr::memmem::find(&public, private).is_some() {
                return true;
            }
        }
    }
    false
}

fn local_shards(campaign: &Campaign, location: &str) -> Vec<String> {
    let Some(PoolSource::Path(path)) = PoolSource::of(location) else {
        return Vec::new();
    };
    shards::locations(&campaign.resolve(path).to_string_lossy()).unwrap_or_default()
}

/// `None` for what can be no pool's file, which whoever loads the pool will report.
fn contents(path: &str) -> Option<Vec<u8>> {
    let metadata = std::fs::metadata(path).ok()?;
    let has_a_pools_size = (1..=SIZE_LIMIT as u64).contains(&metadata.len());
    if !metadata.is_file() || !has_a_pools_size {
        return None;
    }
    std::fs::read(path).ok()
}

#[cfg(test)]
mod tests {
    use scrutineer_config::{Digest, ModelSettings};
    use serde_json::json;

    use super::*;
    use crate::assets::files;

    #[tokio::test]
    async fn a_held_out_file_is_found_among_the_public_shards_even_once_they_are_joined() {
        let folder = tempfile::tempdir().unwrap();
        let rows = folder.path().join("rows");
        std::fs::create_dir(&rows).unwrap();
        std::fs::write(rows.join("open.jsonl"), "{\"prompt\":\"a\"}\n").unwrap();
        std::fs::write(rows.join("private.jsonl"), "{\"prompt\":\"b\"}\n").unwrap();
        let joined = files::read(&ModelSettings::default(), rows.to_str().unwrap())
            .await
            .unwrap();
        std::fs::write(folder.path().join("joined"), joined).unwrap();

        let path = folder.path().join("campaign.toml");
        let sample = include_str!("../../../config/tests/format-2.toml");
        let mut terms = json!(Campaign::parse(sample, &path).unwrap());
        terms["workload"]["held_out"] =
            json!({"pool": "rows/private.jsonl", "pool_hash": Digest::of("private")});
        for (pool, is_found) in [
            ("rows", true),
            ("rows/*.jsonl", true),
            ("joined", true),
            ("rows/open.jsonl", false),
            ("missing.jsonl", false),
        ] {
            terms["workload"]["pool"] = json!(pool);
            let campaign = Campaign::parse(&terms.to_string(), &path).unwrap();
            assert_eq!(public_pool_has_held_out_file(&campaign), is_found, "{pool}");
        }
    }
}
