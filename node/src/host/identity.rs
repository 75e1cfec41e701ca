//! How a manifest lists this validator.

use scrutineer_config::NodeFile;
use serde_json::{Value, json};

use super::errors::CommandError;
use super::{sealing_key, wallet};

/// Its entry under `validators`. The sealing key is made if the node has never had one.
pub(crate) fn validator_entry(file: &NodeFile) -> Result<Value, CommandError> {
    let keypair = wallet::open(&file.wallet).map_err(CommandError::bad_input)?;
    let sealing_key = sealing_key::read_or_make(file)?;

    let mut entry = json!({"hotkey": keypair.hotkey(), "sealing_key": sealing_key.public()});
    if let Some(server) = &file.server {
        entry["url"] = server.public_url().into();
    }
    Ok(entry)
}
