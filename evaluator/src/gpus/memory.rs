//! Holds a patch to the GPU memory that its campaign allows beyond the baseline's.

use std::path::PathBuf;

use scrutineer_config::{Campaign, Digest};
use scrutineer_report::{Failure, Reason};

use super::Usage;
use crate::{OrHostFault, Settings, checksum};

/// For a timed start that passed: notes a baseline's peak, or holds a patch to it. A baseline opens
/// every round, and its peak is kept in a file, so that it outlasts a restart.
pub(crate) fn check_memory(
    campaign: &Campaign,
    settings: &Settings,
    is_baseline: bool,
    usages: &[Usage],
) -> Result<(), Failure> {
    let Some(extra) = campaign.hardware.max_extra_memory_mib else {
        return Ok(());
    };
    let peak = usages
        .iter()
        .map(|usage| usage.most_memory_mib)
        .max()
        .unwrap_or(0);

    let file = baseline_peak_file(campaign, settings, usages);
    if is_baseline {
        return checksum::write(&file, &peak.to_string())
            .or_host_fault("note the baseline's GPU memory");
    }

    let Some(baseline) = checksum::read(&file).and_then(|text| text.parse::<u64>().ok()) else {
        // There is none where a confirmation has moved to other GPUs. Its screen has held the patch
        // to the cap already.
        return Ok(());
    };
    if peak > baseline.saturating_add(extra.into()) {
        let why = format!(
            "it used {peak} MiB on one GPU; the baseline uses {baseline}, and the campaign allows \
             {extra} more"
        );
        return Err(Failure::new(Reason::GpuMemory, why));
    }
    Ok(())
}

/// There is one for each manifest and set of GPUs.
fn baseline_peak_file(campaign: &Campaign, settings: &Settings, usages: &[Usage]) -> PathBuf {
    let gpus = String::from_iter(usages.iter().map(|usage| usage.uuid.as_str()));
    let key = Digest::of(format!("{}{gpus}", campaign.manifest_hash()));
    settings.cache_dir.join(format!("gpu-memory-{}", key.hex()))
}
