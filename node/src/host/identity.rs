//! How a manifest lists this validator.

use scrutineer_config::NodeFile;
use serde_json::{Value, json};

use super::errors::CommandError;
use super::wallet;

/// The node as a manifest lists it.
pub(crate) fn validator_entry(file: &NodeFile) -> Result<Value, CommandError> {
    let hotkey = wallet::open(&file.wallet)
        .map_err(CommandError::bad_input)?
        .hotkey();
    let mut entry = json!({"hotkey": hotkey, "sealing_key": wallet::sealing_key(file)?.public()});
    file.server
        .iter()
        .for_each(|server| entry["url"] = server.public_url().into());
    Ok(entry)
}

