//! A round's plots by row: scores, latencies, verification gaps, and where the time went.

use maud::{Markup, html};
use scrutineer_ledger::StartTiming;
use scrutineer_protocol::api::rounds::{EntryState, Role};

use super::charts::{self, Row, Scale};
use super::parts::{figure, interval, lasted, percent, submission_link};
use crate::server::round_view::{Entry, Gaps, RoundView};

const WHY_HELD_OUT_IS_HIDDEN: &str = "Starts on held-out prompts are not shown, since a patch \
    could spell those prompts out in such figures. They are held to the same limits.";

const WHY_CONFIDENTIAL_IS_HIDDEN: &str = "A winner's code ran together with a challenger's, and \
    could spell that private patch out in such figures. So this round shows only totals. Its starts \
    are held to the same limits.";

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
        None if entry.why_sent_back().is_some() => row(view, entry, html! {}, "sent back".into()),
        None => row(
            view,
            entry,
            html! {},
            entry.status.to_string().replace('_', " "),
        ),
    });
    html! {
        p.muted {
            "The share of the baseline's time that each entry saved"
            @if !view.brief.purpose.is_screen() { " in its first pair with the baseline" }
            ", with its 95% interval. 0 is baseline speed."
        }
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
        (what_is_missing(view, timed.is_empty(), "No start has been timed to its end."))
        @if !timed.is_empty() {
            p.muted { "Of each engine's first start on public prompts. The dot is the median, the bar holds the middle half, and the line runs from p5 to p99." }
            (latency_plot(view, &timed, "To the first token", Some(ceilings.first_token_ms), |timing| timing.ttft_ms))
            (latency_plot(view, &timed, "Between tokens", Some(ceilings.between_tokens_ms), |timing| timing.itl_ms))
            (latency_plot(view, &timed, "Whole request", None, |timing| timing.e2e_ms))
        }
    }
}

/// Says why a plot lacks some starts, or all of them.
fn what_is_missing(view: &RoundView, is_empty: bool, if_empty: &str) -> Markup {
    html! {
        @if view.is_confidential() {
            p.muted { (WHY_CONFIDENTIAL_IS_HIDDEN) }
        } @else if view.has_held_out_starts() {
            p.muted { (WHY_HELD_OUT_IS_HIDDEN) }
        } @else if is_empty {
            p.empty { (if_empty) }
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
        (what_is_missing(view, verified.is_empty(), "No output has been verified."))
        @if !verified.is_empty() {
            p.muted {
                "The baseline reads each entry's output. A gap is how much less likely it finds a token than it should be, in nats: a gap of 0.01 is about 1% less likely. "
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

pub(super) fn time_spent(view: &RoundView) -> Markup {
    let Some(spent) = view.brief.time_spent().filter(|spent| !spent.is_unknown()) else {
        return html! { p.empty { "No start's time is on record." } };
    };
    let total_ms = spent.total_ms() as f64;
    let scale = Scale::of(spent.parts().map(|(_, ms)| ms as f64 / 1000.0));

    let parts = spent.parts().into_iter().filter(|(_, ms)| *ms > 0);
    let rows = parts.map(|(part, ms)| Row {
        label: html! { (name_of_a_part(part)) },
        tone: if part == "failed" { "bad" } else { "busy" },
        marks: scale.span("box", 0.0, ms as f64 / 1000.0),
        figures: format!("{}, {}", lasted(ms), percent(ms as f64 / total_ms)),
    });
    html! {
        p.muted {
            "For how many seconds the round's starts held a slot, by what they were doing."
            @if view.is_confidential() { " Here, a patch's compilation counts as model load." }
            @else if view.has_held_out_starts() { " On held-out prompts, a patch's compilation counts as model load." }
        }
        (charts::rows(scale, &[], rows))
    }
}

fn name_of_a_part(part: &str) -> &str {
    match part {
        "container" => "Containers",
        "model_load" => "Model load",
        "compilation" => "Compilation",
        "warm_up" => "Warm-up",
        "timed" => "Timed work",
        "verification" => "Verification",
        "failed" => "Failed starts, not itemised",
        other => other,
    }
}
