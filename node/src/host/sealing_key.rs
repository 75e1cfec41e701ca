//! Holds the sealing key's file against the public half that the ledger remembers, so that a lost
//! key is never replaced in silence.

use anyhow::anyhow;
use scrutineer_config::NodeFile;
use scrutineer_evaluator::SealingKey;
use scrutineer_ledger::{Ledger, LedgerError, Reader};

use super::clock::unix_ms;
use super::wallet;

/// The key that the node runs with. A ledger that remembers none yet takes the file's, which is
/// made if need be.
pub(crate) fn adopt(file: &NodeFile, ledger: &Ledger) -> anyhow::Result<SealingKey> {
    check(file, ledger)?;
    let key = wallet::sealing_key(file)?;
    if ledger.sealing_key()?.is_none() {
        remember(ledger, &key)?;
        // A follower that does not audit never opens a patch with it.
        if file.runs_engines() {
            tracing::info!("the sealing key is {}; back it up", key.public());
        }
    }
    Ok(key)
}

/// The file's key, unless it is lost, damaged or not the ledger's. `None` if the node has never
/// had one, as far as the ledger knows. It writes nothing.
pub(crate) fn check(file: &NodeFile, ledger: &Reader) -> anyhow::Result<Option<SealingKey>> {
    let path = file.sealing_key_file();
    let remembered = ledger.sealing_key()?;
    if !path.exists() {
        return match remembered {
            Some(public) => Err(refusal(format!(
                "{}, which held the sealing key {public}, is missing",
                path.display()
            ))),
            None => Ok(None),
        };
    }

    let key = wallet::read_sealing_key(&path)
        .map_err(|error| refusal(format!("the sealing key cannot be read: {error:#}")))?;
    match remembered {
        Some(public) if public != key.public() => Err(refusal(format!(
            "{} holds the sealing key {}, and this node's is {public}",
            path.display(),
            key.public()
        ))),
        _ => Ok(Some(key)),
    }
}

fn refusal(what: String) -> anyhow::Error {
    anyhow!(
        "{what}. Nothing was changed. Copy `sealing.key` from a backup to that path. To change \
         the key on purpose, stop the node, move a damaged file aside, run `scrutineer identity \
         --accept-new-key`, and send the campaigns' owner what it prints"
    )
}

/// For a command that may run beside the node, or before its first start.
pub(crate) fn read_or_make(file: &NodeFile) -> anyhow::Result<SealingKey> {
    if let Some(ledger) = existing_ledger(file)? {
        check(file, &ledger)?;
    }
    wallet::sealing_key(file)
}

/// The file's key becomes the node's, and is made if there is none. The node must be stopped.
pub(crate) fn accept_new(file: &NodeFile) -> anyhow::Result<()> {
    // Opened for writing, a data folder with no ledger would get one.
    if existing_ledger(file)?.is_none() {
        return Ok(());
    }
    // It comes first, so that no key is made beside a running node.
    let ledger = Ledger::open(&file.data_dir)?;
    let key = wallet::sealing_key(file)?;
    Ok(remember(&ledger, &key)?)
}

fn existing_ledger(file: &NodeFile) -> Result<Option<Reader>, LedgerError> {
    match Reader::open(&file.data_dir) {
        Err(LedgerError::Absent(_)) => Ok(None),
        opened => opened.map(Some),
    }
}

fn remember(ledger: &Ledger, key: &SealingKey) -> Result<(), LedgerError> {
    let mut update = ledger.update(unix_ms());
    update.sealing_key(key.public());
    update.commit()
}
