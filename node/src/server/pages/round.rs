//! One round: why the lead did or did not change, and then what was measured.

use maud::{Markup, html};
use scrutineer_protocol::api::rounds::Role;
use scrutineer_protocol::round::Phase;
use scrutineer_protocol::words;
use scrutineer_weights::{Confirmation, Contender, Decision, Next};

use super::layout::{Page, Rendered};
use super::parts::*;
use super::round_plots::{gaps, latencies, scores};
use crate::host::clock::unix_ms;
use crate::server::round_view::{Entry, RoundView};
use crate::server::site::Shared;

pub(super) async fn page(site: Shared, id: Path<String>) -> Rendered {
    let view = site.round(&id?.0)?;
    let RoundView { round, brief, .. } = &view;
    let campaign = &*view.campaign.terms;
    let title = format!("Round {}", round.ordinal);
    let ended_ms = brief.ended_ms.unwrap_or_else(unix_ms);
    let took = lasted(ended_ms.saturating_sub(brief.opened_ms));
    let limit = campaign.calibration.drift_limit;
    let drift = round
        .judgement
        .drift
        .map_or("–".into(), |drift| format!("{drift:+.3}"));
    let body = html! {
        p.crumbs { a href="/" { "Campaigns" } " / " (campaign_link(campaign)) }
        h1 { (title) " " (badge(brief.status)) }
        p.lede { "Opened " (when(brief.opened_ms)) }
        (outcome(&view))
        dl.tiles {
            (tile("Entries", brief.entries.len(), "beside the baseline"))
            (tile("Duration", took, counted(view.starts.len() as u64, "engine start")))
            (tile("Baseline drift", drift, html! { "ln(closing time / opening time)" br; "limit ±" (limit) }))
            (tile("Gain to take the lead", percent(campaign.round.min_gain), html! { "with " (percent(campaign.round.confidence)) " confidence" }))
        }
        section.card { h2 { "Scores" } (scores(&view)) }
        section.card {
            h2 { "Why each entry stands where it does" }
            (table(["Entry", "Miner", "Verdict", "Why"], view.entries.iter().filter_map(|entry| entry_row(&view, entry)), ""))
        }
        section.card { h2 { "Latency" } (latencies(&view)) }
        section.card { h2 { "Verification" } (gaps(&view)) }
        section.card {
            h2 { "Particulars" }
            dl.facts {
                (fact("Seed", html! { "The prompts were drawn with the hash of block " (brief.seed_block.0) ": " code { "0x" (brief.seed_block_hash) } }))
                (fact("Data", html! { a href={ "/v1/rounds/" (round.id()) } { "JSON" } }))
            }
        }
    };
    Ok(Page::new(title, body).live(round.is_running() && view.campaign.is_in_force))
}

fn outcome(view: &RoundView) -> Markup {
    let before = view.brief.incumbent;
    let after = view.brief.leader;
    let confirmations = &view.round.judgement.confirmations;
    html! {
        @match &view.round.judgement.next {
            _ if view.round.phase == Phase::AwaitingItsTurn => p.callout { "Its starts are over. It ends once every earlier round has." },
            Next::Done if view.is_overtaken() => section.callout {
                h2 { "A round that ran beside this one came first, so this one did not change the lead." }
                p { "Its scores stand. Entries that might take the lead were queued again, at no cost." }
            },
            Next::Run(_) => p.callout { @if view.brief.scored_ms.is_some() { (words::CONTEST_GOES_ON) } @else { "The entries are being timed." } },
            Next::Void(failure) => section.callout.warn {
                h2 { "The round is void, so the lead did not change." }
                p { (with_code(failure.reason.sentence())) " Entries without a verdict were queued again, at no cost." }
                @if !failure.detail.is_empty() { p.cause { (text(&failure.detail)) } }
            },
            Next::Done => section.callout.good[after.is_some() && after != before] {
                h2 { @match (before, after) {
                    (_, Some(leader)) if before == after => { (submission_link(leader)) " keeps the lead." },
                    (Some(former), Some(leader)) => { (submission_link(leader)) " takes the lead from " (submission_link(former)) "." },
                    (None, Some(leader)) => { (submission_link(leader)) " takes the lead." },
                    (Some(former), None) => { (submission_link(former)) " loses the lead, which is now vacant." },
                    (None, None) => "The lead stays vacant.",
                } }
                p {
                    @if let Some(won) = confirmations.iter().rfind(|it| Some(it.challenger) == after) { (confirmation(won)) }
                    @else if confirmations.is_empty() { "No challenger completed a confirmation." }
                    @else if confirmations.iter().any(|it| it.decision == Decision::Confirmed) { "A challenger was confirmed, but failed later in the round." }
                    @else { "No challenger's gain was confirmed." }
                }
            },
        }
    }
}

fn confirmation(confirmation: &Confirmation) -> Markup {
    let Confirmation {
        against,
        pairs,
        gain,
        decision,
        ..
    } = confirmation;
    html! {
        "In " (counted(*pairs as u64, "pair")) " of fresh starts it "
        @if *gain < 0.0 { "lost " (percent(-gain)) } @else { "saved " (percent(*gain)) }
        " against " @if let Contender::Entry(id) = against { (submission_link(*id)) } @else { "the baseline" }
        (match decision {
            Decision::Confirmed => ", which confirms the minimum gain.",
            Decision::Undecided => ", which is too near the minimum gain to confirm.",
            _ => ", which does not confirm the minimum gain.",
        })
    }
}

/// `None` for the baseline.
fn entry_row(view: &RoundView, entry: &Entry) -> Option<[Markup; 4]> {
    let submission = entry.submission.as_ref()?;
    let judgement = &view.round.judgement;
    let decides_the_lead = view.round.decides_the_lead();
    let leads = view.brief.leader == Some(submission.id);
    let why = html! {
        @if let Some(failure) = &entry.failure {
            (with_code(failure.reason.sentence())) span.detail { (text(&failure.detail)) }
        } @else if let Some(claim) = judgement.confirmations.iter().rfind(|it| it.challenger == submission.id) {
            (confirmation(claim))
        } @else if !decides_the_lead {
            @if view.round.is_running() { "The round is not over." }
            @else if view.is_overtaken() { "The round did not decide the lead." } @else { "The round is void." }
        } @else if matches!(entry.role, Role::Leader) {
            @if leads { "It led, and no challenger took its place." }
            @else if entry.score.is_some_and(|score| score.high < 0.0) { "It led, but was slower than the baseline." }
            @else { "It led until this round." }
        } @else {
            "Its score was too far from the minimum gain over the one to beat for a confirmation."
        }
    };
    let verdict = if leads && decides_the_lead {
        badge("leads")
    } else {
        badge(entry.status)
    };
    Some([
        submission_link(submission.id),
        miner_link(submission.hotkey),
        verdict,
        why,
    ])
}
