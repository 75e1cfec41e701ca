//! `scrutineer ledger backup`: copies the ledger, the sealing key and a folder store.

use std::path::Path;

use anyhow::{Context, anyhow};
use futures::TryStreamExt;
use scrutineer_config::{BlockNumber, Digest, NodeFile, private};
use scrutineer_ledger::Reader;
use serde::Serialize;

use super::receipt::{Files, Receipt, SEALING_KEY, STORE};
use super::refuse_damage;
use crate::host::errors::{CommandError, Refusal};
use crate::host::{sealing_key, wallet};
use crate::operator::load_node_file;
use crate::remote::store::{self, PUBLISHED, Store, UPLOADS};

#[derive(Serialize)]
pub(crate) struct BackedUp {
    pub ok: bool,
    pub out: String,
    pub rows: u64,
    pub next_block: BlockNumber,
}

pub(crate) async fn backup(config: &Path, out: &Path) -> Result<BackedUp, CommandError> {
    let file = load_node_file(config)?;
    let ledger = Reader::open(&file.data_dir).map_err(refuse_damage)?;
    if out.exists() && !is_an_empty_folder(out) {
        let why = anyhow!("{} is not an empty folder", out.display());
        return Err(CommandError::bad_input(why));
    }
    private::close_to_others(out).with_context(|| format!("cannot make {}", out.display()))?;

    // The store comes after the ledger, so that it has every upload which the ledger names.
    let contents = ledger.copy_to(out).map_err(refuse_damage)?;
    let mut files = back_up_store(&file, out).await?;
    let checked_key = sealing_key::check(&file, &ledger);
    if let Ok(Some(key)) = &checked_key {
        let key = key.to_key_file();
        wallet::write_key_file(&out.join(SEALING_KEY), &key)?;
        files.insert(SEALING_KEY.into(), Digest::of(key.as_bytes()));
    }
    Receipt::new(contents, files).write(out)?;

    // Not every file system has let the new files inherit the folder's privacy.
    private::close_to_others(out)?;

    // The ledger has its backup, but an older one may now hold the only copy of the key.
    if let Err(error) = checked_key {
        let why =
            format!("the backup holds all but the sealing key, so keep older ones: {error:#}");
        return Err(Refusal::new("damaged", why).into());
    }

    Ok(BackedUp {
        ok: true,
        out: out.display().to_string(),
        rows: contents.rows,
        next_block: ledger.cursor()?.unwrap_or_default(),
    })
}

fn is_an_empty_folder(path: &Path) -> bool {
    path.read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
}

/// A bucket is left out, since it does not share the fate of the node's disk.
async fn back_up_store(file: &NodeFile, out: &Path) -> anyhow::Result<Files> {
    let mut files = Files::new();
    if !store::folder_of_node(file).is_some_and(|folder| folder.is_dir()) {
        return Ok(files);
    }

    let store = Store::of_node(file)?;
    let copy = Store::in_folder(out, 0o700)?;
    for folder in [UPLOADS, PUBLISHED] {
        let mut objects = store.list(folder);
        while let Some(object) = objects.try_next().await? {
            let path = object.location.to_string();
            match store.read(&path).await {
                Ok(Some(bytes)) => {
                    let name = format!("{STORE}{path}");
                    let hash = Digest::of(&bytes);
                    copy.replace(&name, bytes).await?;
                    files.insert(name, hash);
                }
                // Retention has just removed it.
                Ok(None) => {}
                // One bad file must not cost the ledger its backup.
                Err(error) if store::is_damage(&error) => {
                    tracing::error!("the backup leaves out a file: {error}")
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(files)
}
