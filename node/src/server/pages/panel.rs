//! The panel's part of a campaign's page and of a submission's.

use maud::{Markup, html};
use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_protocol::api::panels::FindingView;
use scrutineer_protocol::panel::{Panel, Ruling, SeatFinding, Verdict};
use scrutineer_protocol::words;

use super::credit::as_percent;
use super::parts::*;
use crate::server::error::Result;
use crate::server::panel_view::{Hearing, panels_reason};
use crate::server::site::Site;

/// It is empty until the node has joined the panel.
pub(super) fn of_a_campaign(site: &Site, campaign: &Campaign) -> Result<Markup> {
    let Some(panel) = site.ledger.panel(campaign)? else {
        return Ok(html! {});
    };
    let block = site.next_block()?;
    let seating = &panel.seating;
    let seats = seating.seats.iter().map(|it| seat_row(&panel, *it, block));

    let mut winners = Vec::new();
    for winner in panel.winners.iter().rev().take(ROWS as usize) {
        winners.push([
            site.link_if_known(winner.submission)?,
            miner_link(winner.entry.hotkey),
            cell(as_percent(winner.priced().credit().value())),
        ]);
    }
    Ok(html! {
        section.card #panel {
            h2 { "Panel" }
            p.muted {
                "Each seat judges every patch, and reports on chain. "
                @if !seating.seats.is_empty() {
                    "A verdict needs " (seating.quorum().needed()) " of " (counted(seating.seats.len() as u64, "seat")) ". "
                }
                a href={ "/v1/campaigns/" (campaign.id.to_string()) "/panel" } { "JSON" }
            }
            @if panel.is_stalled(block) && !campaign.has_ended_at(block) {
                p.callout.warn { "Too few seats report, so there are no verdicts, and the standing holds." }
            }
            (table(["Seat", "State", "Last report", "Verdicts", "Late", "Outvoted"], seats, "It has no seat yet."))
            (table(["Winner", "Miner", "Credit"], winners, "It has crowned nobody yet."))
        }
    })
}

fn seat_row(panel: &Panel, seat: Hotkey, block: BlockNumber) -> [Markup; 6] {
    let record = panel.record_of(seat);
    [
        seat_link(seat),
        liveness(panel, seat, block),
        cell(last_report(record.heard_at)),
        cell(record.verdicts),
        cell(record.late),
        cell(record.outvoted),
    ]
}

pub(super) fn liveness(panel: &Panel, seat: Hotkey, block: BlockNumber) -> Markup {
    if panel.is_alive(seat, block) {
        badge("alive")
    } else {
        badge("silent")
    }
}

pub(super) fn last_report(heard_at: Option<BlockNumber>) -> String {
    heard_at.map_or("none".into(), |block| format!("block {block}"))
}

pub(super) fn ruling_callout(verdict: &Verdict, leads: bool) -> Markup {
    let (sentence, advice) = words::ruling(verdict.ruling, leads);
    let reason = panels_reason(verdict);
    let tone = match verdict.ruling {
        Ruling::Crowned => "good",
        Ruling::NoGain => "plain",
        Ruling::Split => "warn",
        Ruling::Disqualified | Ruling::Rejected => "bad",
    };
    html! {
        section.callout.(tone) {
            h2 { (sentence) }
            @if let Some(reason) = reason { p { (with_code(reason.sentence())) } }
            p { strong { "Next step: " } (with_code(reason.map_or(advice, |it| it.advice()))) }
        }
    }
}

/// It is empty if the panel has no verdict, and will give none.
pub(super) fn of_a_submission(hearing: &Hearing) -> Markup {
    if let Some(verdict) = &hearing.verdict {
        let rows = verdict.seats.iter().map(|found| {
            let [finding, result, notes] = finding_cells(found, verdict.ruling);
            [seat_link(found.seat), finding, result, notes]
        });
        return html! {
            section.card #panel {
                h2 { "The panel's verdict " (badge(verdict.ruling)) }
                p.muted { "It was given in block " (verdict.block.0) "." }
                (table(["Seat", "Finding", "Result", "Notes"], rows, ""))
            }
        };
    }
    if !hearing.is_pending || !hearing.decides {
        return html! {};
    }

    let ballot = hearing.ballot.as_ref();
    let rows = hearing.seats.iter().map(|seat| {
        let has_sealed = ballot.is_some_and(|it| it.votes.contains_key(seat));
        let finding = if has_sealed { "sealed" } else { "none yet" };
        [seat_link(*seat), cell(finding)]
    });
    html! {
        section.card #panel {
            h2 { "The panel" }
            p { (words::ballot(ballot.map(|it| it.stage))) }
            (table(["Seat", "Finding"], rows, ""))
        }
    }
}

/// What a seat found, its score or reason, and whether it was late or outvoted.
pub(super) fn finding_cells(found: &SeatFinding, ruling: Ruling) -> [Markup; 3] {
    let view = FindingView::of(found, ruling);
    let result = html! {
        @if let Some(score) = view.score { (format!("{score:.3}")) }
        @if let Some(reason) = &view.reason { code { (text(reason)) } }
    };
    let notes = html! {
        @if view.is_late { (badge("late")) " " }
        @if view.is_outvoted { (badge("outvoted")) }
    };
    [view.finding.map_or(cell("none"), badge), result, notes]
}
