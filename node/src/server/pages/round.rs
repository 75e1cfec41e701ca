//! One round: why the lead did or did not change, its races, and then what was measured.

use maud::{Markup, html};
use scrutineer_report::TimeSpent;
use scrutineer_weights::{Bounds, Purpose, Race, Retiming};

use super::layout::{Page, Rendered};
use super::parts::*;
use super::round_outcome::{entries, outcome};
use super::round_plots::{gaps, latencies, scores, time_spent};
use super::{credit, race};
use crate::host::clock::unix_ms;
use crate::server::error::Result;
use crate::server::round_view::RoundView;
use crate::server::site::{Shared, Site};

pub(super) async fn page(site: Shared, id: Path<String>) -> Rendered {
    let view = site.round(&id?.0)?;
    let RoundView { round, brief, .. } = &view;
    let title = format!("Round {}", round.ordinal);
    let body = html! {
        p.crumbs { a href="/" { "Campaigns" } " / " (campaign_link(&view.campaign.terms)) }
        h1 { (title) " " (badge(brief.status)) }
        p.lede { (what_it_is(brief.purpose)) " Opened " (when(brief.opened_ms)) "." }
        (outcome(&view))
        (tiles(&site, &view)?)
        @if let Some(bounds) = view.bounds() {
            section.card { h2 { "Races" } (races(&view, bounds)) }
        }
        section.card { h2 { "Scores" } (scores(&view)) }
        section.card { h2 { "Why each entry stands where it does" } (entries(&view)) }
        section.card { h2 { "Latency" } (latencies(&view)) }
        section.card { h2 { "Verification" } (gaps(&view)) }
        @if !brief.purpose.is_screen() {
            section.card { h2 { "Where the time went" } (time_spent(&view)) }
        }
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

fn what_it_is(purpose: Purpose) -> Markup {
    match purpose {
        Purpose::Race(_) => html! { "This is a race for the lead." },
        Purpose::Retiming(retiming) => html! {
            "This is a retiming. It has no challengers: the winner "
            (submission_link(retiming.winner))
            " is timed again beside the baseline, so that its credit follows its true gain."
        },
        Purpose::Screen => html! {
            "This round ran under the earlier rule: each entry was timed once, and fresh starts "
            "had to confirm a gain. Its verdict stands as it was given."
        },
    }
}

fn tiles(site: &Site, view: &RoundView) -> Result<Markup> {
    let brief = &view.brief;
    let campaign = &*view.campaign.terms;
    let ended_ms = brief.ended_ms.unwrap_or_else(unix_ms);
    let took = lasted(ended_ms.saturating_sub(brief.opened_ms));
    let starts = counted(view.starts.len() as u64, "engine start");
    let slot_ms = brief.time_spent().map(TimeSpent::total_ms);

    let third = if brief.purpose.is_screen() {
        drift_tile(view)
    } else {
        tile(
            cost_unit(campaign),
            cost(campaign, slot_ms),
            "of all its starts",
        )
    };
    let fourth = match brief.purpose {
        Purpose::Retiming(retiming) => credit_tile(site, view, retiming)?,
        Purpose::Race(_) | Purpose::Screen => bar_tile(view),
    };
    Ok(html! {
        dl.tiles {
            (tile("Entries", brief.entries.len(), "beside the baseline"))
            (tile("Duration", took, starts))
            (third)
            (fourth)
        }
    })
}

fn drift_tile(view: &RoundView) -> Markup {
    let drift = view.round.judgement.drift;
    let note = html! {
        "ln(closing time / opening time)"
        @if let Some(limit) = view.campaign.terms.calibration.drift_limit { br; "limit ±" (limit) }
    };
    let value = drift.map_or("–".into(), |drift| format!("{drift:+.3}"));
    tile("Baseline drift", value, note)
}

fn bar_tile(view: &RoundView) -> Markup {
    let rules = &view.campaign.terms.round;
    let record = view.record_score().filter(|record| *record > 0.0);
    let note = html! {
        "with " (percent(rules.confidence)) " confidence"
        @if let Some(record) = record { br; "the record is a score of " (format!("{record:.3}")) }
    };
    tile("Gain to prove", percent(rules.min_gain), note)
}

fn credit_tile(site: &Site, view: &RoundView, retiming: Retiming) -> Result<Markup> {
    let round = &view.round;
    let history = site
        .ledger
        .credit_history(round.campaign, retiming.winner)?;
    let left_by_it = history.iter().find(|point| point.ordinal == round.ordinal);

    let value = left_by_it.map_or("–".into(), |point| credit::as_percent(point.credit));
    let note = html! {
        @if let Some(point) = left_by_it { (credit::interval_in_words(point.interval)) br; }
        a href={ "/submission/" (retiming.winner.to_string()) "#credit" } { "See it settle" }
    };
    Ok(tile("Credit after it", value, note))
}

fn races(view: &RoundView, bounds: Bounds) -> Markup {
    let all = &view.round.judgement.races;
    if all.is_empty() {
        return html! { p.empty { "None has a result: see why each entry stands where it does." } };
    }
    let has_a_record = view.record_score().is_some_and(|record| record > 0.0);
    html! {
        (race::how_to_read_the_chart())
        @if has_a_record && view.brief.incumbent.is_none() {
            p.muted { "No leader ran, so a gain over the baseline counts only beyond the record." }
        }
        @for one in all {
            h3 { (submission_link(one.challenger)) " against " (race::opponent(one)) }
            p { (race::in_words(one, Some(bounds))) (wait_for_its_turn(view, one)) }
            (race::chart(one, bounds))
        }
    }
}

/// It is empty unless an earlier commitment keeps the challenger from winning in this round.
fn wait_for_its_turn(view: &RoundView, race: &Race) -> Markup {
    let mut challengers = view.round.entrants.challengers.iter();
    let challenger = challengers.find(|it| it.id == race.challenger);
    let earlier = challenger.and_then(|it| it.waits_for);
    html! {
        @if let Some(earlier) = earlier.filter(|_| view.round.is_running()) {
            " " (submission_link(earlier)) " was committed earlier and has yet to race, so this "
            "one is queued again as soon as it seems faster."
        }
    }
}
