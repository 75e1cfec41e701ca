//! Keeps what the node stores from the host's other users: unsealed patches, and logs that can
//! quote held-out prompts.

use std::io::Result;
use std::path::PathBuf;

use scrutineer_config::{NodeFile, private};

/// Makes the data folder, or tightens what an earlier release left open. The ledger sees to its own
/// folder. `store_folder` is `None` if the node's store is a bucket.
pub(crate) fn prepare(file: &NodeFile, store_folder: Option<PathBuf>) -> Result<()> {
    private::create_folder(&file.data_dir)?;
    private::sweep(&file.data_dir);
    private::close_to_others(&file.data_dir.join("logs"))?;

    let Some(folder) = store_folder else {
        return Ok(());
    };
    let is_in_use = file.server.is_some() || folder.is_dir();
    if !is_in_use {
        return Ok(());
    }

    // Engines read the cache's files as another user, so those must keep their modes.
    if file.cache_dir().starts_with(&folder) {
        private::create_folder(&folder)
    } else {
        private::close_to_others(&folder)
    }
}
