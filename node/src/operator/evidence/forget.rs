//! `scrutineer evidence forget`: makes a stopped follower read a peer's evidence anew.

use std::path::Path;

use anyhow::anyhow;
use scrutineer_config::Hotkey;
use scrutineer_ledger::{Ledger, Reader};
use serde::Serialize;

use crate::host::errors::CommandError;
use crate::operator::load_node_file;

#[derive(Serialize)]
pub(crate) struct Forgotten {
    pub hotkey: Hotkey,
    pub bundles: u64,
}

pub(crate) fn forget(config: &Path, peer: Hotkey) -> Result<Forgotten, CommandError> {
    let file = load_node_file(config)?;

    // Opened for writing, a data folder with no ledger would get one.
    let reader = Reader::open(&file.data_dir)?;
    if reader.evidence_signer()? == Some(peer) {
        let why = anyhow!("{peer} is this node's own hotkey");
        return Err(CommandError::bad_input(why));
    }
    let Some(summary) = reader.log_summary(peer)? else {
        let why = anyhow!("the node has read nothing of {peer}");
        return Err(CommandError::bad_input(why));
    };

    let ledger = Ledger::open(&file.data_dir)?;
    let mut update = ledger.update(0);
    update.forget_log(peer);
    update.commit()?;
    Ok(Forgotten {
        hotkey: peer,
        bundles: summary.bundles,
    })
}
