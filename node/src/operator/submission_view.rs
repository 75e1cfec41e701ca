//! A submission as `status` and the demo show it.

use scrutineer_config::{CampaignId, Digest, Hotkey, PatchHash, SubmissionId};
use scrutineer_protocol::disclosure::log_name;
use scrutineer_protocol::submission::{Event, Likeness, Submission};
use scrutineer_report::{Diagnosis, Reason};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
pub(crate) struct SubmissionView {
    pub id: SubmissionId,
    pub campaign_id: CampaignId,
    pub hotkey: Hotkey,
    pub patch_hash: Option<PatchHash>,
    pub patch_fingerprint: Option<Digest>,
    pub similar_to: Option<Likeness>,
    pub state: String,
    pub score: Option<f64>,
    pub events: Value,

    // These are set if its last event is a failure.
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    pub message: Option<&'static str>,
    pub next_step: Option<&'static str>,
    pub cause: Option<Box<Diagnosis>>,
}

impl SubmissionView {
    pub fn of(submission: &Submission) -> Self {
        let last = submission.last();
        let failure = last.failure();
        let reason = failure.map(|failure| failure.reason);
        Self {
            id: submission.id,
            campaign_id: submission.campaign,
            hotkey: submission.hotkey,
            patch_hash: submission.patch_hash(),
            patch_fingerprint: submission.fingerprint,
            similar_to: submission.similar_to,
            state: last.state(),
            score: last.score(),
            events: events(submission),
            reason,
            detail: failure.map(|failure| failure.detail.clone()),
            message: reason.map(Reason::sentence),
            next_step: reason.map(Reason::advice),
            cause: failure.and_then(|failure| failure.cause.clone()),
        }
    }
}

fn events(submission: &Submission) -> Value {
    let mut log = Vec::from_iter(submission.log().cloned());
    for logged in &mut log {
        // Earlier releases stored the whole path.
        if let Event::Built { build_log, .. } = &mut logged.event {
            *build_log = log_name(build_log);
        }
    }

    // The first event, the commitment, is stored before the gates have found the fingerprint.
    let mut events = json!(log);
    events[0]["detail"]["patch_fingerprint"] = json!(submission.fingerprint);
    events
}
