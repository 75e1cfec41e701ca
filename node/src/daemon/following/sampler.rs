//! Chooses the verdicts in a peer's evidence that the auditor runs again.

use scrutineer_config::{BlockNumber, Digest, SubmissionId};
use scrutineer_protocol::evidence::{
    AuditedTrees, AuditedVerdict, Entry, Summary, outcome_without_details,
};
use scrutineer_weights::Outcome;

use crate::remote::evidence::Read;

/// One day. An auditor that joins late samples nothing older.
const SAMPLED_BLOCKS: u64 = 7200;

pub(crate) struct Sampler {
    /// The part of the entries that won nothing which is audited too, from 0 to 1.
    pub share: f64,
    /// The auditor's secret, so that an evaluator cannot tell which entries are safe to lie about.
    pub seed: Digest,
}

impl Sampler {
    /// Of a bundle that holds a round: every win, and a sample of the other final verdicts. `log`
    /// is the evaluator's, and ends with that bundle.
    pub fn pick(&self, log: &Summary, read: &Read, head: BlockNumber) -> Vec<AuditedVerdict> {
        let [Entry::Round(round)] = &read.bundle.entries[..] else {
            return Vec::new();
        };
        let verdict = &round.trial.verdict;
        let is_recent = head.since(read.bundle.next_block) <= SAMPLED_BLOCKS;
        let known = log.campaigns.get(&round.campaign);
        let stacked = known.filter(|known| known.terms.emission.stacks);

        let mut picked = Vec::new();
        for challenger in &round.entrants.challengers {
            let submission = challenger.id;
            let outcome = match verdict.outcomes.get(&submission) {
                None | Some(Outcome::Requeued(_)) => continue,
                Some(outcome) => outcome,
            };
            let won = verdict.wins().find(|win| win.challenger == submission);
            let trees = stacked.map(|it| AuditedTrees::of(round, submission, it.standing.stack()));

            // Nobody times a tree that has been replaced, so its code could frame the evaluator unseen.
            let can_be_sampled =
                is_recent && trees.as_ref().is_none_or(AuditedTrees::has_a_control);
            let is_sampled = can_be_sampled && self.draw(read.digest, submission) < self.share;

            if won.is_some() || is_sampled {
                picked.push(AuditedVerdict {
                    evaluator: log.signer,
                    bundle: read.bundle.number,
                    bundle_digest: read.digest,
                    campaign: round.campaign,
                    manifest_hash: round.manifest_hash,
                    submission,
                    outcome: outcome_without_details(outcome),
                    won: won.cloned(),
                    trees,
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
