//! What a validator's operator does. Each command returns a result whose fields are its JSON.

mod campaigns;
pub(crate) mod doctor;
pub(crate) mod evaluate;
pub(crate) mod evidence;
pub(crate) mod explain;
pub(crate) mod gpus;
#[cfg(feature = "harness")]
pub(crate) mod harness;
pub(crate) mod init;
pub(crate) mod ledger;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod stacking;
pub(crate) mod status;
pub(crate) mod submission_view;
pub(crate) mod test_alarm;

use std::path::Path;

use anyhow::anyhow;
use scrutineer_config::NodeFile;

use crate::host::errors::CommandError;

pub(crate) fn load_node_file(config: &Path) -> Result<NodeFile, CommandError> {
    NodeFile::load(config).map_err(|error| {
        if config.exists() {
            return CommandError::bad_input(error);
        }
        CommandError::bad_input(anyhow!(
            "{error}; name the node file with --config, or write one with `scrutineer init`"
        ))
    })
}
