//! A submission's log as three groups of stages, and the events that are no stage.

use std::ops::Range;

use maud::{Markup, html};
use scrutineer_protocol::disclosure::Disclosure;
use scrutineer_protocol::submission::{Event, STAGES, Submission};
use scrutineer_protocol::words;

use super::parts::{counted, lasted, round_link, text, when, with_code};

const GROUPS: [(&str, Range<usize>); 3] = [
    ("Intake and gates", 0..6),
    ("Build", 6..9),
    ("Round", 9..12),
];
const MOST_FILES_SHOWN: usize = 20;
/// A host that keeps failing can requeue a submission without end.
const MOST_OTHERS_SHOWN: usize = 50;

struct Step<'a> {
    event: &'a Event,
    at_ms: u64,
    /// Since the event before it.
    took_ms: Option<u64>,
}

/// A submission's log, sorted for the page.
struct Steps<'a> {
    /// Those of its latest try, by stage.
    stages: Vec<Step<'a>>,
    /// Failures, and the stages of earlier tries, oldest first.
    others: Vec<Step<'a>>,
}

fn steps_of(submission: &Submission) -> Steps<'_> {
    let mut stages = Vec::<Step>::new();
    let mut others = Vec::new();
    let mut previous_ms = None;
    for logged in submission.log() {
        let step = Step {
            event: &logged.event,
            at_ms: logged.unix_ms,
            took_ms: previous_ms.map(|previous| logged.unix_ms.saturating_sub(previous)),
        };
        previous_ms = Some(logged.unix_ms);
        match logged.event.stage() {
            // A stage that comes again turns the earlier try into history.
            Some(stage) => {
                others.extend(stages.drain(stage.min(stages.len())..));
                stages.push(step);
            }
            None => others.push(step),
        }
    }
    others.sort_by_key(|step| step.at_ms);
    Steps { stages, others }
}

pub(super) fn timeline(submission: &Submission, disclosure: Disclosure) -> Markup {
    let Steps { stages, others } = steps_of(submission);
    let hidden = others.len().saturating_sub(MOST_OTHERS_SHOWN);
    html! {
        @for (name, range) in GROUPS {
            section.card {
                h2 { (name) " " span.count { (range.clone().filter(|stage| *stage < stages.len()).count()) "/" (range.len()) } }
                ol.timeline {
                    @for stage in range {
                        @if let Some(step) = stages.get(stage) { (item(submission, disclosure, step, "done")) } @else {
                            li.ahead { span.name { (STAGES[stage].0.replace('_', " ")) } p { @if submission.last().is_settled() { "Not reached." } @else { "Still to come." } } }
                        }
                    }
                }
            }
        }
        @if !others.is_empty() {
            section.card {
                h2 { "Other events " span.count { (others.len()) } }
                @if hidden > 0 { p.muted { "The first " (hidden) " are in the JSON." } }
                ol.timeline {
                    @for step in &others[hidden..] {
                        (item(submission, disclosure, step, match step.event {
                            Event::Rejected(_) | Event::Disqualified(_) => "bad",
                            Event::Decided {} => "done",
                            _ => "warn",
                        }))
                    }
                }
            }
        }
    }
}

fn item(submission: &Submission, disclosure: Disclosure, step: &Step, tone: &str) -> Markup {
    let event = step.event;
    let why_sent_back = match event {
        Event::InfraFailed(failure) => words::sent_back(failure.reason),
        _ => None,
    };
    let name = match why_sent_back {
        Some(_) => "sent back".to_owned(),
        None => event.state().replace('_', " "),
    };
    let sentence = match (event.failure(), event.stage()) {
        (Some(failure), _) => why_sent_back.unwrap_or(failure.reason.sentence()),
        (None, Some(stage)) => STAGES[stage].1,
        (None, None) => words::DECIDED,
    };
    html! {
        li class=(tone) {
            span.name { (name) }
            p { (with_code(sentence)) span.detail { (detail(submission, &disclosure.event(submission, event))) } }
            span.took { @if let Some(ms) = step.took_ms { (lasted(ms)) } @else { (when(step.at_ms)) } }
        }
    }
}

fn detail(submission: &Submission, event: &Event) -> Markup {
    html! {
        @match event {
            Event::Committed { commit_block, payment_block, payment_tx, .. } => {
                "Block " (commit_block.0)
                @if let Some((block, extrinsic)) = payment_block.zip(*payment_tx) { ", citing the payment " (block.0) "-" (extrinsic) }
            },
            Event::Fetched { size, .. } => (counted(*size as u64, "byte")),
            Event::SurfaceOk { files } => {
                @for file in files.iter().take(MOST_FILES_SHOWN) { code { (text(file)) } " " }
                @if files.len() > MOST_FILES_SHOWN { "and " (files.len() - MOST_FILES_SHOWN) " more" }
            },
            Event::ImagePushed { image_digest, .. } => code { (text(image_digest)) },
            Event::RoundAssigned { ordinal, .. } => (round_link(submission.campaign, *ordinal)),
            Event::Scored { score, interval: [low, high], .. } => (format!("Score {score:.3}, between {low:.3} and {high:.3}")),
            _ => @if let Some(failure) = event.failure() { code { (failure.reason.code()) } " " (text(&failure.detail)) },
        }
    }
}
