//! Compares a patch with the campaign's earlier ones. An equal fingerprint is refused, and a likeness only shown.

use scrutineer_config::Campaign;
use scrutineer_ledger::{LedgerError, Update};
use scrutineer_protocol::submission::{Event, Likeness, Submission};
use scrutineer_report::{Failure, Inspection, Reason};

use crate::daemon::{Daemon, stored_patches};

/// Unrelated patches to one function share far less.
const LEAST_SIMILARITY: f64 = 0.3;
/// For a likeness, besides the winners, so that a submission's cost does not grow with its campaign's age.
const NEWEST_COMPARED: usize = 1000;

pub(super) fn claim(
    daemon: &Daemon,
    update: &mut Update,
    submission: &Submission,
    patch: &Inspection,
) -> Result<(), LedgerError> {
    update.fingerprint(
        submission,
        patch,
        daemon
            .ledger
            .fingerprint_owner(submission.campaign, patch.fingerprint)?,
    );
    Ok(())
}

/// Faults of the host can hold an earlier patch back from the gates. It still owns its fingerprint.
pub(super) async fn note_the_overtaken(
    daemon: &Daemon,
    campaign: &Campaign,
    by: &Submission,
) -> anyhow::Result<()> {
    let is_overtaken = |open: &Submission| {
        open.campaign == by.campaign
            && open.id < by.id
            && open.fingerprint.is_none()
            && matches!(open.last(), Event::InfraFailed(_))
    };
    for earlier in daemon
        .ledger
        .open_submissions()?
        .into_iter()
        .filter(is_overtaken)
    {
        let Some(bytes) = stored_patches::if_sound(daemon, &earlier) else {
            continue;
        };
        // The gates have just worked for `by`, so a failure here is this patch's own.
        if let Ok(patch) = daemon.evaluator.gate(campaign, &bytes).await {
            let mut update = daemon.update();
            claim(daemon, &mut update, &earlier, &patch)?;
            update.commit()?;
        }
    }
    Ok(())
}

/// Notes the fingerprint and the nearest earlier patch in `submission`, and returns its refusal if it is a copy.
pub(super) fn find(
    daemon: &Daemon,
    submission: &mut Submission,
    patch: &Inspection,
) -> Result<Option<Failure>, LedgerError> {
    let (ledger, mut nearest) = (&daemon.ledger, None::<Likeness>);
    for (id, sketch) in ledger.sketches(submission.campaign, NEWEST_COMPARED)? {
        let similarity = patch.sketch.similarity(&sketch);
        if id < submission.id
            && similarity >= LEAST_SIMILARITY
            && nearest.is_none_or(|best| similarity > best.similarity)
        {
            nearest = Some(Likeness {
                submission: id,
                similarity,
            });
        }
    }
    (submission.fingerprint, submission.similar_to) = (Some(patch.fingerprint), nearest);

    let owner = ledger
        .fingerprint_owner(submission.campaign, patch.fingerprint)?
        .filter(|owner| *owner < submission.id);
    let Some(owner) = owner.map(|id| ledger.submission(id)).transpose()? else {
        return Ok(None);
    };
    let has_paid_again =
        ledger.swaps()?.have_one_author(&owner, submission) && submission.payment.is_some();
    let detail = format!(
        "it has the same tokens as submission {}, which came first",
        owner.id
    );
    Ok((!has_paid_again).then(|| Failure::new(Reason::DuplicatePatch, detail)))
}
