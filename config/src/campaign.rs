//! The campaign manifest and its hash.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::terms::*;
use crate::{
    Account, BlockNumber, CampaignId, Digest, FileError, Hotkey, Intake, PathRules, Rao, Workload, document, validate,
};

/// Everything that decides an outcome, and the schedule that stands outside the hash.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Campaign {
    pub format: u32,
    pub id: CampaignId,
    pub name: String,

    pub opens_at_block: BlockNumber,
    #[serde(default)]
    pub closes_at_block: Option<BlockNumber>,
    #[serde(default)]
    pub fees: Vec<Fee>,
    #[serde(default)]
    pub bans: Vec<Ban>,

    pub intake: Intake,
    pub engine: Engine,
    pub model: Model,
    #[serde(default)]
    pub draft_model: Option<Model>,
    pub hardware: Hardware,
    pub patch: PathRules,
    #[serde(default, skip_serializing_if = "is_default")]
    pub api: Api,
    pub workload: Workload,
    pub calibration: Calibration,
    #[serde(default)]
    pub latency: Latency,
    #[serde(default)]
    pub round: RoundRules,
    #[serde(default)]
    pub time_limits: TimeLimits,
    pub emission: Emission,

    #[serde(skip)]
    folder: PathBuf,
}

/// The fee from one block until the next entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fee {
    pub from_block: BlockNumber,
    #[serde(rename = "amount_tao")]
    pub amount: Rao,
    pub recipient: Account,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Ban {
    pub hotkey: Hotkey,
    pub from_block: BlockNumber,
    pub reason: String,
}

impl Campaign {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::parse(&document::read(path)?, path)
    }

    /// Reads `text` as the manifest at `path`, which names it in errors and anchors its relative paths.
    pub fn parse(text: &str, path: &Path) -> Result<Self, FileError> {
        Self::checked(document::parse_value(text), path)
    }

    /// Reads a manifest with limits that let everything pass in place of its own `calibration`, which it may lack.
    pub fn load_uncalibrated(path: &Path) -> Result<Self, FileError> {
        let campaign = document::parse_value(&document::read(path)?).map(|mut terms| {
            let calibration = json!(Calibration::lenient(!terms["workload"]["sampling"].is_null()));
            terms.as_object_mut().map(|terms| terms.insert("calibration".into(), calibration));
            terms
        });
        Self::checked(campaign, path)
    }

    fn checked(terms: Result<Value, String>, path: &Path) -> Result<Self, FileError> {
        let terms = terms.map_err(|problem| FileError::new(path, problem))?;
        let has_own_budget = terms.pointer("/round/max_confirmation_starts").is_some();
        let mut campaign: Self = document::typed(terms).map_err(|problem| FileError::new(path, problem))?;
        if campaign.format > 1 && !has_own_budget {
            campaign.round.max_confirmation_starts = RoundRules::usual().max_confirmation_starts;
        }
        validate::campaign(&campaign).map_err(|problem| FileError::new(path, problem))?;
        campaign.workload.fill_defaults(campaign.format);
        campaign.folder = document::folder_of(path);
        Ok(campaign)
    }

    /// The hash of the terms as compact JSON with sorted keys and defaults filled in.
    ///
    /// A term added in a later release must be left out of this form while it has its default.
    pub fn manifest_hash(&self) -> Digest {
        let mut terms = json!(self);
        if let Some(terms) = terms.as_object_mut() {
            for unhashed in ["name", "opens_at_block", "closes_at_block", "fees", "bans"] {
                terms.remove(unhashed);
            }
        }
        terms.sort_all_objects();
        Digest::of(terms.to_string())
    }

    /// The fee in force at `block`; `None` while submitting is free.
    pub fn fee_at(&self, block: BlockNumber) -> Option<&Fee> {
        self.fees.iter().rfind(|fee| fee.from_block <= block).filter(|fee| fee.amount > Rao(0))
    }

    pub fn ban_at(&self, hotkey: Hotkey, block: BlockNumber) -> Option<&Ban> {
        self.bans.iter().find(|ban| ban.hotkey == hotkey && ban.from_block <= block)
    }

    pub fn is_closed_at(&self, block: BlockNumber) -> bool {
        self.closes_at_block.is_some_and(|closing| closing <= block)
    }

    /// Whether both manifests schedule the same opening, closing, fees and bans for the blocks before `block`.
    pub fn has_same_past(&self, other: &Self, block: BlockNumber) -> bool {
        let past = |campaign: &Self| {
            let fees: Vec<_> = campaign.fees.iter().filter(|fee| fee.from_block < block).cloned().collect();
            let bans = campaign.bans.iter().filter(|ban| ban.from_block < block);
            let bans: std::collections::BTreeSet<_> = bans.map(|ban| (ban.hotkey, ban.from_block)).collect();
            let closing = campaign.closes_at_block.filter(|closing| *closing < block);
            (campaign.opens_at_block < block).then_some((campaign.opens_at_block, closing, fees, bans))
        };
        past(self) == past(other)
    }

    /// Where a path written in the manifest points.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }
}
