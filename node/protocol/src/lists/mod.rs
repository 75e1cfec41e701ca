//! A published list of campaigns. The chain holds the list's hash and URL, and the list those of
//! each manifest.
//!
//! Every file lies beside the list, under its own hash, so none is ever replaced.

mod admission;
mod history;
mod new_validators;
mod succession;
mod watch;

use std::path::Path;

pub use admission::{Admitted, describe_faults, faults_of, new_placeholders};
pub use history::{History, judge_history};
pub use new_validators::NewValidators;
use scrutineer_chain_types::{CarriedList, ListPointer};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest};
use serde::{Deserialize, Serialize};
pub use succession::{NOTICE_BLOCKS, check_succession};
pub use watch::{ListWatch, Roster};

pub const FORMAT: u32 = 1;
pub const MOST_CAMPAIGNS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    /// Another try, or a later release, may do better.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Invalid(String),
}

#[derive(Serialize, Deserialize)]
pub struct List {
    pub format: u32,
    pub netuid: u16,
    /// A first list has none, and neither has one from a release that did not link lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Link>,
    pub campaigns: Vec<Entry>,
}

/// How a list names the one before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub hash: Digest,
    /// The block of its commitment.
    pub block: BlockNumber,
    pub url: String,
}

impl Link {
    pub fn to(pointer: &ListPointer, block: BlockNumber) -> Self {
        Self {
            hash: pointer.hash,
            block,
            url: pointer.url.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub id: CampaignId,
    pub manifest_hash: Digest,
    /// The hash of the whole file, with its schedule.
    pub file_hash: Digest,
}

/// The text of the list of these campaigns, each of which comes with its manifest's text.
pub fn list_of(netuid: u16, previous: Option<Link>, manifests: &[(Campaign, String)]) -> String {
    let entries = manifests.iter().map(|(campaign, text)| Entry {
        id: campaign.id,
        manifest_hash: campaign.manifest_hash(),
        file_hash: Digest::of(text),
    });
    let list = List {
        format: FORMAT,
        netuid,
        previous,
        campaigns: entries.collect(),
    };
    // Going through a `Value` sorts the keys, and the list's hash depends on their order.
    format!("{:#}\n", serde_json::json!(list))
}

/// The list that a hotkey's newest commitment points to, and the block in which it was published.
pub fn newest_list(
    commitment: Option<(BlockNumber, Vec<u8>)>,
) -> Option<(ListPointer, BlockNumber)> {
    let (block, payload) = commitment?;
    let list = CarriedList::in_commitment(block, &payload)?;
    Some((list.pointer, list.block))
}

/// One list, fetched whole and checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub pointer: ListPointer,
    pub block: BlockNumber,
    #[serde(default)]
    pub previous: Option<Link>,
    pub manifests: Vec<String>,
}

impl Edition {
    /// Files that are not published, such as a held-out pool, are sought in `folder`.
    pub fn campaigns(&self, folder: &Path) -> Result<Vec<Campaign>, ListError> {
        self.manifests
            .iter()
            .map(|text| Campaign::parse_published(text, &self.url_of(Digest::of(text)), folder))
            .collect::<Result<_, _>>()
            .map_err(|error| {
                ListError::Unavailable(format!("{error}; it may need a later scrutineer"))
            })
    }

    /// A published campaign takes the place of the node's own one with its id.
    pub fn merged_with(&self, own: &[Campaign], folder: &Path) -> Result<Vec<Campaign>, ListError> {
        let published = self.campaigns(folder)?;
        let mut merged: Vec<Campaign> = not_replaced(own, &published).cloned().collect();
        merged.extend(published);
        Ok(merged)
    }

    /// Where the file with this hash lies: beside the list.
    pub fn url_of(&self, file: Digest) -> String {
        let (folder, _) = self.pointer.url.rsplit_once('/').unwrap_or_default();
        format!("{folder}/{}", file.hex())
    }
}

/// The node's own campaigns, less those that have the id of a published one.
fn not_replaced<'a>(
    own: &'a [Campaign],
    published: &[Campaign],
) -> impl Iterator<Item = &'a Campaign> {
    own.iter()
        .filter(move |own| published.iter().all(|other| other.id != own.id))
}
