//! What must hold of the trees and their pay, where gains stack.

use std::collections::BTreeMap;

use scrutineer_config::SubmissionId;
use scrutineer_weights::Stack;

use crate::script::{GAIN, Play};
use crate::world::{FOLLOWER_OF_ONE, HONEST, World};

/// The sum of four credits, each from as few as two pairs and perhaps the lower of two seats'. No
/// seed's luck takes it this many times the noise of one start from the truth.
const NOISES_FROM_THE_TRUTH: f64 = 16.0;

/// As the panel that this node follows has them.
pub fn crowned(world: &World, node: usize) -> Stack {
    let ledger = world.validators[node].node.ledger();
    ledger.crowned_stack(&world.campaign).unwrap()
}

/// Of an honest evaluator.
pub fn check(world: &World, node: usize) {
    let stack = crowned(world, node);
    let plays = plays_by_submission(world, node);

    all_who_follow_one_panel_have_its_trees(world, node, &stack);
    every_gain_has_won_and_only_a_saboteur_is_out(&stack, &plays, node);
    the_credits_add_up_to_the_leaders_speed(world, node, &stack, &plays);
}

fn plays_by_submission(world: &World, node: usize) -> BTreeMap<SubmissionId, Play> {
    let plays = &world.script.plays;
    let ledger = world.validators[node].node.ledger();
    let newest_first = ledger.newest_submissions(plays.len()).unwrap();
    let ids = newest_first.iter().rev().map(|submission| submission.id);
    ids.zip(plays.iter().map(|(.., play)| *play)).collect()
}

fn all_who_follow_one_panel_have_its_trees(world: &World, node: usize, stack: &Stack) {
    let ledger = world.validators[node].node.ledger();
    let own = ledger.own_stack(world.campaign.id).unwrap();
    assert_eq!(own, *stack, "node {node} races another tree");

    let others = if world.script.has_a_panel {
        world.weight_setters()
    } else {
        Vec::from_iter((node == HONEST[0]).then_some(FOLLOWER_OF_ONE))
    };
    for other in others {
        assert_eq!(crowned(world, other), *stack, "nodes {other} and {node}");
    }
}

fn every_gain_has_won_and_only_a_saboteur_is_out(
    stack: &Stack,
    plays: &BTreeMap<SubmissionId, Play>,
    node: usize,
) {
    let tree = stack.leaders_tree();
    for (id, play) in plays {
        let case = format!("{play:?} on node {node}: {stack:?}");
        assert_eq!(stack.has_won(*id), play.is_a_sure_winner(), "{case}");
        // A saboteur whose tree has been replaced harms nobody, and is never found out.
        if play.is_a_saboteur() {
            assert!(!tree.holds(*id), "{case}");
        } else {
            assert!(!stack.evicted.contains(id), "{case}");
        }
    }
}

/// So no gain is paid twice, and none is lost with an eviction.
fn the_credits_add_up_to_the_leaders_speed(
    world: &World,
    node: usize,
    stack: &Stack,
    plays: &BTreeMap<SubmissionId, Play>,
) {
    let tree = stack.leaders_tree();
    let shares = tree.layers().iter().map(|layer| match plays[layer] {
        Play::Conflict(time) => time,
        _ => GAIN,
    });
    let true_speed = -shares.product::<f64>().ln();

    let ledger = world.validators[node].node.ledger();
    let credits = ledger.paid_standing(&world.campaign).unwrap().credits;
    let total: f64 = credits.iter().map(|(_, credit)| credit.value()).sum();
    assert!(
        (total - true_speed).abs() < NOISES_FROM_THE_TRUTH * world.script.noise(),
        "node {node} pays {total} for a speed of {true_speed}"
    );
    for (_, credit) in credits {
        let is_evicted = stack.evicted.contains(&credit.submission);
        assert_eq!(credit.amount == 0, is_evicted, "node {node}: {credit:?}");
    }
}
