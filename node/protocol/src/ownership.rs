//! Who owns a patch that several commitments name: the earliest whose bytes arrive in time.

use scrutineer_config::{Intake, SubmissionId};
use scrutineer_report::{Failure, Reason};
use scrutineer_weights::Quorum;

use crate::panel::{Ruling, Verdict};
use crate::patch_wait::{PatchWait, awaits_bytes};
use crate::submission::{Event, Submission};
use crate::swaps::Swaps;

/// So many commitments of one patch on one payment may name an unknown tree, and leave the payment
/// good. Each costs every seat a fetch and a ballot.
pub const MOST_UNKNOWN_TREES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    /// No earlier commitment's bytes have arrived, and none is waited for.
    Free,
    /// An earlier commitment is still waited for.
    Contested,
    /// The same miner has paid again for its own patch.
    Repaid,
    TakenBy(SubmissionId),
}

impl Ownership {
    /// `of_the_patch` is every accepted submission of the same patch, in chain order. The swaps
    /// cost more to read, so they are asked for only where the patch has an owner.
    pub fn of<E>(
        ours: &Submission,
        of_the_patch: &[Submission],
        intake: &Intake,
        read_swaps: impl FnOnce() -> Result<Swaps, E>,
    ) -> Result<Self, E> {
        if let Some(successor) = of_the_patch.iter().find(|other| has_replaced(other, ours)) {
            return Ok(Self::TakenBy(successor.id));
        }

        let (owners, unverified): (Vec<&Submission>, Vec<&Submission>) = of_the_patch
            .iter()
            .filter(|other| other.id < ours.id)
            .partition(|earlier| was_verified(earlier));

        if let Some(owner) = owners.first() {
            let is_its_own = read_swaps()?.have_one_author(owner, ours);
            if !is_its_own || ours.payment.is_none() {
                return Ok(Self::TakenBy(owner.id));
            }
        }
        // One payment buys one measurement, however often it is cited.
        if let Some(measured) = owners.iter().find(|owner| owner.payment == ours.payment) {
            return Ok(Self::TakenBy(measured.id));
        }

        let is_contested = unverified
            .into_iter()
            .any(|submission| PatchWait { submission, intake }.keeps_its_place());
        Ok(if is_contested {
            Self::Contested
        } else if owners.is_empty() {
            Self::Free
        } else {
            Self::Repaid
        })
    }

    /// What follows for a submission that has been picked up. `None` while it must wait, for its
    /// own bytes or for an earlier commitment's.
    pub fn next_event(self, submission: &Submission) -> Option<Event> {
        match self {
            Self::TakenBy(owner) => {
                let detail = format!("it came first as submission {owner}");
                Some(Event::Rejected(Failure::new(
                    Reason::DuplicatePatch,
                    detail,
                )))
            }
            Self::Contested => None,
            Self::Free | Self::Repaid if awaits_bytes(submission) => None,
            Self::Free | Self::Repaid => Some(Event::Verified {
                identity: "ok".into(),
                patch_hash: submission.patch_hash()?,
            }),
        }
    }
}

/// Whether it has failed the gates for its base's name alone, so that its patch was not judged.
///
/// The node's own finding will do, since a miner can hear of that before the verdict. The panel's
/// quorum costs more to read, so it is asked for only where the panel has rejected the submission.
pub fn has_named_an_unknown_tree<E>(
    submission: &Submission,
    verdict: Option<&Verdict>,
    read_quorum: impl FnOnce() -> Result<Quorum, E>,
) -> Result<bool, E> {
    let own_reason = submission.last().failure().map(|failure| failure.reason);
    let is_own_finding = own_reason == Some(Reason::BaselineMismatch);
    match verdict {
        None => Ok(is_own_finding),
        Some(verdict) if verdict.ruling != Ruling::Rejected => Ok(false),
        Some(verdict) => {
            Ok(is_own_finding
                || verdict.is_a_rejection_for(Reason::BaselineMismatch, read_quorum()?))
        }
    }
}

/// Whether the miner has committed the patch again with no new payment, and that commitment has
/// gone ahead.
fn has_replaced(other: &Submission, ours: &Submission) -> bool {
    // Where there is no fee, only the hotkey ties two commitments together.
    let is_the_same_order =
        other.payment == ours.payment && (ours.payment.is_some() || other.hotkey == ours.hotkey);
    other.id > ours.id && is_the_same_order && was_verified(other)
}

fn was_verified(submission: &Submission) -> bool {
    submission.has_reached(|event| matches!(event, Event::Verified { .. }))
}
