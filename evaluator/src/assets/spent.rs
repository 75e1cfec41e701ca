//! Removes the files that only ended campaigns have used.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;

use scrutineer_config::Campaign;
use scrutineer_report::Failure;

use super::{Source, model, pools};
use crate::build::baselines;
use crate::{OrHostFault, Settings};

/// A model in a folder of the operator's is not among them.
fn paths(settings: &Settings, campaign: &Campaign) -> Vec<PathBuf> {
    let workload = &campaign.workload;
    let models = campaign.draft_model.iter().chain([&campaign.model]);
    let pools = workload.held_out.iter().map(|held_out| held_out.pool_hash).chain([workload.pool_hash]);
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

pub(crate) fn remove(settings: &Settings, spent: &[Campaign], kept: &[Campaign]) -> Result<(), Failure> {
    let all_of = |campaigns: &[Campaign]| BTreeSet::from_iter(campaigns.iter().flat_map(|it| paths(settings, it)));
    for path in all_of(spent).difference(&all_of(kept)) {
        let doing = &format!("remove {}", path.display());
        if path.is_file() {
            std::fs::remove_file(path).or_host_fault(doing)?;
            continue;
        }
        // Half a folder must never be taken for a whole one.
        let doomed = path.with_added_extension("spent");
        for step in [std::fs::remove_dir_all(&doomed), std::fs::rename(path, &doomed), std::fs::remove_dir_all(&doomed)]
        {
            step.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
                .or_host_fault(doing)?;
        }
    }
    Ok(())
}
