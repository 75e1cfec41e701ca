//! Reads and verifies one peer's evidence. Each peer has a worker of its own, so a slow one holds
//! up no other.

use std::sync::Arc;
use std::time::Duration;

use scrutineer_config::Hotkey;
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::evidence::{Fault, Log, Reading, Summary};
use tokio::time::{Instant, timeout};

use super::{Following, View, seat_reports};
use crate::daemon::ports::Chain;
use crate::daemon::shared::{Campaigns, ChainTip, Records};
use crate::daemon::worker::{Activity, Wake, Worker};
use crate::remote::evidence::{Read, Source, read_head, read_next};

/// Evidence that was refused would only be downloaded and refused again.
const BLOCKS_AFTER_A_REFUSAL: u32 = 6;
/// After this a URL gives way to the next, so that a slow mirror cannot make its signer stale.
const LONGEST_TURN: Duration = Duration::from_secs(300);

pub(in crate::daemon) struct PeerReader {
    pub records: Records,
    pub campaigns: Campaigns,
    pub tip: ChainTip,
    pub chain: Arc<dyn Chain>,
    pub following: Arc<Following>,
    pub peer: Hotkey,
    /// `None` at first, and after a fault, since it may then be ahead of the ledger.
    pub log: Option<Log>,
}

impl Worker for PeerReader {
    const JOB: &str = "read a peer's evidence";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let before = self.following.view(self.peer);
        let mut view = View {
            verified: self.last_verified()?,
            refusal: None,
            contradiction: before.and_then(|view| view.contradiction),
            outage: None,
        };

        for (number, source) in (1_u32..).zip(&self.following.sources[&self.peer]) {
            let mut log = match self.log.take() {
                Some(log) => log,
                None => self.records.load_log(self.peer)?,
            };
            match self.read(&mut log, source.as_ref()).await {
                Ok(()) => {
                    note_success(&mut view, &log.summary);
                    if log.summary.is_at_its_head() {
                        view.contradiction = self.first_contradiction(&log)?;
                    }
                    self.log = Some(log);
                }
                // The node's own fault says nothing of the peer.
                Err(Fault::Ledger(error)) => return Err(error.into()),
                Err(fault) => {
                    note_fault(&mut view, number, &fault);
                    if let Fault::Forked(bundle) = fault {
                        self.remember_fork(bundle)?;
                        break;
                    }
                }
            }
        }

        self.following.set_view(self.peer, view);
        Ok(Activity::Idle)
    }

    fn wake(&self) -> Wake {
        let view = self.following.view(self.peer);
        if view.is_some_and(|view| view.refusal.is_some()) {
            Wake::AfterBlocks(BLOCKS_AFTER_A_REFUSAL)
        } else {
            Wake::AfterBlocks(1)
        }
    }
}

impl PeerReader {
    /// By the last step or, after a start, by an earlier run.
    fn last_verified(&self) -> anyhow::Result<Option<Arc<Summary>>> {
        if let Some(view) = self.following.view(self.peer) {
            return Ok(view.verified);
        }
        let stored = self.records.load_log(self.peer)?.summary;
        Ok(stored.is_at_its_head().then(|| Arc::new(stored)))
    }

    /// Brings the log up to the source's head, or as far as one turn allows.
    async fn read(&self, log: &mut Log, source: &dyn Source) -> Result<(), Fault> {
        if let Some(bundle) = log.summary.forked_at {
            return Err(Fault::Forked(bundle));
        }
        let head_before = log.summary.head.clone();
        let began = Instant::now();

        let Ok(answer) = timeout(LONGEST_TURN, read_head(source, Some(self.peer))).await else {
            return Err(Fault::Unavailable("its head is too slow to come".into()));
        };
        let (_, head) = answer?;

        while !log.take_head(&head)? {
            let read = read_next(log, source, Some(self.chain.reader()), Reading::Bounded).await?;
            self.save_bundle(log, &read)?;

            let has_bundles_left = log.summary.bundles < head.bundles;
            if has_bundles_left && began.elapsed() > LONGEST_TURN {
                return Ok(());
            }
        }

        check_nothing_is_left_out(&self.records.ledger, log)?;
        if log.summary.head != head_before {
            let mut update = self.records.update();
            update.save_log(log);
            update.commit_without_waiting()?;
        }
        Ok(())
    }

    fn first_contradiction(&self, log: &Log) -> anyhow::Result<Option<String>> {
        // An auditor's log has no rounds to hold a report against.
        if !self.following.is_evaluator(self.peer) {
            return Ok(None);
        }
        for campaign in self.campaigns.all() {
            let found = seat_reports::contradiction(&self.records.ledger, &campaign, log)?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The audits that a bundle calls for are queued in the same write, so that none is missed.
    fn save_bundle(&self, log: &mut Log, read: &Read) -> Result<(), LedgerError> {
        let mut update = self.records.update();
        if let Some(sampler) = &self.following.sampler
            && self.following.is_evaluator(self.peer)
        {
            let is_due = true;
            for verdict in sampler.pick(&log.summary, read, self.tip.head()) {
                update.audit(&verdict, is_due);
            }
        }
        update.save_log(log);
        update.commit_without_waiting()
    }

    fn remember_fork(&self, bundle: u64) -> anyhow::Result<()> {
        let mut log = self.records.load_log(self.peer)?;
        if log.summary.forked_at.is_some() {
            return Ok(());
        }
        log.summary.forked_at = Some(bundle);

        let mut update = self.records.update();
        update.save_log(&mut log);
        Ok(update.commit()?)
    }
}

fn note_success(view: &mut View, summary: &Summary) {
    let known_head = view.verified.as_ref().and_then(|known| known.head.as_ref());
    if summary.is_at_its_head() && known_head != summary.head.as_ref() {
        view.verified = Some(Arc::new(summary.clone()));
    }
}

fn note_fault(view: &mut View, url_number: u32, fault: &Fault) {
    let words = format!("at URL {url_number}, {}: {fault}", fault.code());
    match fault {
        Fault::Unavailable(_) | Fault::Incomplete(_) | Fault::Chain(_) => view.outage = Some(words),
        // These bear the peer's own signature, so what it showed before counts no longer.
        Fault::Wrong(_) | Fault::Forked(_) => {
            view.verified = None;
            view.refusal = Some(words);
        }
        // Anyone who passes the files on could have caused the others.
        _ => view.refusal = Some(words),
    }
}

/// Every commitment that this node has seen must be in the log, as far as its head says that it is
/// complete.
fn check_nothing_is_left_out(ledger: &Reader, log: &mut Log) -> Result<(), Fault> {
    let cursor = ledger.cursor()?.unwrap_or_default();
    let Some(head) = log.summary.head.clone() else {
        return Ok(());
    };

    for (campaign, complete_until) in head.complete_until {
        let Some(known) = log.summary.campaigns.get(&campaign) else {
            continue;
        };
        let first = known.checked_until;
        let until = complete_until.min(cursor).max(first);

        for sighting in ledger.sightings(campaign, first) {
            let id = sighting?;
            if id.block >= until {
                break;
            }
            if !log.accounts_for(id)? {
                return Err(Fault::wrong(format!("it leaves out commitment {id}")));
            }
        }
        if let Some(known) = log.summary.campaigns.get_mut(&campaign) {
            known.checked_until = until;
        }
    }
    Ok(())
}
