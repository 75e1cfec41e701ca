//! What makes a patch a copy of an earlier one. An equal fingerprint is refused, and a likeness is
//! only shown.

use std::collections::BTreeMap;

use scrutineer_config::SubmissionId;
use scrutineer_report::{Failure, Reason, Sketch};

use crate::submission::{Event, Likeness, Submission};
use crate::swaps::Swaps;

/// Unrelated patches to one function share far less.
const LEAST_SIMILARITY: f64 = 0.3;
/// A likeness is looked for among the winners and this many of the newest patches, so that a
/// submission's cost does not grow with its campaign's age.
pub const NEWEST_COMPARED: usize = 1000;

/// The earlier patch that this one is most like, if any is like it. Of equals, the earliest.
pub fn nearest_earlier(
    id: SubmissionId,
    sketch: &Sketch,
    others: &BTreeMap<SubmissionId, Sketch>,
) -> Option<Likeness> {
    let mut nearest: Option<Likeness> = None;
    for (&earlier, earlier_sketch) in others.range(..id) {
        let similarity = sketch.similarity(earlier_sketch);
        let is_nearest = nearest.is_none_or(|best| similarity > best.similarity);
        if similarity >= LEAST_SIMILARITY && is_nearest {
            nearest = Some(Likeness {
                submission: earlier,
                similarity,
            });
        }
    }
    nearest
}

/// For a submission that has the fingerprint of an earlier one, `original`. Only the original's own
/// miner may send it again, for a fee.
pub fn refusal(submission: &Submission, original: &Submission, swaps: &Swaps) -> Option<Failure> {
    let has_paid_again =
        swaps.have_one_author(original, submission) && submission.payment.is_some();
    if has_paid_again {
        return None;
    }
    let detail = format!(
        "it has the same tokens as submission {}, which came first",
        original.id
    );
    Some(Failure::new(Reason::DuplicatePatch, detail))
}

/// Whether a fault has kept `other` from the gates, though it came before `later`. It still owns
/// its fingerprint, so that must be learnt before `later` is compared.
pub fn is_held_back(other: &Submission, later: &Submission) -> bool {
    other.campaign == later.campaign
        && other.id < later.id
        && other.fingerprint.is_none()
        && matches!(other.last(), Event::InfraFailed(_))
}
