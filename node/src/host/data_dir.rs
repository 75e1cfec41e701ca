//! Keeps what the node stores from the host's other users: unsealed patches, and logs that can quote held-out prompts.

use std::io::Result;

use scrutineer_config::{NodeFile, private};

use crate::remote::store;

/// Makes the data folder, or tightens what an earlier release left open. The ledger sees to its own folder.
pub(crate) fn prepare(file: &NodeFile) -> Result<()> {
    private::create_folder(&file.data_dir)?;
    private::sweep(&file.data_dir);
    private::close_to_others(&file.data_dir.join("logs"))?;

    match store::folder_of_node(file).filter(|folder| file.server.is_some() || folder.is_dir()) {
        // Engines read the cache's files as another user.
        Some(folder) if file.cache_dir().starts_with(&folder) => private::create_folder(&folder),
        Some(folder) => private::close_to_others(&folder),
        None => Ok(()),
    }
}
