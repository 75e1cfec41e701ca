//! `scrutineer ledger backup` and `restore`.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::{Context, anyhow};
use futures::TryStreamExt;
use scrutineer_config::{Digest, NodeFile, durable, private};
use scrutineer_ledger::{Contents, Ledger};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::judge;
use crate::host::errors::Refusal;
use crate::host::errors::CommandError;
use crate::cli::Output;
use crate::daemon::{WouldFork, mirrored_bundles};
use crate::host::clock::unix_ms;
use crate::host::{data_dir, wallet};
use crate::remote::store;
use crate::remote::store::{PUBLISHED, Store, UPLOADS};

/// It is written last, so a backup that was cut short has none.
const RECEIPT: &str = "backup.json";
const RECEIPT_FORMAT: u32 = 2;
const SEALING_KEY: &str = "sealing.key";
const STORE: &str = "store/";
const MAY_FORK: &str = "no mirror shows that this backup has all the evidence that the node signed. If it lacks any, \
    `scrutineer run` forks the log, and followers drop this node. To avoid that, move this ledger aside, and run \
    `scrutineer evidence import` on the newest copy of the node's evidence";

/// Each file beside the ledger, by its path in the backup.
type Files = BTreeMap<String, Digest>;

#[derive(Serialize, Deserialize)]
struct Receipt {
    format: u32,
    #[serde(flatten)]
    contents: Contents,
    /// Format 1 lists none.
    files: Option<Files>,
}

pub(super) async fn backup(file: &NodeFile, out: &Path) -> Result<Output, CommandError> {
    let ledger = Ledger::open_read_only(&file.data_dir).map_err(judge)?;
    if out.exists()
        && out
            .read_dir()
            .map_or(true, |mut entries| entries.next().is_some())
    {
        return Err(CommandError::bad_input(anyhow!(
            "{} is not an empty folder",
            out.display()
        )));
    }
    data_dir::make_private(out).with_context(|| format!("cannot make {}", out.display()))?;

    // The store comes after the ledger, so that it has every upload which the ledger names.
    let contents = ledger.copy_to(out).map_err(judge)?;
    let mut files = back_up_store(file, out).await?;
    if file.sealing_key_file().exists() {
        let key = wallet::sealing_key(file)?.to_key_file();
        wallet::write_key_file(&out.join(SEALING_KEY), &key)?;
        files.insert(SEALING_KEY.into(), Digest::of(key.as_bytes()));
    }
    let receipt = Receipt {
        format: RECEIPT_FORMAT,
        contents,
        files: Some(files),
    };
    durable::write(&out.join(RECEIPT), &serde_json::to_vec(&receipt)?)?;
    // Not every file system has let the new files inherit the folder's privacy.
    data_dir::make_private(out)?;

    let next_block = ledger.cursor()?.unwrap_or_default();
    Ok(Output::new(
        json!({"ok": true, "out": out.to_string_lossy(), "rows": contents.rows, "next_block": next_block}),
        format!(
            "Copied the ledger as of block {next_block} to {}. Keep it private.",
            out.display()
        ),
    ))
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

pub(super) async fn restore(
    file: &NodeFile,
    from: &Path,
    is_forced: bool,
) -> Result<Output, CommandError> {
    let receipt = read_receipt(from).map_err(CommandError::bad_input)?;
    let backup = Ledger::open_read_only(from).map_err(judge)?;
    let place = file.data_dir.join("ledger");
    if place.exists() {
        let why = anyhow!(
            "{} exists; stop the node and move it aside first",
            place.display()
        );
        return Err(CommandError::bad_input(why));
    }
    let is_up_to_date =
        !is_forced && check_mirror(file, &backup).await? == MirrorShows::NothingLater;
    // A follower that does not audit signs no evidence.
    let may_fork = file.runs_engines() && !is_up_to_date;

    let files = receipt.files.unwrap_or_default();
    for (name, hash) in &files {
        read_listed_file(from, name, *hash)?;
    }
    private::create_folder(&file.data_dir)?;
    let scratch = private::scratch_in(&file.data_dir)?;
    if backup.copy_to(scratch.path()).map_err(judge)? != receipt.contents {
        return Err(Refusal::new(
            "damaged",
            "the backup does not hold the rows that were copied to it",
        )
        .into());
    }
    note_restore(scratch.path(), is_forced)?;

    // The ledger comes last, so a restore that was cut short can be run again.
    if let Ok(key) = std::fs::read_to_string(from.join(SEALING_KEY)) {
        restore_key(file, &key)?;
    }
    restore_store(file, from, &files).await?;
    Ledger::move_into_place(scratch.path(), &file.data_dir)?;

    if may_fork {
        tracing::warn!("{MAY_FORK}");
    }
    let next_block = backup.cursor()?.unwrap_or_default();
    Ok(Output::new(
        json!({"ok": true, "rows": receipt.contents.rows, "next_block": next_block, "may_fork": may_fork}),
        format!("Restored. `scrutineer run` goes on from block {next_block}."),
    ))
}

fn read_receipt(backup: &Path) -> anyhow::Result<Receipt> {
    let bytes = std::fs::read(backup.join(RECEIPT)).unwrap_or_default();
    match serde_json::from_slice::<Receipt>(&bytes) {
        Ok(receipt)
            if receipt.format == 1
                || (receipt.format == RECEIPT_FORMAT && receipt.files.is_some()) =>
        {
            Ok(receipt)
        }
        _ => Err(anyhow!(
            "{} is no finished backup that this release reads: its {RECEIPT} is missing or unreadable",
            backup.display()
        )),
    }
}

fn read_listed_file(backup: &Path, name: &str, hash: Digest) -> Result<Vec<u8>, Refusal> {
    if !Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
    {
        return Err(Refusal::new(
            "damaged",
            format!("{RECEIPT} names {name}, which is outside the backup"),
        ));
    }
    match std::fs::read(backup.join(name)) {
        Ok(bytes) if Digest::of(&bytes) == hash => Ok(bytes),
        Ok(_) => Err(Refusal::new(
            "damaged",
            format!("the backup's {name} has been changed"),
        )),
        Err(error) => Err(Refusal::new(
            "damaged",
            format!("cannot read the backup's {name}: {error}"),
        )),
    }
}

fn note_restore(data_dir: &Path, is_forced: bool) -> anyhow::Result<()> {
    let ledger = Ledger::open(data_dir)?;
    let mut update = ledger.update(unix_ms());
    update.forget_last_sent();
    update.accepts_fork(is_forced);
    Ok(update.commit()?)
}

/// A key that some command made on the new host must not take the place of the one that campaigns list.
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
        data_dir::make_private(&folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let store = Store::of_node(file)?;
    for (name, hash) in files {
        if let Some(path) = name.strip_prefix(STORE) {
            store
                .put_new(path, read_listed_file(backup, name, *hash)?)
                .await?;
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
async fn check_mirror(file: &NodeFile, backup: &Ledger) -> Result<MirrorShows, CommandError> {
    let Some(mirror) = Store::for_evidence(&file.evidence)? else {
        return Ok(MirrorShows::NoLog);
    };
    let signer = wallet::open(&file.wallet)
        .map_err(CommandError::bad_input)?
        .hotkey();
    // These count as copied even where the mirror is empty.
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
