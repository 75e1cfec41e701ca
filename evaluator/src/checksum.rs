//! Files of the cache that end in the SHA-256 of what comes before, so that damage to them shows.
//!
//! A tar archive may have one too, as readers stop at the archive's own end mark.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use scrutineer_config::Digest;
use tempfile::NamedTempFile;

const DIGEST_BYTES: usize = 32;

/// Ends a finished file with its checksum, and syncs it.
pub(crate) fn append(path: &Path) -> io::Result<()> {
    let digest = Digest::of_reader(File::open(path)?)?;
    let mut file = OpenOptions::new().append(true).open(path)?;
    file.write_all(&digest.0)?;
    file.sync_all()
}

/// Whether the file is there, and as it was written.
pub(crate) fn is_right(path: &Path) -> bool {
    matches_its_checksum(path).unwrap_or(false)
}

fn matches_its_checksum(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let content_bytes = file.metadata()?.len().saturating_sub(DIGEST_BYTES as u64);
    let found = Digest::of_reader((&file).take(content_bytes))?;

    let mut stated = [0; DIGEST_BYTES];
    file.read_exact(&mut stated)?;
    Ok(found.0 == stated)
}

/// Replaces a small file in one step, with `text` and its checksum.
pub(crate) fn write(path: &Path, text: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    append(file.path())?;
    // It may lie in a folder that engines read.
    file.as_file()
        .set_permissions(Permissions::from_mode(0o644))?;
    file.persist(path)?;
    Ok(())
}

/// What [`write()`] was given. A damaged file counts as a missing one.
pub(crate) fn read(path: &Path) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    match bytes.split_last_chunk::<DIGEST_BYTES>() {
        Some((content, stated)) if Digest::of(content).0 == *stated => {
            String::from_utf8(content.to_vec()).ok()
        }
        _ => {
            tracing::warn!(file = %path.display(), "a damaged file of the cache is ignored");
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flip_and_every_cut_of_a_marker_shows() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("marker");
        write(&path, "81000").unwrap();
        assert!(is_right(&path));
        assert_eq!(read(&path).as_deref(), Some("81000"));

        let sound = std::fs::read(&path).unwrap();
        for place in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[place] ^= 1;
            for damaged in [&flipped[..], &sound[..place]] {
                std::fs::write(&path, damaged).unwrap();
                assert!(!is_right(&path), "{place}");
                assert_eq!(read(&path), None, "{place}");
            }
        }
    }
}
