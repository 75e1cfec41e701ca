//! The GPUs that are set aside. The cache folder holds the list too, for a restart and for a host's other workers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use scrutineer_config::CampaignId;

use crate::Settings;

const SET_ASIDE_FOR: Duration = Duration::from_secs(3600);
const FAILED_BASELINES: u32 = 2;

#[derive(Default)]
pub(super) struct SickList {
    /// By UUID: since when, and after what.
    set_aside: HashMap<String, (Instant, String)>,
    /// How often in a row each campaign's baseline has failed on a GPU.
    failures: HashMap<CampaignId, HashMap<String, u32>>,
}

fn note_of(uuid: &str, settings: &Settings) -> PathBuf {
    settings
        .cache_dir
        .join(format!("set-aside-{}", uuid.replace('/', "-")))
}

impl SickList {
    pub fn add(&mut self, uuid: &str, after: &str, settings: &Settings) {
        self.set_aside
            .insert(uuid.into(), (Instant::now(), after.into()));
        // On a full disk, this process alone remembers.
        let _ = std::fs::write(note_of(uuid, settings), after);
    }

    pub fn find(&self, uuid: &str, settings: &Settings) -> Option<String> {
        let own = self
            .set_aside
            .get(uuid)
            .filter(|(since, _)| since.elapsed() < SET_ASIDE_FOR);
        own.map(|(_, after)| after.clone()).or_else(|| {
            let note = note_of(uuid, settings);
            let age = note
                .metadata()
                .and_then(|it| it.modified())
                .ok()?
                .elapsed()
                .unwrap_or_default();
            std::fs::read_to_string(note)
                .ok()
                .filter(|_| age < SET_ASIDE_FOR)
        })
    }

    /// Returns those that must be set aside. A baseline that passes nowhere says nothing of a GPU.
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
