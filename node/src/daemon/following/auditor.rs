//! Runs again the lead changes in its evaluators' evidence, and a sample of their other entries.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use scrutineer_config::{Campaign, Digest, SubmissionId};
use scrutineer_evaluator::Slot;
use scrutineer_ledger::{Fact, LedgerError};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::disclosure::public_failure;
use scrutineer_protocol::evidence::{AuditRecord, AuditedVerdict, Rerun, Trial};
use scrutineer_protocol::round::Provenance;
use scrutineer_report::{Reason, Report};
use scrutineer_weights::{Judgement, Next, Outcome, Step};
use tokio::time::Instant;
use tracing::Instrument;

use super::audited_files::{AuditedFiles, Built};
use crate::daemon::alarms::Alarms;
use crate::daemon::evaluation::{remove_spent_images, submission_span};
use crate::daemon::ports::Fetch;
use crate::daemon::shared::{Campaigns, ChainTip, Records};
use crate::daemon::worker::{Activity, Wake, Worker, back_off};
use crate::runner::comparison::{Comparison, SlotRunner};
use crate::runner::{Evaluate, Venue, run_round};

const FAILURES_BEFORE_AN_ALARM: u32 = 5;

pub(in crate::daemon) struct Auditor {
    pub records: Records,
    pub campaigns: Campaigns,
    pub tip: ChainTip,
    pub alarms: Alarms,
    pub evaluator: Arc<dyn Evaluate>,
    pub patch_sources: Arc<dyn Fetch>,
    pub block_time: Duration,
    /// Back-off is by verdict, so that an evaluator which keeps one patch to itself stops no other
    /// audit.
    pub setbacks: BTreeMap<VerdictKey, Setback>,
    /// The soonest end of a rest that was still going on at the last step.
    pub wakes_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::daemon) struct VerdictKey {
    bundle: Digest,
    submission: SubmissionId,
}

impl VerdictKey {
    fn of(verdict: &AuditedVerdict) -> Self {
        Self {
            bundle: verdict.bundle_digest,
            submission: verdict.submission,
        }
    }
}

/// Of an audit that could not be finished.
pub(in crate::daemon) struct Setback {
    failures: u32,
    rests_until: Instant,
    why: String,
}

impl Worker for Auditor {
    const JOB: &str = "audit";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let now = Instant::now();
        let ends_of_rests = self.setbacks.values().map(|setback| setback.rests_until);
        self.wakes_at = ends_of_rests.filter(|end| now < *end).min();

        let mut activity = Activity::Idle;
        let next = self.next_due(now)?;
        if let Some(verdict) = next {
            let span = submission_span(verdict.submission);
            self.audit_or_back_off(&verdict).instrument(span).await;
            activity = Activity::Busy;
        }

        self.update_the_alarm()?;
        Ok(activity)
    }

    fn wake(&self) -> Wake {
        self.wakes_at.map_or(Wake::OnChange, Wake::OnChangeOrAt)
    }
}

impl Auditor {
    /// The first verdict that awaits its audit, and is not resting.
    fn next_due(&self, now: Instant) -> Result<Option<AuditedVerdict>, LedgerError> {
        for verdict in self.records.ledger.audits_due() {
            let verdict = verdict?;
            let setback = self.setbacks.get(&VerdictKey::of(&verdict));
            if setback.is_none_or(|setback| setback.rests_until <= now) {
                return Ok(Some(verdict));
            }
        }
        Ok(None)
    }

    fn update_the_alarm(&self) -> Result<(), LedgerError> {
        let mut setbacks = self.setbacks.values();
        let lasting = setbacks.find(|setback| setback.failures >= FAILURES_BEFORE_AN_ALARM);
        let detail = lasting.map(|setback| setback.why.clone());
        self.alarms.set(AlarmKind::CannotAudit, detail)
    }

    async fn audit_or_back_off(&mut self, verdict: &AuditedVerdict) {
        let key = VerdictKey::of(verdict);
        let last_setback = self.setbacks.remove(&key);
        let Err(error) = self.audit(verdict).await else {
            return;
        };

        let evaluator = verdict.evaluator;
        let why = format!("submission {} of {evaluator}: {error:#}", key.submission);
        tracing::warn!(%evaluator, "cannot audit {why}");

        let failures = last_setback.map_or(0, |setback| setback.failures) + 1;
        let setback = Setback {
            failures,
            rests_until: Instant::now() + back_off(self.block_time, failures),
            why,
        };
        self.setbacks.insert(key, setback);
    }

    /// Strikes the verdict off those that are due, and queues what was found for the evidence.
    async fn audit(&self, verdict: &AuditedVerdict) -> anyhow::Result<()> {
        let record = match self.campaigns.get(verdict.campaign) {
            Some(campaign) if campaign.manifest_hash() == verdict.manifest_hash => {
                self.examine_unless_excused(&campaign, verdict).await?
            }
            // Evidence under other terms is refused, so there is nothing to audit.
            _ => None,
        };
        self.store(verdict, record)?;

        let ledger = &self.records.ledger;
        if let Err(error) = remove_spent_images(ledger, &self.campaigns, &*self.evaluator).await {
            tracing::warn!("cannot remove images: {error:#}");
        }
        Ok(())
    }

    fn store(
        &self,
        verdict: &AuditedVerdict,
        record: Option<AuditRecord>,
    ) -> Result<(), LedgerError> {
        let mut update = self.records.update();
        update.audit(verdict, false);
        if let Some(record) = record {
            update.attest(Fact::Audit(record.into()));
        }
        update.commit()
    }

    /// `None` if the verdict is not borne out, and code that the contest has thrown out since may be
    /// the cause.
    async fn examine_unless_excused(
        &self,
        campaign: &Campaign,
        verdict: &AuditedVerdict,
    ) -> anyhow::Result<Option<AuditRecord>> {
        let outcome = self.examine(campaign, verdict).await;
        let stands = outcome.as_ref().is_ok_and(|it| !it.finding.is_dispute());
        if !stands && let Some(winner) = self.thrown_out_since(campaign, verdict)? {
            tracing::info!(
                evaluator = %verdict.evaluator,
                "submission {} is not audited: its round ran winner {winner}, which is out since",
                verdict.submission
            );
            return Ok(None);
        }
        outcome.map(Some)
    }

    /// A winner whose code ran in the audited race, and that the panel has evicted, or that the
    /// evaluator has dropped for want of the panel's crown. A win that the panel has refused is no
    /// excuse for itself.
    fn thrown_out_since(
        &self,
        campaign: &Campaign,
        verdict: &AuditedVerdict,
    ) -> Result<Option<SubmissionId>, LedgerError> {
        let Some(trees) = &verdict.trees else {
            return Ok(None);
        };
        let ledger = &self.records.ledger;
        let crowned = ledger.crowned_stack(campaign)?;
        if crowned.evicted.contains(&verdict.submission) {
            return Ok(Some(verdict.submission));
        }

        let log = ledger.log_summary(verdict.evaluator)?;
        let known = log.as_ref().and_then(|log| log.campaigns.get(&campaign.id));
        let own = known
            .map(|known| known.standing.stack())
            .unwrap_or_default();
        let is_out = |id: &SubmissionId| {
            let mut winners = crowned.winners.iter().chain(&own.winners);
            crowned.evicted.contains(id) || winners.all(|winner| winner.submission != *id)
        };
        Ok(trees.winners().into_iter().find(is_out))
    }

    async fn examine(
        &self,
        campaign: &Campaign,
        verdict: &AuditedVerdict,
    ) -> anyhow::Result<AuditRecord> {
        let mut record = self.run_again(campaign, verdict, 1).await?;
        // A dispute accuses a validator that may be honest, so it must come twice.
        if record.finding.is_dispute() {
            record = self.run_again(campaign, verdict, 2).await?;
        }

        let evaluator = verdict.evaluator;
        tracing::info!(
            %evaluator,
            "the audit of submission {} of {evaluator}: {:?}",
            verdict.submission,
            record.finding
        );
        Ok(record)
    }

    /// Each `attempt` has prompts of its own.
    async fn run_again(
        &self,
        campaign: &Campaign,
        verdict: &AuditedVerdict,
        attempt: u32,
    ) -> anyhow::Result<AuditRecord> {
        let taken = self.tip.now().taken;
        let (_, block_hash) = taken.context("no block has been taken in yet")?;
        let name = format!(
            "{}-audit-{}-{:.8}-{attempt}",
            campaign.id,
            verdict.submission,
            verdict.bundle_digest.hex()
        );
        let seed = Digest::of(format!("{}:{name}", hex::encode(block_hash)));

        let rerun = self.rerun(campaign, verdict, name, seed).await?;
        let finding = verdict.finding(campaign, &rerun);
        // The audit stays due, until the tree runs as it did or the panel evicts the winner at fault.
        anyhow::ensure!(
            !finding.is_dispute() || !verdict.has_its_tree_changed(campaign, &rerun),
            "the leader's tree does not run here as the evaluator says that it ran there"
        );
        Ok(AuditRecord {
            audited: verdict.clone(),
            seed,
            finding,
            rerun,
            raced: true,
        })
    }

    async fn rerun(
        &self,
        campaign: &Campaign,
        verdict: &AuditedVerdict,
        name: String,
        seed: Digest,
    ) -> anyhow::Result<Rerun> {
        let slot = self.evaluator.take_slot(campaign).await?;
        let files = AuditedFiles {
            records: &self.records,
            evaluator: &*self.evaluator,
            patch_sources: &*self.patch_sources,
            campaign,
            verdict,
        };
        let patches = match files.build().await? {
            Built::Entrants(patches) => patches,
            Built::Refused(failure) => return Ok(Rerun::Refused(public_failure(&failure))),
        };

        let comparison = Comparison {
            name,
            title: format!("the audit of {}", verdict.submission),
            seed,
            entrants: verdict.entrants(),
            patches,
        };
        let trial = self.run_trial(campaign, &slot, &comparison).await?;
        Ok(Rerun::Ran(Box::new(trial)))
    }

    async fn run_trial(
        &self,
        campaign: &Campaign,
        slot: &Slot,
        comparison: &Comparison,
    ) -> anyhow::Result<Trial> {
        let runner = SlotRunner {
            evaluator: &*self.evaluator,
            slot,
            campaign,
            comparison,
        };
        let provenance = runner.fresh_provenance().await;
        let mut venue = AuditVenue {
            runner,
            provenance,
            steps: Vec::new(),
        };

        let mut reports = Vec::new();
        let judgement = run_round(campaign, &comparison.entrants, &mut reports, &mut venue).await?;
        if let Next::Void(failure) = &judgement.next {
            anyhow::bail!("its round is void: {failure}");
        }
        // A round that the host's faults have ended says no more than a void one. But no later
        // try could tell who is at fault in a tree with no control, so that audit is inconclusive.
        for outcome in judgement.outcomes.values() {
            if let Outcome::Requeued(failure) = outcome
                && failure.reason != Reason::NeedsRebase
            {
                anyhow::bail!("its round was given up: {failure}");
            }
        }

        let trial = Trial::of(
            campaign,
            venue.provenance,
            &venue.steps,
            reports,
            &judgement,
        );
        Ok(trial)
    }
}

/// Runs every start on this host, and keeps what the audit's record needs.
struct AuditVenue<'a> {
    runner: SlotRunner<'a>,
    provenance: Provenance,
    steps: Vec<Step>,
}

impl Venue for AuditVenue<'_> {
    type Error = Infallible;

    async fn start(&mut self, step: &Step, earlier: &[Report]) -> Result<Report, Infallible> {
        Ok(self.runner.start(step, earlier, &mut self.provenance).await)
    }

    async fn record(
        &mut self,
        step: &Step,
        _: &Report,
        _: &Judgement,
    ) -> Result<ControlFlow<()>, Infallible> {
        self.steps.push(step.clone());
        Ok(ControlFlow::Continue(()))
    }
}
