//! From `verified` to `bench_queued`: the gates and the build.

use scrutineer_config::Campaign;
use scrutineer_report::{Blame, Failure, Reason};

use super::Daemon;
use crate::lifecycle::{Event, Submission};

/// An error is the host's, and the submission is queued again.
pub(super) async fn gate_and_build(
    daemon: &Daemon,
    campaign: &Campaign,
    mut submission: Submission,
) -> anyhow::Result<()> {
    if let Event::Building {} = submission.last() {
        daemon.advance(&mut submission, [Event::InfraFailed(Failure::new(Reason::Interrupted, "during the build"))])?;
    }
    let patch = daemon.ledger.patch(&submission)?;
    let applied = Event::Applied { ok: true };
    let files = match daemon.evaluator.gate(campaign, &patch).await {
        Ok(files) => files,
        Err(failure) => {
            use Reason::{PathDenied, PathNotAllowed, SubmoduleForbidden, SymlinkForbidden};
            let did_apply =
                matches!(failure.reason, PathDenied | PathNotAllowed | SymlinkForbidden | SubmoduleForbidden);
            return fail(daemon, submission, did_apply.then_some(applied), failure);
        }
    };
    daemon.advance(&mut submission, [applied, Event::SurfaceOk { files }, Event::Building {}])?;

    let image = match daemon.evaluator.build(campaign, Some(&patch)).await {
        Ok(image) => image,
        Err(failure) => return fail(daemon, submission, None, failure),
    };
    let pinned = Event::ImagePushed { image_ref: image.id.clone(), image_digest: image.id.clone(), registry: None };
    let built = Event::Built { build_log: image.build_log, image_ref: image.id, image_tag: image.tag };
    Ok(daemon.advance(&mut submission, [pinned, built, Event::BenchQueued {}])?)
}

fn fail(daemon: &Daemon, mut submission: Submission, passed: Option<Event>, failure: Failure) -> anyhow::Result<()> {
    let blame = failure.reason.blame();
    let is_final = blame == Blame::Miner || (blame == Blame::Unclear && submission.was_requeued());
    let event = if is_final { Event::Rejected(failure.clone()) } else { Event::InfraFailed(failure.clone()) };
    daemon.advance(&mut submission, passed.into_iter().chain([event]))?;
    if blame == Blame::Host { Err(failure.into()) } else { Ok(()) }
}
