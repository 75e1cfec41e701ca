//! Files that are written whole or not at all, and small ones that show when they are damaged.

use std::fs::File;
use std::io::{Result, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::Digest;

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// A file beside `path` that is on disk, and that only this user can read.
pub fn draft(path: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder_of(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all().map(|()| file)
}

pub fn sync_folder_of(path: &Path) -> Result<()> {
    File::open(folder_of(path))?.sync_all()
}

/// A file that is replaced keeps its permissions, and a link to it stays a link.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.into());
    let file = draft(path, bytes)?;
    if let Ok(replaced) = path.metadata() {
        file.as_file().set_permissions(replaced.permissions())?;
    }
    file.persist(path)?;
    sync_folder_of(path)
}

/// It makes any folders above it too.
pub fn private_folder(path: &Path) -> Result<()> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
}

pub fn with_checksum(value: &[u8]) -> Vec<u8> {
    [value, Digest::of(value).0.as_slice()].concat()
}

/// `None` if the file is damaged.
pub fn without_checksum<const LENGTH: usize>(file: &[u8]) -> Option<[u8; LENGTH]> {
    let (value, checksum) = file.split_first_chunk::<LENGTH>()?;
    (checksum == Digest::of(value).0).then_some(*value)
}
