//! Keeps a copy of the node's evidence in a folder or a bucket: bundles first, and then the head
//! that names them. What has been copied is read again bit by bit, and mended from the ledger.

use std::collections::BTreeSet;

use scrutineer_config::{Digest, Hotkey, NodeFile};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::evidence::{FileName, bundle_digest, mirrored_path, open_head};
use scrutineer_protocol::panel::Checkpoint;

use super::alarms::Alarms;
use super::shared::Records;
use super::worker::{Activity, Wake, Worker};
use crate::remote::store::Store;

const ERRORS_BEFORE_AN_ALARM: u32 = 3;

/// What may be read again in the first pass over the bundles after a start.
const FIRST_PASS_BYTES: i64 = 256 << 20;
/// What may be read again in each block from then on.
const BYTES_A_BLOCK: i64 = 64 << 10;
/// What a request counts for, however small its file.
const REQUEST_BYTES: usize = 16 << 10;
/// New bundles wait while old ones are read.
const MOST_CHECKS_A_BLOCK: u64 = 64;

/// The mirror shows, under the node's own signature, a log that the ledger does not have.
#[derive(Debug, thiserror::Error)]
#[error(
    "the mirror holds bundles that this ledger lacks, and going on would sign their numbers again; \
     move the ledger aside and run `scrutineer evidence import` on the mirror, or empty the mirror \
     to accept the fork"
)]
pub(crate) struct WouldFork;

pub(super) struct Mirror {
    records: Records,
    alarms: Alarms,
    signer: Hotkey,
    store: Store,
    /// How many bundles it holds, while a copy is under way. Otherwise it is asked, since it may
    /// have been emptied.
    copied: Option<u64>,
    errors_in_a_row: u32,
    /// Where the checks began. It is taken from the clock, so that a node which restarts often
    /// still reaches every bundle.
    first_check: Option<u64>,
    /// How many bundles have been read again since the start.
    checks: u64,
    /// Below zero after a large bundle.
    bytes_to_spend: i64,
    /// The bundles that are damaged or missing, and no longer in the ledger.
    lost: BTreeSet<u64>,
    /// The checkpoint files that this process has put there.
    checkpoints: BTreeSet<Digest>,
}

impl Worker for Mirror {
    const JOB: &str = "mirror evidence";
    const HAS_ITS_OWN_ALARM: bool = true;

    async fn step(&mut self) -> anyhow::Result<Activity> {
        if let Err(error) = self.copy_and_mend().await {
            self.errors_in_a_row += 1;
            if self.errors_in_a_row >= ERRORS_BEFORE_AN_ALARM {
                let detail = format!("{error:#}");
                self.alarms.set(AlarmKind::CannotMirror, Some(detail))?;
            }
            return Err(error);
        }

        self.errors_in_a_row = 0;
        self.alarms.set(AlarmKind::CannotMirror, self.loss())?;
        Ok(Activity::Idle)
    }

    /// Each step asks the store, and spends one block's allowance of bytes.
    fn wake(&self) -> Wake {
        Wake::AfterBlocks(1)
    }
}

impl Mirror {
    pub fn new(records: Records, alarms: Alarms, signer: Hotkey, store: Store) -> Self {
        Self {
            records,
            alarms,
            signer,
            store,
            copied: None,
            errors_in_a_row: 0,
            first_check: None,
            checks: 0,
            bytes_to_spend: FIRST_PASS_BYTES,
            lost: BTreeSet::new(),
            checkpoints: BTreeSet::new(),
        }
    }

    fn loss(&self) -> Option<String> {
        let number = self.lost.first()?;
        Some(format!(
            "bundle {number} has left the ledger, and the mirror's file is missing or damaged; \
             put it back from an old mirror or an export"
        ))
    }

    /// They follow from the chain alone, so a pause of the evidence does not hold them back.
    async fn copy_checkpoints(&mut self) -> anyhow::Result<()> {
        let kept = BTreeSet::from_iter(self.records.ledger.kept_checkpoints()?);
        let new = &kept - &self.checkpoints;
        let old = &self.checkpoints - &kept;

        for hash in new {
            if let Some(file) = self.records.ledger.checkpoint_file(hash)? {
                let path = self.checkpoint_path(hash);
                self.store.replace(&path, file).await?;
            }
            self.checkpoints.insert(hash);
        }
        for hash in old {
            self.checkpoints.remove(&hash);
            // A bucket may forbid it, and the evidence must still be copied.
            let path = self.checkpoint_path(hash).into();
            if let Err(error) = self.store.delete(&path).await {
                tracing::warn!("an old checkpoint stays in the mirror: {error}");
            }
        }
        Ok(())
    }

    fn checkpoint_path(&self, hash: Digest) -> String {
        mirrored_path(self.signer, Checkpoint::file_name(hash))
    }

    async fn copy_and_mend(&mut self) -> anyhow::Result<()> {
        self.copy_checkpoints().await?;

        // A mirror that was filled from such a ledger would vouch for it at the next restore.
        if self.records.ledger.is_evidence_paused()? {
            return Ok(());
        }

        let signer = self.signer;
        let Some(head) = self.records.ledger.evidence_file(signer, FileName::Head)? else {
            return Ok(());
        };
        let bundles = open_head(&head, signer)?.bundles;

        let head_path = mirrored_path(signer, FileName::Head);
        let mirrored_head = self.store.read(&head_path).await?;
        if mirrored_head.as_ref() != Some(&head) {
            self.copy_bundles(bundles).await?;
            self.store.replace(&head_path, head).await?;
        }
        self.copied = None;

        // The old log has left the mirror, so the next restore is guarded again.
        if self.records.ledger.accepts_fork()? {
            let mut update = self.records.update();
            update.accepts_fork(false);
            update.commit()?;
        }
        self.check_some(bundles).await
    }

    async fn copy_bundles(&mut self, bundles: u64) -> anyhow::Result<()> {
        let copied = match self.copied {
            Some(copied) => copied,
            None => mirrored_bundles(&self.store, &self.records.ledger, self.signer).await?,
        };
        for number in copied + 1..=bundles {
            self.mend(number).await?;
            self.copied = Some(number);
        }
        Ok(())
    }

    /// Reads the next bundles again, in rotation, as far as the allowance goes.
    async fn check_some(&mut self, bundles: u64) -> anyhow::Result<()> {
        let first_check = self.first_check.unwrap_or_else(|| self.records.unix_ms());
        self.first_check = Some(first_check);

        let is_first_pass = self.checks < bundles;
        let most_bytes = if is_first_pass {
            FIRST_PASS_BYTES
        } else {
            BYTES_A_BLOCK
        };
        self.bytes_to_spend = most_bytes.min(self.bytes_to_spend + BYTES_A_BLOCK);

        for _ in 0..bundles.min(MOST_CHECKS_A_BLOCK) {
            if self.bytes_to_spend <= 0 {
                break;
            }
            let number = 1 + (first_check + self.checks) % bundles;
            // Counted first, so that a file which cannot be read does not keep the others from
            // their turn.
            self.checks += 1;
            let bytes = self.mend(number).await?;
            self.bytes_to_spend -= bytes.max(REQUEST_BYTES) as i64;
        }
        Ok(())
    }

    /// Makes the mirror's file the ledger's, and returns how many bytes it has read of the mirror.
    async fn mend(&mut self, number: u64) -> anyhow::Result<usize> {
        let signer = self.signer;
        let name = FileName::Bundle(number);
        let path = mirrored_path(signer, name);
        let found = self.store.read(&path).await?.unwrap_or_default();

        let Some(own) = self.bundle_in_ledger(number)? else {
            // Only its signature can still show that the mirror's file is sound.
            if bundle_digest(&found, signer, number).is_some() {
                self.lost.remove(&number);
            } else {
                self.lost.insert(number);
            }
            return Ok(found.len());
        };
        if found == own {
            return Ok(found.len());
        }

        // Damage breaks the signature, so a signed file that says something else is another log's.
        let signed = bundle_digest(&found, signer, number);
        if signed.is_some() && signed != bundle_digest(&own, signer, number) {
            return Err(WouldFork.into());
        }
        if !found.is_empty() {
            tracing::warn!(
                bundle = number,
                "the mirror's {name} was damaged, and is written again"
            );
        }
        self.store.replace(&path, own).await?;
        Ok(found.len())
    }

    /// `None` once the ledger has shed it.
    fn bundle_in_ledger(&self, number: u64) -> Result<Option<Vec<u8>>, LedgerError> {
        let ledger = &self.records.ledger;
        let file = ledger.evidence_file(self.signer, FileName::Bundle(number))?;
        // Asked after the file is read, since one that is shed meanwhile may come out in part.
        let is_shed = number <= ledger.bundles_shed(self.signer)?;
        Ok(file.filter(|_| !is_shed))
    }
}

fn signed_bundles(ledger: &Reader, signer: Hotkey) -> Result<u64, LedgerError> {
    let summary = ledger.log_summary(signer)?;
    Ok(summary.map_or(0, |summary| summary.bundles))
}

/// How many of the ledger's bundles need no copying, or [`WouldFork`]. Only what bears the
/// signature is believed.
async fn mirrored_bundles(mirror: &Store, ledger: &Reader, signer: Hotkey) -> anyhow::Result<u64> {
    let signed = signed_bundles(ledger, signer)?;

    // The head is written last, and may be damaged, so it may not tell of a bundle that is there.
    let next_path = mirrored_path(signer, FileName::Bundle(signed + 1));
    let next = mirror.read(&next_path).await?;
    if next.is_some_and(|file| bundle_digest(&file, signer, signed + 1).is_some()) {
        return Err(WouldFork.into());
    }

    let head = mirror.read(&mirrored_path(signer, FileName::Head)).await?;
    let Some(head) = head.and_then(|file| open_head(&file, signer).ok()) else {
        return Ok(ledger.bundles_shed(signer)?);
    };
    // The digest of a bundle that was shed long ago is forgotten.
    let digest = ledger.log_digest(signer, head.bundles)?;
    let is_another_log = digest.is_some() && digest != head.newest;
    if head.bundles > signed || is_another_log {
        return Err(WouldFork.into());
    }
    Ok(head.bundles)
}

/// Whether the mirror shows that the ledger has the whole log, or [`WouldFork`]. One that is empty,
/// or had already fallen behind, says nothing of what was signed later.
pub(crate) async fn mirror_ends_with_ledger(
    mirror: &Store,
    ledger: &Reader,
    signer: Hotkey,
) -> anyhow::Result<bool> {
    // It fails if the mirror is ahead.
    mirrored_bundles(mirror, ledger, signer).await?;

    let newest = signed_bundles(ledger, signer)?;
    let path = mirrored_path(signer, FileName::Bundle(newest));
    let file = mirror.read(&path).await?.unwrap_or_default();
    let digest = bundle_digest(&file, signer, newest);
    Ok(digest.is_some() && digest == ledger.log_digest(signer, newest)?)
}

/// Runs before anything is signed: the ledger may have been lost, or put back from an old snapshot
/// of its disk.
pub(super) async fn refuse_to_fork(
    file: &NodeFile,
    ledger: &Reader,
    signer: Hotkey,
) -> anyhow::Result<()> {
    let Some(mirror) = Store::for_evidence(&file.evidence)? else {
        return Ok(());
    };
    if ledger.accepts_fork()? {
        return Ok(());
    }

    let Err(error) = mirrored_bundles(&mirror, ledger, signer).await else {
        return Ok(());
    };
    if error.is::<WouldFork>() {
        return Err(error);
    }
    if signed_bundles(ledger, signer)? == 0 {
        let why = "a new log cannot begin until the mirror shows that it holds no earlier one";
        return Err(error.context(why));
    }
    // Weights must not wait for a bucket that is down.
    tracing::warn!("cannot compare the mirror with the ledger: {error:#}");
    Ok(())
}
