//! Keeps a copy of the node's evidence in a folder or a bucket: bundles first, and then the head that names them.
//! What has been copied is read again bit by bit, and mended from the ledger.

use std::collections::BTreeSet;
use std::time::Duration;

use scrutineer_config::{Hotkey, NodeFile};
use scrutineer_ledger::{Ledger, LedgerError, LogKey};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::evidence::{FileName, Summary, bundle_digest, mirrored_path, open_head};

use super::Daemon;
use super::worker::{Activity, Worker};
use crate::remote::store::Store;

const ERRORS_BEFORE_AN_ALARM: u32 = 3;

/// What may be read again: in the first pass after a start, and from then on in each block.
const FIRST_PASS_BYTES: i64 = 256 << 20;
const BYTES_A_BLOCK: i64 = 64 << 10;
/// What a request counts for, however small its file.
const REQUEST_BYTES: usize = 16 << 10;
/// New bundles wait while old ones are read.
const MOST_CHECKS_A_BLOCK: u64 = 64;

/// The mirror shows, under the node's own signature, a log that the ledger does not have.
#[derive(Debug, thiserror::Error)]
#[error(
    "the mirror holds bundles that this ledger lacks, and going on would sign their numbers again; move the ledger \
     aside and run `scrutineer evidence import` on the mirror, or empty the mirror to accept the fork"
)]
pub(crate) struct WouldFork;

pub(super) struct Mirror {
    store: Store,
    /// How many bundles it holds, while a copy is under way. Otherwise it is asked, since it may have been emptied.
    copied: Option<u64>,
    errors: u32,
    /// Where the checks began. It differs from start to start, so that a node which restarts often reaches them all.
    first_check: Option<u64>,
    checks: u64,
    /// Below zero after a large bundle.
    bytes_to_spend: i64,
    /// Damaged or missing, and no longer in the ledger.
    lost: BTreeSet<u64>,
}

impl Worker for Mirror {
    const JOB: &str = "mirror evidence";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let outcome = self.copy_and_mend(daemon).await;
        self.errors = if outcome.is_ok() { 0 } else { self.errors + 1 };
        match &outcome {
            Ok(()) => daemon.alarm(AlarmKind::CannotMirror, self.loss())?,
            Err(error) if self.errors >= ERRORS_BEFORE_AN_ALARM => {
                daemon.alarm(AlarmKind::CannotMirror, Some(format!("{error:#}")))?;
            }
            Err(_) => {}
        }
        outcome.map(|()| Activity::Idle)
    }

    fn rest(block_time: Duration) -> Duration {
        block_time
    }
}

impl Mirror {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            copied: None,
            errors: 0,
            first_check: None,
            checks: 0,
            bytes_to_spend: FIRST_PASS_BYTES,
            lost: BTreeSet::new(),
        }
    }

    fn loss(&self) -> Option<String> {
        let number = self.lost.first()?;
        Some(format!(
            "bundle {number} has left the ledger, and the mirror's file is missing or damaged; \
             put it back from an old mirror or an export"
        ))
    }

    async fn copy_and_mend(&mut self, daemon: &Daemon) -> anyhow::Result<()> {
        let signer = daemon.hotkey.hotkey();
        let Some(head) = daemon.ledger.evidence_file(signer, FileName::Head)? else {
            return Ok(());
        };
        let bundles = open_head(&head, signer)?.bundles;

        let head_path = mirrored_path(signer, FileName::Head);
        if self.store.read(&head_path).await?.as_ref() != Some(&head) {
            self.copy_bundles(daemon, bundles).await?;
            self.store.replace(&head_path, head).await?;
        }
        self.copied = None;

        // The old log has left the mirror, so the next restore is guarded again.
        if daemon.ledger.accepts_fork()? {
            let mut update = daemon.update();
            update.accepts_fork(false);
            update.commit()?;
        }
        self.check_some(daemon, bundles).await
    }

    async fn copy_bundles(&mut self, daemon: &Daemon, bundles: u64) -> anyhow::Result<()> {
        let copied = match self.copied {
            Some(copied) => copied,
            None => mirrored_bundles(&self.store, &daemon.ledger, daemon.hotkey.hotkey()).await?,
        };
        for number in copied + 1..=bundles {
            self.mend(daemon, number).await?;
            self.copied = Some(number);
        }
        Ok(())
    }

    async fn check_some(&mut self, daemon: &Daemon, bundles: u64) -> anyhow::Result<()> {
        let first = *self.first_check.get_or_insert_with(|| (daemon.clock)());
        let most_bytes = if self.checks < bundles {
            FIRST_PASS_BYTES
        } else {
            BYTES_A_BLOCK
        };
        self.bytes_to_spend = most_bytes.min(self.bytes_to_spend + BYTES_A_BLOCK);

        for _ in 0..bundles.min(MOST_CHECKS_A_BLOCK) {
            if self.bytes_to_spend <= 0 {
                break;
            }
            let number = 1 + (first + self.checks) % bundles;
            // Counted first, so that a file which cannot be read does not keep the others from their turn.
            self.checks += 1;
            let bytes = self.mend(daemon, number).await?;
            self.bytes_to_spend -= bytes.max(REQUEST_BYTES) as i64;
        }
        Ok(())
    }

    /// Makes the mirror's file the ledger's, and returns how many bytes it has read of the mirror.
    async fn mend(&mut self, daemon: &Daemon, number: u64) -> anyhow::Result<usize> {
        let signer = daemon.hotkey.hotkey();
        let name = FileName::Bundle(number);
        let path = mirrored_path(signer, name);
        let found = self.store.read(&path).await?.unwrap_or_default();

        // Asked after the file is read, since one that is shed meanwhile may come out in part.
        let own = daemon.ledger.evidence_file(signer, name)?;
        let is_shed = number <= daemon.ledger.bundles_shed(signer)?;
        let Some(own) = own.filter(|_| !is_shed) else {
            if bundle_digest(&found, signer, number).is_some() {
                self.lost.remove(&number);
            } else {
                self.lost.insert(number);
            }
            return Ok(found.len());
        };

        if found != own {
            let signed = bundle_digest(&found, signer, number);
            if signed.is_some() && signed != bundle_digest(&own, signer, number) {
                return Err(WouldFork.into());
            }
            if !found.is_empty() {
                tracing::warn!("the mirror's {name} was damaged, and is written again");
            }
            self.store.replace(&path, own).await?;
        }
        Ok(found.len())
    }
}

fn signed_bundles(ledger: &Ledger, signer: Hotkey) -> Result<u64, LedgerError> {
    Ok(ledger
        .of_log::<Summary>(signer, LogKey::Summary)?
        .map_or(0, |summary| summary.bundles))
}

/// How many of the ledger's bundles need no copying, or [`WouldFork`]. Only what bears the signature is believed.
pub(crate) async fn mirrored_bundles(
    mirror: &Store,
    ledger: &Ledger,
    signer: Hotkey,
) -> anyhow::Result<u64> {
    let signed = signed_bundles(ledger, signer)?;

    // The head is written last, and may be damaged.
    let next = mirror
        .read(&mirrored_path(signer, FileName::Bundle(signed + 1)))
        .await?;
    if next.is_some_and(|file| bundle_digest(&file, signer, signed + 1).is_some()) {
        return Err(WouldFork.into());
    }

    let head = mirror.read(&mirrored_path(signer, FileName::Head)).await?;
    let Some(head) = head.and_then(|file| open_head(&file, signer).ok()) else {
        return Ok(ledger.bundles_shed(signer)?);
    };
    // The digest of a bundle that was shed long ago is forgotten.
    let digest = ledger.of_log(signer, LogKey::Digest(head.bundles))?;
    if head.bundles > signed || (digest.is_some() && digest != head.newest) {
        return Err(WouldFork.into());
    }
    Ok(head.bundles)
}

/// Before anything is signed: the ledger may have been lost, or put back from an old snapshot of its disk.
pub(super) async fn refuse_to_fork(
    file: &NodeFile,
    ledger: &Ledger,
    signer: Hotkey,
) -> anyhow::Result<()> {
    let Some(mirror) = Store::for_evidence(&file.evidence)? else {
        return Ok(());
    };
    if ledger.accepts_fork()? {
        return Ok(());
    }
    match mirrored_bundles(&mirror, ledger, signer).await {
        Ok(_) => Ok(()),
        Err(error) if error.is::<WouldFork>() => Err(error),
        Err(error) if signed_bundles(ledger, signer)? == 0 => Err(error
            .context("a new log cannot begin until the mirror shows that it holds no earlier one")),
        // Weights must not wait for a bucket that is down.
        Err(error) => {
            tracing::warn!("cannot compare the mirror with the ledger: {error:#}");
            Ok(())
        }
    }
}
