//! A round's three sets of plots: scores, latencies and verification gaps.

use maud::{Markup, html};
use scrutineer_ledger::StartTiming;
use scrutineer_protocol::api::rounds::{EntryState, Role};

use super::charts::{self, Row, Scale};
use super::parts::{figure, interval, submission_link};
use crate::server::round_view::{Entry, Gaps, RoundView};

fn row(view: &RoundView, entry: &Entry, marks: Markup, figures: String) -> Row {
    let id = entry.submission.as_ref().map(|submission| submission.id);
    let tone = match id {
        None => "plain",
        Some(_) if entry.status == EntryState::Disqualified => "bad",
        Some(_) if id == view.brief.leader => "good",
        Some(_) => "busy",
    };
    let led = entry.role == Role::Leader;
    let label = html! {
        @if let Some(id) = id { (submission_link(id)) } @else { "Baseline" }
        @if led { " " small { "led" } }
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
        None => row(
            view,
            entry,
            html! {},
            entry.status.to_string().replace('_', " "),
        ),
    });
    html! {
        p.muted { "The share of the baseline's time that each entry saved, with its 95% interval. 0 is baseline speed." }
        (charts::rows(scale, &[], rows))
    }
}

pub(super) fn latencies(view: &RoundView) -> Markup {
    let timed = Vec::from_iter(view.entries.iter().filter_map(|entry| {
        let (_, timing) = view.first_timing(entry.contender)?;
        Some((entry, timing))
    }));
    let ceilings = view.ceilings();
    html! {
        @if timed.is_empty() { p.empty { "No start has been timed to its end." } } @else {
            p.muted { "Of each engine's first start. The dot is the median, the bar holds the middle half, and the line runs from p5 to p99." }
            (latency_plot(view, &timed, "To the first token", Some(ceilings.first_token_ms), |timing| timing.ttft_ms))
            (latency_plot(view, &timed, "Between tokens", Some(ceilings.between_tokens_ms), |timing| timing.itl_ms))
            (latency_plot(view, &timed, "Whole request", None, |timing| timing.e2e_ms))
        }
    }
}

fn latency_plot(
    view: &RoundView,
    timed: &[(&Entry, &StartTiming)],
    title: &str,
    ceiling: Option<f64>,
    percentiles_of: fn(&StartTiming) -> [f64; 6],
) -> Markup {
    let mut slowest: f64 = 0.0;
    for (_, timing) in timed {
        let [.., p99] = percentiles_of(timing);
        slowest = slowest.max(p99);
    }
    // A far ceiling would squeeze the distributions into a corner.
    let drawn = Vec::from_iter(ceiling.filter(|ceiling| *ceiling <= 2.0 * slowest));
    let scale = Scale::of(drawn.iter().copied().chain([slowest]));

    let rows = timed.iter().map(|(entry, timing)| {
        let [p5, p25, median, p75, _, p99] = percentiles_of(timing);
        let marks = html! {
            (scale.span("whisker", p5, p99)) (scale.span("box", p25, p75)) (scale.dot(median))
        };
        let figures = format!("median {}, p99 {}", figure(median), figure(p99));
        row(view, entry, marks, figures)
    });
    html! {
        h3 {
            (title) ", in ms"
            @if let Some(ceiling) = ceiling { " " small { "p99 ceiling " (figure(ceiling)) } }
        }
        (charts::rows(scale, &drawn, rows))
    }
}

pub(super) fn gaps(view: &RoundView) -> Markup {
    let verified = Vec::from_iter(
        view.entries
            .iter()
            .filter_map(|entry| Some((entry, view.worst_gaps(entry.contender)?))),
    );
    let limits = &view.campaign.terms.calibration;
    let mean_limits = Vec::from_iter(
        limits
            .mean_gap_floor
            .into_iter()
            .chain([limits.mean_gap_limit]),
    );
    html! {
        @if verified.is_empty() { p.empty { "No output has been verified." } } @else {
            p.muted {
                "The baseline reads each entry's output. A gap is how much less likely it finds a token than it should be, in nats. "
                "These are each entry's worst figures on public prompts, and the dashed line is the limit."
                @if limits.mean_gap_floor.is_none() { " A start's one wildest token is left out." }
            }
            (gap_plot(view, &verified, "Mean gap", &mean_limits, |gaps| gaps.mean))
            @if let Some(limit) = limits.squared_gap_limit {
                (gap_plot(view, &verified, "Mean squared gap", &[limit], |gaps| gaps.mean_squared))
            }
            (gap_plot(view, &verified, "Worst request's mean gap", &[limits.request_gap_limit], |gaps| gaps.worst_request))
        }
    }
}

fn gap_plot(
    view: &RoundView,
    verified: &[(&Entry, Gaps)],
    title: &str,
    limits: &[f64],
    gap_of: fn(&Gaps) -> f64,
) -> Markup {
    // A wrong model can be a thousand times over. Its bar then runs to the edge.
    let widest_limit = limits.iter().map(|limit| limit.abs()).fold(0.0, f64::max);
    let far = 4.0 * widest_limit;
    let values = verified
        .iter()
        .map(|(_, gaps)| gap_of(gaps).min(far).max(-far));
    let scale = Scale::of(values.chain(limits.iter().map(|limit| limit * 1.2)));

    let rows = verified.iter().map(|(entry, gaps)| {
        let gap = gap_of(gaps);
        let is_far = gap.abs() > far;
        let marks = html! { (scale.span("box", 0.0, gap)) @if !is_far { (scale.dot(gap)) } };
        let remark = if is_far { ", off the scale" } else { "" };
        row(view, entry, marks, figure(gap) + remark)
    });
    let limits_in_words = Vec::from_iter(limits.iter().copied().map(figure)).join(" to ");
    html! {
        h3 { (title) " " small { "limit " (limits_in_words) } }
        (charts::rows(scale, limits, rows))
    }
}
