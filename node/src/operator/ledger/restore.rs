//! `scrutineer ledger restore`: puts a backup into a data folder that has no ledger.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_config::{BlockNumber, NodeFile, private};
use scrutineer_ledger::{Ledger, Reader};
use serde::Serialize;

use super::receipt::{Files, Receipt, SEALING_KEY, STORE, read_listed_file};
use super::refuse_damage;
use crate::daemon::{WouldFork, mirrored_bundles};
use crate::host::clock::unix_ms;
use crate::host::errors::{CommandError, Refusal};
use crate::host::wallet;
use crate::operator::load_node_file;
use crate::remote::store::{self, Store};

const MAY_FORK: &str = "no mirror shows that this backup has all the evidence that the node \
    signed. If it lacks any, `scrutineer run` forks the log, and followers drop this node. To \
    avoid that, move this ledger aside, and run `scrutineer evidence import` on the newest copy \
    of the node's evidence";

pub(crate) struct Options {
    pub config: PathBuf,
    /// The backup.
    pub from: PathBuf,
    /// Restores it even if the mirror has later evidence.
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

    let is_up_to_date =
        !options.force && check_mirror(&file, &backup).await? == MirrorShows::NothingLater;
    // A follower that does not audit signs no evidence.
    let may_fork = file.runs_engines() && !is_up_to_date;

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
    note_restore(scratch.path(), options.force)?;

    // The ledger comes last, so a restore that was cut short can be run again.
    if let Ok(key) = std::fs::read_to_string(from.join(SEALING_KEY)) {
        restore_key(&file, &key)?;
    }
    restore_store(&file, from, &files).await?;
    Ledger::move_into_place(scratch.path(), &file.data_dir)?;

    if may_fork {
        tracing::warn!("{MAY_FORK}");
    }
    Ok(Restored {
        ok: true,
        rows: copied.rows,
        next_block: backup.cursor()?.unwrap_or_default(),
        may_fork,
    })
}

fn note_restore(data_dir: &Path, is_forced: bool) -> anyhow::Result<()> {
    let ledger = Ledger::open(data_dir)?;
    let mut update = ledger.update(unix_ms());
    update.forget_last_sent();
    update.accepts_fork(is_forced);
    Ok(update.commit()?)
}

/// A key that some command made on the new host must not take the place of the one that
/// campaigns list.
fn restore_key(file: &NodeFile, key: &str) -> Result<(), CommandError> {
    let path = file.sealing_key_file();
    if !path.exists() {
        wallet::write_key_file(&path, key)?;
    } else if wallet::sealing_key(file)?.to_key_file() != key {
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

#[derive(PartialEq, Eq)]
enum MirrorShows {
    /// It has the node's log, and no bundle that the backup lacks.
    NothingLater,
    /// There is no mirror, or it was lost with the ledger.
    NoLog,
}

/// Refuses a backup that is behind the mirror.
async fn check_mirror(file: &NodeFile, backup: &Reader) -> Result<MirrorShows, CommandError> {
    let Some(mirror) = Store::for_evidence(&file.evidence)? else {
        return Ok(MirrorShows::NoLog);
    };
    let signer = wallet::open(&file.wallet)
        .map_err(CommandError::bad_input)?
        .hotkey();

    // Bundles that the ledger has shed count as copied even where the mirror is empty.
    let shed = backup.bundles_shed(signer)?;
    match mirrored_bundles(&mirror, backup, signer).await {
        Ok(copied) if copied > shed => Ok(MirrorShows::NothingLater),
        Ok(_) => Ok(MirrorShows::NoLog),
        Err(error) if error.is::<WouldFork>() => {
            let why =
                "the mirror holds bundles that the backup lacks; use `evidence import`, or --force";
            Err(Refusal::new("would_fork", why).into())
        }
        Err(error) => Err(error.into()),
    }
}
