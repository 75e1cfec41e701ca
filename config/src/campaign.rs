//! The campaign manifest and its hash.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::panel::{ListedPanel, check_panels};
use crate::terms::is_default;
use crate::validate::{known_format, require, within};
use crate::{
    Api, Ban, BlockNumber, Calibration, CampaignId, Digest, Emission, Engine, Fee, FileError,
    Hardware, Hotkey, Intake, Latency, ListedValidator, Model, PathRules, Rao, RoundRules,
    TimeLimits, Workload, document, lines, printable,
};

const NEWEST_FORMAT: u32 = 2;

/// A subnet has no more permits than this, and an envelope's header has a limit.
const MOST_VALIDATORS: usize = 128;

/// What an owner may change in a running campaign, and so is left out of its hash.
pub(crate) const UNHASHED_KEYS: [&str; 8] = [
    "name",
    "opens_at_block",
    "closes_at_block",
    "pays_until_block",
    "fees",
    "bans",
    "validators",
    "panels",
];

/// The beginnings of the keys whose values may well begin or end with a space.
const FREE_TEXT_KEYS: [&str; 6] = [
    "workload.template",
    "workload.chat_template",
    "model.split_pattern",
    "engine.env.",
    "engine.fetch",
    "engine.install",
];

/// A campaign's manifest, which holds the terms of the contest and its schedule.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Campaign {
    /// The version of the manifest's format. Use 2 for a new campaign. Both formats allow every
    /// key, and a format 1 manifest has the same hash and the same prompts in every release.
    ///
    /// Format 2 refuses a pool of prompts that is too small, where format 1 only warns. It also has
    /// other defaults for `workload.perturbation` and `round.max_confirmation_starts`.
    #[schemars(range(min = 1, max = NEWEST_FORMAT))]
    pub format: u32,
    /// The name by which miners and validators refer to the campaign. Once a campaign has opened, a
    /// node refuses other terms under the same id, so changed terms need a new one.
    pub id: CampaignId,
    /// A title for people to read. It may change at any time.
    pub name: String,

    /// The block from which the campaign takes submissions.
    pub opens_at_block: BlockNumber,
    /// The block at which the campaign closes to new submissions. It must come after
    /// `opens_at_block`. A patch that was paid for before the closing is still judged, and the
    /// winners go on being paid. Without this key, the campaign stays open.
    #[serde(default)]
    pub closes_at_block: Option<BlockNumber>,
    /// The end of the pay: an epoch that begins at this block or later pays nothing for the
    /// campaign. It needs a `closes_at_block` that is no later. Without this key, the campaign pays
    /// for as long as validators list it.
    ///
    /// Leave at least 7,200 blocks, which is a day, after the closing, so that the last winners are
    /// paid too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pays_until_block: Option<BlockNumber>,
    #[serde(default)]
    pub fees: Vec<Fee>,
    #[serde(default)]
    pub bans: Vec<Ban>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_VALIDATORS))]
    pub validators: Vec<ListedValidator>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub panels: Vec<ListedPanel>,

    pub intake: Intake,
    pub engine: Engine,
    /// The model that the engine serves. The engine finds it at `/model`.
    pub model: Model,
    /// A smaller model that guesses tokens ahead, for an engine that uses speculative decoding. The
    /// engine finds it at `/draft`, so give that path in `engine.args`.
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

    /// The folder that the manifest's relative paths start from.
    #[serde(skip)]
    folder: PathBuf,
    /// Where the manifest's files are published, each under its hash.
    #[serde(skip)]
    published_at: Option<String>,
}

/// The part of a schedule that has taken effect before some block.
#[derive(PartialEq)]
struct PastSchedule<'a> {
    opened_at: BlockNumber,
    closed_at: Option<BlockNumber>,
    paid_until: Option<BlockNumber>,
    fees: Vec<&'a Fee>,
    /// Who was banned, and from when. Neither the order of bans nor their reasons count.
    bans: BTreeSet<(Hotkey, BlockNumber)>,
    panels: Vec<&'a ListedPanel>,
}

impl Campaign {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::parse(&document::read(path)?, path)
    }

    /// Reads `text` as the manifest at `path`, which names it in errors and anchors its relative
    /// paths.
    pub fn parse(text: &str, path: &Path) -> Result<Self, FileError> {
        Self::parse_amended(text, path, |_| {})
    }

    /// Reads a manifest that was fetched from `url`. A file that it names is sought in `folder`,
    /// then beside it.
    pub fn parse_published(text: &str, url: &str, folder: &Path) -> Result<Self, FileError> {
        let published_at = url.rsplit_once('/').map(|(place, _)| place.to_owned());
        let name_in_errors = printable(url, 300);
        let campaign = Self::parse(text, Path::new(&name_in_errors))?;
        Ok(Self {
            folder: folder.into(),
            published_at,
            ..campaign
        })
    }

    /// Reads a manifest that is yet to be calibrated. Its own `calibration`, which it may lack,
    /// gives way to limits that let everything pass.
    pub fn load_uncalibrated(path: &Path) -> Result<Self, FileError> {
        Self::parse_amended(&document::read(path)?, path, insert_lenient_calibration)
    }

    /// The line on which a key such as `fees[0].recipient` stands in a manifest's text.
    pub fn line_of(text: &str, key: &str) -> Option<usize> {
        lines::line_of(&lines::with_line_feeds(text), key)
    }

    /// The keys whose values begin or end with a space that can only be a slip. Such a space is not
    /// trimmed, because it counts in the hash.
    pub fn stray_spaces(&self) -> Vec<String> {
        let mut keys = Vec::new();
        document::for_each_text(&mut json!(self), |key, text| {
            let is_free_text = FREE_TEXT_KEYS.iter().any(|free| key.starts_with(free));
            if text.trim() != text && !is_free_text {
                keys.push(key.to_owned());
            }
        });
        keys
    }

    /// `amend` may change the document before it is typed and checked.
    fn parse_amended(text: &str, path: &Path, amend: fn(&mut Value)) -> Result<Self, FileError> {
        let mut campaign = Self::from_text(text, amend)
            .map_err(|problem| FileError::in_text(path, text, problem))?;
        campaign.folder = document::folder_of(path);
        Ok(campaign)
    }

    fn from_text(text: &str, amend: fn(&mut Value)) -> Result<Self, String> {
        let mut terms = document::parse_value(text)?;
        amend(&mut terms);
        document::for_each_text(&mut terms, tidy);

        // This default depends on the format, and serde fills in format 1's.
        let has_own_budget = terms.pointer("/round/max_confirmation_starts").is_some();
        let mut campaign: Self = document::typed(terms, text)?;
        if campaign.format > 1 && !has_own_budget {
            campaign.round.max_confirmation_starts = RoundRules::usual().max_confirmation_starts;
        }

        campaign.check()?;
        campaign.workload.fill_defaults(campaign.format);
        Ok(campaign)
    }

    /// Finds the first value that would make the campaign unrunnable or meaningless.
    fn check(&self) -> Result<(), String> {
        known_format(self.format, NEWEST_FORMAT)?;
        self.check_schedule()?;

        self.intake.check()?;
        require(
            !self.patch.allowed().is_empty(),
            "patch.allowed_paths",
            "is empty, so no patch could pass",
        )?;

        self.engine.check()?;
        self.model.check("model")?;
        if let Some(draft) = &self.draft_model {
            draft.check("draft_model")?;
        }
        self.hardware.check()?;
        self.workload.check()?;

        self.calibration.check(self.workload.sampling.is_some())?;
        self.latency.check()?;
        self.round.check()?;
        self.time_limits.check()?;
        self.emission.check()
    }

    fn check_schedule(&self) -> Result<(), String> {
        require(
            !self.is_closed_at(self.opens_at_block),
            "closes_at_block",
            "must come after `opens_at_block`",
        )?;
        let pays_until_closed = self
            .pays_until_block
            .is_none_or(|end| self.is_closed_at(end));
        require(
            pays_until_closed,
            "pays_until_block",
            "needs a `closes_at_block` that is no later",
        )?;

        within("validators", self.validators.len(), 0..=MOST_VALIDATORS)?;
        for (index, validator) in self.validators.iter().enumerate() {
            validator.check(&format!("validators[{index}]"))?;
        }

        check_panels(&self.panels, &self.validators)?;

        let fees_ascend = self
            .fees
            .is_sorted_by(|earlier, later| earlier.from_block < later.from_block);
        require(
            fees_ascend,
            "fees",
            "must be in rising order of `from_block`",
        )
    }

    /// The hash of the terms as compact JSON with sorted keys and defaults filled in.
    ///
    /// A term added in a later release must be left out of this form while it has its default.
    pub fn manifest_hash(&self) -> Digest {
        let mut terms = json!(self);
        if let Some(terms) = terms.as_object_mut() {
            for unhashed in UNHASHED_KEYS {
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

    /// The seats at `block`; `None` while the campaign lists none.
    pub fn panel_at(&self, block: BlockNumber) -> Option<&ListedPanel> {
        self.panels.iter().rfind(|panel| panel.from_block <= block)
    }

    pub fn is_closed_at(&self, block: BlockNumber) -> bool {
        self.closes_at_block.is_some_and(|closing| closing <= block)
    }

    pub fn pays_at(&self, epoch_start: BlockNumber) -> bool {
        self.pays_until_block.is_none_or(|end| epoch_start < end)
    }

    /// Whether it has stopped paying, and no payment from before its closing can still be cited.
    pub fn has_ended_at(&self, block: BlockNumber) -> bool {
        let have_payments_expired = self
            .closes_at_block
            .is_some_and(|closing| block.since(closing) > self.intake.max_payment_age_blocks);
        !self.pays_at(block) && have_payments_expired
    }

    /// Whether both manifests schedule the same opening, closing, pay, fees, bans and panels for the
    /// blocks before `block`.
    pub fn has_same_past(&self, other: &Self, block: BlockNumber) -> bool {
        self.schedule_before(block) == other.schedule_before(block)
    }

    /// `None` if the campaign had not yet opened.
    fn schedule_before(&self, block: BlockNumber) -> Option<PastSchedule<'_>> {
        if self.opens_at_block >= block {
            return None;
        }

        let fees = self.fees.iter().filter(|fee| fee.from_block < block);
        let bans = self.bans.iter().filter(|ban| ban.from_block < block);
        let panels = self.panels.iter().filter(|panel| panel.from_block < block);
        Some(PastSchedule {
            opened_at: self.opens_at_block,
            closed_at: self.closes_at_block.filter(|closing| *closing < block),
            paid_until: self.pays_until_block.filter(|end| *end < block),
            fees: fees.collect(),
            bans: bans.map(|ban| (ban.hotkey, ban.from_block)).collect(),
            panels: panels.collect(),
        })
    }

    /// Where a path written in the manifest points.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }

    /// Whether it comes from a list on chain, and not from a node's own file.
    pub fn is_published(&self) -> bool {
        self.published_at.is_some()
    }

    /// Where a file of a published manifest lies.
    pub fn published_url(&self, file: Digest) -> Option<String> {
        let place = self.published_at.as_ref()?;
        Some(format!("{place}/{}", file.hex()))
    }
}

fn insert_lenient_calibration(terms: &mut Value) {
    let is_sampled = !terms["workload"]["sampling"].is_null();
    if let Some(terms) = terms.as_object_mut() {
        let calibration = Calibration::lenient(is_sampled);
        terms.insert("calibration".into(), json!(calibration));
    }
}

/// Mends spacing and letter case. It touches only values that are outside the hash, or that would
/// be refused as they are written, so no valid manifest's hash changes.
fn tidy(key: &str, text: &mut String) {
    let key_without_index = key.split('[').next().unwrap_or(key);
    match key_without_index {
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
