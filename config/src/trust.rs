//! The node file's settings for evidence: where a node mirrors its own, whose it follows, and how
//! much it audits.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Deserialize;

use crate::validate::{http_url, require, within};
use crate::{Hotkey, S3Settings};

const MOST_PEERS: usize = 64;
const MOST_URLS: usize = 8;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct EvidenceSettings {
    pub mirror_folder: Option<PathBuf>,
    pub mirror_s3: Option<S3Settings>,
}

impl EvidenceSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        let has_at_most_one_mirror = self.mirror_folder.is_none() || self.mirror_s3.is_none();
        require(
            has_at_most_one_mirror,
            "evidence.mirror_folder",
            "has no use beside `evidence.mirror_s3`",
        )?;
        if let Some(s3) = &self.mirror_s3 {
            s3.check("evidence.mirror_s3")?;
        }
        Ok(())
    }
}

/// With these, a node judges nothing itself, and so needs no GPUs. It sets the weights that follow
/// from the seats' reports.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FollowSettings {
    /// Their evidence is checked. See also [`Self::lone_evaluator`].
    #[serde(default)]
    pub evaluators: Vec<Peer>,
    /// Their disputes raise an alarm.
    #[serde(default)]
    pub auditors: Vec<Peer>,
    /// It has no effect, but release 819258e wrote it into every follower's file.
    #[serde(default, rename = "quorum")]
    _quorum: Option<usize>,
    /// Evidence that is further than this behind the chain raises an alarm.
    #[serde(default = "one_usual_epoch")]
    pub stale_after_blocks: u64,
}

fn one_usual_epoch() -> u64 {
    360
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Peer {
    pub hotkey: Hotkey,
    /// Places that hold its `head.json`, all of which are read.
    pub urls: Vec<String>,
}

impl Peer {
    fn check_urls(&self, key: &str) -> Result<(), String> {
        let rule = format!("must list 1 to {MOST_URLS}");
        require((1..=MOST_URLS).contains(&self.urls.len()), key, rule)?;
        for url in &self.urls {
            http_url(key, url)?;
        }
        Ok(())
    }
}

impl FollowSettings {
    /// The seat of a campaign that lists none, unless its publisher reports.
    pub fn lone_evaluator(&self) -> Option<Hotkey> {
        match &self.evaluators[..] {
            [evaluator] => Some(evaluator.hotkey),
            _ => None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        within(
            "follow.stale_after_blocks",
            self.stale_after_blocks,
            20..=1_000_000,
        )?;

        // One set serves both lists, so that nobody is both an evaluator and an auditor.
        let mut hotkeys = BTreeSet::new();
        for (key, peers) in [
            ("follow.evaluators", &self.evaluators),
            ("follow.auditors", &self.auditors),
        ] {
            let rule = format!("may list {MOST_PEERS} at most");
            require(peers.len() <= MOST_PEERS, key, rule)?;
            for (index, peer) in peers.iter().enumerate() {
                let is_new = hotkeys.insert(peer.hotkey);
                require(is_new, &format!("{key}[{index}].hotkey"), "is listed twice")?;
                peer.check_urls(&format!("{key}[{index}].urls"))?;
            }
        }
        Ok(())
    }
}

/// With these, a follower also runs its evaluators' entries again.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct AuditSettings {
    /// Of the entries that did not take the lead, the share that it runs again.
    pub sample: f64,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self { sample: 0.1 }
    }
}
