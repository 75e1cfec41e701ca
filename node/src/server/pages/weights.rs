//! Who gets what and why, what lies ahead, and whether the chain shows it.

use maud::{Markup, html};
use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_protocol::pay::{Earners, Note, Part, mechanisms};
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};

use super::campaign::emission_rule;
use super::charts;
use super::layout::{Page, Rendered};
use super::parts::*;
use crate::server::api::weights::{Mechanism, status};
use crate::server::error::Result;
use crate::server::site::{Shared, Site};

const VECTORS_SHOWN: usize = 8;
const STEPS_AHEAD: u64 = 48;

pub(super) async fn page(site: Shared, asked: Query<Mechanism>) -> Rendered {
    let mechanisms = mechanisms(&site.in_force()?);
    let mechanism = asked?
        .0
        .mechanism
        .or(mechanisms.first().copied())
        .unwrap_or(0);
    let records = site.recent_weights(mechanism, VECTORS_SHOWN)?;
    let body = html! {
        h1 { "Weights" }
        p.lede {
            "How this validator votes to share the emission of subnet " (site.netuid) ". The chain combines all validators' votes."
            @if mechanisms.len() > 1 {
                " This is mechanism " (mechanism) "."
                @for other in mechanisms.iter().filter(|it| **it != mechanism) { " " a href={ "?mechanism=" (other) } { "Mechanism " (other) } }
            }
        }
        @if let Some(newest) = records.first() {
            (on_chain(newest, &records))
            section.card { h2 { "Who gets what" } (shares(&site, newest)?) }
        } @else {
            p.callout { "This validator has made no weights yet." }
        }
        section.card { h2 { "The decay ahead" } (ahead(&site, mechanism, None)?) }
        section.card {
            h2 { "Recent vectors" }
            (table(["Epoch", "Status", "Made at block", "Read back at block", "Uids"], records.iter().map(history_row), "There are none yet."))
            p.muted { a href="/v1/weights/history" { "All of them, as JSON" } }
        }
    };
    Ok(Page::new("Weights", body))
}

fn on_chain(newest: &WeightRecord, recent: &[WeightRecord]) -> Markup {
    let (tone, headline, more) = match newest.status {
        WeightStatus::Set { block, .. } => (
            "good",
            "The chain shows these weights.",
            format!("They were read back at block {block}."),
        ),
        WeightStatus::Included {
            block,
            reveal_epoch: Some(epoch),
        } => (
            "",
            "These weights are on chain, under a timelock.",
            format!(
                "They were committed in block {block}, and the chain opens them in epoch {epoch}."
            ),
        ),
        WeightStatus::Included { block, .. } => (
            "",
            "These weights are in a block.",
            format!("It is block {block}. They have yet to be read back."),
        ),
        WeightStatus::Failed { .. } => (
            "warn",
            "These weights did not reach the chain.",
            "The validator tries again.".into(),
        ),
        _ => (
            "",
            "These weights are on their way to the chain.",
            "No block has them yet.".into(),
        ),
    };
    let shown = recent
        .iter()
        .find(|record| status(record).1.is_some())
        .filter(|shown| shown.number != newest.number);
    html! {
        section.callout.(tone) {
            h2 { (headline) }
            p {
                (more)
                @if let Some(shown) = shown {
                    " The last that the chain was seen to show are those of epoch " (shown.epoch)
                    @if shown.weights == newest.weights { ", which are the same." } @else { ", which differ." }
                }
            }
        }
    }
}

pub(super) fn why(site: &Site, part: &Part) -> Result<Markup> {
    let campaign = &site.campaign(part.campaign)?.terms;
    Ok(html! {
        @match (part.submission, part.credit) {
            (None, _) => { "Nobody has a claim in " (campaign_link(campaign)) "." },
            (Some(id), None) => { (submission_link(id)) " leads " (campaign_link(campaign)) "." },
            (Some(id), Some(0.0)) => {
                (submission_link(id)) " has no credit in " (campaign_link(campaign)) ": it was vacated, or did not beat the best time."
            },
            (Some(id), Some(credit)) => {
                (submission_link(id)) " cut the best time in " (campaign_link(campaign)) " by " (percent(1.0 - (-credit).exp())) "."
            },
        }
        span.detail { @match part.note {
            None => (emission_rule(site, campaign)),
            Some(Note::Closed) => "The campaign no longer pays.",
            Some(Note::PaidElsewhere) => "The campaign's parent or successor pays for this gain.",
            Some(Note::Vacant) => "Its share is burnt.",
            Some(Note::Banned) => "The hotkey is banned, so it is not paid.",
            Some(Note::Deregistered) => "The hotkey is not registered, so it is not paid.",
        } }
    })
}

fn shares(site: &Site, record: &WeightRecord) -> Result<Markup> {
    let (reasons, mut weights, mut rows) = (
        site.ledger.weight_reasons(record)?,
        record.weights.clone(),
        Vec::new(),
    );
    let parts = reasons
        .as_ref()
        .and_then(|reasons| reasons.parts.as_deref());
    weights.sort_by_key(|weight| std::cmp::Reverse(weight.value));
    for weight in weights {
        let (share, is_burnt) = (
            f64::from(weight.value) / record.total(),
            reasons.as_ref().is_some_and(|it| it.burn_uid == weight.uid),
        );
        let own = parts.into_iter().flatten().filter(|part| {
            if part.note.is_some() {
                is_burnt
            } else {
                part.uid == Some(weight.uid)
            }
        });
        let why = html! {
            @if is_burnt { p { "What no claim earns is burnt." } } @else if parts.is_none() { p { "No reasons were recorded for this vector." } }
            @for part in own { p { (why(site, part)?) } }
        };
        let share = html! { strong { (percent(share)) } svg.meter.plain[is_burnt] aria-hidden="true" { rect width=(format!("{:.1}%", share * 100.0)) height="100%" {} } };
        rows.push([
            if is_burnt {
                cell("Burnt")
            } else {
                miner_link(weight.hotkey)
            },
            cell(weight.uid),
            share,
            why,
        ]);
    }
    Ok(table(
        ["To", "Uid", "Share", "Why"],
        rows,
        "The vector is empty.",
    ))
}

/// Of one hotkey, or of all together.
pub(super) fn ahead(site: &Site, mechanism: u8, only: Option<Hotkey>) -> Result<Markup> {
    let (campaigns, head) = (site.in_force()?, site.ledger.head()?);
    let paying = campaigns
        .iter()
        .filter(|campaign| campaign.emission.mechanism == mechanism);
    let blocks = paying
        .map(|campaign| campaign.emission.decay_blocks)
        .max()
        .unwrap_or(0)
        .max(STEPS_AHEAD);
    let claims = site.ledger.earners(campaigns, mechanism)?;
    let newest = site.recent_weights(mechanism, 1)?.pop();
    let reasons = newest
        .map(|record| site.ledger.weight_reasons(&record))
        .transpose()?
        .flatten();
    let mut gone = reasons
        .and_then(|reasons| reasons.parts)
        .unwrap_or_default();
    gone.retain(|part| part.note == Some(Note::Deregistered));
    // Any uid will do, since only the shares are drawn.
    let is_registered = |hotkey| {
        gone.iter()
            .all(|part| part.hotkey != Some(hotkey))
            .then_some(0)
    };
    let point = |step: u64| {
        let block = BlockNumber(
            head.0
                .saturating_add((blocks as f64 * step as f64 / STEPS_AHEAD as f64) as u64),
        );
        let parts = claims
            .parts(block, is_registered)
            .into_iter()
            .filter(|part| only.is_none() || part.hotkey == only);
        (step as f64, parts.map(|part| part.weight).sum::<f64>())
    };
    let points = Vec::from_iter((0..=STEPS_AHEAD).map(point));
    let ([now, then], span) = (
        [0, STEPS_AHEAD].map(|step| percent(point(step).1)),
        site.time_of(blocks),
    );
    Ok(html! {
        @if points.iter().all(|(_, share)| *share == 0.0) { p.empty { "No claim is earning." } } @else {
            p.muted {
                "If no lead changes and no miner leaves the subnet, " @if only.is_some() { "this miner's share" } @else { "the miners' share" }
                @if now == then { " stays at " (now) " for the next " } @else { " goes from " (now) " to " (then) " in " } (span) "."
            }
            (charts::line("The share of the emission in the time ahead", &points, [cell("now"), html! { "in " (span) }], percent))
        }
    })
}

fn history_row(record: &WeightRecord) -> [Markup; 5] {
    let (status, set_at) = status(record);
    let set_at = set_at.map_or("–".into(), |block| block.to_string());
    [
        cell(record.epoch),
        badge(status),
        cell(record.computed_at_block.0),
        cell(set_at),
        cell(record.weights.len()),
    ]
}
