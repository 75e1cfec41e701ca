//! Removes the files that only ended campaigns have used.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use scrutineer_config::Campaign;
use scrutineer_report::Failure;

use super::{Source, model, pools};
use crate::build::baselines;
use crate::disk::unless_missing;
use crate::{OrHostFault, Settings};

/// A model in a folder of the operator's is not among them.
fn paths(settings: &Settings, campaign: &Campaign) -> Vec<PathBuf> {
    let workload = &campaign.workload;
    let models = campaign.draft_model.iter().chain([&campaign.model]);
    let pools = workload
        .held_out
        .iter()
        .map(|held_out| held_out.pool_hash)
        .chain([workload.pool_hash]);
    let source = Source::of_image(&settings.cache_dir, &campaign.engine).repository;
    let mut paths = vec![
        source,
        settings.inherited(campaign),
        baselines::record(settings, campaign),
        settings.compiler_cache(campaign),
    ];
    paths.extend(models.flat_map(|it| model::cache_folders(settings, it)));
    paths.extend(pools.map(|hash| pools::cached_path(settings, hash)));
    paths
}

pub(crate) fn remove(
    settings: &Settings,
    spent: &[Campaign],
    kept: &[Campaign],
) -> Result<(), Failure> {
    let all_of = |campaigns: &[Campaign]| {
        BTreeSet::from_iter(campaigns.iter().flat_map(|it| paths(settings, it)))
    };
    for path in all_of(spent).difference(&all_of(kept)) {
        discard(path)?;
    }
    Ok(())
}

/// Removes a file or a folder of the cache, if it is there.
pub(super) fn discard(path: &Path) -> Result<(), Failure> {
    let doing = &format!("remove {}", path.display());
    if path.is_file() {
        return std::fs::remove_file(path).or_host_fault(doing);
    }

    // Half a folder must never be taken for a whole one.
    let doomed = path.with_added_extension("spent");
    unless_missing(std::fs::remove_dir_all(&doomed)).or_host_fault(doing)?;
    unless_missing(std::fs::rename(path, &doomed)).or_host_fault(doing)?;
    unless_missing(std::fs::remove_dir_all(&doomed)).or_host_fault(doing)
}
