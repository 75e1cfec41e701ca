//! `scrutineer ledger restore`: puts a backup into a data folder that has no ledger.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_config::{BlockNumber, NodeFile, private};
use scrutineer_ledger::{Ledger, Reader};
use serde::Serialize;

use super::receipt::{Files, Receipt, SEALING_KEY, STORE, read_listed_file};
use super::refuse_damage;
use crate::daemon::{WouldFork, mirror_ends_with_ledger};
use crate::host::clock::unix_ms;
use crate::host::errors::{CommandError, Refusal};
use crate::host::wallet;
use crate::operator::load_node_file;
use crate::remote::store::{self, Store};

pub(crate) struct Options {
    pub config: PathBuf,
    /// The backup.
    pub from: PathBuf,
    /// The node goes on signing, even if that forks its evidence.
    pub force: bool,
}

#[derive(Serialize)]
pub(crate) struct Restored {
    pub ok: bool,
    pub rows: u64,
    pub next_block: BlockNumber,
    /// The node may have signed evidence that the backup lacks.
    pub may_fork: bool,
}

pub(crate) async fn restore(options: &Options) -> Result<Restored, CommandError> {
    let file = load_node_file(&options.config)?;
    let from = &options.from;
    let receipt = Receipt::read(from).map_err(CommandError::bad_input)?;
    let backup = Reader::open(from).map_err(refuse_damage)?;
    let place = file.data_dir.join("ledger");
    if place.exists() {
        let why = anyhow!(
            "{} exists; stop the node and move it aside first",
            place.display()
        );
        return Err(CommandError::bad_input(why));
    }

    let is_up_to_date = !options.force && check_mirror(&file, &backup).await?;
    // A follower that does not audit signs no evidence.
    let may_fork = file.runs_engines() && !is_up_to_date;
    let is_paused = may_fork && !options.force;

    // Nothing is put in place until the whole backup has proved sound.
    let files = receipt.files.unwrap_or_default();
    for (name, hash) in &files {
        read_listed_file(from, name, *hash)?;
    }
    private::create_folder(&file.data_dir)?;
    let scratch = private::scratch_in(&file.data_dir)?;
    let copied = backup.copy_to(scratch.path()).map_err(refuse_damage)?;
    if copied != receipt.contents {
        let why = "the backup does not hold the rows that were copied to it";
        return Err(Refusal::new("damaged", why).into());
    }
    note_restore(scratch.path(), options.force, is_paused)?;

    // The ledger comes last, so a restore that was cut short can be run again.
    if let Ok(key) = std::fs::read_to_string(from.join(SEALING_KEY)) {
        restore_key(&file, &key)?;
    }
    restore_store(&file, from, &files).await?;
    Ledger::move_into_place(scratch.path(), &file.data_dir)?;

    if is_paused {
        tracing::warn!(
            "the node will sign no evidence, since its hotkey may have signed more than this \
             backup holds; if there is a later copy of its evidence, move the ledger aside and run \
             `scrutineer evidence import` on that, and otherwise run `scrutineer evidence resume` \
             before you start the node"
        );
    } else if may_fork {
        tracing::warn!("`scrutineer run` forks the evidence if this backup lacks any of it");
    }
    Ok(Restored {
        ok: true,
        rows: copied.rows,
        next_block: backup.cursor()?.unwrap_or_default(),
        may_fork,
    })
}

fn note_restore(data_dir: &Path, is_forced: bool, is_paused: bool) -> anyhow::Result<()> {
    let ledger = Ledger::open(data_dir)?;
    let mut update = ledger.update(unix_ms());
    update.forget_last_sent();
    update.accepts_fork(is_forced);
    update.evidence_paused(is_paused);
    Ok(update.commit()?)
}

/// A key that some command made on the new host must not take the place of the one that
/// campaigns list.
fn restore_key(file: &NodeFile, key: &str) -> Result<(), CommandError> {
    let path = file.sealing_key_file();
    if !path.exists() {
        wallet::write_key_file(&path, key)?;
    } else if !wallet::read_sealing_key(&path).is_ok_and(|present| present.to_key_file() == key) {
        let why = anyhow!(
            "{} is not the backup's sealing key; move one of the two aside",
            path.display()
        );
        return Err(CommandError::bad_input(why));
    }
    Ok(())
}

/// What the store still has stays, unless it is damaged.
async fn restore_store(file: &NodeFile, backup: &Path, files: &Files) -> anyhow::Result<()> {
    if !files.keys().any(|name| name.starts_with(STORE)) {
        return Ok(());
    }
    if let Some(folder) = store::folder_of_node(file) {
        private::close_to_others(&folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
    }

    let store = Store::of_node(file)?;
    for (name, hash) in files {
        if let Some(path) = name.strip_prefix(STORE) {
            let bytes = read_listed_file(backup, name, *hash)?;
            store.put_new(path, bytes).await?;
        }
    }
    Ok(())
}

/// Whether the mirror shows that the backup has the whole log. Refuses one that is behind it.
async fn check_mirror(file: &NodeFile, backup: &Reader) -> Result<bool, CommandError> {
    let Some(mirror) = Store::for_evidence(&file.evidence)? else {
        return Ok(false);
    };
    let signer = wallet::open(&file.wallet)
        .map_err(CommandError::bad_input)?
        .hotkey();

    match mirror_ends_with_ledger(&mirror, backup, signer).await {
        Ok(is_whole) => Ok(is_whole),
        Err(error) if error.is::<WouldFork>() => {
            let why =
                "the mirror holds bundles that the backup lacks; use `evidence import`, or --force";
            Err(Refusal::new("would_fork", why).into())
        }
        Err(error) => Err(error.into()),
    }
}
