//! Folders that only this user can enter, and scratch folders that do not outlive a killed process
//! for long.

mod tighten;

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;
pub use tighten::close_to_others;

const OWNER_ONLY: u32 = 0o700;
const GROUP_AND_OTHERS: u32 = 0o077;
const STICKY: u32 = 0o1000;

/// A sweep may remove any folder with this prefix, so it is one that no person would choose.
const SCRATCH_PREFIX: &str = "scrutineer-scratch.";
const MOST_TRIES: usize = 16;

/// This process's scratch folders, each open and locked. The kernel drops a lock however its
/// process ends, and unlike a process id, a lock means the same in every namespace.
static IN_USE: Mutex<Vec<File>> = Mutex::new(Vec::new());

/// Makes the folder and any missing parents with mode 0700, and tightens the folder itself if it
/// exists.
///
/// A folder that is not this user's to close, such as `/tmp` or the root of a mounted volume, is
/// left as it is. So secrets belong in a folder of their own inside the one that the user names.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    // This is the parent of a bare file name.
    if folder.as_os_str().is_empty() {
        return Ok(());
    }
    DirBuilder::new()
        .recursive(true)
        .mode(OWNER_ONLY)
        .create(folder)?;

    let mode = fs::metadata(folder)?.mode();
    let is_private = mode & GROUP_AND_OTHERS == 0;
    let is_meant_to_be_shared = mode & STICKY != 0;
    if is_private || is_meant_to_be_shared {
        return Ok(());
    }
    match fs::set_permissions(folder, Permissions::from_mode(mode & OWNER_ONLY)) {
        Err(error) if is_not_ours_to_change(&error) => Ok(()),
        outcome => outcome,
    }
}

fn is_not_ours_to_change(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
    )
}

/// A private folder under `$TMPDIR`. It is removed when it is dropped or, after a kill, by the next
/// [`sweep`].
pub fn scratch() -> io::Result<TempDir> {
    scratch_in(&std::env::temp_dir())
}

/// As [`scratch`], but inside `parent`, which is swept first.
pub fn scratch_in(parent: &Path) -> io::Result<TempDir> {
    sweep(parent);

    let mut builder = tempfile::Builder::new();
    builder
        .prefix(SCRATCH_PREFIX)
        .permissions(Permissions::from_mode(OWNER_ONLY));
    // Until it is locked, a new folder looks abandoned, and another sweep may take it.
    for _ in 0..MOST_TRIES {
        let folder = builder.tempdir_in(parent)?;
        if let Some(lock) = lock_new_folder(folder.path())? {
            keep_until_removed(lock);
            return Ok(folder);
        }
    }
    Err(io::Error::other(format!(
        "something keeps removing new folders in {}",
        parent.display()
    )))
}

/// Removes the scratch folders in `parent` that are this user's and that no process holds.
/// What cannot be removed now is left for the next sweep.
pub fn sweep(parent: &Path) {
    let Ok(entries) = fs::read_dir(parent) else {
        return;
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        if name
            .as_encoded_bytes()
            .starts_with(SCRATCH_PREFIX.as_bytes())
        {
            _ = remove_if_abandoned(&entry.path());
        }
    }
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let folder = open_folder(path)?;
    let is_ours = folder.metadata()?.uid() == rustix::process::geteuid().as_raw();
    if !is_ours {
        return Ok(());
    }

    // The lock is held until `folder` is dropped, after the removal.
    let is_abandoned = folder.try_lock().is_ok();
    if is_abandoned {
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

/// `None` if a sweep came first.
fn lock_new_folder(path: &Path) -> io::Result<Option<File>> {
    let folder = match open_folder(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        // On a file system without locks no sweep gets one either, so the folder is safe.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(path.exists().then_some(folder)),
    }
}

fn keep_until_removed(lock: File) {
    let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    // A folder with no links has been removed, so its descriptor can be closed.
    in_use.retain(|folder| !folder.metadata().is_ok_and(|found| found.nlink() == 0));
    in_use.push(lock);
}

/// Anyone can put a link or a pipe into `/tmp`, so this opens nothing but a folder.
fn open_folder(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(File::from(rustix::fs::open(path, flags, Mode::empty())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode_of(path: &Path) -> u32 {
        fs::metadata(path).unwrap().mode() & 0o777
    }

    #[test]
    fn new_and_existing_folders_become_private_and_a_shared_one_stays_open() {
        let root = tempfile::tempdir().unwrap();
        let inner = root.path().join("outer/inner");
        create_folder(&inner).unwrap();
        assert_eq!(mode_of(&root.path().join("outer")), 0o700);
        assert_eq!(mode_of(&inner), 0o700);

        for (before, after) in [(0o755, 0o700), (0o1777, 0o777)] {
            fs::set_permissions(&inner, Permissions::from_mode(before)).unwrap();
            create_folder(&inner).unwrap();
            assert_eq!(mode_of(&inner), after);
        }
    }

    #[test]
    fn a_sweep_takes_abandoned_scratch_and_nothing_else() {
        let root = tempfile::tempdir().unwrap();
        let in_use = scratch_in(root.path()).unwrap();
        assert_eq!(mode_of(in_use.path()), 0o700);

        let abandoned = root.path().join(format!("{SCRATCH_PREFIX}killed"));
        let unrelated = root.path().join("scrutineer-backup");
        for folder in [&abandoned, &unrelated] {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join("file"), "kept").unwrap();
        }
        std::os::unix::fs::symlink(
            &unrelated,
            root.path().join(format!("{SCRATCH_PREFIX}linked")),
        )
        .unwrap();
        std::os::unix::fs::symlink(&unrelated, abandoned.join("link")).unwrap();

        let _next = scratch_in(root.path()).unwrap();

        assert!(!abandoned.exists());
        assert!(in_use.path().exists());
        assert!(unrelated.join("file").exists());
    }
}
