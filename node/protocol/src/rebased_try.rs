//! Where gains stack, a payment that has bought the verdict `needs_rebase` pays for one more patch.
//! The commitments of that patch are the payment's **rebased try**.
//!
//! The first of them may have any hash, and may come however old the payment is. From then on the
//! payment is bound to that hash as it was to its first, so the patch can be committed again after a
//! dead URL or a split. A second `needs_rebase` earns nothing.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use scrutineer_report::{Failure, Reason};
use serde::{Deserialize, Serialize};

use crate::late_retry::is_late_retry;
use crate::submission::Submission;
use crate::swaps::Swaps;

/// The submissions that a panel has rejected as `needs_rebase`, each with the block of its verdict.
///
/// Intake goes by this, and not by the verdicts that a node has stored. It is part of the panel's
/// state, so a seat that has joined at a checkpoint knows it too.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SentToRebase(BTreeMap<SubmissionId, BlockNumber>);

impl SentToRebase {
    /// A founding can bring a second verdict. The first stands, since intake may have gone by it.
    pub(crate) fn note(&mut self, id: SubmissionId, verdict_block: BlockNumber) {
        self.0.entry(id).or_insert(verdict_block);
    }

    /// Whether it had that verdict before `block`. Later ones do not count, so the answer is the
    /// same however far a node has read.
    pub fn had_before(&self, id: SubmissionId, block: BlockNumber) -> bool {
        id.block < block && self.0.get(&id).is_some_and(|ruled_in| *ruled_in < block)
    }

    /// In chain order.
    pub fn iter(&self) -> impl Iterator<Item = (SubmissionId, BlockNumber)> {
        self.0.iter().map(|(id, block)| (*id, *block))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Whether a commitment that the ordinary rules refuse for this may still be a rebased try.
pub fn may_excuse(refusal: &Failure) -> bool {
    matches!(
        refusal.reason,
        Reason::PaymentAlreadyUsed | Reason::PaymentTooOld
    )
}

/// What decides whether a cited payment has a rebased try.
pub(crate) struct PaymentHistory<'a> {
    /// The campaign's accepted submissions whose payments are in the cited block, in chain order.
    pub accepted: &'a [Submission],
    pub sent_to_rebase: &'a SentToRebase,
    pub swaps: &'a Swaps,
}

/// A rebased try that a commitment can begin, or go on with.
pub(crate) struct RebasedTry {
    pub payment: (BlockNumber, u32),
    /// The submission that had the verdict.
    pub of: SubmissionId,
    has_begun: bool,
    /// Those of its earlier commitments that are [late retries](crate::late_retry).
    pub late_retries: usize,
}

impl RebasedTry {
    /// `ordinary` is what the other rules make of the commitment. Where they bind a transfer that
    /// has no try, as an unused one of a batch, that stands: a node that knows no panel must bind
    /// the same transfers.
    pub fn find(
        campaign: &Campaign,
        ours: &Submission,
        history: &PaymentHistory<'_>,
        ordinary: &Result<Option<(BlockNumber, u32)>, Failure>,
    ) -> Option<Self> {
        if !campaign.emission.stacks {
            return None;
        }
        let will_do = |payment: (BlockNumber, u32)| match ordinary {
            Ok(bound) => *bound == Some(payment),
            Err(refusal) => may_excuse(refusal),
        };

        let mut by_payment = BTreeMap::<(BlockNumber, u32), Vec<&Submission>>::new();
        for other in history.accepted {
            if let Some(payment) = other.payment
                && other.cited_payment() == ours.cited_payment()
                && will_do(payment)
            {
                by_payment.entry(payment).or_default().push(other);
            }
        }

        let tries = by_payment.iter().filter_map(|(payment, paid_for)| {
            Self::on(*payment, paid_for, campaign, ours, history)
        });
        // One that has begun is preferred, so that another of the batch stays free.
        tries.min_by_key(|found| !found.has_begun)
    }

    /// `paid_for` are the submissions on this one payment, in chain order.
    fn on(
        payment: (BlockNumber, u32),
        paid_for: &[&Submission],
        campaign: &Campaign,
        ours: &Submission,
        history: &PaymentHistory<'_>,
    ) -> Option<Self> {
        let swaps = history.swaps;
        let sent = history.sent_to_rebase;
        let mut rebased = paid_for.to_vec();
        rebased.retain(|other| other.rebase_of.is_some());

        let of = match rebased.first() {
            Some(first) => {
                let goes_on = first.id < ours.id
                    && first.patch_hash() == ours.patch_hash()
                    && swaps.have_one_author(first, ours);
                first.rebase_of.filter(|_| goes_on)?
            }
            None => {
                let original = paid_for.iter().find(|other| {
                    sent.had_before(other.id, ours.id.block) && swaps.have_one_author(other, ours)
                });
                original?.id
            }
        };

        let late = rebased
            .iter()
            .filter(|other| other.id < ours.id && is_late_retry(campaign, other));
        Some(Self {
            payment,
            of,
            has_begun: !rebased.is_empty(),
            late_retries: late.count(),
        })
    }
}

#[cfg(test)]
mod tests;
