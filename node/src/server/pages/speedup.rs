//! How much faster a campaign has made its engine, and each winner's step on the way there.

use maud::{Markup, html};
use scrutineer_protocol::api::speedup::{Generation, Speedup, WinnerStep};
use scrutineer_protocol::words::multiple;

use super::charts::{self, Row, Scale};
use super::parts::{cell, percent, table, text};
use crate::server::error::Result;
use crate::server::site::Site;

/// It is empty unless the campaign is a successor.
pub(super) fn parent(speedup: &Speedup) -> Markup {
    html! {
        @if let Some(parent) = speedup.parent() {
            ". Its baseline has a patch from " (generation_link(parent)) "."
        }
    }
}

fn generation_link(generation: &Generation) -> Markup {
    match (generation.campaign_id, &generation.name) {
        (Some(id), Some(name)) => {
            html! { a href={ "/campaign/" (id.to_string()) } { (text(name)) } }
        }
        (Some(id), None) => html! { "campaign " code { (id.to_string()) } },
        (None, _) => html! { "an earlier campaign" },
    }
}

pub(super) fn card(site: &Site, speedup: &Speedup) -> Result<Markup> {
    let has_a_winner = speedup.winners().next().is_some();
    Ok(html! {
        section.card #speedup {
            h2 { "How much faster?" }
            @if has_a_winner {
                p {
                    span.value { (multiple(speedup.value)) } " the speed of the stock engine, "
                    "with a 95% interval of " (multiple(speedup.low)) " to " (multiple(speedup.high)) "."
                }
            } @else {
                p.empty { "No gain is counted yet." }
            }
            @for caveat in speedup.caveats() { p.muted { (caveat) } }
            (before_and_after(speedup))
            @if has_a_winner { (steps(site, speedup)?) }
        }
    })
}

/// It is empty if this validator has timed neither engine.
fn before_and_after(speedup: &Speedup) -> Markup {
    let changes = speedup.changes();
    if changes.is_empty() {
        return html! {};
    }
    let rows = changes
        .into_iter()
        .map(|it| [cell(it.name), cell(it.before), cell(it.after)]);
    html! {
        (table(["Figure", "Before", "After"], rows, ""))
        p.muted { "These are medians of this validator's newest starts, so their ratio is rougher than the multiple." }
    }
}

/// All generations share one axis, so a successor's steps begin where its parent's end.
fn steps(site: &Site, speedup: &Speedup) -> Result<Markup> {
    let ends = speedup.winners().flat_map(|it| [it.low, it.high]);
    let scale = Scale::of(ends.map(percent_faster));

    let mut plots = Vec::new();
    for generation in &speedup.generations {
        let mut rows = Vec::new();
        for winner in &generation.winners {
            let label = site.link_if_known(winner.submission_id)?;
            rows.push(step_row(scale, label, winner));
        }
        if !rows.is_empty() {
            plots.push((generation, charts::rows(scale, &[], rows)));
        }
    }
    Ok(html! {
        h3 { "Each winner's step" }
        p.muted { "In percent faster than the stock engine. A bar is what a winner added, and a line is the interval of the speed that it reached." }
        @for (generation, plot) in plots {
            @if speedup.parent().is_some() { p { "In " (generation_link(generation)) } }
            (plot)
        }
    })
}

fn step_row(scale: Scale, label: Markup, winner: &WinnerStep) -> Row {
    let before = percent_faster(winner.value / winner.step);
    let after = percent_faster(winner.value);
    let step = percent(winner.step - 1.0);
    Row {
        label,
        tone: "good",
        marks: html! {
            (scale.span("box", before, after))
            (scale.span("whisker", percent_faster(winner.low), percent_faster(winner.high)))
            (scale.dot(after))
        },
        figures: format!("{}, a step of {step}", multiple(winner.value)),
    }
}

fn percent_faster(value: f64) -> f64 {
    (value - 1.0) * 100.0
}
