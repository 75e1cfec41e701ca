//! What a campaign has taken in, cost and paid out.

use maud::{Markup, html};
use scrutineer_config::Hotkey;
use scrutineer_protocol::api::accounts::{Accounts, DayAccount, MinerAccount};

use super::charts::{self, Point};
use super::parts::{ROWS, cell, cost, cost_unit, fact, figure, miner_link, percent, table};
use crate::server::error::Result;
use crate::server::site::{Listed, Site};

const MOST_CHARTS: usize = 5;
const MOST_DAYS_DRAWN: usize = 100;

pub(super) fn card(site: &Site, listed: &Listed) -> Result<Markup> {
    let campaign = &*listed.terms;
    let accounts = site.accounts(listed)?;
    let spent = cost(campaign, Some(site.costs(campaign.id)?.total_ms()));
    let route = format!("/v1/campaigns/{}/accounts", campaign.id);

    let rows = accounts.miners.iter().take(ROWS as usize).map(miner_row);
    let left_out = accounts.miners.len().saturating_sub(ROWS as usize);
    Ok(html! {
        section.card #accounts {
            h2 { "Accounts" }
            dl.across {
                (fact("Fees received", format!("{} TAO", accounts.fees_tao)))
                (fact("Payments", accounts.payments))
                (fact(cost_unit(campaign), spent))
            }
            h3 { "Miners' shares" }
            (table(["Miner", "Last share", "Epochs earned"], rows, "This validator's weights have paid no miner yet."))
            @if left_out > 0 { p.muted { (left_out) " more have earned less." } }
            @if let Some(block) = accounts.last_epoch_start {
                p.muted {
                    "The last share is that of the epoch from block " (block.0) ", in this validator's weights. "
                    "A share of 25% for four epochs earns one epoch."
                }
            }
            (shares_over_time(&accounts))
            p { "Every day's figures, as " a href={ (route) ".csv" } { "CSV" } " or " a href=(route) { "JSON" } "." }
        }
    })
}

fn miner_row(miner: &MinerAccount) -> [Markup; 3] {
    [
        miner_link(miner.hotkey),
        cell(percent(miner.share)),
        cell(figure(miner.epochs_earned)),
    ]
}

/// Of the miners that have earned most. It is empty until two days have weights.
fn shares_over_time(accounts: &Accounts) -> Markup {
    let with_weights = Vec::from_iter(accounts.days.iter().filter(|day| day.epochs > 0));
    let days = &with_weights[with_weights.len().saturating_sub(MOST_DAYS_DRAWN)..];
    let [first, .., last] = days else {
        return html! {};
    };
    html! {
        @for miner in accounts.miners.iter().take(MOST_CHARTS) {
            h3 { "The daily share of " (miner_link(miner.hotkey)) }
            (charts::line("The miner's mean share on each day", &points(days, miner.hotkey), [block_of(first), block_of(last)], percent))
        }
    }
}

fn points(days: &[&DayAccount], hotkey: Hotkey) -> Vec<Point> {
    let points = days
        .iter()
        .map(|day| Point::new(day.from_block.0, day.share_of(hotkey)));
    points.collect()
}

fn block_of(day: &DayAccount) -> Markup {
    html! { "block " (day.from_block.0) }
}
