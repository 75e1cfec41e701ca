//! Holds a patch against the ledger's earlier ones, by the rules of
//! [`scrutineer_protocol::copies`].

use scrutineer_ledger::{LedgerError, Reader, Update};
use scrutineer_protocol::copies;
use scrutineer_protocol::submission::{Likeness, Submission};
use scrutineer_report::{Failure, Inspection};

use crate::daemon::stored_patches;

/// The earlier patch that this one is most like.
pub(super) fn likeness(
    ledger: &Reader,
    submission: &Submission,
    inspection: &Inspection,
) -> Result<Option<Likeness>, LedgerError> {
    let others = ledger.sketches(submission.campaign, copies::NEWEST_COMPARED)?;
    let nearest = copies::nearest_earlier(submission.id, &inspection.sketch, &others);
    Ok(nearest)
}

/// `None` unless it is a copy.
pub(super) fn refusal(
    ledger: &Reader,
    submission: &Submission,
    inspection: &Inspection,
) -> Result<Option<Failure>, LedgerError> {
    let owner = ledger.fingerprint_owner(submission.campaign, inspection.fingerprint)?;
    let Some(earlier_owner) = owner.filter(|owner| *owner < submission.id) else {
        return Ok(None);
    };
    let original = ledger.submission(earlier_owner)?;
    if ledger.is_a_second_try(submission, &original)? {
        return Ok(None);
    }
    Ok(copies::refusal(submission, &original, &ledger.swaps()?))
}

/// Later patches are compared with it from then on.
pub(super) fn store_fingerprint(
    ledger: &Reader,
    update: &mut Update<'_>,
    submission: &Submission,
    inspection: &Inspection,
) -> Result<(), LedgerError> {
    let owner = ledger.fingerprint_owner(submission.campaign, inspection.fingerprint)?;
    update.fingerprint(submission, inspection, owner);
    Ok(())
}

/// Faults of the host can hold an earlier patch back from the gates, which `later` has just passed.
/// That patch still owns its fingerprint. One whose bytes are lost is left out.
pub(super) fn held_back(
    ledger: &Reader,
    later: &Submission,
) -> Result<Vec<Submission>, LedgerError> {
    let mut held_back = ledger.open_submissions()?;
    held_back.retain(|other| {
        copies::is_held_back(other, later) && stored_patches::if_sound(ledger, other).is_some()
    });
    Ok(held_back)
}
