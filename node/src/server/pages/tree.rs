//! Where gains stack: the leader's tree on a campaign's page, and a submission's part in it.

use maud::{Markup, html};
use scrutineer_config::{Campaign, CampaignId};
use scrutineer_protocol::api::stacking::{StackingView, TreeState, TreeView};

use super::parts::{ROWS, badge, cell, counted, fact, miner_link, round_link, table};
use crate::server::error::Result;
use crate::server::site::Site;
use crate::server::submission_view::public_path;

/// It is empty where gains do not stack, and until the node has joined the panel.
pub(super) fn of_a_campaign(site: &Site, campaign: &Campaign) -> Result<Markup> {
    let Some(TreeView { tree, states }) = site.ledger.tree_view(campaign)? else {
        return Ok(html! {});
    };

    let mut rows = Vec::new();
    let winners = tree.winners.iter().zip(&states);
    for (winner, state) in winners.rev().take(ROWS as usize) {
        let needs_words = state.state != TreeState::InTheTree;
        rows.push([
            site.link_if_known(winner.submission_id)?,
            miner_link(winner.hotkey),
            html! { (badge(state.state)) @if needs_words { span.detail { (state.message) } } },
            html! { a href=(public_path(campaign.id, winner.patch_hash)) { "Read" } },
        ]);
    }
    let older = tree.winners.len().saturating_sub(rows.len());
    Ok(html! {
        section.card #tree {
            h2 { "The leader's tree" }
            p.muted {
                "It is the baseline"
                @if !tree.layers.is_empty() { " with the code of " (counted(tree.layers.len() as u64, "winner")) }
                ", and is called " code { (tree.name.to_string()) } ". "
                code { "scrutineer checkout" } " starts from it. "
                a href={ "/v1/campaigns/" (campaign.id.to_string()) "/tree" } { "JSON" }
            }
            (table(["Winner", "Miner", "State", "Patch"], rows, "The panel has crowned nobody yet."))
            @if older > 0 { p.muted { (older) " older ones are in the JSON." } }
        }
    })
}

/// It is empty until the submission has raced or won.
pub(super) fn of_a_submission(campaign: CampaignId, stacking: &StackingView) -> Markup {
    if stacking.rounds.is_empty() && stacking.winner.is_none() {
        return html! {};
    }
    let rows = stacking
        .rounds
        .iter()
        .map(|it| [round_link(campaign, it.ordinal), cell(&it.message)]);
    html! {
        section.card #tree {
            h2 { "Its tree" @if let Some(winner) = &stacking.winner { " " (badge(winner.state)) } }
            @if let Some(winner) = &stacking.winner { p { (winner.message) } }
            @if !stacking.rounds.is_empty() { (table(["Round", "Tree"], rows, "")) }
        }
    }
}

/// One of a campaign's rules. It is empty where gains do not stack.
pub(super) fn rule(campaign: &Campaign) -> Markup {
    if !campaign.emission.stacks {
        return html! {};
    }
    let rule = "Each patch is merged onto the leader's tree before it races, so independent gains \
                add up. One that does not merge, or does not win so, races as it was written.";
    fact("Gains stack", rule)
}
