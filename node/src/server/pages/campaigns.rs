//! The front page: every campaign, open ones first.

use maud::{Markup, html};
use scrutineer_ledger::List;

use super::about;
use super::layout::{Page, Rendered};
use super::parts::{badge, campaign_link, fact, fee, miner_link, text};
use crate::server::error::Result;
use crate::server::site::{Listed, Shared, Site};

pub(super) async fn page(site: Shared) -> Rendered {
    let head = site.ledger.head()?;
    let mut campaigns = site.campaigns()?;
    campaigns.sort_by_key(|campaign| campaign.status(head));
    let body = html! {
        h1 { "Campaigns" }
        p.lede {
            "Subnet " (site.netuid) " pays for faster inference. This validator builds each patch, times it, "
            "checks its output, and sets weights from the scores."
        }
        @if !site.alarms()?.is_empty() {
            p.callout.warn { "This validator has " a href="/health" { "an alarm" } ", so its records may be behind the chain." }
        }
        @if campaigns.is_empty() { p.empty { "There is no campaign yet." } }
        @for campaign in &campaigns { (card(&site, campaign)?) }
        (about::validator(&site)?)
        (about::mining(&site))
    };
    Ok(Page::new("Campaigns", body))
}

fn card(site: &Site, listed: &Listed) -> Result<Markup> {
    let ledger = &site.ledger;
    let campaign = &*listed.terms;
    let head = ledger.head()?;
    let lead = site.lead(campaign)?;
    let leader = lead.as_ref().map(|lead| lead.leader);
    let score = lead.and_then(|lead| lead.score);
    let waiting = ledger.tallies()?.waiting(campaign.id);
    let in_line = site.holdups(listed)?.count_in_line(waiting);
    Ok(html! {
        section.card {
            h2 { (campaign_link(campaign)) " " (badge(listed.status(head))) }
            p.muted { (text(&campaign.model.repository)) }
            dl.across {
                (fact("Leader", leader.map_or(html! { "vacant" }, |leader| miner_link(leader.hotkey))))
                (fact("Its score", score.map_or("none".into(), |score| format!("{score:.3}"))))
                (fact("Fee", fee(campaign, head)))
                (fact("Submissions", ledger.list(List::Campaign(campaign.id), 0..0)?.total))
                (fact("In the queue", in_line))
            }
        }
    })
}
