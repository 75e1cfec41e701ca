//! A published list of campaigns. The chain holds the list's hash and URL, and the list those of each manifest.
//!
//! Every file lies beside the list, under its own hash, so none is ever replaced.

mod succession;

use std::path::Path;

use scrutineer_chain::ListPointer;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, printable};
use serde::{Deserialize, Serialize};
pub(crate) use succession::{NOTICE_BLOCKS, check_succession};

use crate::http;
use crate::store::{Store, published_path};

const FORMAT: u32 = 1;
const FILE_LIMIT: usize = 1 << 20;
pub(crate) const MOST_CAMPAIGNS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ListError {
    /// Another try, or a later release, may do better.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Invalid(String),
}

#[derive(Serialize, Deserialize)]
struct List {
    format: u32,
    netuid: u16,
    campaigns: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    id: CampaignId,
    manifest_hash: Digest,
    /// Of the whole file, with its schedule.
    file_hash: Digest,
}

/// The list of these campaigns, each with its manifest's text.
pub(crate) fn list_of(netuid: u16, manifests: &[(Campaign, String)]) -> String {
    let entry = |(campaign, text): &(Campaign, String)| Entry {
        id: campaign.id,
        manifest_hash: campaign.manifest_hash(),
        file_hash: Digest::of(text),
    };
    format!(
        "{:#}\n",
        serde_json::json!(List { format: FORMAT, netuid, campaigns: manifests.iter().map(entry).collect() })
    )
}

/// The list that a hotkey's newest commitment points to, and its block.
pub(crate) fn newest_list(commitment: Option<(BlockNumber, Vec<u8>)>) -> Option<(ListPointer, BlockNumber)> {
    commitment.and_then(|(block, payload)| Some((ListPointer::decode(&payload)?, block)))
}

/// One list, fetched whole and checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Edition {
    pub pointer: ListPointer,
    pub block: BlockNumber,
    pub manifests: Vec<String>,
}

impl Edition {
    pub async fn fetch(pointer: ListPointer, block: BlockNumber, netuid: u16) -> Result<Self, ListError> {
        Self::read_or_fetch(None, pointer, block, netuid).await
    }

    /// A publisher's server is down while its node is stopped, so its `own` store is asked first.
    pub async fn read_or_fetch(
        own: Option<&Store>,
        pointer: ListPointer,
        block: BlockNumber,
        netuid: u16,
    ) -> Result<Self, ListError> {
        let invalid = |why: String| ListError::Invalid(printable(&why, 1000));
        let client = http::client().map_err(|error| ListError::Unavailable(format!("{error:#}")))?;
        let list = download(&client, own, &pointer.url, pointer.hash).await?;
        let list: List = serde_json::from_slice(&list).map_err(|error| invalid(format!("it is no list: {error}")))?;
        if list.format != FORMAT {
            return Err(ListError::Unavailable(format!("it has format {}; upgrade scrutineer", list.format)));
        } else if list.netuid != netuid {
            return Err(invalid(format!("it is for subnet {}", list.netuid)));
        } else if list.campaigns.len() > MOST_CAMPAIGNS {
            return Err(invalid(format!("it has more than {MOST_CAMPAIGNS} campaigns")));
        }
        let mut edition = Self { pointer, block, manifests: Vec::new() };
        for Entry { id, file_hash, .. } in &list.campaigns {
            let bytes = download(&client, own, &edition.url_of(*file_hash), *file_hash).await?;
            edition
                .manifests
                .push(String::from_utf8(bytes).map_err(|_| invalid(format!("campaign {id} is not UTF-8")))?);
        }
        for (index, (campaign, entry)) in edition.campaigns(Path::new(""))?.iter().zip(&list.campaigns).enumerate() {
            if (campaign.id, campaign.manifest_hash()) != (entry.id, entry.manifest_hash) {
                return Err(invalid(format!("the manifest of campaign {} does not match its listed hash", entry.id)));
            } else if list.campaigns[..index].iter().any(|earlier| earlier.id == entry.id) {
                return Err(invalid(format!("it has campaign {} twice", entry.id)));
            }
        }
        Ok(edition)
    }

    /// Files that are not published, such as a held-out pool, are sought in `folder`.
    pub fn campaigns(&self, folder: &Path) -> Result<Vec<Campaign>, ListError> {
        let parse = |text: &String| Campaign::parse_published(text, &self.url_of(Digest::of(text)), folder);
        self.manifests
            .iter()
            .map(parse)
            .collect::<Result<_, _>>()
            .map_err(|error| ListError::Unavailable(format!("{error}; it may need a later scrutineer")))
    }

    /// A published campaign takes the place of an own one with its id.
    pub fn merged_with(&self, own: &[Campaign], folder: &Path) -> Result<Vec<Campaign>, ListError> {
        let published = self.campaigns(folder)?;
        let only_own = own.iter().filter(|own| published.iter().all(|other| other.id != own.id));
        Ok(only_own.chain(&published).cloned().collect())
    }

    fn url_of(&self, file: Digest) -> String {
        format!("{}/{}", self.pointer.url.rsplit_once('/').unwrap_or_default().0, file.hex())
    }
}

async fn download(
    client: &reqwest::Client,
    own: Option<&Store>,
    url: &str,
    hash: Digest,
) -> Result<Vec<u8>, ListError> {
    if let Some(store) = own
        && let Ok(Some(bytes)) = store.read(&published_path(hash)).await
        && Digest::of(&bytes) == hash
    {
        return Ok(bytes);
    }
    let why = match http::send(client.get(url), FILE_LIMIT).await {
        Ok((_, bytes)) if Digest::of(&bytes) == hash => return Ok(bytes),
        Ok((status, _)) if status.is_success() => "does not match its hash".into(),
        Ok((status, _)) => format!("answers HTTP {status}"),
        Err(error) => format!("cannot be fetched: {error:#}"),
    };
    Err(ListError::Unavailable(printable(&format!("{url} {why}"), 1000)))
}
