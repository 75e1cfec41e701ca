//! Small pieces that several pages have.

use std::fmt::Display;
use std::ops::Range;

use maud::{Markup, Render, html};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, SubmissionId, printable};
use scrutineer_protocol::accounts::gpu_hours;
use scrutineer_protocol::panel::Verdict;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_protocol::words::duration;
use scrutineer_weights::Score;
use serde::Deserialize;

use crate::server::error::{InPath, InQuery, Result};
use crate::server::site::Site;
use crate::server::timestamp::timestamp;

pub(super) const ROWS: u64 = 20;
const LONGEST_TEXT: usize = 1000;

/// So that a bad address gets a page, and not JSON.
pub(super) type Path<T> = Result<InPath<T>>;
pub(super) type Query<T> = Result<InQuery<T>>;

/// Text from a miner or an owner. maud escapes markup; this also shows what would reorder the
/// words around it.
pub(super) fn text(theirs: &str) -> String {
    printable(theirs, LONGEST_TEXT)
}

/// For our own sentences, in which backticks mark commands.
pub(super) fn with_code(sentence: &str) -> Markup {
    html! {
        @for (number, part) in sentence.split('`').enumerate() {
            @if number % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub(super) fn tile(label: &str, value: impl Render, note: impl Render) -> Markup {
    html! { div.tile { dt { (label) } dd.value { (value) } dd.note { (note) } } }
}

pub(super) fn fact(label: &str, value: impl Render) -> Markup {
    html! { div { dt { (label) } dd { (value) } } }
}

/// For the state of a campaign, a submission, a round, an entry, a vector, a seat, a verdict or a
/// winner.
pub(super) fn badge(state: impl Display) -> Markup {
    let state = state.to_string();
    let tone = match state.as_str() {
        "scored" | "complete" | "open" | "set" | "leads" | "passed" | "confirmed" => "good",
        "crowned" | "faster" | "alive" | "in_the_tree" => "good",
        "rejected" | "disqualified" | "failed" | "refused" => "bad",
        "infra_failed" | "void" | "undecided" => "warn",
        "split" | "unable" | "silent" | "late" | "outvoted" => "warn",
        "on_trial" | "sent_back" => "warn",
        "blamed" | "evicted" => "bad",
        "closed" | "archived" | "no_gain" | "decided" | "replaced" => "plain",
        _ => "busy",
    };
    html! { span.badge.(tone) { (state.replace('_', " ")) } }
}

/// The date, the hour and the minute.
pub(super) fn when(unix_ms: u64) -> Markup {
    let stamp = timestamp(unix_ms);
    html! { time datetime=(stamp) { (stamp[..10]) " " (stamp[11..16]) } }
}

pub(super) fn lasted(ms: u64) -> String {
    match ms {
        0..1000 => format!("{ms} ms"),
        1000..10_000 => format!("{:.1} s", ms as f64 / 1000.0),
        10_000..60_000 | 3_600_000.. => duration(ms / 1000),
        _ => format!("{} min {} s", ms / 60_000, ms / 1000 % 60),
    }
}

/// What [`cost`] gives for this campaign.
pub(super) fn cost_unit(campaign: &Campaign) -> &'static str {
    match campaign.hardware.gpu_count {
        0 => "Machine time",
        _ => "GPU hours",
    }
}

/// Of holding one of the campaign's slots for so long, if that is known.
pub(super) fn cost(campaign: &Campaign, slot_ms: Option<u64>) -> String {
    match slot_ms {
        None => "–".into(),
        Some(ms) if campaign.hardware.gpu_count == 0 => lasted(ms),
        Some(ms) => figure(gpu_hours(campaign, ms)),
    }
}

pub(super) fn percent(fraction: f64) -> String {
    format!("{}%", figure(fraction * 100.0))
}

/// To three significant digits, with no trailing zero.
pub(super) fn figure(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    let digits = format!("{value:.decimals$}");
    let digits = if decimals > 0 {
        digits.trim_end_matches('0').trim_end_matches('.')
    } else {
        &digits
    };
    if digits == "-0" {
        "0".into()
    } else {
        digits.into()
    }
}

pub(super) fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn interval(score: Score) -> String {
    format!("{:.3} to {:.3}", score.low, score.high)
}

pub(super) fn miner_link(hotkey: Hotkey) -> Markup {
    hotkey_link("/miner/", hotkey)
}

pub(super) fn seat_link(hotkey: Hotkey) -> Markup {
    hotkey_link("/seat/", hotkey)
}

fn hotkey_link(prefix: &str, hotkey: Hotkey) -> Markup {
    let address = hotkey.to_string();
    html! { a.id href={ (prefix) (address) } title=(address) { (shortened(&address)) } }
}

/// Of a hotkey's address.
pub(super) fn shortened(address: &str) -> String {
    format!("{}…{}", &address[..6], &address[address.len() - 4..])
}

pub(super) fn submission_link(id: SubmissionId) -> Markup {
    html! { a.id href={ "/submission/" (id.to_string()) } { (id.to_string()) } }
}

pub(super) fn campaign_link(campaign: &Campaign) -> Markup {
    html! { a href={ "/campaign/" (campaign.id.to_string()) } { (text(&campaign.name)) } }
}

pub(super) fn round_link(campaign: CampaignId, ordinal: u64) -> Markup {
    html! { a href={ "/round/" (campaign.to_string()) "-" (ordinal) } { "Round " (ordinal) } }
}

impl Site {
    /// A follower may lack a submission that the panel names.
    pub(super) fn link_if_known(&self, id: SubmissionId) -> Result<Markup> {
        Ok(match self.ledger.find_submission(id)? {
            Some(_) => submission_link(id),
            None => html! { code { (id.to_string()) } },
        })
    }

    /// How long so many blocks take, in words.
    pub(super) fn time_of(&self, blocks: u64) -> String {
        duration((blocks as f64 * self.block_time.as_secs_f64()) as u64)
    }
}

/// The present fee, or the first one if the campaign has yet to open.
pub(super) fn fee(campaign: &Campaign, head: BlockNumber) -> String {
    campaign
        .fee_at(head.max(campaign.opens_at_block))
        .map_or("none".into(), |fee| format!("{} TAO", fee.amount))
}

/// On a phone, a row becomes a card, and each cell gets its column's name.
pub(super) fn table<const N: usize>(
    columns: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
    if_empty: &str,
) -> Markup {
    let mut rows = rows.into_iter().peekable();
    html! {
        @if rows.peek().is_none() { p.empty { (if_empty) } } @else {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody { @for row in rows {
                    tr { @for (column, cell) in columns.iter().zip(row) { td data-label=(column) { span { (cell) } } } }
                } }
            }
        }
    }
}

pub(super) fn cell(value: impl Render) -> Markup {
    value.render()
}

/// `whose` fills the second column.
pub(super) fn submissions(
    site: &Site,
    rows: &[Submission],
    column: &str,
    whose: impl Fn(&Submission) -> Markup,
) -> Result<Markup> {
    let mut cells = Vec::new();
    for submission in rows {
        let verdict = site.ledger.verdict(submission.campaign, submission.id)?;
        cells.push(submission_row(submission, verdict, whose(submission)));
    }
    let columns = ["Submission", column, "State", "Result", "Received"];
    Ok(table(columns, cells, "There are none yet."))
}

fn submission_row(submission: &Submission, verdict: Option<Verdict>, whose: Markup) -> [Markup; 5] {
    let last = submission.last();
    // A lone seat's verdict would only repeat its own result.
    let verdict = verdict.filter(|it| it.seats.len() > 1 || matches!(last, Event::Decided {}));
    let result = html! {
        @if let Some(score) = last.score() { (format!("{score:.3}")) }
        @if let Some(failure) = last.failure() {
            code title=(failure.reason.sentence()) { (failure.reason.code()) }
        }
        @if let Some(verdict) = &verdict { " " (badge(verdict.ruling)) }
    };
    [
        submission_link(submission.id),
        whose,
        badge(last.state()),
        result,
        when(submission.committed_at_ms()),
    ]
}

/// How many rows of each list a page passes over.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Offsets {
    pub submissions: u64,
    pub rounds: u64,
    pub refused: u64,
}

pub(super) fn rows_from(offset: u64) -> Range<u64> {
    offset..offset.saturating_add(ROWS)
}

pub(super) fn pager(list: &str, offset: u64, total: u64) -> Markup {
    let end = rows_from(offset).end;
    let newer = pager_link(list, offset.min(total).saturating_sub(ROWS));
    let older = pager_link(list, end);
    html! {
        @if offset > 0 || total > ROWS {
            nav.pager aria-label={ "Pages of " (list) } {
                @if offset > 0 { a href=(newer) { "← Newer" } }
                @if offset < total { span { (offset + 1) " to " (end.min(total)) " of " (total) } }
                @if end < total { a href=(older) { "Older →" } }
            }
        }
    }
}

fn pager_link(list: &str, offset: u64) -> String {
    format!("?{list}={offset}#{list}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits_and_times_a_unit_that_suits_them() {
        let figures = [
            0.0,
            -0.0,
            2000.0,
            50.0,
            12.345,
            0.012_345,
            -0.5,
            1e-9,
            f64::INFINITY,
        ]
        .map(figure);
        assert_eq!(
            figures,
            ["0", "0", "2000", "50", "12.3", "0.0123", "-0.5", "0", "inf"]
        );
        assert_eq!(
            [7, 1500, 42_000, 61_000, 7_200_000].map(lasted),
            ["7 ms", "1.5 s", "42 s", "1 min 1 s", "2.0 h"]
        );
    }
}
