//! What becomes of stacked winners after their races: successors, releases, audits and imports.

mod audits;
mod keeping;
mod release;
mod successors;

use scrutineer_config::{EmissionRule, SubmissionId};
use scrutineer_protocol::panel::Alignment;
use scrutineer_weights::Tree;

use super::*;

fn stacking() -> Campaign {
    let mut campaign = campaign();
    campaign.emission.rule = EmissionRule::Contribution;
    campaign.emission.stacks = true;
    campaign
}

/// Miner `number` commits a patch that is written on these winners, and the node judges it.
async fn enter(
    node: &mut Node,
    campaign: &Campaign,
    number: u8,
    patch: &str,
    written_on: &[SubmissionId],
) -> SubmissionId {
    let base = written_on
        .iter()
        .fold(Tree::default(), |tree, id| tree.with(*id));
    let mut commitment = node.commitment(number, "patch", node.pay(number));
    commitment.campaign_id = campaign.id;
    commitment.baseline_commit = base.name(campaign);
    commitment.patch_hash = PatchHash::of(patch.as_bytes());

    let url = commitment.retrieval_url.clone();
    node.outside
        .0
        .lock()
        .unwrap()
        .pages
        .insert(url, patch.into());
    node.commit(number, &commitment);
    node.evaluate_until_idle().await;
    node.ledger().newest_submissions(1).unwrap()[0].id
}

/// Miner 1 has won with `80-a`, and then miner 2 with `50-b`, which was written without it.
async fn two_winners(campaigns: Vec<Campaign>) -> (Node, [SubmissionId; 2]) {
    let mut node = Node::new(campaigns);
    let first = enter(&mut node, &stacking(), 1, "80-a", &[]).await;
    let second = enter(&mut node, &stacking(), 2, "50-b", &[]).await;
    assert_eq!(node.credited(), [1, 2].map(miner));
    (node, [first, second])
}

/// As a seat does once its panel has evicted the winner.
fn evict(node: &mut Node, campaign: &Campaign, winner: SubmissionId) {
    let ledger = node.ledger();
    let before = ledger.standing(campaign.id).unwrap();
    let last = ledger.newest_alignment(campaign.id).unwrap();
    let mut evicted = before.stack().evicted;
    evicted.push(winner);
    let alignment = Alignment {
        campaign: campaign.id,
        number: last.map_or(1, |last| last.number + 1),
        after_round: ledger.newest_rounds(campaign.id, 1).unwrap()[0].ordinal,
        kept: before.credits.len(),
        adopted: Vec::new(),
        evicted,
        sent_back: Vec::new(),
    };

    let mut update = node.daemon.records.update();
    update.alignment(&alignment, &before, &before.aligned(campaign, &alignment));
    update.commit().unwrap();

    // The workers remember when a retiming is due.
    node.daemon.driven = Default::default();
    node.renew_workers();
}
