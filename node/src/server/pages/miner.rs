//! One hotkey: what it earns and why, and all that it has submitted.

use maud::{Markup, html};
use scrutineer_config::Hotkey;
use scrutineer_ledger::List;
use scrutineer_protocol::pay::mechanisms;

use super::layout::{Page, Rendered};
use super::parts::*;
use super::weights::{ahead, why};
use crate::server::error::Result;
use crate::server::site::{Shared, Site};

pub(super) async fn page(site: Shared, hotkey: Path<Hotkey>, offsets: Query<Offsets>) -> Rendered {
    let hotkey = hotkey?.0;
    let offset = offsets?.0.submissions;
    let campaigns = site.campaigns()?;
    let own = site.list(List::Hotkey(hotkey), rows_from(offset))?;
    let mechanisms = mechanisms(&site.in_force()?);
    let body = html! {
        h1 { "Miner" }
        p.lede { code { (hotkey.to_string()) } }
        @for campaign in &campaigns {
            @for ban in campaign.terms.bans.iter().filter(|ban| ban.hotkey == hotkey) {
                p.callout.bad { "It is banned from " (campaign_link(&campaign.terms)) " from block " (ban.from_block.0) ": " (text(&ban.reason)) }
            }
        }
        @for mechanism in &mechanisms {
            section.card {
                h2 { "What it earns" @if mechanisms.len() > 1 { " in mechanism " (mechanism) } }
                (earnings(&site, hotkey, *mechanism)?)
            }
        }
        section.card #submissions {
            h2 { "Submissions " span.count { (own.total) } }
            (submissions(&site, &own.rows, "Campaign", |submission| html! {
                @for campaign in campaigns.iter().filter(|it| it.terms.id == submission.campaign) { (campaign_link(&campaign.terms)) }
            })?)
            (pager("submissions", offset, own.total))
        }
    };
    Ok(Page::new(format!("Miner {hotkey}"), body))
}

fn earnings(site: &Site, hotkey: Hotkey, mechanism: u8) -> Result<Markup> {
    let Some(record) = site.newest_weights(mechanism)? else {
        return Ok(html! { p.empty { "This validator has made no weights yet." } });
    };
    let weight = record.weights.iter().find(|weight| weight.hotkey == hotkey);
    let reasons = site.ledger.weight_reasons(&record)?;
    let is_burnt = weight
        .zip(reasons.as_ref())
        .is_some_and(|(weight, reasons)| weight.uid == reasons.burn_uid);
    let ranking = record.ranking(reasons.as_ref());
    let ranked = ranking.miners.iter().find(|miner| miner.hotkey == hotkey);
    let arithmetic = ranked.and_then(|miner| ranking.arithmetic(miner));
    let parts = reasons
        .iter()
        .flat_map(|reasons| &reasons.parts)
        .flatten()
        .filter(|part| part.hotkey == Some(hotkey));
    Ok(html! {
        p {
            span.value { (percent(weight.map_or(0.0, |weight| f64::from(weight.value) / record.total()))) }
            " of " a href={ "/weights?mechanism=" (mechanism) } { "this validator's weights" } " in epoch " (record.epoch)
            @if let Some(weight) = weight { ", as uid " (weight.uid) } "."
            @if let Some(miner) = ranked { " It ranks " (miner.rank) " of " (ranking.miners.len()) " among the paid miners." }
            @if is_burnt { " That is the uid whose share is burnt." }
        }
        @for part in parts { p { (why(site, part)?) } }
        @if let Some(arithmetic) = &arithmetic { p.detail { "Its value: " (arithmetic) } }
        (ahead(site, mechanism, Some(hotkey))?)
    })
}
