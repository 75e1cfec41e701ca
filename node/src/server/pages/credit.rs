//! A winner's credit, and how it has settled.

use maud::{Markup, html};
use scrutineer_config::CampaignId;
use scrutineer_ledger::CreditPoint;
use scrutineer_protocol::api::panels::SeatPrice;
use scrutineer_protocol::panel::PanelWinner;
use scrutineer_weights::CreditStatus;

use super::charts::{self, Estimate};
use super::parts::{cell, counted, percent, round_link, seat_link, table};
use crate::server::credit_view::{OwnCredit, RunningCredit, time_saved};

pub(super) fn card(campaign: CampaignId, credit: &RunningCredit) -> Markup {
    html! {
        section.card #credit {
            h2 { "Credit" }
            p {
                @if credit.value > 0.0 {
                    span.value { (as_percent(credit.value)) } " off the best time before it. "
                } @else {
                    "It has no credit. "
                }
                @if credit.is_the_panels { "That is the median of the seats' prices. " }
                @if let Some(own) = credit.own {
                    @if credit.is_the_panels { "This seat's own price is " (as_percent(own.value)) ". " }
                    (own_in_words(own))
                }
            }
            @if let Some(winner) = &credit.reported { (prices(winner)) }
            (chart(campaign, &credit.history))
        }
    }
}

fn prices(winner: &PanelWinner) -> Markup {
    let seats = winner.prices.keys().zip(SeatPrice::all_of(winner));
    let rows = seats.map(|(seat, price)| [seat_link(*seat), cell(as_percent(price.credit))]);
    table(["Seat", "Price"], rows, "No seat has priced it.")
}

fn own_in_words(own: OwnCredit) -> Markup {
    let state = match own.status {
        CreditStatus::Settling => {
            "It is settling: the patch is timed again, so its credit may still move either way."
        }
        CreditStatus::Settled => "It has settled, so the patch is timed again only now and then.",
        CreditStatus::Failed => "The patch has failed since it won, so it is not timed again.",
        CreditStatus::Stated => {
            "It was given under the earlier rule. It is worked out again once later rounds have \
             given the patch 20 pairs with the baseline, and ends sooner if it keeps failing."
        }
    };
    let is_measured = matches!(own.status, CreditStatus::Settling | CreditStatus::Settled);
    html! {
        @if is_measured {
            "After " (counted(own.pairs.into(), "pair")) " with the baseline, "
            "the 95% interval of its gain is " (interval_in_words(own.interval)) ". "
        }
        (state)
    }
}

pub(super) fn as_percent(gain: f64) -> String {
    percent(time_saved(gain))
}

pub(super) fn interval_in_words([low, high]: [f64; 2]) -> String {
    format!("{} to {}", as_percent(low), as_percent(high))
}

/// It is empty if the history is.
fn chart(campaign: CampaignId, history: &[CreditPoint]) -> Markup {
    let (Some(first), Some(last)) = (history.first(), history.last()) else {
        return html! {};
    };
    let estimates = Vec::from_iter(history.iter().map(|point| Estimate {
        value: time_saved(point.credit),
        interval: point.interval.map(time_saved),
    }));
    let title = format!(
        "The credit was {}, and is {}.",
        point_in_words(first),
        point_in_words(last)
    );
    let ends = [first, last].map(|point| round_link(campaign, point.ordinal));
    html! {
        p.muted { "The credit after each round that moved it. Each bar is its gain's interval." }
        (charts::estimates(&title, &estimates, ends, percent))
    }
}

fn point_in_words(point: &CreditPoint) -> String {
    format!(
        "{} ({}) after {}",
        as_percent(point.credit),
        interval_in_words(point.interval),
        counted(point.pairs.into(), "pair")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(ordinal: u64, saved: f64, doubt: f64) -> CreditPoint {
        let gain_of = |saved: f64| -(1.0 - saved).ln();
        CreditPoint {
            ordinal,
            pairs: 2 * ordinal as u32,
            credit: gain_of(saved),
            interval: [saved - doubt, saved + doubt].map(gain_of),
        }
    }

    #[test]
    fn a_credit_is_drawn_with_an_interval_for_each_round_and_told_in_words() {
        let campaign = "00000000-0000-4000-8000-00000000c0de".parse().unwrap();
        let history = [
            point(1, 0.12, 0.04),
            point(2, 0.11, 0.02),
            point(5, 0.1, 0.01),
        ];

        let svg = chart(campaign, &history).into_string();

        let title = "The credit was 12% (8% to 16%) after 2 pairs, and is 10% (9% to 11%) after 10 \
                     pairs.";
        assert!(svg.contains(title), "{svg}");
        assert_eq!(svg.matches(r#"class="doubt""#).count(), 3);
        assert_eq!(chart(campaign, &[]).into_string(), "");
    }
}
