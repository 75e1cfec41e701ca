//! Says whether a cached model's files are still its revision's, with no hub and without reading
//! all its weights.
//!
//! Configuration and tokenizers are hashed every time. A file of weights is hashed if its size or
//! times have changed, as they do with any write. Damage below the file system changes neither, so
//! the others are hashed in rotation.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::hub::ListedFile;
use super::model::{Part, is_weights};
use crate::checksum;

const INVENTORY: &str = ".inventory";
const HASH_AGAIN_AFTER_SECONDS: u64 = 24 * 3600;
/// One check begins no further file of the rotation once it has hashed this much.
const ROTATION_BYTES: u64 = 8 << 30;

/// What the file system says of a file. No program can set the time of change back.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    size: u64,
    /// Both times are in seconds and nanoseconds.
    modified: (i64, i64),
    changed: (i64, i64),
}

#[derive(Serialize, Deserialize)]
struct Entry {
    file: ListedFile,
    /// As it was when the file last had the right hash.
    stamp: Stamp,
    hashed_at: u64,
}

impl Stamp {
    fn of(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        Ok(Self {
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

/// The stamps of the model's files that are in the folder now, by name.
pub(super) fn stamps(folder: &Path) -> BTreeMap<String, Stamp> {
    let mut stamps = BTreeMap::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if Part::WholeWithCode.includes(&name)
            && let Ok(stamp) = Stamp::of(&entry.path())
        {
            stamps.insert(name, stamp);
        }
    }
    stamps
}

/// Writes the folder's inventory. The files must have just been hashed.
pub(super) fn record(folder: &Path, files: Vec<ListedFile>) -> io::Result<()> {
    let mut entries = Vec::new();
    for file in files {
        let stamp = Stamp::of(&folder.join(&file.name))?;
        entries.push(Entry {
            file,
            stamp,
            hashed_at: unix_seconds(),
        });
    }
    save(folder, &entries)
}

/// Whether the folder has an inventory, and those of its files that belong to `part` agree with it.
pub(super) fn is_sound(folder: &Path, part: Part) -> bool {
    let Some(mut entries) = load(folder) else {
        return false;
    };
    // The rotation begins with the file that has gone longest without being hashed.
    entries.sort_by_key(|entry| entry.hashed_at);

    let now = unix_seconds();
    let mut hashed_bytes: u64 = 0;
    for entry in &mut entries {
        if !part.includes(&entry.file.name) {
            continue;
        }
        let path = folder.join(&entry.file.name);
        let Ok(stamp) = Stamp::of(&path) else {
            report_damage(&path);
            return false;
        };

        let is_stale = now.abs_diff(entry.hashed_at) > HASH_AGAIN_AFTER_SECONDS;
        let is_due = is_stale && hashed_bytes < ROTATION_BYTES;
        let holds_weights = is_weights(&entry.file.name);
        let is_untouched = stamp == entry.stamp;
        if holds_weights && is_untouched && !is_due {
            continue;
        }

        if !entry.file.matches(&path).unwrap_or(false) {
            report_damage(&path);
            return false;
        }
        if holds_weights {
            entry.stamp = stamp;
            entry.hashed_at = now;
            hashed_bytes = hashed_bytes.saturating_add(stamp.size);
        }
    }

    if hashed_bytes > 0 {
        // On a full disk, the same files are merely hashed again.
        let _ = save(folder, &entries);
    }
    true
}

fn report_damage(path: &Path) {
    tracing::warn!(file = %path.display(), "a file of a cached model is damaged or missing");
}

fn load(folder: &Path) -> Option<Vec<Entry>> {
    serde_json::from_str(&checksum::read(&folder.join(INVENTORY))?).ok()
}

fn save(folder: &Path, entries: &[Entry]) -> io::Result<()> {
    checksum::write(&folder.join(INVENTORY), &serde_json::to_string(entries)?)
}

fn unix_seconds() -> u64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn weights_that_rot_with_no_trace_are_found_when_their_turn_comes_and_not_read_before() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("model.safetensors"), "rotten").unwrap();
        let listed = json!({"name": "model.safetensors", "size": 6, "object_id": "0".repeat(40)});
        record(folder.path(), vec![serde_json::from_value(listed).unwrap()]).unwrap();
        assert!(is_sound(folder.path(), Part::Whole));

        let mut entries = load(folder.path()).unwrap();
        entries[0].hashed_at -= 2 * HASH_AGAIN_AFTER_SECONDS;
        save(folder.path(), &entries).unwrap();

        assert!(!is_sound(folder.path(), Part::Whole));
    }
}
