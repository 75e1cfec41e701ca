//! Starts the workers that the node's role needs, and tidies up after them.
//!
//! The files beside this one hand each worker what it uses of the [`Daemon`].

mod chain;
mod evaluation;
mod panel;
mod weights;

use std::sync::Arc;
use std::time::{Duration, Instant};

use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;

use super::evaluation::Duty;
use super::following::Following;
use super::supervisor::Supervisor;
use super::worker::Activity;
use super::{Daemon, Signing};

/// At a stop. What is left is signed after the next start.
const LONGEST_LAST_ATTESTING: Duration = Duration::from_secs(10);
const PAUSE_BETWEEN_SWEEPS: Duration = Duration::from_millis(500);
const LONGEST_CONTAINER_REMOVAL: Duration = Duration::from_secs(60);

impl Daemon {
    /// Works until `shutdown` comes, then removes its containers. Only a bug in a worker ends it
    /// sooner.
    pub async fn run<T>(&self, shutdown: impl Future<Output = T>) -> anyhow::Result<T> {
        let validator = self.chain.validator();
        tracing::info!(%validator, "validating as {validator}");
        let mut supervisor = self.start_workers();
        self.clear_alarms_of_other_roles()?;

        let outcome = tokio::select! {
            outcome = shutdown => Ok(outcome),
            panic = supervisor.until_a_worker_panics() => {
                Err(anyhow::anyhow!("a worker stopped: {panic}"))
            }
        };

        supervisor.stop().await;
        if self.attests() {
            self.attest_what_is_left();
        }
        if self.runs_engines() {
            self.remove_containers().await;
        }
        outcome
    }

    fn start_workers(&self) -> Supervisor {
        let mut supervisor = Supervisor::new(
            &self.records.ledger,
            &self.tip,
            &self.campaigns,
            self.alarms.clone(),
            self.block_time,
        );
        supervisor.spawn(self.chain_sync());
        supervisor.spawn(self.weight_setter());
        supervisor.spawn(self.panel_watch());
        supervisor.spawn(self.write_check());
        supervisor.spawn(self.log_cleanup.clone());

        match &self.following {
            Some(following) => self.start_following(&mut supervisor, following),
            None => self.start_judging(&mut supervisor),
        }
        if self.reports() {
            supervisor.spawn(self.reporter());
        }
        if self.runs_engines() {
            supervisor.spawn(self.unloader());
        }
        if self.attests() {
            supervisor.spawn(self.evidence_signer());
            if let Some(store) = &self.mirror {
                supervisor.spawn(self.mirror(store.clone()));
            }
        }
        if self.signing == Signing::On
            && let Some(plan) = &self.retention
        {
            supervisor.spawn(self.retention(plan.clone()));
        }
        supervisor
    }

    fn start_following(&self, supervisor: &mut Supervisor, following: &Arc<Following>) {
        for peer_reader in self.peer_readers(following.clone()) {
            supervisor.spawn(peer_reader);
        }
        supervisor.spawn(self.peer_watch(following.clone()));
        if following.sampler.is_some() {
            supervisor.spawn(self.auditor());
        }
    }

    pub(super) fn start_judging(&self, supervisor: &mut Supervisor) {
        supervisor.spawn(self.fetcher());
        supervisor.spawn(self.winner_fetcher());

        // The slots get clones of one worker, so that they back off together.
        let duty = if self.builds_apart {
            Duty::Rounds
        } else {
            Duty::Both
        };
        let evaluation = self.evaluation(duty);
        for _ in 0..self.slots {
            supervisor.spawn(evaluation.clone());
        }
        if self.builds_apart {
            supervisor.spawn(self.evaluation(Duty::Builds));
        }

        if let Some(fleet) = &self.fleet {
            supervisor.spawn(self.job_cleanup(fleet.clone()));
        }
    }

    /// An alarm from an earlier run, in another role, would otherwise stand for ever.
    fn clear_alarms_of_other_roles(&self) -> Result<(), LedgerError> {
        for &kind in AlarmKind::ALL {
            if !self.has_a_worker_for(kind) {
                self.alarms.set(kind, None)?;
            }
        }
        Ok(())
    }

    /// Whether anything in this node will clear the alarm in the ledger, once its cause is gone.
    fn has_a_worker_for(&self, kind: AlarmKind) -> bool {
        use AlarmKind::*;
        let is_follower = self.following.is_some();
        match kind {
            ChainUnreadable | WeightsNotSet | ForeignWeights | CampaignList | CampaignRefused
            | SubnetChanged | BurnIsPaid | WorkerFailing | PanelStalled | EvaluatorsDisagree
            | WeightsDiverge => true,
            CannotReport => self.reports(),
            EvidenceRefused | VerdictDisputed => is_follower,
            CannotAudit => is_follower && self.runs_engines(),
            CannotFetch | CannotEvaluate | SubmissionWaits => !is_follower,
            CannotBuild => !is_follower && self.builds_apart,
            CannotAttest => self.attests(),
            CannotMirror => self.attests() && self.mirror.is_some(),
            // It is kept in the run lock, and never in the ledger.
            CannotWrite => false,
        }
    }

    fn attest_what_is_left(&self) {
        let mut evidence_signer = self.evidence_signer();
        let began = Instant::now();
        while began.elapsed() < LONGEST_LAST_ATTESTING {
            let outcome = evidence_signer.attest();
            if !matches!(outcome, Ok(Activity::Busy)) {
                break;
            }
        }
    }

    async fn remove_containers(&self) {
        let removal = tokio::time::timeout(LONGEST_CONTAINER_REMOVAL, async {
            // Docker may still be acting on a request whose sender was just cancelled, so it takes
            // a second sweep.
            let _ = self.evaluator.remove_containers().await;
            tokio::time::sleep(PAUSE_BETWEEN_SWEEPS).await;
            self.evaluator.remove_containers().await
        });
        let why = match removal.await {
            Ok(Ok(())) => return,
            Ok(Err(failure)) => failure.detail,
            Err(_) => "Docker did not answer".to_owned(),
        };
        tracing::warn!("containers may be left, until the next start removes them: {why}");
    }
}
