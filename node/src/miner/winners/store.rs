//! Keeps the winners' code in the user's cache, so that a server which is down stops only what is
//! new. A file that is missing or damaged is merely fetched or made again.

use std::path::PathBuf;

use scrutineer_config::{CampaignId, Digest, PatchHash, durable};
use scrutineer_evaluator::{Settings, Traces};
use scrutineer_protocol::api::trees::LeadersTree;

pub(super) struct Store {
    folder: PathBuf,
    traces: Traces,
}

impl Store {
    pub fn new(settings: &Settings, traces: Traces) -> Self {
        Self {
            folder: settings.cache_dir.join("winners"),
            traces,
        }
    }

    /// The last on which the campaign's validators agreed.
    pub fn answer(&self, campaign: CampaignId) -> Option<LeadersTree> {
        serde_json::from_slice(&self.read(&format!("answer-{campaign}"))?).ok()
    }

    pub fn keep_answer(&self, campaign: CampaignId, answer: &LeadersTree) {
        if let Ok(text) = serde_json::to_vec(answer) {
            self.write(&format!("answer-{campaign}"), &text);
        }
    }

    pub fn patch(&self, hash: PatchHash) -> Option<Vec<u8>> {
        self.read(&format!("patch-{}", hash.0.hex()))
    }

    pub fn keep_patch(&self, patch: &[u8]) {
        self.write(&format!("patch-{}", Digest::of(patch).hex()), patch);
    }

    /// `key` is the hash of all that has gone into it.
    pub fn tree(&self, key: Digest) -> Option<Vec<u8>> {
        self.read(&format!("tree-{}", key.hex()))
    }

    pub fn keep_tree(&self, key: Digest, files: &[u8]) {
        self.write(&format!("tree-{}", key.hex()), files);
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        let file = std::fs::read(self.folder.join(name)).ok()?;
        let (bytes, checksum) = file.split_last_chunk::<32>()?;
        (Digest::of(bytes).0 == *checksum).then(|| bytes.to_vec())
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        if self.traces == Traces::None {
            return;
        }
        let path = self.folder.join(name);
        let written = durable::private_folder(&self.folder)
            .and_then(|()| durable::write(&path, &durable::with_checksum(bytes)));
        if let Err(error) = written {
            tracing::debug!("cannot keep {}: {error}", path.display());
        }
    }
}
