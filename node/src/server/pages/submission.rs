//! One submission: its verdict first, then its figures, then its timeline.

use maud::{Markup, html};
use scrutineer_config::{Campaign, CampaignId, SubmissionId};
use scrutineer_ledger::Defence;
use scrutineer_protocol::api::submissions::Place;
use scrutineer_protocol::disclosure::Disclosure;
use scrutineer_protocol::submission::{Event, STAGES, Submission};
use scrutineer_protocol::words;
use scrutineer_report::{Blame, Failure};
use scrutineer_weights::Contender;

use super::layout::{Page, Rendered};
use super::parts::*;
use super::timeline::timeline;
use super::{credit, panel, race, tree};
use crate::host::clock::unix_ms;
use crate::server::error::Result;
use crate::server::round_view::{P99, RoundView};
use crate::server::site::{Shared, Site};
use crate::server::submission_view::{Standing, Visibility};

pub(super) async fn page(site: Shared, id: Path<SubmissionId>) -> Rendered {
    let standing = site.standing(site.submission(id?.0)?)?;
    let submission = &standing.submission;
    let campaign = site.campaign(submission.campaign)?;
    let disclosure = site.disclosure(submission, &campaign.terms, None)?;
    let title = format!("Submission {}", submission.id);
    let body = html! {
        p.crumbs { a href="/" { "Campaigns" } " / " (campaign_link(&campaign.terms)) }
        h1 { (title) " " (badge(submission.last().state())) @if standing.leads { " " (badge("leads")) } }
        p.lede { "By " (miner_link(submission.hotkey)) " · received " (when(submission.committed_at_ms())) }
        (verdict(&standing, site.defence(submission)?, disclosure))
        @if let Some(hearing) = &standing.hearing { (panel::of_a_submission(hearing)) }
        (tiles(&site, submission, &campaign.terms)?)
        @if let Some(earned) = site.credit_of(submission)? {
            (credit::card(submission.campaign, &earned))
        }
        @if let Some(stacking) = site.stacking_of(submission, &campaign.terms)? {
            (tree::of_a_submission(submission.campaign, &stacking))
        }
        (race_card(&standing))
        (timeline(submission, disclosure))
        section.card { h2 { "Particulars" } (particulars(&site, submission, &campaign.terms)?) }
    };
    Ok(Page::new(title, body).live(!standing.is_final && campaign.is_in_force))
}

/// The panel's, where that decides. This node's own failure follows, since it has the cause.
fn verdict(standing: &Standing, defence: Option<Defence>, disclosure: Disclosure) -> Markup {
    let submission = &standing.submission;
    let hearing = standing.hearing.as_ref().filter(|it| it.decides);
    let callout = match hearing.map(|it| it.verdict.as_ref()) {
        Some(Some(verdict)) => panel::ruling_callout(verdict, standing.leads),
        Some(None) if !standing.is_final => html! {
            p.callout {
                "It has no verdict from the panel yet."
                @if let Some(place) = standing.place.as_ref().filter(|_| submission.is_waiting()) {
                    " " (wait(submission, place))
                }
            }
        },
        _ => return own_verdict(standing, defence, disclosure),
    };
    html! {
        (callout)
        @if let Some(failure) = disclosure.event(submission, submission.last()).failure() {
            p.muted { "This validator's own finding:" }
            (failure_callout(failure))
        }
    }
}

fn own_verdict(standing: &Standing, defence: Option<Defence>, disclosure: Disclosure) -> Markup {
    let Standing {
        submission,
        is_final,
        leads,
        place,
        ..
    } = standing;
    let decision = standing.race.as_ref().map(|race| race.decision);
    let (lead, next_step) = words::lead(*leads, decision);
    html! {
        @if let Some(failure) = disclosure.event(submission, submission.last()).failure() {
            (failure_callout(failure))
        } @else if let (Event::Scored { ordinal, .. }, true) = (submission.last(), is_final) {
            section.callout.good[*leads] {
                h2 { "It was scored in " (round_link(submission.campaign, *ordinal)) ". " (lead) }
                @if let Some(defence) = defence { p { (newest_result(submission.campaign, defence)) } }
                p { strong { "Next step: " } (with_code(next_step)) }
            }
        } @else if matches!(submission.last(), Event::Decided {}) {
            p.callout { (words::DECIDED) }
        } @else if submission.last().is_settled() {
            p.callout { (words::CONTEST_GOES_ON) }
        } @else if let Some(place) = place {
            p.callout { (wait(submission, place)) }
        } @else {
            p.callout.warn { "This validator no longer runs the campaign." }
        }
    }
}

/// Its place, after the cause if a tree has sent it back into the queue.
fn wait(submission: &Submission, place: &Place) -> Markup {
    let setback = submission.setbacks().last();
    let setback = setback.filter(|_| submission.is_waiting());
    html! {
        @if let Some(why) = setback.and_then(|it| words::sent_back(it.reason)) { (why) " " }
        (place.in_words())
    }
}

fn newest_result(campaign: CampaignId, defence: Defence) -> Markup {
    html! {
        @if defence.is_of_a_retiming { "It was last timed again in " } @else { "It last ran as the leader in " }
        (round_link(campaign, defence.ordinal))
        @if let Some(score) = defence.score { ", and scored " (format!("{score:.3}")) } "."
        @if let Some(reason) = defence.reason { " It was disqualified there: " (with_code(reason.sentence())) }
    }
}

/// It is empty unless the submission has had a race.
fn race_card(standing: &Standing) -> Markup {
    let (Some(its_race), Some(bounds)) = (&standing.race, standing.bounds) else {
        return html! {};
    };
    html! {
        section.card {
            h2 { "Its race against " (race::opponent(its_race)) }
            p { (race::in_words(its_race, Some(bounds))) }
            (race::how_to_read_the_chart())
            (race::chart(its_race, bounds))
        }
    }
}

fn file_and_line(file: &str, line: Option<u32>) -> Markup {
    html! { code { (text(file)) @if let Some(line) = line { ":" (line) } } }
}

fn failure_callout(failure: &Failure) -> Markup {
    let reason = failure.reason;
    let cause = failure
        .cause
        .as_deref()
        .filter(|cause| cause.message.is_some());
    html! {
        section.callout.(if reason.blame() == Blame::Host { "warn" } else { "bad" }) {
            h2 { (with_code(reason.sentence())) }
            @if let Some(cause) = cause {
                p.cause { @if let Some(kind) = &cause.error_type { (text(kind)) ": " } (text(cause.message.as_deref().unwrap_or_default())) }
                @if let Some(file) = &cause.file { p { "It was raised at " (file_and_line(file, cause.line)) "." } }
                @if let Some(frame) = cause.patched_frame.as_ref().filter(|it| (Some(&it.file), Some(it.line)) != (cause.file.as_ref(), cause.line)) { p { "The nearest patched line is " (file_and_line(&frame.file, Some(frame.line))) "." } }
            } @else if !failure.detail.is_empty() {
                p.cause { (text(&failure.detail)) }
            }
            p { strong { "Next step: " } (with_code(reason.advice())) }
        }
    }
}

fn tiles(site: &Site, submission: &Submission, campaign: &Campaign) -> Result<Markup> {
    let last = submission.last();
    let stages = submission.stages_passed();
    let ended_ms = if last.is_settled() {
        submission.changed_at_ms()
    } else {
        unix_ms()
    };
    let took = lasted(ended_ms.saturating_sub(submission.committed_at_ms()));

    let round = newest_round(site, submission)?;
    let ceilings = round
        .as_ref()
        .map_or(P99::ceilings_of(campaign), RoundView::ceilings);
    let timings = round
        .iter()
        .flat_map(|round| round.timings_of(Contender::Entry(submission.id)));
    let worst = timings
        .map(|(_, timing)| P99::of(timing))
        .reduce(P99::higher);
    let is_held_out = round.as_ref().is_some_and(RoundView::has_held_out_starts);
    let is_confidential = round.as_ref().is_some_and(RoundView::is_confidential);
    let latency_note = html! {
        @if is_confidential { "not shown where a winner's code ran with a patch" }
        @else if worst.is_none() && is_held_out { "not shown for held-out prompts" }
        @else { "first token / between tokens" }
        br; "ceiling " (latencies(ceilings))
    };
    Ok(html! {
        dl.tiles {
            (tile("Stage", format!("{stages} of {} stages", STAGES.len()), html! {
                span.steps.bad[last.is_settled() && last.failure().is_some()] aria-hidden="true" {
                    @for stage in 0..STAGES.len() { i.done[stage < stages] {} }
                }
            }))
            (tile("Time to settle", took, if last.is_settled() { "from intake to its verdict" } else { "so far" }))
            @if let Event::Scored { score, interval: [low, high], .. } = last {
                (tile("Round score", format!("{score:.3}"), html! { (format!("95% interval {low:.3} to {high:.3}")) br; "0 is baseline speed" }))
            } @else {
                (tile("Round score", "–", "0 is baseline speed"))
            }
            (tile("p99 latency", worst.map_or("–".into(), latencies), latency_note))
        }
    })
}

/// `None` also where the campaign's rounds have been forgotten, or that one is withheld.
fn newest_round(site: &Site, submission: &Submission) -> Result<Option<RoundView>> {
    if site.ledger.is_forgotten(submission.campaign)? {
        return Ok(None);
    }
    let embargo = site.embargo(submission.campaign)?;
    let ordinal = submission.ordinals().last();
    ordinal
        .filter(|ordinal| !embargo.hides_round(*ordinal))
        .map(|ordinal| site.round_of(submission.campaign, ordinal))
        .transpose()
}

fn latencies(p99: P99) -> String {
    format!(
        "{} / {} ms",
        figure(p99.first_token_ms),
        figure(p99.between_tokens_ms)
    )
}

fn code(value: String) -> Markup {
    html! { code { (value) } }
}

fn particulars(site: &Site, submission: &Submission, campaign: &Campaign) -> Result<Markup> {
    let slot_ms = site.slot_ms_of(submission)?.filter(|ms| *ms > 0);
    Ok(html! {
        dl.facts {
            (fact("Hotkey", code(submission.hotkey.to_string())))
            @if let Some(hash) = submission.patch_hash() {
                (fact("Patch hash", code(hash.to_string())))
                (fact("Patch", match site.visibility(submission, campaign)? {
                    Visibility::Private if campaign.emission.stacks => html! { "It is private, as all are but those that the panel crowns." },
                    Visibility::Private => html! { "It is private." },
                    Visibility::NotYet { due_ms: None } => html! { "It is private until some time after its round." },
                    Visibility::NotYet { due_ms: Some(due) } => html! { "It is private until " (when(due)) "." },
                    Visibility::Revealed { since_ms: None, .. } if site.ledger.follows()? => html! { "It is public, and the panel's seats serve it." },
                    Visibility::Revealed { path, .. } => html! { a href=(path) { "It is public." } },
                }))
            }
            @if let Some(fingerprint) = submission.fingerprint { (fact("Fingerprint", code(fingerprint.to_string()))) }
            @if let Some(likeness) = submission.similar_to {
                (fact("Most like", html! { (submission_link(likeness.submission)) ", at " (percent(likeness.similarity)) }))
            }
            @if slot_ms.is_some() {
                (fact(cost_unit(campaign), html! { (cost(campaign, slot_ms)) ", as its share of its rounds" }))
            }
            (fact("Logs", with_code("They are private, like all that could quote the patch. Its miner reads them with `scrutineer watch`.")))
            (fact("Data", html! { a href={ "/v1/submissions/" (submission.id.to_string()) } { "JSON" } }))
        }
    })
}
