//! The node file's settings for evidence: where a node mirrors its own, whose it follows, and how
//! much it audits.

use std::collections::BTreeSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::validate::{http_url, require, within};
use crate::{Hotkey, S3Settings};

const MOST_PEERS: usize = 64;
const MOST_URLS: usize = 8;

/// Where the node keeps a copy, or mirror, of its evidence, which is the signed log of its
/// measurements. The node serves that log itself in any case.
///
/// Evidence that is lost cannot be signed again, so keep a mirror on another disk or host. The copy
/// goes under `evidence/HOTKEY/`, so several validators can share one place. Any web server can
/// serve it, and need not be trusted.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct EvidenceSettings {
    /// The folder for the mirror. Keep it outside `data_dir`, which other users cannot read. It
    /// cannot go with `[evidence.mirror_s3]`.
    pub mirror_folder: Option<PathBuf>,
    /// An S3 bucket for the mirror, in place of a folder.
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

/// Makes the node a follower, even if the table is empty. A follower judges no patch, so it needs
/// neither GPUs nor Docker. It reads the reports of each campaign's seats from the chain, and sets
/// the same weights as they do.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FollowSettings {
    /// The validators with GPUs whose evidence this node checks, against the chain and against
    /// their own reports. Bad evidence raises `evidence_refused`, and changes no weights. The node
    /// reads each log from its start, which needs `chain.archive_endpoints`.
    ///
    /// If a campaign lists no panel and its publisher does not report, list exactly one evaluator.
    /// That one then counts as the campaign's seat.
    #[serde(default)]
    #[schemars(length(max = MOST_PEERS))]
    pub evaluators: Vec<Peer>,
    /// The auditors whose evidence this node reads. When one disputes a verdict of one of
    /// `follow.evaluators`, the node raises `verdict_disputed`. That changes no weights.
    #[serde(default)]
    #[schemars(length(max = MOST_PEERS))]
    pub auditors: Vec<Peer>,
    /// It has no effect. Release 819258e wrote it into every follower's file, so it is still
    /// accepted.
    #[serde(default, rename = "quorum")]
    _quorum: Option<usize>,
    /// How many blocks a listed validator's evidence may lag behind the chain before the node
    /// raises `evidence_refused`. The default is one usual epoch.
    #[serde(default = "one_usual_epoch")]
    #[schemars(range(min = 20, max = 1_000_000))]
    pub stale_after_blocks: u64,
}

fn one_usual_epoch() -> u64 {
    360
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Peer {
    /// The hotkey that signs that validator's evidence. It may not be this node's own, nor appear
    /// twice among the evaluators and auditors.
    pub hotkey: Hotkey,
    /// The `https://` or `http://` addresses of the folders that hold its `head.json`, such as
    /// `https://a.example/v1/evidence` and any mirrors. All of them are read, once a block.
    #[schemars(length(min = 1, max = MOST_URLS))]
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

/// Makes a follower an auditor, even if the table is empty. An auditor times again every patch that
/// took the lead in the evidence of `follow.evaluators`, which must list at least one. A dispute
/// raises `verdict_disputed`, and changes no weights.
///
/// It needs all that a seat does: Docker, the campaign's GPUs, any held-out pool, and an entry in
/// the campaign's `[[validators]]`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct AuditSettings {
    /// The share of the other challengers from the last 7,200 blocks that it times again too. The
    /// draw comes from the node's sealing key, so an evaluator cannot tell which are safe to lie
    /// about.
    #[schemars(range(min = 0.0, max = 1.0))]
    pub sample: f64,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self { sample: 0.1 }
    }
}
