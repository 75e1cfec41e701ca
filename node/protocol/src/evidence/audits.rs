//! An audit in the evidence: another validator's verdict, the signer's own run of the same patch, and what it found.

use scrutineer_config::{BlockNumber, CampaignId, Digest, Hotkey, SubmissionId};
use scrutineer_report::Failure;
use scrutineer_weights::{Challenger, Confirmation, Contender, Entrants, Finding, Outcome, audit};
use serde::{Deserialize, Serialize};

use super::{Fault, Log, Trial, require};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditedVerdict {
    pub evaluator: Hotkey,
    /// The one that holds the round.
    pub bundle: u64,
    pub bundle_digest: Digest,
    pub campaign: CampaignId,
    pub manifest_hash: Digest,
    pub submission: SubmissionId,
    pub outcome: Outcome,
    /// The confirmation by which it took the lead.
    pub won: Option<Confirmation>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AuditRecord {
    pub claim: AuditedVerdict,
    pub seed: Digest,
    pub rerun: Rerun,
    pub finding: Finding,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rerun {
    /// By the gates or the build, which the evaluator says that it passed.
    Refused(Failure),
    Ran(Box<Trial>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Dispute {
    pub evaluator: Hotkey,
    pub submission: SubmissionId,
    pub finding: Finding,
    pub block: BlockNumber,
}

impl AuditedVerdict {
    /// The entry meets the opponent that it is said to have beaten.
    pub fn entrants(&self) -> Entrants {
        let leader = self.won.as_ref().and_then(|won| match won.against {
            Contender::Baseline => None,
            Contender::Entry(id) => Some(id),
        });
        Entrants {
            leader,
            challengers: vec![Challenger {
                id: self.submission,
                was_requeued: false,
            }],
        }
    }

    pub fn finding(&self, rerun: &Rerun) -> Finding {
        match (rerun, &self.outcome) {
            (Rerun::Ran(trial), outcome) => {
                audit(self.submission, outcome, self.won.as_ref(), &trial.verdict)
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
        let AuditRecord {
            claim,
            rerun,
            finding,
            ..
        } = record;
        let known = self.summary.campaign(claim.campaign)?;
        require(
            claim.manifest_hash == known.manifest_hash,
            "it names another manifest",
        )?;
        if let Rerun::Ran(trial) = rerun {
            trial.recompute(&known.terms, &claim.entrants(), |judgement| judgement)?;
        }
        require(
            claim.finding(rerun) == *finding,
            "its finding does not follow from its own round",
        )?;
        let dispute = Dispute {
            evaluator: claim.evaluator,
            submission: claim.submission,
            finding: *finding,
            block,
        };
        self.summary
            .disputes
            .extend(finding.is_dispute().then_some(dispute));
        self.summary.audits += 1;
        Ok(())
    }
}
