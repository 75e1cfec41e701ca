//! A follower's reading of one peer's evidence. Each peer has a worker of its own, so a slow one holds up no other.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use scrutineer_config::{BlockNumber, FollowSettings, Hotkey};
use scrutineer_protocol::evidence::{Fault, Log, Summary};
use tokio::time::{Instant, timeout};

use super::Daemon;
use super::following::auditor::Sampler;
use super::worker::{Activity, Worker};
use crate::remote::evidence::{Source, read_head};

/// Evidence that was refused would only be downloaded and refused again.
const BLOCKS_AFTER_A_REFUSAL: u32 = 5;
/// After this a URL gives way to the next, so that a slow mirror cannot make its signer stale.
const LONGEST_TURN: Duration = Duration::from_secs(300);

pub(crate) struct Following {
    pub settings: FollowSettings,
    /// `None` unless the node audits.
    pub sampler: Option<Sampler>,
    /// For each of a peer's URLs.
    sources: BTreeMap<Hotkey, Vec<Box<dyn Source>>>,
    views: Mutex<BTreeMap<Hotkey, View>>,
}

#[derive(Clone, Default)]
pub(super) struct View {
    /// At its newest head that was borne out. `None` while it stands by something that is wrong.
    pub verified: Option<Arc<Summary>>,
    /// What was wrong with the last that it showed. A source that is merely down has none, and goes stale.
    pub refusal: Option<String>,
    pub outage: Option<String>,
}

impl Following {
    pub fn new(
        settings: &FollowSettings,
        sampler: Option<Sampler>,
        open: &dyn Fn(&str) -> anyhow::Result<Box<dyn Source>>,
    ) -> anyhow::Result<Self> {
        let mut sources = BTreeMap::new();
        for peer in settings.evaluators.iter().chain(&settings.auditors) {
            sources.insert(
                peer.hotkey,
                peer.urls
                    .iter()
                    .map(|url| open(url))
                    .collect::<Result<_, _>>()?,
            );
        }
        Ok(Self {
            settings: settings.clone(),
            sampler,
            sources,
            views: Mutex::default(),
        })
    }

    pub(super) fn readers(self: &Arc<Self>) -> impl Iterator<Item = PeerReader> {
        self.sources.keys().map(|peer| PeerReader {
            following: self.clone(),
            peer: *peer,
            log: None,
        })
    }

    /// `None` until the peer has been tried once.
    pub(super) fn view(&self, peer: Hotkey) -> Option<View> {
        self.views
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&peer)
            .cloned()
    }

    fn show(&self, peer: Hotkey, view: View) {
        self.views
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(peer, view);
    }
}

pub(super) struct PeerReader {
    following: Arc<Following>,
    peer: Hotkey,
    /// `None` after a fault, since it may then be ahead of the ledger.
    log: Option<Log>,
}

impl Worker for PeerReader {
    const JOB: &str = "read a peer's evidence";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let (following, peer) = (self.following.clone(), self.peer);
        let mut view = match following.view(peer) {
            Some(view) => View {
                refusal: None,
                outage: None,
                ..view
            },
            None => {
                let stored = daemon.load_log(peer)?.summary;
                View {
                    verified: stored.is_at_its_head().then(|| stored.into()),
                    ..View::default()
                }
            }
        };
        for (number, source) in (1..).zip(&following.sources[&peer]) {
            let mut log = self.log.take().map_or_else(|| daemon.load_log(peer), Ok)?;
            let fault = match self.read(daemon, &mut log, &**source).await {
                Ok(()) => {
                    let known = view.verified.as_ref().and_then(|known| known.head.as_ref());
                    if log.summary.is_at_its_head() && known != log.summary.head.as_ref() {
                        view.verified = Some(log.summary.clone().into());
                    }
                    self.log = Some(log);
                    continue;
                }
                Err(Fault::Ledger(error)) => return Err(error.into()),
                Err(fault) => fault,
            };
            let words = Some(format!("at URL {number}, {}: {fault}", fault.code()));
            match fault {
                Fault::Unavailable(_) | Fault::Incomplete(_) | Fault::Chain(_) => {
                    view.outage = words
                }
                Fault::Wrong(_) => (view.verified, view.refusal) = (None, words),
                Fault::Forked(bundle) => {
                    (view.verified, view.refusal) = (None, words);
                    self.remember_fork(daemon, bundle)?;
                    break;
                }
                _ => view.refusal = words,
            }
        }
        let is_refused = view.refusal.is_some();
        following.show(peer, view);
        if is_refused {
            tokio::time::sleep(daemon.block_time * BLOCKS_AFTER_A_REFUSAL).await;
        }
        Ok(Activity::Idle)
    }

    fn rest(block_time: Duration) -> Duration {
        block_time
    }
}

impl PeerReader {
    async fn read(&self, daemon: &Daemon, log: &mut Log, source: &dyn Source) -> Result<(), Fault> {
        if let Some(bundle) = log.summary.forked_at {
            return Err(Fault::Forked(bundle));
        }
        let (before, began) = (log.summary.head.clone(), Instant::now());
        let head = timeout(LONGEST_TURN, read_head(source, Some(self.peer))).await;
        let (_, head) =
            head.map_err(|_| Fault::Unavailable("its head is too slow to come".into()))??;
        while !log.has_reached(&head)? {
            let (read, mut update) = (
                crate::remote::evidence::read_next(log, source, Some(daemon.chain.reader()))
                    .await?,
                daemon.update(),
            );
            let is_an_evaluator = self
                .following
                .settings
                .evaluators
                .iter()
                .any(|peer| peer.hotkey == self.peer);
            if let Some(sampler) = self.following.sampler.as_ref().filter(|_| is_an_evaluator) {
                sampler
                    .pick(self.peer, &read, daemon.head())
                    .iter()
                    .for_each(|claim| update.audit(claim, true));
            }
            update.save_log(log);
            update.commit_without_waiting()?;
            if began.elapsed() > LONGEST_TURN && log.summary.bundles < head.bundles {
                return Ok(());
            }
        }
        check_nothing_is_left_out(daemon, log)?;
        if log.summary.head != before {
            let mut update = daemon.update();
            update.save_log(log);
            update.commit_without_waiting()?;
        }
        Ok(())
    }

    fn remember_fork(&self, daemon: &Daemon, bundle: u64) -> anyhow::Result<()> {
        let (mut log, mut update) = (daemon.load_log(self.peer)?, daemon.update());
        if log.summary.forked_at.replace(bundle).is_none() {
            update.save_log(log);
            update.commit()?;
        }
        Ok(())
    }
}

/// Every commitment that this node has seen must be in the log, as far as its head says that it is complete.
fn check_nothing_is_left_out(daemon: &Daemon, log: &mut Log) -> Result<(), Fault> {
    let cursor = daemon.ledger.cursor()?.unwrap_or_default();
    for (campaign, until) in log
        .summary
        .head
        .clone()
        .into_iter()
        .flat_map(|head| head.complete_until)
    {
        let Some(first) = log
            .summary
            .campaigns
            .get(&campaign)
            .map(|known| known.checked_until)
        else {
            continue;
        };
        let until: BlockNumber = until.min(cursor).max(first);
        for id in daemon.ledger.sightings(campaign, first) {
            match id? {
                id if id.block >= until => break,
                id if !log.accounts_for(id)? => {
                    return Err(Fault::wrong(format!("it leaves out commitment {id}")));
                }
                _ => {}
            }
        }
        log.summary
            .campaigns
            .entry(campaign)
            .and_modify(|known| known.checked_until = until);
    }
    Ok(())
}
