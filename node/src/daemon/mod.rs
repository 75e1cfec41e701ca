//! The validator: workers that share the ledger, the chain's tip and, in a follower, its view of each peer.
//!
//! Each stage of a submission belongs to one worker, so no two ever write the same record.

mod alarms;
mod auditor;
mod backlog;
mod builds;
mod chain_sync;
mod copies;
mod downloads;
mod earnings;
mod ending;
mod evaluation;
mod evidence_signer;
mod failing;
mod fetcher;
#[cfg(feature = "harness")]
pub mod harness;
mod intake;
mod job_cleanup;
mod journal;
mod lists;
mod log_cleanup;
mod mirror;
mod overdue;
mod peers;
pub(crate) mod ports;
mod queue;
mod retention;
mod rounds;
mod startup;
mod stored_patches;
mod subnet_watch;
#[cfg(test)]
mod tests;
mod unloader;
mod vote_counter;
mod weight_setter;
mod worker;
mod write_check;

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

pub(crate) use earnings::NoBurn;
pub(crate) use lists::in_force;
pub(crate) use mirror::{WouldFork, mirrored_bundles};
use queue::Duty;
use scrutineer_chain::{BlockHash, Keypair};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, WeightSettings};
use scrutineer_ledger::{Ledger, LedgerError, Update};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::evidence::Log;
use scrutineer_protocol::submission::{Event, Submission};
pub(crate) use startup::{StartError, adopt, connect};
use tokio::sync::watch;
use tokio::task::JoinSet;
use worker::{Activity, Worker, keep_working};

use crate::host::run_lock::RunLock;
use crate::remote::store::Store;
use crate::runner::fleet::Fleet;

/// At a stop. What is left is signed after the next start.
const LAST_ATTESTING: Duration = Duration::from_secs(10);

pub(crate) struct Daemon {
    pub ledger: Arc<Ledger>,
    /// Only the follower changes them, between two blocks.
    campaigns: RwLock<Vec<Arc<Campaign>>>,
    subscription: Option<lists::Subscription>,
    weights: WeightSettings,
    alarms: alarms::Alarms,
    run_lock: RunLock,
    signing: Signing,
    /// It signs the evidence.
    hotkey: Keypair,
    mirror: Option<Store>,
    log_cleanup: log_cleanup::LogCleanup,
    retention: Option<retention::Retention>,
    /// `None` for a node that judges for itself.
    following: Option<Arc<peers::Following>>,
    /// Builds run beside rounds.
    builds_apart: bool,
    /// The most rounds that run side by side.
    slots: usize,
    /// `None` where they run on this host.
    fleet: Option<Arc<Fleet>>,
    driven: queue::Driven,
    pub block_time: Duration,
    stall_after: Duration,
    pub chain: Box<dyn ports::Chain>,
    patch_sources: Arc<dyn ports::Fetch>,
    evaluator: Arc<dyn ports::Evaluate>,
    clock: ports::Clock,
    tip: watch::Sender<Tip>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signing {
    On,
    /// Each epoch's vector is logged, and neither journalled nor signed. Nor is any evidence signed.
    DryRun,
}

/// How far the follower has got.
#[derive(Debug, Clone, Copy, Default)]
struct Tip {
    /// The newest finalized block.
    head: BlockNumber,
    /// The newest block that this process has taken in.
    taken: Option<(BlockNumber, BlockHash)>,
}

impl Daemon {
    /// Works until `shutdown` comes, then removes its containers. Only a bug in a worker ends it sooner.
    pub async fn run<T>(self: &Arc<Self>, shutdown: impl Future<Output = T>) -> anyhow::Result<T> {
        tracing::info!("validating as {}", self.chain.validator());
        let mut workers = self.start_workers()?;
        let outcome = tokio::select! {
            outcome = shutdown => Ok(outcome),
            Some(Err(panic)) = workers.join_next() => Err(anyhow::anyhow!("a worker stopped: {panic}")),
        };
        workers.shutdown().await;
        if self.attests() {
            let (mut notary, began) = (
                evidence_signer::EvidenceSigner::default(),
                std::time::Instant::now(),
            );
            while began.elapsed() < LAST_ATTESTING
                && notary.attest(self).is_ok_and(|it| it == Activity::Busy)
            {}
        }
        if self.runs_engines() {
            self.remove_containers().await;
        }
        outcome
    }

    fn start_workers(self: &Arc<Self>) -> Result<JoinSet<()>, LedgerError> {
        use AlarmKind::*;
        let mut workers = JoinSet::new();
        let mut watched = vec![
            ChainUnreadable,
            WeightsNotSet,
            ForeignWeights,
            CampaignList,
            CampaignRefused,
            SubnetChanged,
            BurnIsPaid,
            WorkerFailing,
        ];
        let failures = failing::Failures::default();

        self.spawn(&mut workers, chain_sync::ChainSync::default());
        self.spawn(&mut workers, weight_setter::WeightSetter::default());
        self.spawn(&mut workers, write_check::WriteCheck::default());
        self.spawn(&mut workers, failures.watch(self.log_cleanup.clone()));
        if let Some(following) = &self.following {
            for reader in following.readers() {
                self.spawn(&mut workers, failures.watch(reader));
            }
            self.spawn(
                &mut workers,
                failures.watch(vote_counter::VoteCounter::new(following.clone())),
            );
            watched.extend([EvidenceRefused, EvaluatorsDisagree, VerdictDisputed]);
            if following.sampler.is_some() {
                self.spawn(&mut workers, auditor::Auditor::default());
                watched.push(CannotAudit);
            }
        } else {
            self.spawn(&mut workers, fetcher::Fetcher::default());
            let rounds = evaluation::Evaluation::new(if self.builds_apart {
                Duty::Rounds
            } else {
                Duty::Both
            });
            let builds = self
                .builds_apart
                .then(|| evaluation::Evaluation::new(Duty::Builds));
            for bench in std::iter::repeat_n(rounds, self.slots).chain(builds) {
                self.spawn(&mut workers, failures.watch(bench));
            }
            if let Some(fleet) = &self.fleet {
                self.spawn(
                    &mut workers,
                    failures.watch(job_cleanup::JobCleanup(fleet.clone())),
                );
            }
            watched.extend([CannotFetch, CannotEvaluate, SubmissionWaits]);
            watched.extend(self.builds_apart.then_some(CannotBuild));
        }
        if self.runs_engines() {
            self.spawn(&mut workers, failures.watch(unloader::Unloader));
        }
        if self.attests() {
            self.spawn(&mut workers, evidence_signer::EvidenceSigner::default());
            watched.push(CannotAttest);
            if let Some(store) = &self.mirror {
                self.spawn(&mut workers, mirror::Mirror::new(store.clone()));
                watched.push(CannotMirror);
            }
        }
        if let Some(retention) = self
            .retention
            .clone()
            .filter(|_| self.signing == Signing::On)
        {
            self.spawn(&mut workers, failures.watch(retention));
        }

        // An alarm from an earlier run, in another role, would otherwise stand for ever.
        AlarmKind::ALL
            .into_iter()
            .filter(|kind| !watched.contains(kind))
            .try_for_each(|kind| self.alarm(kind, None))?;
        Ok(workers)
    }

    fn spawn(self: &Arc<Self>, workers: &mut JoinSet<()>, worker: impl Worker + 'static) {
        workers.spawn(keep_working(self.clone(), worker));
    }

    fn runs_engines(&self) -> bool {
        self.following
            .as_ref()
            .is_none_or(|following| following.sampler.is_some())
    }

    fn attests(&self) -> bool {
        self.signing == Signing::On && self.runs_engines()
    }

    fn load_log(&self, signer: Hotkey) -> anyhow::Result<Log> {
        let home = self
            .ledger
            .home()?
            .ok_or_else(|| anyhow::anyhow!("the ledger names no chain"))?;
        Ok(self.ledger.load_log(signer, home)?)
    }

    /// Docker may still be acting on a request whose sender was just cancelled, so it takes a second sweep.
    async fn remove_containers(&self) {
        let sweep = async {
            let _ = self.evaluator.remove_containers().await;
            tokio::time::sleep(Duration::from_millis(500)).await;
            self.evaluator
                .remove_containers()
                .await
                .map_err(|failure| failure.detail)
        };
        let outcome = tokio::time::timeout(Duration::from_secs(60), sweep).await;
        if let Err(why) = outcome.unwrap_or_else(|_| Err("Docker did not answer".into())) {
            tracing::warn!("containers may be left, until the next start removes them: {why}");
        }
    }

    pub fn campaigns(&self) -> Vec<Arc<Campaign>> {
        self.campaigns
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub fn campaign(&self, id: CampaignId) -> Option<Arc<Campaign>> {
        self.campaigns()
            .into_iter()
            .find(|campaign| campaign.id == id)
    }

    fn set_campaigns(&self, campaigns: Vec<Campaign>) {
        *self
            .campaigns
            .write()
            .unwrap_or_else(PoisonError::into_inner) =
            campaigns.into_iter().map(Arc::new).collect();
    }

    fn mechanisms(&self) -> BTreeSet<u8> {
        scrutineer_protocol::pay::mechanisms(&self.campaigns())
    }

    /// The newest finalized block.
    pub fn head(&self) -> BlockNumber {
        self.tip().head
    }

    fn tip(&self) -> Tip {
        *self.tip.borrow()
    }

    fn update(&self) -> Update<'_> {
        self.ledger.update((self.clock)())
    }

    fn advance(
        &self,
        submission: &mut Submission,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<(), LedgerError> {
        let mut update = self.update();
        update.advance(submission, events)?;
        update.commit()
    }
}
