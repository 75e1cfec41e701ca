//! Runs again the lead changes in its evaluators' evidence, and a sample of their other entries.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use scrutineer_config::{BlockNumber, Campaign, Digest, Hotkey, SubmissionId};
use scrutineer_evaluator::Slot;
use scrutineer_ledger::{Fact, LedgerError};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::disclosure::public_failure;
use scrutineer_protocol::evidence::{
    AuditRecord, AuditedVerdict, Entry, Rerun, Trial, outcome_without_details,
};
use scrutineer_protocol::round::Provenance;
use scrutineer_report::{Blame, Failure, Report};
use scrutineer_weights::{Judgement, Next, Outcome, Step};
use tokio::time::Instant;
use tracing::Instrument;

use crate::daemon::alarms::Alarms;
use crate::daemon::evaluation::{remove_spent_images, submission_span};
use crate::daemon::ports::Fetch;
use crate::daemon::shared::{Campaigns, ChainTip, Records};
use crate::daemon::worker::{Activity, Wake, Worker, back_off};
use crate::remote::evidence::Read;
use crate::runner::comparison::{Comparison, Patch, SlotRunner};
use crate::runner::{Evaluate, Venue, run_round};

/// One day. An auditor that joins late samples nothing older.
const SAMPLED_BLOCKS: u64 = 7200;
const FAILURES_BEFORE_AN_ALARM: u32 = 5;

/// Chooses the verdicts to audit.
pub(crate) struct Sampler {
    /// The part of the entries that won nothing which is audited too, from 0 to 1.
    pub share: f64,
    /// The auditor's secret, so that an evaluator cannot tell which entries are safe to lie about.
    pub seed: Digest,
}

impl Sampler {
    /// Of a bundle that holds a round: every win, and a sample of the other final verdicts.
    pub fn pick(&self, evaluator: Hotkey, read: &Read, head: BlockNumber) -> Vec<AuditedVerdict> {
        let [Entry::Round(round)] = &read.bundle.entries[..] else {
            return Vec::new();
        };
        let verdict = &round.trial.verdict;
        let is_recent = head.since(read.bundle.next_block) <= SAMPLED_BLOCKS;

        let mut picked = Vec::new();
        for challenger in &round.entrants.challengers {
            let submission = challenger.id;
            let outcome = match verdict.outcomes.get(&submission) {
                None | Some(Outcome::Requeued(_)) => continue,
                Some(outcome) => outcome,
            };
            let won = verdict.wins().find(|win| win.challenger == submission);
            let is_sampled = is_recent && self.draw(read.digest, submission) < self.share;

            if won.is_some() || is_sampled {
                picked.push(AuditedVerdict {
                    evaluator,
                    bundle: read.bundle.number,
                    bundle_digest: read.digest,
                    campaign: round.campaign,
                    manifest_hash: round.manifest_hash,
                    submission,
                    outcome: outcome_without_details(outcome),
                    won: won.cloned(),
                });
            }
        }
        picked
    }

    /// From 0 up to 1.
    fn draw(&self, bundle: Digest, entry: SubmissionId) -> f64 {
        let hash = Digest::of(format!("{}:{bundle}:{entry}", self.seed)).0;
        let number = u32::from_le_bytes([hash[0], hash[1], hash[2], hash[3]]);
        f64::from(number) / 2_f64.powi(32)
    }
}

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
                Some(self.examine(&campaign, verdict).await?)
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
        Ok(AuditRecord {
            audited: verdict.clone(),
            seed,
            finding: verdict.finding(campaign, &rerun),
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
        let audited = verdict.submission;
        let entrants = verdict.entrants();

        let mut patches = BTreeMap::new();
        for id in std::iter::once(audited).chain(entrants.leader) {
            let patch = self.fetch_patch(campaign, verdict.evaluator, id).await?;
            // No patch runs here on the evaluator's word that it passed the gates.
            if let Err(failure) = self.gate_and_build(campaign, &patch).await {
                if id == audited && failure.reason.blame() == Blame::Miner {
                    return Ok(Rerun::Refused(public_failure(&failure)));
                }
                return Err(failure.into());
            }
            patches.insert(id, Patch(patch));
        }

        let comparison = Comparison {
            name,
            title: format!("the audit of {audited}"),
            seed,
            entrants,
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
        // A round that the host's faults have ended says no more than a void one.
        for outcome in judgement.outcomes.values() {
            if let Outcome::Requeued(failure) = outcome {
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

    async fn gate_and_build(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        self.evaluator.gate_on(campaign, &[], patch).await?;
        self.evaluator.build(campaign, Some(patch)).await?;
        Ok(())
    }

    /// From a validator that has stored it, or else from the miner's URL.
    async fn fetch_patch(
        &self,
        campaign: &Campaign,
        evaluator: Hotkey,
        id: SubmissionId,
    ) -> anyhow::Result<Vec<u8>> {
        let submission = self.records.load_log(evaluator)?.known_submission(id)?;
        let miner = submission.hotkey;
        let commitment = submission.commitment.context("it has no commitment")?;
        let hash = commitment.patch_hash;

        let refusal = match self.patch_sources.ask_peers(campaign, miner, hash).await {
            Ok(patch) => return Ok(patch),
            Err(refusal) => refusal,
        };
        let url = &commitment.retrieval_url;
        let fetched = self.patch_sources.fetch(campaign, miner, url, hash).await;
        fetched.with_context(|| format!("{}; and at its URL", refusal.detail))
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
