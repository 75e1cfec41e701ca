//! Runs again the lead changes in its evaluators' evidence, and a sample of their other entries.

use std::collections::BTreeMap;

use anyhow::Context;
use scrutineer_config::{BlockNumber, Campaign, Digest, Hotkey, SubmissionId};
use scrutineer_ledger::Fact;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::disclosure::public_failure;
use scrutineer_protocol::evidence::{AuditRecord, AuditedVerdict, Entry, Rerun, Trial, bare};
use scrutineer_protocol::round::Provenance;
use scrutineer_report::{Blame, Failure};
use scrutineer_weights::{Decision, Next, Outcome, judge};
use tokio::time::Instant;

use crate::daemon::worker::{Activity, Worker, back_off};
use crate::daemon::{Daemon, evaluation};
use crate::remote::evidence::Read;
use crate::runner::comparison::{Comparison, Stage};

/// One day. An auditor that joins late samples nothing older.
const SAMPLED_BLOCKS: u64 = 7200;
const FAILURES_BEFORE_AN_ALARM: u32 = 5;

pub(crate) struct Sampler {
    pub share: f64,
    /// The auditor's secret, so that an evaluator cannot tell which entries are safe to lie about.
    pub seed: Digest,
}

impl Sampler {
    pub fn pick(&self, evaluator: Hotkey, read: &Read, head: BlockNumber) -> Vec<AuditedVerdict> {
        let [Entry::Round(round)] = &read.bundle.entries[..] else {
            return Vec::new();
        };
        let claim = |submission: SubmissionId| {
            let verdict = &round.trial.verdict;
            let outcome = verdict
                .outcomes
                .get(&submission)
                .filter(|it| !matches!(it, Outcome::Requeued(_)))?;
            let won = verdict
                .confirmations
                .iter()
                .find(|it| it.challenger == submission && it.decision == Decision::Confirmed);
            let is_sampled = head.since(read.bundle.next_block) <= SAMPLED_BLOCKS
                && self.draw(read.digest, submission) < self.share;
            (won.is_some() || is_sampled).then(|| AuditedVerdict {
                evaluator,
                bundle: read.bundle.number,
                bundle_digest: read.digest,
                campaign: round.campaign,
                manifest_hash: round.manifest_hash,
                submission,
                outcome: bare(outcome),
                won: won.cloned(),
            })
        };
        round
            .entrants
            .challengers
            .iter()
            .filter_map(|challenger| claim(challenger.id))
            .collect()
    }

    /// From 0 up to 1.
    fn draw(&self, bundle: Digest, entry: SubmissionId) -> f64 {
        let [a, b, c, d, ..] = Digest::of(format!("{}:{bundle}:{entry}", self.seed)).0;
        f64::from(u32::from_le_bytes([a, b, c, d])) / 2_f64.powi(32)
    }
}

/// Back-off is by claim, so that an evaluator which keeps one patch to itself stops no other audit.
#[derive(Default)]
pub(super) struct Auditor(BTreeMap<(Digest, SubmissionId), Setback>);

struct Setback {
    failures: u32,
    rests_until: Instant,
    why: String,
}

impl Worker for Auditor {
    const JOB: &str = "audit";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let key = |claim: &AuditedVerdict| (claim.bundle_digest, claim.submission);
        let is_resting = |claim: &AuditedVerdict| {
            self.0
                .get(&key(claim))
                .is_some_and(|it| Instant::now() < it.rests_until)
        };
        let next = daemon
            .ledger
            .audits_due()
            .find(|claim| !claim.as_ref().is_ok_and(is_resting))
            .transpose()?;
        let activity = if next.is_some() {
            Activity::Busy
        } else {
            Activity::Idle
        };
        if let Some(claim) = next {
            let failures = self
                .0
                .remove(&key(&claim))
                .map_or(0, |setback| setback.failures)
                + 1;
            if let Err(error) = settle(daemon, &claim).await {
                let why = format!(
                    "submission {} of {}: {error:#}",
                    claim.submission, claim.evaluator
                );
                tracing::warn!("cannot audit {why}");
                let rests_until = Instant::now() + back_off(daemon.block_time, failures);
                self.0.insert(
                    key(&claim),
                    Setback {
                        failures,
                        rests_until,
                        why,
                    },
                );
            }
        }
        let lasting = self
            .0
            .values()
            .find(|setback| setback.failures >= FAILURES_BEFORE_AN_ALARM);
        daemon.alarm(
            AlarmKind::CannotAudit,
            lasting.map(|setback| setback.why.clone()),
        )?;
        Ok(activity)
    }
}

async fn settle(daemon: &Daemon, claim: &AuditedVerdict) -> anyhow::Result<()> {
    let mut record = None;
    // Evidence under other terms has no vote, so there is nothing to audit.
    if let Some(campaign) = daemon
        .campaign(claim.campaign)
        .filter(|it| it.manifest_hash() == claim.manifest_hash)
    {
        let mut found = run_again(daemon, &campaign, claim, 1).await?;
        // A dispute can cost an honest miner its pay, so it must come twice.
        if found.finding.is_dispute() {
            found = run_again(daemon, &campaign, claim, 2).await?;
        }
        tracing::info!(
            "the audit of submission {} of {}: {:?}",
            claim.submission,
            claim.evaluator,
            found.finding
        );
        record = Some(found);
    }
    let mut update = daemon.update();
    update.audit(claim, false);
    record
        .into_iter()
        .for_each(|record| update.attest(Fact::Audit(record.into())));
    update.commit()?;
    if let Err(error) = evaluation::remove_spent_images(daemon).await {
        tracing::warn!("cannot remove images: {error:#}");
    }
    Ok(())
}

async fn run_again(
    daemon: &Daemon,
    campaign: &Campaign,
    claim: &AuditedVerdict,
    turn: u32,
) -> anyhow::Result<AuditRecord> {
    let (_, block_hash) = daemon
        .tip()
        .taken
        .context("no block has been taken in yet")?;
    let name = format!(
        "{}-audit-{}-{:.8}-{turn}",
        campaign.id,
        claim.submission,
        claim.bundle_digest.hex()
    );
    let seed = Digest::of(format!("{}:{name}", hex::encode(block_hash)));
    let record = |rerun| AuditRecord {
        claim: claim.clone(),
        seed,
        finding: claim.finding(&rerun),
        rerun,
    };

    let slot = &daemon.evaluator.take_slot(campaign).await?;
    let (entrants, mut patches) = (claim.entrants(), BTreeMap::new());
    for id in [claim.submission].into_iter().chain(entrants.leader) {
        let patch = patch_of(daemon, campaign, claim.evaluator, id).await?;
        // No patch runs here on the evaluator's word that it passed the gates.
        match admit(daemon, campaign, &patch).await {
            Err(failure) if id == claim.submission && failure.reason.blame() == Blame::Miner => {
                return Ok(record(Rerun::Refused(public_failure(&failure))));
            }
            outcome => outcome?,
        }
        patches.insert(id, patch.into());
    }
    let mut provenance = Provenance {
        hardware: Some(daemon.evaluator.machine(slot).await),
        images: Vec::new(),
    };
    let comparison = &Comparison {
        name,
        title: format!("the audit of {}", claim.submission),
        seed,
        entrants,
        patches,
    };
    let stage = Stage {
        evaluator: &*daemon.evaluator,
        slot,
        campaign,
        comparison,
    };
    let (mut steps, mut reports) = (Vec::new(), Vec::new());
    loop {
        let judgement = judge(campaign, &comparison.entrants, &reports);
        match &judgement.next {
            Next::Done => {
                let trial = Trial::of(campaign, provenance, &steps, reports, &judgement);
                return Ok(record(Rerun::Ran(trial.into())));
            }
            Next::Void(failure) => anyhow::bail!("its round is void: {failure}"),
            Next::Run(step) => {
                reports.push(stage.run(step, &reports, &mut provenance).await);
                steps.push(step.clone());
            }
        }
    }
}

async fn admit(daemon: &Daemon, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure> {
    daemon.evaluator.gate(campaign, patch).await?;
    daemon
        .evaluator
        .build(campaign, Some(patch))
        .await
        .map(drop)
}

async fn patch_of(
    daemon: &Daemon,
    campaign: &Campaign,
    evaluator: Hotkey,
    id: SubmissionId,
) -> anyhow::Result<Vec<u8>> {
    let submission = daemon.load_log(evaluator)?.known_submission(id)?;
    let (miner, commitment) = (
        submission.hotkey,
        submission.commitment.context("it has no commitment")?,
    );
    match daemon
        .patch_sources
        .ask_peers(campaign, miner, commitment.patch_hash)
        .await
    {
        Ok(patch) => Ok(patch),
        Err(refusal) => {
            let fetched = daemon
                .patch_sources
                .fetch(
                    campaign,
                    miner,
                    &commitment.retrieval_url,
                    commitment.patch_hash,
                )
                .await;
            fetched.with_context(|| format!("{}; and at its URL", refusal.detail))
        }
    }
}
