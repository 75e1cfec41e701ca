//! The campaign manifest and its hash.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::terms::*;
use crate::{
    Account, BlockNumber, CampaignId, Digest, FileError, Hotkey, Intake, PathRules, Rao, Workload,
    document, printable, validate,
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
    /// Epochs that begin at this block or later pay nothing for the campaign.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pays_until_block: Option<BlockNumber>,
    #[serde(default)]
    pub fees: Vec<Fee>,
    #[serde(default)]
    pub bans: Vec<Ban>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub validators: Vec<ListedValidator>,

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
    /// Where the manifest's files are published, each under its hash.
    #[serde(skip)]
    published_at: Option<String>,
}

/// A validator that may read the campaign's patches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ListedValidator {
    pub hotkey: Hotkey,
    /// An age recipient, to which miners seal their patches.
    pub sealing_key: String,
    /// Its server, where it has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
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
        Self::checked(text, path, |_| {})
    }

    /// Reads a manifest that was fetched from `url`. A file that it names is sought in `folder`, then beside it.
    pub fn parse_published(text: &str, url: &str, folder: &Path) -> Result<Self, FileError> {
        let published_at = url.rsplit_once('/').map(|(place, _)| place.to_owned());
        Ok(Self {
            folder: folder.into(),
            published_at,
            ..Self::parse(text, printable(url, 300).as_ref())?
        })
    }

    /// Reads a manifest with limits that let everything pass in place of its own `calibration`, which it may lack.
    pub fn load_uncalibrated(path: &Path) -> Result<Self, FileError> {
        Self::checked(&document::read(path)?, path, |terms| {
            let calibration = json!(Calibration::lenient(
                !terms["workload"]["sampling"].is_null()
            ));
            terms
                .as_object_mut()
                .map(|terms| terms.insert("calibration".into(), calibration));
        })
    }

    /// The line on which a key such as `fees[0].recipient` stands in a manifest's text.
    pub fn line_of(text: &str, key: &str) -> Option<usize> {
        crate::lines::line_of(&document::with_line_feeds(text), key)
    }

    /// The keys whose values begin or end with a space that can only be a slip. It counts in the hash all the same.
    pub fn stray_spaces(&self) -> Vec<String> {
        let free_text = [
            "workload.template",
            "workload.chat_template",
            "model.split_pattern",
            "engine.env.",
            "engine.fetch",
            "engine.install",
        ];
        let mut keys = Vec::new();
        document::for_each_text(&mut json!(self), "", &mut |key, text| {
            let is_stray =
                text.trim() != text && !free_text.iter().any(|free| key.starts_with(free));
            keys.extend(is_stray.then(|| key.to_owned()));
        });
        keys
    }

    fn checked(text: &str, path: &Path, amend: impl FnOnce(&mut Value)) -> Result<Self, FileError> {
        let refused = |problem| FileError::in_text(path, text, problem);
        let mut terms = document::parse_value(text).map_err(refused)?;
        amend(&mut terms);
        document::for_each_text(&mut terms, "", &mut tidy);
        let has_own_budget = terms.pointer("/round/max_confirmation_starts").is_some();
        let mut campaign: Self = document::typed(terms, text).map_err(refused)?;
        if campaign.format > 1 && !has_own_budget {
            campaign.round.max_confirmation_starts = RoundRules::usual().max_confirmation_starts;
        }
        validate::campaign(&campaign).map_err(refused)?;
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
            for unhashed in [
                "name",
                "opens_at_block",
                "closes_at_block",
                "pays_until_block",
                "fees",
                "bans",
                "validators",
            ] {
                terms.remove(unhashed);
            }
        }
        terms.sort_all_objects();
        Digest::of(terms.to_string())
    }

    /// The fee in force at `block`; `None` while submitting is free.
    pub fn fee_at(&self, block: BlockNumber) -> Option<&Fee> {
        self.fees
            .iter()
            .rfind(|fee| fee.from_block <= block)
            .filter(|fee| fee.amount > Rao(0))
    }

    pub fn is_closed_at(&self, block: BlockNumber) -> bool {
        self.closes_at_block.is_some_and(|closing| closing <= block)
    }

    pub fn pays_at(&self, epoch_start: BlockNumber) -> bool {
        self.pays_until_block.is_none_or(|end| epoch_start < end)
    }

    /// Whether it has stopped paying, and no payment from before its closing can still be cited.
    pub fn has_ended_at(&self, block: BlockNumber) -> bool {
        let is_spent = |closing| block.since(closing) > self.intake.max_payment_age_blocks;
        !self.pays_at(block) && self.closes_at_block.is_some_and(is_spent)
    }

    /// Whether both manifests schedule the same opening, closing, pay, fees and bans for the blocks before `block`.
    pub fn has_same_past(&self, other: &Self, block: BlockNumber) -> bool {
        let past = |campaign: &Self| {
            let fees: Vec<_> = campaign
                .fees
                .iter()
                .filter(|fee| fee.from_block < block)
                .cloned()
                .collect();
            let bans = campaign.bans.iter().filter(|ban| ban.from_block < block);
            let bans: std::collections::BTreeSet<_> =
                bans.map(|ban| (ban.hotkey, ban.from_block)).collect();
            let ends = [campaign.closes_at_block, campaign.pays_until_block]
                .map(|end| end.filter(|end| *end < block));
            (campaign.opens_at_block < block).then_some((campaign.opens_at_block, ends, fees, bans))
        };
        past(self) == past(other)
    }

    /// Where a path written in the manifest points.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }

    /// Where a file of a published manifest lies.
    pub fn published_url(&self, file: Digest) -> Option<String> {
        Some(format!("{}/{}", self.published_at.as_ref()?, file.hex()))
    }
}

/// Mends spacing and letter case, but only in values that were refused with them, so that no hash changes.
fn tidy(key: &str, text: &mut String) {
    match key.split('[').next().unwrap_or(key) {
        "engine.kind" | "emission.rule" | "emission.remainder" | "api.probes" => {
            *text = text.trim().to_lowercase()
        }
        "name"
        | "model.repository"
        | "draft_model.repository"
        | "engine.source_root"
        | "engine.source_paths"
        | "engine.cache_paths"
        | "engine.compiler_cache"
        | "validators" => *text = text.trim().into(),
        "engine.base_image" => *text = text.trim_end().into(),
        _ => {}
    }
}
