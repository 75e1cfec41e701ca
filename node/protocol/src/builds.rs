//! From `verified` to `bench_queued`: the events that the gates and the build bring, whether they
//! pass or fail.

use scrutineer_report::{Blame, Failure, Image, Inspection, Pushed, Reason};

use crate::disclosure::log_name;
use crate::submission::{Event, Submission};

const APPLIED: Event = Event::Applied { ok: true };

/// The setback of a submission whose build was under way when the node stopped.
pub fn interruption(submission: &Submission) -> Option<Event> {
    let was_building = matches!(submission.last(), Event::Building {});
    was_building.then(|| Event::InfraFailed(Failure::new(Reason::Interrupted, "during the build")))
}

/// The build begins, unless the patch is refused as a copy.
pub fn gates_passed(inspection: &Inspection, refusal_as_a_copy: Option<Failure>) -> [Event; 3] {
    let files = inspection.files.clone();
    let verdict = refusal_as_a_copy.map_or(Event::Building {}, Event::Rejected);
    [APPLIED, Event::SurfaceOk { files }, verdict]
}

pub fn gates_failed(submission: &Submission, failure: &Failure) -> Vec<Event> {
    // These fail the stage `surface_ok`, so the log shows `applied` before them.
    let did_apply = matches!(
        failure.reason,
        Reason::PathDenied | Reason::PathNotAllowed | Reason::SyntaxError | Reason::ApiRemoved
    );
    let verdict = failed(submission, failure);
    if did_apply {
        vec![APPLIED, verdict]
    } else {
        vec![verdict]
    }
}

/// `pushed` is `None` where the node has no registry. The image's local id then pins it.
pub fn built(image: Image, pushed: Option<Pushed>) -> [Event; 3] {
    let image_ref = match &pushed {
        Some(pushed) => pushed.reference.clone(),
        None => image.id.clone(),
    };
    let image_digest = match &pushed {
        Some(pushed) => pushed.digest.clone(),
        None => image.id,
    };
    [
        Event::ImagePushed {
            image_ref: image_ref.clone(),
            image_digest,
            registry: pushed.map(|pushed| pushed.registry),
        },
        Event::Built {
            build_log: log_name(&image.build_log),
            image_ref,
            image_tag: image.tag,
        },
        Event::BenchQueued {},
    ]
}

/// What a failure of a gate or of the build means: a rejection, or another try.
pub fn failed(submission: &Submission, failure: &Failure) -> Event {
    let is_final = match failure.reason.blame() {
        Blame::Miner => true,
        Blame::Unclear => submission.was_requeued(),
        Blame::Host => false,
    };
    if is_final {
        Event::Rejected(failure.clone())
    } else {
        Event::InfraFailed(failure.clone())
    }
}
