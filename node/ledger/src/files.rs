//! Where a ledger lies in the node's data folder.

use std::path::{Path, PathBuf};

use crate::error::{LedgerError, Result};

/// RocksDB's own folder.
pub(crate) fn folder(data_dir: &Path) -> PathBuf {
    data_dir.join("ledger")
}

/// The file that says how many writes the ledger must have. `continuity.rs` explains it.
pub(crate) fn mark_path(data_dir: &Path) -> PathBuf {
    data_dir.join("ledger.mark")
}

pub(crate) fn make_private(folder: &Path) -> Result<()> {
    scrutineer_config::private::close_to_others(folder)
        .map_err(|error| LedgerError::File(folder.into(), error))
}

/// The ledger's folder. It is called absent only if nothing shows that there ever was one.
pub(crate) fn existing_folder(data_dir: &Path) -> Result<PathBuf> {
    let path = folder(data_dir);
    let mark = mark_path(data_dir);
    // A ledger that is being made gets these after its CURRENT, so they are looked for before it.
    let has_mark = mark.exists();
    let has_rows = holds_rows(&path);

    match path.join("CURRENT").try_exists() {
        Ok(true) => Ok(path),
        Ok(false) if has_rows => Err(LedgerError::unsound(&path, "its file CURRENT is gone")),
        Ok(false) if has_mark => {
            let why = format!(
                "it is gone, and {} shows that there was one (delete that to start anew)",
                mark.display()
            );
            Err(LedgerError::unsound(&path, why))
        }
        Ok(false) => Err(LedgerError::Absent(path)),
        Err(error) => Err(LedgerError::File(path, error)),
    }
}

fn holds_rows(folder: &Path) -> bool {
    let Ok(files) = folder.read_dir() else {
        return false;
    };
    files.flatten().any(|file| {
        file.path()
            .extension()
            .is_some_and(|kind| kind == "sst" || kind == "log")
    })
}
