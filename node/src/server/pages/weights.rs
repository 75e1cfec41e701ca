//! Who gets what and why, what lies ahead, and whether the chain shows it.

use maud::{Markup, html};
use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_protocol::api::weights::VectorStatus;
use scrutineer_protocol::pay::{Earners, Note, Part, mechanisms};
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};

use super::campaign::emission_rule;
use super::charts::{self, Point};
use super::consensus;
use super::layout::{Page, Rendered};
use super::parts::*;
use crate::server::api::weights::Mechanism;
use crate::server::error::Result;
use crate::server::site::{Shared, Site};
use crate::server::weight_view::read_back_at;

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
    let reading = site.ledger.consensus_reading(mechanism)?;
    let body = html! {
        h1 { "Weights" }
        p.lede {
            "How " a href="/#validator" { "this validator" }
            @if let Some(hotkey) = site.validator()? { ", " code { (hotkey.to_string()) } "," }
            " votes to share the emission of subnet " (site.netuid) ". The chain combines all validators' votes."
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
        (consensus::card(reading.as_ref(), records.first()))
        section.card { h2 { "The decay ahead" } (ahead(&site, mechanism, None)?) }
        section.card {
            h2 { "Recent vectors" }
            (table(["Epoch", "Status", "Made at block", "Read back at block", "Uids"], records.iter().map(history_row), "There are none yet."))
            p.muted { a href="/v1/weights/history" { "All of them, as JSON" } }
        }
    };
    Ok(Page::new("Weights", body))
}

/// How far a vector has come on its way to the chain, in words.
struct Callout {
    /// The class that gives its colour.
    tone: &'static str,
    headline: &'static str,
    more: String,
}

fn callout_for(status: &WeightStatus) -> Callout {
    match status {
        WeightStatus::Set { block, .. } => Callout {
            tone: "good",
            headline: "The chain shows these weights.",
            more: format!("They were read back at block {block}."),
        },
        WeightStatus::Included {
            block,
            reveal_epoch: Some(epoch),
        } => Callout {
            tone: "",
            headline: "These weights are on chain, under a timelock.",
            more: format!(
                "They were committed in block {block}, and the chain opens them in epoch {epoch}."
            ),
        },
        WeightStatus::Included { block, .. } => Callout {
            tone: "",
            headline: "These weights are in a block.",
            more: format!("It is block {block}. They have yet to be read back."),
        },
        WeightStatus::Failed { .. } => Callout {
            tone: "warn",
            headline: "These weights did not reach the chain.",
            more: "The validator tries again.".into(),
        },
        WeightStatus::Journalled | WeightStatus::Submitted => Callout {
            tone: "",
            headline: "These weights are on their way to the chain.",
            more: "No block has them yet.".into(),
        },
    }
}

fn on_chain(newest: &WeightRecord, recent: &[WeightRecord]) -> Markup {
    let Callout {
        tone,
        headline,
        more,
    } = callout_for(&newest.status);
    let shown = recent
        .iter()
        .find(|record| read_back_at(record).is_some())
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
            (None, _) => { "Nobody has won in " (campaign_link(campaign)) "." },
            (Some(id), None) => { (submission_link(id)) " leads " (campaign_link(campaign)) "." },
            (Some(id), Some(0.0)) => {
                (submission_link(id)) " has no credit in " (campaign_link(campaign)) ": it failed later, or has not proved faster than the record."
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
        @if let Some(arithmetic) = part.arithmetic() { span.detail { (arithmetic) } }
    })
}

fn shares(site: &Site, record: &WeightRecord) -> Result<Markup> {
    let reasons = site.ledger.weight_reasons(record)?;
    let burn_uid = reasons.as_ref().map(|reasons| reasons.burn_uid);
    let parts = reasons
        .as_ref()
        .and_then(|reasons| reasons.parts.as_deref());
    let ranking = record.ranking(reasons.as_ref());
    let mut weights = record.weights.clone();
    weights.sort_by_key(|weight| std::cmp::Reverse(weight.value));

    let mut rows = Vec::new();
    for weight in weights {
        let share = f64::from(weight.value) / record.total();
        let is_burnt = burn_uid == Some(weight.uid);
        let ranked = ranking.miners.iter().find(|miner| miner.uid == weight.uid);
        let arithmetic = ranked.and_then(|miner| ranking.arithmetic(miner));
        // A part with a note is not paid, so it is explained in the row of what is burnt.
        let own = parts.into_iter().flatten().filter(|part| match part.note {
            Some(_) => is_burnt,
            None => part.uid == Some(weight.uid),
        });
        let why = html! {
            @if is_burnt { p { "What nobody earns is burnt." } } @else if parts.is_none() { p { "No reasons were recorded for this vector." } }
            @for part in own { p { (why(site, part)?) } }
            @if let Some(arithmetic) = &arithmetic { p.detail { "Its value: " (arithmetic) } }
        };
        let share = html! { strong { (percent(share)) } svg.meter.plain[is_burnt] aria-hidden="true" { rect width=(format!("{:.1}%", share * 100.0)) height="100%" {} } };
        let payee = if is_burnt {
            cell("Burnt")
        } else {
            miner_link(weight.hotkey)
        };
        let rank = html! { @if let Some(miner) = ranked { (miner.rank) } };
        rows.push([
            rank,
            payee,
            cell(weight.uid),
            share,
            cell(weight.value),
            why,
        ]);
    }
    Ok(table(
        ["Rank", "To", "Uid", "Share", "Value", "Why"],
        rows,
        "The vector is empty.",
    ))
}

/// The hotkeys that the newest vector left unpaid because they are not registered.
fn deregistered(site: &Site, mechanism: u8) -> Result<Vec<Hotkey>> {
    let Some(record) = site.newest_weights(mechanism)? else {
        return Ok(Vec::new());
    };
    let reasons = site.ledger.weight_reasons(&record)?;
    let parts = reasons
        .and_then(|reasons| reasons.parts)
        .unwrap_or_default();
    let unpaid = parts
        .iter()
        .filter(|part| part.note == Some(Note::Deregistered));
    Ok(unpaid.filter_map(|part| part.hotkey).collect())
}

/// The share of the emission that one hotkey, or all together, would have at `block`.
fn share_at(
    earners: &Earners,
    block: BlockNumber,
    deregistered: &[Hotkey],
    only: Option<Hotkey>,
) -> f64 {
    // Any uid will do, since only the shares are drawn.
    let parts = earners.parts(block, |hotkey| {
        (!deregistered.contains(&hotkey)).then_some(0)
    });
    let counted = parts
        .iter()
        .filter(|part| only.is_none() || part.hotkey == only);
    counted.map(|part| part.weight).sum()
}

/// A chart of how the share of one hotkey, or of all together, decays from now on.
pub(super) fn ahead(site: &Site, mechanism: u8, only: Option<Hotkey>) -> Result<Markup> {
    let campaigns = site.in_force()?;
    let head = site.ledger.head()?;
    let longest_decay = campaigns
        .iter()
        .filter(|campaign| campaign.emission.mechanism == mechanism)
        .map(|campaign| campaign.emission.decay_blocks)
        .max();
    let blocks = longest_decay.unwrap_or(0).max(STEPS_AHEAD);
    let earners = site
        .ledger
        .earners(campaigns, mechanism, site.ledger.head()?)?;
    let deregistered = deregistered(site, mechanism)?;

    let mut points = Vec::new();
    for step in 0..=STEPS_AHEAD {
        let blocks_from_now = (blocks as f64 * step as f64 / STEPS_AHEAD as f64) as u64;
        let block = BlockNumber(head.0.saturating_add(blocks_from_now));
        points.push(Point::new(
            step,
            share_at(&earners, block, &deregistered, only),
        ));
    }

    let now = percent(points[0].value);
    let then = percent(points[STEPS_AHEAD as usize].value);
    let span = site.time_of(blocks);
    Ok(html! {
        @if points.iter().all(|point| point.value == 0.0) { p.empty { "Nobody is earning." } } @else {
            p.muted {
                "If no lead changes and no miner leaves the subnet, " @if only.is_some() { "this miner's share" } @else { "the miners' share" }
                @if now == then { " stays at " (now) " for the next " } @else { " goes from " (now) " to " (then) " in " } (span) "."
            }
            (charts::line("The share of the emission in the time ahead", &points, [cell("now"), html! { "in " (span) }], percent))
        }
    })
}

fn history_row(record: &WeightRecord) -> [Markup; 5] {
    let set_at = read_back_at(record).map_or("–".into(), |block| block.to_string());
    [
        cell(record.epoch),
        badge(VectorStatus::from(&record.status)),
        cell(record.computed_at_block.0),
        cell(set_at),
        cell(record.weights.len()),
    ]
}
