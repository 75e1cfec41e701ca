//! Counts how many starts in a row of an image have left a GPU in need of a reset.
//!
//! A workload can provoke a firmware fault. Such a GPU is set aside and its round is run again on
//! others, so without this count one patch could take a host's GPUs out of service one by one.

use scrutineer_report::{Failure, Reason};

use super::gpus;
use crate::{OrHostFault, Settings, checksum};

/// Once may be the GPU's own doing.
const MOST_RESETS: u32 = 2;

fn count(image_id: &str, settings: &Settings) -> u32 {
    let noted = checksum::read(&settings.reset_count(image_id));
    noted.and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// Counts a patch's start that has just ended if one of its GPUs now needs a reset, and clears the
/// count if none does. All of them were fit before it.
pub(crate) async fn note_start(
    image_id: &str,
    uuids: &[String],
    settings: &Settings,
) -> Result<(), Failure> {
    let found = gpus().await?;
    let needs_a_reset = found
        .iter()
        .any(|gpu| uuids.contains(&gpu.uuid) && gpu.recovery.is_some());
    if !needs_a_reset {
        // A leader starts in every round, and two faults that lie months apart are not its doing.
        let _ = std::fs::remove_file(settings.reset_count(image_id));
        return Ok(());
    }

    let count = count(image_id, settings) + 1;
    checksum::write(&settings.reset_count(image_id), &count.to_string())
        .or_host_fault("note a GPU's fault")
}

pub(crate) fn refuse_a_repeat(image_id: &str, settings: &Settings) -> Result<(), Failure> {
    if count(image_id, settings) < MOST_RESETS {
        return Ok(());
    }
    Err(Failure::new(
        Reason::GpuError,
        "it has twice in a row left a GPU in need of a reset, and is not started again",
    ))
}
