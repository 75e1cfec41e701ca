//! The GPUs that are set aside. The cache folder holds the list too, for a restart and for a
//! host's other workers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use scrutineer_config::CampaignId;

use crate::Settings;

const SET_ASIDE_FOR: Duration = Duration::from_secs(3600);
const FAILED_BASELINES: u32 = 2;

#[derive(Default)]
pub(super) struct SickList {
    /// By UUID.
    set_aside: HashMap<String, SetAside>,
    /// How often in a row each campaign's baseline has failed on a GPU.
    failures: HashMap<CampaignId, HashMap<String, u32>>,
}

struct SetAside {
    since: Instant,
    cause: String,
}

/// The file that holds the cause. It was last written when the GPU was set aside.
fn note_file(uuid: &str, settings: &Settings) -> PathBuf {
    settings
        .cache_dir
        .join(format!("set-aside-{}", uuid.replace('/', "-")))
}

fn read_recent_note(uuid: &str, settings: &Settings) -> Option<String> {
    let file = note_file(uuid, settings);
    let written_at = file.metadata().ok()?.modified().ok()?;
    let age = written_at.elapsed().unwrap_or_default();
    if age >= SET_ASIDE_FOR {
        return None;
    }
    std::fs::read_to_string(file).ok()
}

impl SickList {
    pub fn add(&mut self, uuid: &str, cause: &str, settings: &Settings) {
        let entry = SetAside {
            since: Instant::now(),
            cause: cause.into(),
        };
        self.set_aside.insert(uuid.into(), entry);
        // On a full disk, this process alone remembers.
        let _ = std::fs::write(note_file(uuid, settings), cause);
    }

    /// Why the GPU is set aside, if it still is.
    pub fn cause(&self, uuid: &str, settings: &Settings) -> Option<String> {
        match self.set_aside.get(uuid) {
            Some(entry) if entry.since.elapsed() < SET_ASIDE_FOR => Some(entry.cause.clone()),
            _ => read_recent_note(uuid, settings),
        }
    }

    /// Returns the GPUs to set aside. A baseline that passes nowhere says nothing of a GPU.
    pub fn note_baseline(
        &mut self,
        campaign: CampaignId,
        gpus: &[String],
        has_passed: bool,
    ) -> Vec<String> {
        let failures = self.failures.entry(campaign).or_default();
        for uuid in gpus {
            let count = failures.entry(uuid.clone()).or_default();
            *count = if has_passed { 0 } else { *count + 1 };
        }

        let passes_elsewhere = failures.values().any(|count| *count == 0);
        gpus.iter()
            .filter(|uuid| passes_elsewhere && failures[*uuid] >= FAILED_BASELINES)
            .cloned()
            .collect()
    }
}
