//! Keeps a publisher's list and manifests in the user's cache, for when its server is down.
//!
//! The chain names the list by its hash, and the list names the rest. So a kept file can never
//! stand in for a newer one. What the chain named last is noted too, for when that is down.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use scrutineer_chain::ListPointer;
use scrutineer_config::{BlockNumber, Digest, Hotkey, durable, private};
use serde::{Deserialize, Serialize};

use crate::host::chain_choice::ChainChoice;
use crate::host::files::cache_dir;

/// Each file by its hash.
type Files = HashMap<Digest, Vec<u8>>;

/// No published file is longer.
const LONGEST_FILE: u64 = 1 << 20;

/// The list that a chain names.
#[derive(Serialize, Deserialize)]
pub(super) struct ListOnChain {
    pub netuid: u16,
    pub publisher: Hotkey,
    pub pointer: ListPointer,
    pub block: BlockNumber,
}

impl ListOnChain {
    /// The last that was kept under the same choice of chain and publisher.
    pub fn last_seen(chain: &ChainChoice, publisher: Option<Hotkey>) -> Option<Self> {
        let note = std::fs::read(note_path(chain, publisher)?).ok()?;
        serde_json::from_slice(&note).ok()
    }

    /// It comes after [`replace`], which makes the folder.
    pub fn keep(&self, chain: &ChainChoice, publisher: Option<Hotkey>) -> io::Result<()> {
        match note_path(chain, publisher) {
            Some(path) => durable::write(&path, &serde_json::to_vec(self)?),
            None => Ok(()),
        }
    }
}

/// Its name is a hash, since an endpoint's URL may hold a key.
fn note_path(chain: &ChainChoice, publisher: Option<Hotkey>) -> Option<PathBuf> {
    let network = chain.network.as_ref()?;
    let netuid = chain.netuid?;
    let publisher = publisher.map(|it| it.to_string()).unwrap_or_default();
    let key = Digest::of(format!("{network} {netuid} {publisher}"));
    let name = format!("seen-{}", key.hex());
    Some(cache_dir().ok()?.join("lists").join(name))
}

/// `None` for a user who has no cache.
pub(super) fn folder(netuid: u16, publisher: Hotkey) -> Option<PathBuf> {
    let cache = cache_dir().ok()?;
    Some(cache.join("lists").join(format!("{netuid}-{publisher}")))
}

/// A damaged file has a hash that nobody asks for.
pub(super) fn read(folder: &Path) -> Files {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let files = entries.filter(|entry| {
        let metadata = entry.metadata();
        metadata.is_ok_and(|file| file.is_file() && file.len() <= LONGEST_FILE)
    });
    files
        .filter_map(|entry| std::fs::read(entry.path()).ok())
        .map(|bytes| (Digest::of(&bytes), bytes))
        .collect()
}

/// Leaves the folder with `files` and no others, so that it does not grow with each list.
pub(super) fn replace(folder: &Path, files: &Files) -> io::Result<()> {
    private::create_folder(folder)?;
    let kept = read(folder);
    for (hash, bytes) in files {
        if !kept.contains_key(hash) {
            durable::write(&folder.join(hash.hex()), bytes)?;
        }
    }
    for hash in kept.keys().filter(|hash| !files.contains_key(*hash)) {
        // A damaged file has another name than its hash, and has just been written over.
        let _ = std::fs::remove_file(folder.join(hash.hex()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(texts: &[&str]) -> Files {
        let texts = texts.iter();
        texts
            .map(|text| (Digest::of(text), text.as_bytes().to_vec()))
            .collect()
    }

    #[test]
    fn only_the_last_files_are_kept_and_a_damaged_one_is_mended() {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join("lists");
        assert!(read(&folder).is_empty());

        replace(&folder, &files(&["old", "both"])).unwrap();
        std::fs::write(folder.join(Digest::of("both").hex()), "damaged").unwrap();
        assert!(!read(&folder).contains_key(&Digest::of("both")));

        replace(&folder, &files(&["both", "new"])).unwrap();
        assert_eq!(read(&folder), files(&["both", "new"]));
    }
}
