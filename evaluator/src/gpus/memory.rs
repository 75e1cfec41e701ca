//! Holds a patch to the GPU memory that its campaign allows beyond the baseline's.

use scrutineer_config::{Campaign, Digest};
use scrutineer_report::{Failure, Reason};

use super::Usage;
use crate::{OrHostFault, Settings, checksum};

/// For a timed start that passed. A baseline opens every round, and its peak on these GPUs outlasts a restart.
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
    let gpus = String::from_iter(usages.iter().map(|usage| usage.uuid.as_str()));
    let file = settings.cache_dir.join(format!(
        "gpu-memory-{}",
        Digest::of(format!("{}{gpus}", campaign.manifest_hash())).hex()
    ));
    if is_baseline {
        return checksum::write(&file, &peak.to_string())
            .or_host_fault("note the baseline's GPU memory");
    }
    let baseline = checksum::read(&file).and_then(|text| text.parse::<u64>().ok());
    // There is none where a confirmation has moved to other GPUs. Its screen has held the patch to the cap already.
    match baseline {
        Some(baseline) if peak > baseline.saturating_add(extra.into()) => Err(Failure::new(
            Reason::GpuMemory,
            format!(
                "it used {peak} MiB on one GPU; the baseline uses {baseline}, and the campaign allows {extra} more"
            ),
        )),
        _ => Ok(()),
    }
}
