//! An audit in the evidence: another validator's verdict, the signer's own run of the same patch,
//! and what it found.

use std::collections::BTreeSet;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, Hotkey, SubmissionId};
use scrutineer_report::Failure;
use scrutineer_weights::{Entrants, Finding, Footing, Outcome, Race, Stack, Tree, audit};
use serde::{Deserialize, Serialize};

use super::{Fault, Log, RoundRecord, Trial, outcome_without_details, require};

/// What another validator's evidence says of one submission.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditedVerdict {
    pub evaluator: Hotkey,
    /// The number of the evaluator's bundle that holds the round.
    pub bundle: u64,
    pub bundle_digest: Digest,
    pub campaign: CampaignId,
    pub manifest_hash: Digest,
    pub submission: SubmissionId,
    pub outcome: Outcome,
    /// The race by which it took the lead.
    pub won: Option<Race>,
    /// Only where gains stack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trees: Option<AuditedTrees>,
}

/// The winners' code that a submission ran with. It is noted as the round left it, since the evaluator
/// may evict or drop a winner before the audit runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditedTrees {
    pub stack: Stack,
    /// The winner on whose tree the submission ran. `None` is the baseline.
    pub on: Option<SubmissionId>,
    /// The round's leader.
    pub leader: Option<SubmissionId>,
    /// The leader's own outcome in the round.
    pub leaders_outcome: Option<Outcome>,
}

impl AuditedTrees {
    /// `stack` is the log's, just after the round. No winner is evicted while a round runs, so it has
    /// the round's trees.
    pub fn of(round: &RoundRecord, submission: SubmissionId, stack: Stack) -> Self {
        let leader = round.entrants.leader;
        let outcome = leader.and_then(|leader| round.trial.verdict.outcomes.get(&leader));
        Self {
            stack,
            on: round.entrants.beneath(submission),
            leader,
            leaders_outcome: outcome.map(outcome_without_details),
        }
    }

    /// The tree that the submission was merged onto.
    pub fn beneath(&self) -> Tree {
        self.stack.tree_of(self.on)
    }

    /// Whether all the winners' code in that tree is in the leader's, whose starts then show if it is
    /// sound.
    pub fn has_a_control(&self) -> bool {
        let leaders_tree = self.stack.tree_of(self.leader);
        self.on.is_none_or(|top| leaders_tree.holds(top))
    }

    /// Those whose code ran under the submission, or against it.
    pub fn winners(&self) -> BTreeSet<SubmissionId> {
        let trees = [self.beneath(), self.stack.tree_of(self.leader)];
        trees.iter().flat_map(Tree::layers).copied().collect()
    }

    /// An audit has no other tree to send a patch back to, so its loss stands whatever it gains.
    fn footing(&self) -> Footing {
        Footing::AsWritten {
            on: self.on,
            speed: u64::MAX,
            is_under_the_leader: self.on.is_some() && self.has_a_control(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AuditRecord {
    #[serde(rename = "claim")]
    pub audited: AuditedVerdict,
    pub seed: Digest,
    pub rerun: Rerun,
    pub finding: Finding,
    /// False for an audit of release 819258e, which ran a screen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub raced: bool,
}

/// What came of the auditor's own try at the patch.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rerun {
    /// It failed the gates or the build, which the evaluator says that it passed.
    Refused(Failure),
    Ran(Box<Trial>),
}

/// An audit whose finding goes against the evaluator's verdict.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Dispute {
    pub evaluator: Hotkey,
    pub submission: SubmissionId,
    pub finding: Finding,
    pub block: BlockNumber,
}

impl AuditedVerdict {
    /// Who runs in the audit: the submission, and the leader that it is said to have beaten, if
    /// any. Where a winner's code ran under it, the leader runs in any case, as a control.
    pub fn entrants(&self) -> Entrants {
        let beaten = self.won.as_ref().and_then(|won| won.against.entry());
        let control = self
            .trees
            .as_ref()
            .and_then(|trees| trees.on.and(trees.leader));

        let mut entrants = Entrants::outside_a_contest(beaten.or(control), self.submission);
        for challenger in &mut entrants.challengers {
            challenger.footing = self.trees.as_ref().map(AuditedTrees::footing);
        }
        entrants
    }

    /// Whether the winners' code under the submission has run otherwise for the auditor than for the
    /// evaluator. The audit then says nothing of the submission.
    pub fn has_its_tree_changed(&self, campaign: &Campaign, rerun: &Rerun) -> bool {
        let (Some(trees), Rerun::Ran(trial)) = (&self.trees, rerun) else {
            return false;
        };
        let (Some(_), Some(leader), Some(stated)) =
            (trees.on, trees.leader, &trees.leaders_outcome)
        else {
            return false;
        };
        let has_run = trial.verdict.outcomes.contains_key(&leader);
        let finding = audit(&campaign.calibration, leader, stated, None, &trial.verdict);
        has_run && finding != Finding::Agreement
    }

    pub fn finding(&self, campaign: &Campaign, rerun: &Rerun) -> Finding {
        match (rerun, &self.outcome) {
            (Rerun::Ran(trial), outcome) => {
                let won = self.won.as_ref();
                let calibration = &campaign.calibration;
                audit(calibration, self.submission, outcome, won, &trial.verdict)
            }
            (Rerun::Refused(_), Outcome::Scored(_)) => Finding::Overstated,
            (Rerun::Refused(_), _) => Finding::Agreement,
        }
    }
}

impl Log {
    pub(super) fn apply_audit(
        &mut self,
        record: &AuditRecord,
        block: BlockNumber,
    ) -> Result<(), Fault> {
        let audited = &record.audited;

        let known = self.summary.campaign(audited.campaign)?;
        require(
            audited.manifest_hash == known.manifest_hash,
            "it names another manifest",
        )?;
        require(
            record.raced == self.summary.has_upgraded(),
            "it ran under other rules than its bundle's format has",
        )?;
        if record.raced {
            check_finding(record, &known.terms)?;
        } else {
            require(
                known.terms.calibration.drift_limit.is_some(),
                "it ran a screen, and no release with screens could read its manifest",
            )?;
            self.summary.audits_carried_over += 1;
        }

        if record.finding.is_dispute() {
            self.summary.disputes.push(Dispute {
                evaluator: audited.evaluator,
                submission: audited.submission,
                finding: record.finding,
                block,
            });
        }
        self.summary.audits += 1;
        Ok(())
    }
}

fn check_finding(record: &AuditRecord, campaign: &Campaign) -> Result<(), Fault> {
    let audited = &record.audited;
    if let Rerun::Ran(trial) = &record.rerun {
        let entrants = audited.entrants();
        require(
            entrants.leader != Some(audited.submission),
            "its patch is its own opponent",
        )?;
        trial.recompute(campaign, &entrants, |judgement| judgement)?;
    }
    require(
        audited.finding(campaign, &record.rerun) == record.finding,
        "its finding does not follow from its own round",
    )
}
