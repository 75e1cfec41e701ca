//! Campaigns whose gains stack, from the commitment to the pay.
//!
//! The patch `80-a` takes 80% of the time of any tree, by changing the file `a`.

mod evictions;
mod gains;
mod records;
mod restarts;
mod seats;
mod side_by_side;

use scrutineer_config::{EmissionRule, SubmissionId};
use scrutineer_weights::Tree;

use super::panel::{until, until_the_verdict};
use super::pay::paid;
use super::*;

/// More than any test uses up.
const ALWAYS_CRASHES: [Reason; 1000] = [Reason::EngineCrashed; 1000];
const NEVER_BUILDS: [Reason; 1000] = [Reason::BuildFailed; 1000];

fn stacking(mut campaign: Campaign) -> Campaign {
    campaign.emission.rule = EmissionRule::Contribution;
    campaign.emission.stacks = true;
    campaign
}

/// Its patch is written on the tree with the winners in `base`.
fn submit_on(node: &Node, base: &[SubmissionId], number: u8, patch: &str) -> SubmissionId {
    let tree = base.iter().fold(Tree::default(), |tree, id| tree.with(*id));
    let commitment = Commitment {
        baseline_commit: tree.name(&campaign()),
        ..node.commitment(number, patch, node.pay(number))
    };
    node.upload(number, patch);
    node.commit(number, &commitment);
    node.newest_commitment()
}

/// Each is written on the baseline, and wins before the next comes. Their miners count from 1.
async fn win_in_turn(node: &mut Node, patches: &[&str]) -> Vec<SubmissionId> {
    let mut winners = Vec::new();
    for (number, patch) in (1..).zip(patches) {
        winners.push(submit_on(node, &[], number, patch));
        node.evaluate_until_idle().await;
    }
    assert_eq!(node.credited().len(), patches.len());
    winners
}

/// It has not reported, so its own standing is what it pays by.
async fn won_by(patches: &[&str]) -> (Node, Vec<SubmissionId>) {
    let mut node = Node::new(vec![stacking(campaign())]);
    let winners = win_in_turn(&mut node, patches).await;
    (node, winners)
}

/// A lone seat that has founded its panel, and reported these winners.
async fn lone_seat_with(patches: &[&str]) -> (Node, Vec<SubmissionId>) {
    let mut seats = [Node::new(vec![stacking(campaign())])];
    until(&mut seats, |seat| seat.stored_panel().founding.is_some()).await;
    let winners = win_in_turn(&mut seats[0], patches).await;
    until_the_verdict(&mut seats, winners[winners.len() - 1]).await;

    let [seat] = seats;
    (seat, winners)
}

async fn until_its_verdict(seat: &mut Node, id: SubmissionId) {
    until_the_verdict(std::slice::from_mut(seat), id).await;
}

/// The numbers of the miners whose patches are in its leader's tree, from the bottom up.
fn miners_in_the_tree(node: &Node) -> Vec<u8> {
    let ledger = node.ledger();
    let tree = ledger.own_stack(campaign().id).unwrap().leaders_tree();
    let layers = tree.layers().iter();
    layers
        .map(|id| ledger.submission(*id).unwrap().hotkey.0.0[0])
        .collect()
}

/// As its own tree has them.
fn evicted(node: &Node) -> Vec<SubmissionId> {
    node.ledger().own_stack(campaign().id).unwrap().evicted
}
