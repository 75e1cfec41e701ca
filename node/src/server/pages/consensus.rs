//! This validator's vector beside the chain's consensus and the other validators' weights.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};
use scrutineer_protocol::consensus::{Agreement, Comparison, ConsensusReading};
use scrutineer_protocol::weight_journal::WeightRecord;

use super::parts::{cell, fact, miner_link, percent, shortened, table};

/// Of each validator. The API has them all.
const WEIGHTS_SHOWN: usize = 4;

/// `own` is this validator's newest vector.
pub(super) fn card(reading: Option<&ConsensusReading>, own: Option<&WeightRecord>) -> Markup {
    html! {
        section.card #consensus {
            h2 { "Beside the other validators" }
            @if let Some(reading) = reading {
                (beside_the_others(reading, own))
            } @else {
                p.empty { "This validator has yet to read their weights from the chain." }
            }
        }
    }
}

fn beside_the_others(reading: &ConsensusReading, own: Option<&WeightRecord>) -> Markup {
    let rows = reading
        .validators
        .iter()
        .map(|it| validator_row(it, it.hotkey == reading.validator));
    let columns = ["Validator", "Uid", "Trust", "Its weights", "Beside ours"];
    html! {
        @if reading.divergence().is_some() {
            p.callout.warn { "The chain has clipped this validator's weights for " (reading.epochs_of_low_trust) " epochs." }
        }
        p.muted {
            "The chain clips each validator's weights to what the majority of the stake backs. A validator's trust is the part that is left. "
            "Both cover all of the subnet's mechanisms, and trail a new vector by an epoch or two. "
            "They were read at block " (reading.read_at_block.0) "."
        }
        dl.across {
            (fact("This validator's trust", percent_if_known(reading.trust)))
            (fact("The highest trust", percent_if_known(reading.best_trust)))
            (fact("Others that differ", reading.differing()))
        }
        h3 { "The consensus" }
        (consensus_table(reading, own))
        h3 { "Each validator" }
        (table(columns, rows, "No validator has weights on chain."))
    }
}

fn consensus_table(reading: &ConsensusReading, own: Option<&WeightRecord>) -> Markup {
    #[derive(Default)]
    struct Shares {
        ours: f64,
        agreed: f64,
    }

    if reading.consensus.is_empty() {
        return html! { p.empty { "The chain shows no consensus." } };
    }
    let mut by_payee = BTreeMap::<_, Shares>::new();
    for it in &reading.consensus {
        by_payee.entry((it.uid, it.hotkey)).or_default().agreed = it.share;
    }
    if let Some(own) = own {
        let total = own.total();
        for it in &own.weights {
            by_payee.entry((it.uid, it.hotkey)).or_default().ours = f64::from(it.value) / total;
        }
    }

    let rows = by_payee.into_iter().map(|((uid, hotkey), shares)| {
        [
            miner_link(hotkey),
            cell(uid),
            cell(percent(shares.ours)),
            cell(percent(shares.agreed)),
        ]
    });
    table(["To", "Uid", "Ours", "Consensus"], rows, "")
}

fn validator_row(validator: &Comparison, is_this_one: bool) -> [Markup; 5] {
    let address = validator.hotkey.to_string();
    let name = html! {
        span.id title=(address) { (shortened(&address)) }
        @if is_this_one { span.detail { "this validator" } }
    };
    [
        name,
        cell(validator.uid),
        cell(percent_if_known(validator.trust)),
        cell(largest_weights(&validator.weights)),
        agreement(validator),
    ]
}

fn largest_weights(weights: &[(u16, u16)]) -> String {
    let total: f64 = weights.iter().map(|(_, value)| f64::from(*value)).sum();
    let mut largest_first = weights.to_vec();
    largest_first.sort_by_key(|(_, value)| Reverse(*value));

    let mut shown = Vec::new();
    for &(uid, value) in largest_first.iter().take(WEIGHTS_SHOWN) {
        let share = percent(f64::from(value) / total.max(1.0));
        shown.push(format!("{share} to uid {uid}"));
    }
    if weights.len() > WEIGHTS_SHOWN {
        shown.push(format!("and {} more", weights.len() - WEIGHTS_SHOWN));
    }
    shown.join(", ")
}

fn agreement(validator: &Comparison) -> Markup {
    let (tone, word) = match validator.agreement {
        Agreement::Equal => ("good", "equal"),
        Agreement::Differs => ("warn", "differs"),
        Agreement::ProbablyDiffers => ("warn", "probably differs"),
        Agreement::Unknown => ("plain", "unknown"),
    };
    html! {
        span.badge.(tone) { (word) }
        span.detail {
            @if let Some(epoch) = validator.epoch { "in epoch " (epoch) } @else { "We have no vector of that epoch." }
        }
    }
}

fn percent_if_known(fraction: Option<f64>) -> String {
    fraction.map_or("–".into(), percent)
}
