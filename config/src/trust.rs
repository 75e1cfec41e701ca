//! The node file's settings for evidence: where a node mirrors its own, whose it follows, and how much it audits.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Deserialize;

use crate::validate::{require, url_with_scheme, within};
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
        let is_one = self.mirror_folder.is_none() || self.mirror_s3.is_none();
        require(
            is_one,
            "evidence.mirror_folder",
            "has no use beside `evidence.mirror_s3`",
        )?;
        let mut endpoint = self.mirror_s3.iter().flat_map(|s3| &s3.endpoint);
        endpoint.try_for_each(|url| {
            url_with_scheme("evidence.mirror_s3.endpoint", url, ["https", "http"])
        })
    }
}

/// With these, a node judges nothing itself, and sets the weights that follow from others' evidence.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FollowSettings {
    pub evaluators: Vec<Peer>,
    /// They have no vote, but their disputes count.
    #[serde(default)]
    pub auditors: Vec<Peer>,
    #[serde(default)]
    quorum: Option<usize>,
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

impl FollowSettings {
    /// Unset, it is a majority of the evaluators.
    pub fn quorum(&self) -> usize {
        self.quorum.unwrap_or(self.evaluators.len() / 2 + 1)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        require(
            !self.evaluators.is_empty(),
            "follow.evaluators",
            "lists nobody",
        )?;
        within("follow.quorum", self.quorum(), 1..=self.evaluators.len())?;
        within(
            "follow.stale_after_blocks",
            self.stale_after_blocks,
            20..=1_000_000,
        )?;
        let mut hotkeys = BTreeSet::new();
        for (list, peers) in [
            ("evaluators", &self.evaluators),
            ("auditors", &self.auditors),
        ] {
            require(
                peers.len() <= MOST_PEERS,
                &format!("follow.{list}"),
                format!("may list {MOST_PEERS} at most"),
            )?;
            for (index, Peer { hotkey, urls }) in peers.iter().enumerate() {
                let key = |name| format!("follow.{list}[{index}].{name}");
                require(hotkeys.insert(hotkey), &key("hotkey"), "is listed twice")?;
                require(
                    (1..=MOST_URLS).contains(&urls.len()),
                    &key("urls"),
                    format!("must list 1 to {MOST_URLS}"),
                )?;
                urls.iter()
                    .try_for_each(|url| url_with_scheme(&key("urls"), url, ["https", "http"]))?;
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
    /// The share that it runs of the entries that did not take the lead.
    pub sample: f64,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self { sample: 0.1 }
    }
}
