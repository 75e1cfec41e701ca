//! One seat: how often it is late or outvoted in each campaign, and what it has found lately.

use maud::{Markup, html};
use scrutineer_config::Hotkey;

use super::layout::{Page, Rendered};
use super::panel::{finding_cells, last_report, liveness};
use super::parts::*;
use crate::server::error::Result;
use crate::server::panel_view::HeldSeat;
use crate::server::site::{Shared, Site};

pub(super) async fn page(site: Shared, hotkey: Path<Hotkey>) -> Rendered {
    let hotkey = hotkey?.0;
    let held = site.seats_of(hotkey)?;
    let body = html! {
        h1 { "Seat" }
        p.lede { code { (hotkey.to_string()) } " " a href={ "/v1/seats/" (hotkey.to_string()) } { "JSON" } }
        @for seat in &held { (card(&site, seat)?) }
    };
    Ok(Page::new(format!("Seat {hotkey}"), body))
}

fn card(site: &Site, held: &HeldSeat) -> Result<Markup> {
    let record = held.panel.record_of(held.seat);
    let mut rows = Vec::new();
    for verdict in &held.verdicts {
        if let Some(found) = verdict.seats.iter().find(|it| it.seat == held.seat) {
            let [finding, result, notes] = finding_cells(found, verdict.ruling);
            let submission = site.link_if_known(verdict.submission)?;
            rows.push([submission, badge(verdict.ruling), finding, result, notes]);
        }
    }
    Ok(html! {
        section.card {
            h2 { (campaign_link(&held.campaign.terms)) " " (liveness(&held.panel, held.seat, site.next_block()?)) }
            dl.across {
                (fact("Last report", last_report(record.heard_at)))
                (fact("Verdicts", record.verdicts))
                (fact("Late", how_often(record.late, record.verdicts)))
                (fact("Outvoted", how_often(record.outvoted, record.verdicts)))
            }
            (table(["Submission", "Verdict", "Its finding", "Result", "Notes"], rows, "There has been no verdict yet."))
        }
    })
}

fn how_often(count: u64, verdicts: u64) -> String {
    match count {
        0 => "never".into(),
        _ => format!("{count} ({})", percent(count as f64 / verdicts as f64)),
    }
}
