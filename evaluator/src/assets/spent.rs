//! Removes the files that only ended campaigns have used.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use scrutineer_config::Campaign;
use scrutineer_report::Failure;

use super::{Source, inherited, model, pools};
use crate::disk::unless_missing;
use crate::{OrHostFault, Settings};

/// Removes what the `spent` campaigns have in the cache, unless a `kept` one uses it too.
pub(crate) fn remove(
    settings: &Settings,
    spent: &[Campaign],
    kept: &[Campaign],
) -> Result<(), Failure> {
    let spent_paths = paths_of_all(settings, spent);
    let kept_paths = paths_of_all(settings, kept);
    for path in spent_paths.difference(&kept_paths) {
        discard(path)?;
    }
    Ok(())
}

fn paths_of_all(settings: &Settings, campaigns: &[Campaign]) -> BTreeSet<PathBuf> {
    campaigns
        .iter()
        .flat_map(|campaign| paths(settings, campaign))
        .collect()
}

/// All that a campaign may have in the cache. A model in a folder of the operator's is left out.
fn paths(settings: &Settings, campaign: &Campaign) -> Vec<PathBuf> {
    let mut paths = vec![
        Source::of_image(&settings.cache_dir, &campaign.engine).repository,
        settings.inherited(campaign),
        settings.baseline_record(campaign),
        settings.baseline_figures(campaign),
        settings.compiler_cache(campaign),
    ];

    for model in campaign.draft_model.iter().chain([&campaign.model]) {
        paths.extend(model::cache_folders(settings, model));
    }

    for patch in campaign.engine.inherited_patches() {
        paths.push(inherited::cached_path(settings, patch));
    }

    if let Some(held_out) = &campaign.workload.held_out {
        paths.push(pools::cached_path(settings, held_out.pool_hash));
    }
    if let Some(trace) = &campaign.workload.trace {
        paths.push(pools::cached_path(settings, trace.hash));
    }
    paths.push(pools::cached_path(settings, campaign.workload.pool_hash));
    paths
}

/// Removes a file or a folder of the cache, if it is there.
pub(super) fn discard(path: &Path) -> Result<(), Failure> {
    let doing = &format!("remove {}", path.display());
    if path.is_file() {
        return std::fs::remove_file(path).or_host_fault(doing);
    }

    // It is renamed first, so that a half-removed folder is never taken for a whole one.
    let doomed = path.with_added_extension("spent");
    unless_missing(std::fs::remove_dir_all(&doomed)).or_host_fault(doing)?;
    unless_missing(std::fs::rename(path, &doomed)).or_host_fault(doing)?;
    unless_missing(std::fs::remove_dir_all(&doomed)).or_host_fault(doing)
}
