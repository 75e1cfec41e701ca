//! A round's three sets of plots: scores, latencies and verification gaps.

use maud::{Markup, html};
use scrutineer_ledger::StartTiming;

use super::charts::{self, Row, Scale};
use super::parts::{figure, interval, submission_link};
use crate::server::round_view::{Entry, RoundView};

fn row(view: &RoundView, entry: &Entry, marks: Markup, figures: String) -> Row {
    let id = entry.submission.as_ref().map(|submission| submission.id);
    let tone = match id {
        None => "plain",
        Some(_) if entry.status == "disqualified" => "bad",
        Some(_) if id == view.brief.leader => "good",
        Some(_) => "busy",
    };
    let label = html! {
        @if let Some(id) = id { (submission_link(id)) } @else { "Baseline" }
        @if entry.role == "leader" { " " small { "led" } }
    };
    Row {
        label,
        tone,
        marks,
        figures,
    }
}

pub(super) fn scores(view: &RoundView) -> Markup {
    let scale = Scale::of(
        view.entries
            .iter()
            .filter_map(|entry| entry.score)
            .flat_map(|score| [score.low, score.high]),
    );
    let rows = view.entries.iter().map(|entry| match entry.score {
        Some(score) => {
            let marks =
                html! { (scale.span("interval", score.low, score.high)) (scale.dot(score.value)) };
            row(
                view,
                entry,
                marks,
                format!("{:.3} ({})", score.value, interval(score)),
            )
        }
        None if entry.submission.is_none() => row(view, entry, scale.dot(0.0), "0".into()),
        None => row(view, entry, html! {}, entry.status.replace('_', " ")),
    });
    html! {
        p.muted { "The share of the baseline's time that each entry saved, with its 95% interval. 0 is baseline speed." }
        (charts::rows(scale, &[], rows))
    }
}

pub(super) fn latencies(view: &RoundView) -> Markup {
    let timed = Vec::from_iter(
        view.entries
            .iter()
            .filter_map(|entry| Some((entry, view.first_timing(entry.contender)?.1))),
    );
    let plot = |title: &str, ceiling: Option<f64>, of: fn(&StartTiming) -> [f64; 6]| {
        let slowest = timed
            .iter()
            .map(|(_, timing)| of(timing)[5])
            .fold(0.0, f64::max);
        // A far ceiling would squeeze the distributions into a corner.
        let drawn = Vec::from_iter(ceiling.filter(|ceiling| *ceiling <= 2.0 * slowest));
        let scale = Scale::of(drawn.iter().copied().chain([slowest]));
        let rows = timed.iter().map(|(entry, timing)| {
            let [p5, p25, median, p75, _, p99] = of(timing);
            let marks = html! { (scale.span("whisker", p5, p99)) (scale.span("box", p25, p75)) (scale.dot(median)) };
            row(view, entry, marks, format!("median {}, p99 {}", figure(median), figure(p99)))
        });
        html! {
            h3 { (title) ", in ms" @if let Some(ceiling) = ceiling { " " small { "p99 ceiling " (figure(ceiling)) } } }
            (charts::rows(scale, &drawn, rows))
        }
    };
    let [first_token, between] = view.ceilings();
    html! {
        @if timed.is_empty() { p.empty { "No start has been timed to its end." } } @else {
            p.muted { "Of each engine's first start. The dot is the median, the bar holds the middle half, and the line runs from p5 to p99." }
            (plot("To the first token", Some(first_token), |timing| timing.ttft_ms))
            (plot("Between tokens", Some(between), |timing| timing.itl_ms))
            (plot("Whole request", None, |timing| timing.e2e_ms))
        }
    }
}

pub(super) fn gaps(view: &RoundView) -> Markup {
    let verified = Vec::from_iter(
        view.entries
            .iter()
            .filter_map(|entry| Some((entry, view.worst_gaps(entry.contender)?))),
    );
    let limits = &view.campaign.terms.calibration;
    let plot = |title: &str, which: usize, limits: Vec<f64>| {
        let values = verified.iter().map(|(_, gaps)| gaps[which]);
        // A wrong model can be a thousand times over. Its bar then runs to the edge.
        let far = 4.0
            * limits
                .iter()
                .fold(0.0, |most: f64, limit| most.max(limit.abs()));
        let scale = Scale::of(
            values
                .map(|gap| gap.min(far).max(-far))
                .chain(limits.iter().map(|limit| limit * 1.2)),
        );
        let rows = verified.iter().map(|(entry, gaps)| {
            let (gap, is_far) = (gaps[which], gaps[which].abs() > far);
            let marks = html! { (scale.span("box", 0.0, gap)) @if !is_far { (scale.dot(gap)) } };
            row(
                view,
                entry,
                marks,
                figure(gap) + if is_far { ", off the scale" } else { "" },
            )
        });
        html! {
            h3 { (title) " " small { "limit " (Vec::from_iter(limits.iter().copied().map(figure)).join(" to ")) } }
            (charts::rows(scale, &limits, rows))
        }
    };
    html! {
        @if verified.is_empty() { p.empty { "No output has been verified." } } @else {
            p.muted {
                "The baseline reads each entry's output. A gap is how much less likely it finds a token than it should be, in nats. "
                "These are each entry's worst figures on public prompts, and the dashed line is the limit."
                @if limits.mean_gap_floor.is_none() { " A start's one wildest token is left out." }
            }
            (plot("Mean gap", 0, limits.mean_gap_floor.into_iter().chain([limits.mean_gap_limit]).collect()))
            @if let Some(limit) = limits.squared_gap_limit { (plot("Mean squared gap", 1, vec![limit])) }
            (plot("Worst request's mean gap", 2, vec![limits.request_gap_limit]))
        }
    }
}
