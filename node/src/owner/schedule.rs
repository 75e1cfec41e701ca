//! `scrutineer campaign schedule`: writes an opening, a fee, a ban or a closing into a manifest,
//! for a block to come.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_config::{Account, BlockNumber, Campaign, CampaignId, Hotkey, Rao};
use scrutineer_protocol::pay::Lineage;
use serde::Serialize;
use serde_json::json;

use super::draft::Draft;
use super::notice::Present;
use super::when::When;
use crate::host::chain_choice::ChainChoice;
use crate::host::errors::CommandError;
use crate::host::files::node_file;

pub(crate) struct Options {
    /// The manifest.
    pub file: PathBuf,
    pub open: bool,
    pub close: bool,
    pub stop_paying: bool,
    pub fee: Option<NewFee>,
    pub ban: Option<NewBan>,
    pub when: When,
    /// Whether to write a change that comes too late to be published.
    pub force: bool,
    /// A node file, which takes the place of `chain`.
    pub config: Option<PathBuf>,
    pub chain: ChainChoice,
}

pub(crate) struct NewFee {
    pub amount: Rao,
    /// `None` for the one that gets the last fee.
    pub recipient: Option<Account>,
}

pub(crate) struct NewBan {
    pub hotkey: Hotkey,
    pub reason: String,
}

#[derive(Serialize)]
pub(crate) struct Scheduled {
    pub campaign_id: CampaignId,
    pub block: BlockNumber,
    /// About how long until that block. `None` if no chain was reached.
    pub takes_effect_in_s: Option<u64>,
    /// About how long it can still be published. `None` if no chain was reached.
    pub publish_within_s: Option<u64>,
    /// The names of the manifests that now close as this campaign opens.
    #[serde(skip)]
    pub closed_parents: Vec<OsString>,
}

pub(crate) async fn schedule(options: &Options) -> Result<Scheduled, CommandError> {
    let campaign = Campaign::load(&options.file).map_err(CommandError::bad_input)?;
    let (block, present) = block_and_chain(options).await?;
    let present = present.as_ref();

    let mut draft = Draft::load(&options.file)?;
    if options.open {
        draft.set("opens_at_block", block)?;
    }
    if options.close {
        draft.set("closes_at_block", block)?;
    }
    if options.stop_paying {
        draft.set("pays_until_block", block)?;
    }
    if let Some(fee) = &options.fee {
        refuse_a_fee_before_the_last(&campaign, block)?;
        draft.push_fee(block, fee.amount, recipient_of(fee, &campaign)?)?;
    }
    if let Some(ban) = &options.ban {
        let entry = json!({"hotkey": ban.hotkey, "from_block": block, "reason": ban.reason.trim()});
        draft.push("bans", entry)?;
    }
    if let Some(present) = present.filter(|_| !options.force) {
        present.check(&draft.campaign(&options.file)?, block)?;
    }
    let saved = draft.save(&options.file)?;

    let closed_parents = if options.open {
        close_parents(&saved, &options.file, campaign.opens_at_block, present)?
    } else {
        Vec::new()
    };
    Ok(Scheduled {
        campaign_id: campaign.id,
        block,
        takes_effect_in_s: present.map(|present| present.clock.seconds_until(block)),
        publish_within_s: present.map(|present| present.seconds_to_publish(block)),
        closed_parents,
    })
}

/// The chain is `None` only for a block's number, which needs none.
async fn block_and_chain(
    options: &Options,
) -> Result<(BlockNumber, Option<Present>), CommandError> {
    let node = node_file(options.config.as_deref())?;
    let present = match options.chain.settings(node.as_ref()) {
        Ok(settings) => Present::connect(&settings, node.as_ref())
            .await
            .map_err(CommandError::Environment),
        Err(error) => Err(error),
    };

    match (present, options.when) {
        (Ok(present), when) => Ok((present.clock.block_at(when), Some(present))),
        (Err(_), When::At(block)) => Ok((block, None)),
        (Err(error), _) => Err(error),
    }
}

/// Opens the campaign in `file` at `block`, and closes those that it succeeds.
pub(super) fn open_at(
    file: &Path,
    block: BlockNumber,
    present: &Present,
) -> Result<(), CommandError> {
    let old_opening = Campaign::load(file)
        .map_err(CommandError::bad_input)?
        .opens_at_block;
    let mut draft = Draft::load(file)?;
    draft.set("opens_at_block", block)?;
    present.check(&draft.campaign(file)?, block)?;

    close_parents(&draft.save(file)?, file, old_opening, Some(present))?;
    Ok(())
}

fn refuse_a_fee_before_the_last(
    campaign: &Campaign,
    block: BlockNumber,
) -> Result<(), CommandError> {
    match campaign.fees.last().map(|fee| fee.from_block) {
        Some(last) if block <= last => Err(CommandError::bad_input(anyhow!(
            "a fee is already set for block {last}, and this one, for block {block}, must come \
             after it; nothing was written: give a later block with --at, or, if that fee has yet \
             to begin, first delete its [[fees]] entry from the manifest"
        ))),
        _ => Ok(()),
    }
}

/// What is sent to the placeholder is lost, so it will do only for a fee of nothing.
fn recipient_of(fee: &NewFee, campaign: &Campaign) -> Result<Account, CommandError> {
    let last = campaign.fees.last().map(|last| last.recipient);
    fee.recipient
        .or(last)
        .filter(|recipient| *recipient != Account::PLACEHOLDER || fee.amount == Rao(0))
        .ok_or_else(|| CommandError::bad_input(anyhow!("the fee needs a --recipient")))
}

/// Closes, at `successor`'s opening, each campaign that it succeeds, and returns their files'
/// names. `campaign next` has put their manifests in the folder of its own, which is `file`.
fn close_parents(
    successor: &Campaign,
    file: &Path,
    old_opening: BlockNumber,
    present: Option<&Present>,
) -> Result<Vec<OsString>, CommandError> {
    let mut closed = Vec::new();
    if successor.engine.inherits.is_none() {
        return Ok(closed);
    }

    let file = std::path::absolute(file)?;
    let folder = file.parent().context("the manifest is in no folder")?;
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        // Opening anything else, such as a pipe, could wait for ever.
        if !path.is_file() {
            continue;
        }
        let Ok(parent) = Campaign::load(&path) else {
            continue;
        };
        let Some(lineage) = Lineage::between(&parent, successor) else {
            continue;
        };
        if lineage.leaves_the_parent_open() || follows_the_opening(lineage, old_opening, present) {
            let mut draft = Draft::load(&path)?;
            draft.set("closes_at_block", successor.opens_at_block)?;
            draft.save(&path)?;
            closed.push(entry.file_name());
        }
    }
    Ok(closed)
}

/// Whether the parent was to close as its successor opened, and can still do so now that the
/// opening is later. With no chain, nobody can tell whether it has closed already.
fn follows_the_opening(
    lineage: Lineage<'_>,
    old_opening: BlockNumber,
    present: Option<&Present>,
) -> bool {
    let parent = lineage.parent;
    let opening = lineage.successor.opens_at_block;
    let pays_until_then = parent.pays_until_block.is_none_or(|end| opening <= end);
    parent.closes_at_block == Some(old_opening)
        && old_opening < opening
        && pays_until_then
        && present.is_some_and(|present| present.can_move_closing_of(parent))
}
