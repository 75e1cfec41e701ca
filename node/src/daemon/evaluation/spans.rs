//! The spans by which one submission, or one round, can be followed through the log.

use scrutineer_config::SubmissionId;
use scrutineer_protocol::round::Round;
use tracing::{Span, info_span};

pub(in crate::daemon) fn submission_span(id: SubmissionId) -> Span {
    info_span!("submission", submission = %id)
}

/// It has no parent, since the worker that finishes one round may go on to end others.
pub(super) fn round_span(round: &Round) -> Span {
    info_span!(parent: None, "round", campaign = %round.campaign, round = round.ordinal)
}
