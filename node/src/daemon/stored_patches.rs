//! Checks a stored patch against its hash before it is used, and fetches it again if the ledger has
//! lost or damaged it.

use scrutineer_config::{Campaign, PatchHash};
use scrutineer_ledger::Reader;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_report::Failure;

use super::ports::Fetch;
use super::shared::Records;

/// `None` if it is missing, cannot be read, or has another hash.
pub(super) fn if_sound(ledger: &Reader, submission: &Submission) -> Option<Vec<u8>> {
    let patch = ledger.find_patch(submission).ok().flatten()?;
    (submission.patch_hash() == Some(PatchHash::of(&patch))).then_some(patch)
}

/// A failure is a setback, so that later submissions soon go first.
pub(super) async fn mend_for_a_build(
    records: &Records,
    sources: &dyn Fetch,
    campaign: &Campaign,
    submission: &Submission,
) -> anyhow::Result<()> {
    let Err(failure) = mended(records, sources, campaign, submission).await else {
        return Ok(());
    };
    let setback = Event::InfraFailed(failure.clone());
    records.advance(&mut submission.clone(), [setback])?;
    Err(failure.into())
}

/// The patch. Whatever has become of its URL since, a failure is the host's.
pub(super) async fn mended(
    records: &Records,
    sources: &dyn Fetch,
    campaign: &Campaign,
    submission: &Submission,
) -> Result<Vec<u8>, Failure> {
    if let Some(patch) = if_sound(&records.ledger, submission) {
        return Ok(patch);
    }
    let Some(commitment) = &submission.commitment else {
        return Err(Failure::host("it has no commitment"));
    };

    let id = submission.id;
    let damage = format!("the ledger's patch of submission {id} is missing or damaged");
    tracing::warn!(submission = %id, "{damage}; fetching it again");

    let url = &commitment.retrieval_url;
    let fetched = sources
        .fetch(campaign, submission.hotkey, url, commitment.patch_hash)
        .await;
    let patch = fetched.map_err(|failure| {
        Failure::host(format!("{damage}, and cannot be had: {}", failure.detail))
    })?;

    let mut update = records.update();
    update.patch(&patch);
    update.commit().map_err(Failure::host)?;
    Ok(patch)
}
