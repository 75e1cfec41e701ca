//! What an unfinished calibration has measured, kept so that the next run goes on from there.

use std::io::{ErrorKind, Result};
use std::path::{Path, PathBuf};

use scrutineer_config::{Campaign, Digest, durable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

const STARTS: &str = "starts";
const ROWS: &str = "rows";

/// One file for each start and each sifted batch. Its name is a hash of all that could change the
/// result, so a changed manifest or flag repeats just what it touches.
pub(super) struct Journal {
    folder: PathBuf,
}

/// Where one result is, or will be.
pub(super) struct Entry {
    path: PathBuf,
}

impl Journal {
    pub fn of(campaign: &Campaign, data_dir: &Path) -> Self {
        Self {
            folder: data_dir.join(format!("calibration-{}", campaign.id)),
        }
    }

    /// The entry of a start on these terms. `work` tells it from the others.
    pub fn start(&self, campaign: &Campaign, work: impl Serialize) -> Entry {
        self.entry(STARTS, campaign, work)
    }

    /// The same for a batch of rows. Their answers do not depend on how the load is shaped, which
    /// may yet change.
    pub fn sifted(&self, campaign: &Campaign, work: impl Serialize) -> Entry {
        let mut campaign = campaign.clone();
        campaign.workload.batches = 0;
        campaign.workload.requests_per_batch = 0;
        campaign.workload.concurrency = 0;
        campaign.workload.requests_per_s = None;
        self.entry(ROWS, &campaign, work)
    }

    fn entry(&self, part: &str, campaign: &Campaign, work: impl Serialize) -> Entry {
        // A change to the shape of this key would orphan every saved result.
        let models = (&campaign.model, &campaign.draft_model);
        let key = json!((
            &campaign.engine,
            models,
            &campaign.hardware,
            &campaign.workload,
            work
        ));
        let name = Digest::of(key.to_string()).hex();
        Entry {
            path: self.folder.join(part).join(name),
        }
    }

    pub fn open(&self) -> Result<()> {
        // Answers to held-out prompts are as private as the prompts.
        durable::private_folder(&self.folder.join(STARTS))?;
        durable::private_folder(&self.folder.join(ROWS))
    }

    /// Timings go stale. Sifted rows do not, and can have taken days.
    pub fn discard_starts(&self) -> Result<()> {
        remove(&self.folder.join(STARTS))
    }

    pub fn discard(&self) -> Result<()> {
        remove(&self.folder)
    }
}

fn remove(folder: &Path) -> Result<()> {
    match std::fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

impl Entry {
    /// What cannot be read is measured again.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok()
    }

    pub fn write(&self, result: &impl Serialize) -> Result<()> {
        durable::write(&self.path, &serde_json::to_vec(result)?)
    }
}
