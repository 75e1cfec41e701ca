//! From `verified` to `bench_queued`: the gates, the search for copies, and the build.

use scrutineer_config::Campaign;
use scrutineer_protocol::disclosure::log_name;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_report::{Blame, Failure, Reason};

use crate::daemon::Daemon;
use super::copies;

/// An error is the host's, and the submission is queued again.
pub(super) async fn gate_and_build(
    daemon: &Daemon,
    campaign: &Campaign,
    mut submission: Submission,
) -> anyhow::Result<()> {
    if let Event::Building {} = submission.last() {
        daemon.advance(
            &mut submission,
            [Event::InfraFailed(Failure::new(
                Reason::Interrupted,
                "during the build",
            ))],
        )?;
    }
    let patch = daemon.ledger.patch(&submission)?;
    let applied = Event::Applied { ok: true };
    let inspection = match daemon.evaluator.gate(campaign, &patch).await {
        Ok(inspection) => inspection,
        Err(failure) => {
            use Reason::{ApiRemoved, PathDenied, PathNotAllowed, SyntaxError};
            let did_apply = matches!(
                failure.reason,
                PathDenied | PathNotAllowed | SyntaxError | ApiRemoved
            );
            return fail(daemon, submission, did_apply.then_some(applied), failure);
        }
    };
    copies::note_the_overtaken(daemon, campaign, &submission).await?;
    let (mut update, passed) = (
        daemon.update(),
        [
            applied,
            Event::SurfaceOk {
                files: inspection.files.clone(),
            },
        ],
    );
    let copied = copies::find(daemon, &mut submission, &inspection)?;
    if copied.is_none() {
        copies::claim(daemon, &mut update, &submission, &inspection)?;
    }
    update.advance(
        &mut submission,
        passed
            .into_iter()
            .chain([copied.map_or(Event::Building {}, Event::Rejected)]),
    )?;
    update.commit()?;
    if submission.last().is_settled() {
        return Ok(());
    }

    match build(daemon, campaign, &patch).await {
        Ok(events) => Ok(daemon.advance(&mut submission, events)?),
        Err(failure) => fail(daemon, submission, None, failure),
    }
}

async fn build(daemon: &Daemon, campaign: &Campaign, patch: &[u8]) -> Result<[Event; 3], Failure> {
    let image = daemon.evaluator.build(campaign, Some(patch)).await?;
    daemon.evaluator.check_imports(campaign, patch).await?;
    let (image_ref, image_digest, registry) = match daemon.evaluator.push(campaign, &image).await? {
        Some(pushed) => (pushed.reference, pushed.digest, Some(pushed.registry)),
        None => (image.id.clone(), image.id, None),
    };
    let build_log = log_name(&image.build_log);
    let built = Event::Built {
        build_log,
        image_ref: image_ref.clone(),
        image_tag: image.tag,
    };
    Ok([
        Event::ImagePushed {
            image_ref,
            image_digest,
            registry,
        },
        built,
        Event::BenchQueued {},
    ])
}

fn fail(
    daemon: &Daemon,
    mut submission: Submission,
    passed: Option<Event>,
    failure: Failure,
) -> anyhow::Result<()> {
    let blame = failure.reason.blame();
    let is_final = blame == Blame::Miner || (blame == Blame::Unclear && submission.was_requeued());
    let event = if is_final {
        Event::Rejected(failure.clone())
    } else {
        Event::InfraFailed(failure.clone())
    };
    daemon.advance(&mut submission, passed.into_iter().chain([event]))?;
    if blame == Blame::Host {
        Err(failure.into())
    } else {
        Ok(())
    }
}
