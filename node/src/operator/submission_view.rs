//! A submission as JSON, for `status` and the demo.

use scrutineer_protocol::disclosure::log_name;
use scrutineer_protocol::submission::{Event, Submission};
use serde_json::{Value, json};

pub(crate) fn submission_json(submission: &Submission) -> Value {
    let (last, failure) = (submission.last(), submission.last().failure());
    let mut log = Vec::from_iter(submission.log().cloned());
    for logged in &mut log {
        // Earlier releases stored the whole path.
        if let Event::Built { build_log, .. } = &mut logged.event {
            *build_log = log_name(build_log);
        }
    }
    let mut events = json!(log);
    events[0]["detail"]["patch_fingerprint"] = json!(submission.fingerprint);
    json!({
        "id": submission.id, "campaign_id": submission.campaign, "hotkey": submission.hotkey,
        "patch_hash": submission.patch_hash(), "state": last.state(), "score": last.score(),
        "reason": failure.map(|failure| failure.reason), "detail": failure.map(|failure| &failure.detail),
        "message": failure.map(|failure| failure.reason.sentence()), "next_step": failure.map(|failure| failure.reason.advice()),
        "cause": failure.and_then(|failure| failure.cause.as_ref()), "events": events,
        "patch_fingerprint": submission.fingerprint, "similar_to": submission.similar_to,
    })
}
