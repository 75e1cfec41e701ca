//! Fetches a list with its manifests, and checks each against its hash.

mod history;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use scrutineer_chain::ListPointer;
use scrutineer_config::{BlockNumber, Digest, printable, redacted};
use scrutineer_protocol::lists::{
    Edition, Entry, FORMAT, History, Link, List, ListError, MOST_CAMPAIGNS,
};

use crate::remote::http;
use crate::remote::store::{Store, published_path};

const FILE_LIMIT: usize = 1 << 20;
const LONGEST_ERROR: usize = 1000;

/// The list in force, given the newest. If that rewrites the past, it is an earlier one, with a
/// warning in the log.
pub(crate) async fn fetch_list_in_force(
    pointer: ListPointer,
    block: BlockNumber,
    netuid: u16,
) -> Result<History, ListError> {
    ListReader::new(None, netuid)?
        .list_in_force(pointer, block)
        .await
}

pub(crate) struct ListReader<'a> {
    client: reqwest::Client,
    /// A publisher's server is down while its node is stopped, so its own store is asked first.
    own_store: Option<&'a Store>,
    netuid: u16,
    /// Those fetched so far. One list has most of the manifests of the next.
    files: HashMap<Digest, Vec<u8>>,
    /// Those that the caller has from an earlier run, and that have not been asked for yet.
    at_hand: HashMap<Digest, Vec<u8>>,
}

impl<'a> ListReader<'a> {
    pub fn new(own_store: Option<&'a Store>, netuid: u16) -> Result<Self, ListError> {
        let client =
            http::client().map_err(|error| ListError::Unavailable(format!("{error:#}")))?;
        Ok(Self {
            client,
            own_store,
            netuid,
            files: HashMap::new(),
            at_hand: HashMap::new(),
        })
    }

    /// These files, each under its own hash, are not downloaded.
    pub fn with_files_at_hand(self, at_hand: HashMap<Digest, Vec<u8>>) -> Self {
        Self { at_hand, ..self }
    }

    /// All that were needed so far.
    pub fn files(&self) -> &HashMap<Digest, Vec<u8>> {
        &self.files
    }

    /// As [`fetch_list_in_force`].
    pub async fn list_in_force(
        &mut self,
        pointer: ListPointer,
        block: BlockNumber,
    ) -> Result<History, ListError> {
        let history = self.history(pointer, block).await?;
        if let Some(warning) = &history.warning {
            tracing::warn!("{warning}");
        }
        Ok(history)
    }

    /// This very list, whatever came before it.
    pub async fn edition(
        &mut self,
        pointer: ListPointer,
        block: BlockNumber,
    ) -> Result<Edition, ListError> {
        let list = self.list(&pointer).await?;
        let mut edition = Edition {
            pointer,
            block,
            previous: list.previous,
            manifests: Vec::new(),
        };
        for Entry { id, file_hash, .. } in &list.campaigns {
            let bytes = self.file(&edition.url_of(*file_hash), *file_hash).await?;
            let text = String::from_utf8(bytes)
                .map_err(|_| invalid(format!("campaign {id} is not UTF-8")))?;
            edition.manifests.push(text);
        }

        check_manifests(&edition, &list.campaigns)?;
        Ok(edition)
    }

    /// The list that this one names as the one before it. Its manifests need not be there.
    pub async fn previous_of(&mut self, pointer: &ListPointer) -> Result<Option<Link>, ListError> {
        Ok(self.list(pointer).await?.previous)
    }

    async fn list(&mut self, pointer: &ListPointer) -> Result<List, ListError> {
        let bytes = self.file(&pointer.url, pointer.hash).await?;
        let list: List = serde_json::from_slice(&bytes)
            .map_err(|error| invalid(format!("it is no list: {error}")))?;

        if list.format != FORMAT {
            let why = format!("it has format {}; upgrade scrutineer", list.format);
            return Err(ListError::Unavailable(why));
        }
        if list.netuid != self.netuid {
            return Err(invalid(format!("it is for subnet {}", list.netuid)));
        }
        if list.campaigns.len() > MOST_CAMPAIGNS {
            let why = format!("it has more than {MOST_CAMPAIGNS} campaigns");
            return Err(invalid(why));
        }
        Ok(list)
    }

    async fn file(&mut self, url: &str, hash: Digest) -> Result<Vec<u8>, ListError> {
        if let Some(bytes) = self.files.get(&hash) {
            return Ok(bytes.clone());
        }
        let bytes = match self.at_hand.remove(&hash) {
            Some(bytes) => bytes,
            None => self.download(url, hash).await?,
        };
        self.files.insert(hash, bytes.clone());
        Ok(bytes)
    }

    async fn download(&self, url: &str, hash: Digest) -> Result<Vec<u8>, ListError> {
        if let Some(store) = self.own_store
            && let Ok(Some(bytes)) = store.read(&published_path(hash)).await
            && Digest::of(&bytes) == hash
        {
            return Ok(bytes);
        }

        let why = match http::send(self.client.get(url), FILE_LIMIT).await {
            Ok((_, bytes)) if Digest::of(&bytes) == hash => return Ok(bytes),
            Ok((status, _)) if status.is_success() => "does not match its hash".into(),
            Ok((status, _)) => format!("answers HTTP {status}"),
            Err(error) => format!("cannot be fetched: {error:#}"),
        };
        let why = format!("{} {why}", redacted(url));
        Err(ListError::Unavailable(printable(&why, LONGEST_ERROR)))
    }
}

/// Each manifest must be the one that its entry names, and no campaign may be listed twice.
fn check_manifests(edition: &Edition, entries: &[Entry]) -> Result<(), ListError> {
    let campaigns = edition.campaigns(Path::new(""))?;

    let mut listed = BTreeSet::new();
    for (campaign, entry) in campaigns.iter().zip(entries) {
        let id = entry.id;
        if campaign.id != id || campaign.manifest_hash() != entry.manifest_hash {
            let why = format!("the manifest of campaign {id} does not match its listed hash");
            return Err(invalid(why));
        }
        if listed.contains(&id) {
            return Err(invalid(format!("it has campaign {id} twice")));
        }
        listed.insert(id);
    }
    Ok(())
}

fn invalid(why: String) -> ListError {
    ListError::Invalid(printable(&why, LONGEST_ERROR))
}
