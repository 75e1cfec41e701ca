//! What must hold of the vectors that honest nodes have set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_weights::weight_vector;

use crate::chain::{Sent, TEMPO};
use crate::script::{ACCOMPLICE, CALM, miner};
use crate::world::{FOLLOWER_OF_ONE, FOLLOWER_OF_THREE, HONEST, NEWCOMER, OWNER, World, hotkey};

/// By then every node has caught up after its last mishap.
const FIRST_CALM_EPOCH: u64 = 2 * CALM / TEMPO;

/// Every node that sets weights has done so in `last_epoch`.
pub fn check(world: &World, sent: &[Sent], last_epoch: u64) {
    for node in world.weight_setters() {
        let own = Vec::from_iter(sent_by(sent, node));
        pays_only_winners_and_once_in_an_epoch(world, node, &own);

        let last = own.iter().rfind(|it| epoch_of(it) == last_epoch).unwrap();
        assert_eq!(
            last.values,
            by_the_reports(world, node, last_epoch),
            "node {node} does not pay by the reported standing"
        );
        assert!(
            !last.values.contains_key(&miner(NEWCOMER)),
            "node {node} pays whoever took a leader's uid"
        );
    }

    for epoch in 1..=last_epoch {
        are_equal_in(world, sent, epoch, epoch == last_epoch);
    }
    if !world.script.has_a_panel {
        let first = sent_by(sent, FOLLOWER_OF_THREE).next();
        assert_eq!(first, None, "a follower has paid with no seat to follow");
    }
}

fn sent_by(sent: &[Sent], node: usize) -> impl Iterator<Item = &Sent> {
    sent.iter().filter(move |it| it.validator == hotkey(node))
}

fn epoch_of(sent: &Sent) -> u64 {
    sent.computed_at / TEMPO
}

fn has_a_uid_moved(world: &World) -> bool {
    let state = world.chain.state();
    state.neurons.iter().any(|(key, _)| *key == miner(NEWCOMER))
}

fn pays_only_winners_and_once_in_an_epoch(world: &World, node: usize, own: &[&Sent]) {
    assert!(
        own.iter()
            .all(|it| !it.values.contains_key(&miner(ACCOMPLICE))),
        "node {node} paid the liar's accomplice"
    );
    // Only a uid that changes hands calls for a second vector in an epoch.
    let epochs = BTreeSet::from_iter(own.iter().map(|it| epoch_of(it)));
    assert!(
        own.len() <= epochs.len() + usize::from(has_a_uid_moved(world)),
        "node {node} sent twice in an epoch"
    );
}

/// The vector that follows from the standing at the epoch's first block.
fn by_the_reports(world: &World, node: usize, epoch: u64) -> BTreeMap<Hotkey, u16> {
    let start = BlockNumber(epoch * TEMPO);
    let ledger = world.validators[node].node.ledger();
    let campaigns = vec![Arc::new(world.campaign.clone())];
    let earners = ledger.earners(campaigns, 0, start).unwrap();
    assert!(
        earners.reported.contains_key(&world.campaign.id),
        "node {node} knows no reported standing"
    );

    let neurons = world.chain.state().neurons.clone();
    let uids = BTreeMap::from_iter(neurons.iter().map(|(key, _)| *key).zip(0_u16..));
    let weights = weight_vector(&earners.shares(start, &uids), &uids, (0, miner(OWNER)));
    weights.iter().map(|it| (it.hotkey, it.value)).collect()
}

/// A node that has fallen behind repeats its last vector, and a uid may move between two nodes'
/// calls. Neither happens once all is at rest.
fn are_equal_in(world: &World, sent: &[Sent], epoch: u64, is_at_rest: bool) {
    let mut nodes = if world.script.has_a_panel {
        world.weight_setters()
    } else {
        vec![HONEST[0], FOLLOWER_OF_ONE]
    };
    if epoch < FIRST_CALM_EPOCH && !is_at_rest {
        let is_steady = !has_a_uid_moved(world);
        nodes.retain(|node| is_steady && world.script.spares(*node));
    }

    let theirs = nodes.into_iter().flat_map(|node| sent_by(sent, node));
    let vectors = Vec::from_iter(theirs.filter(|it| epoch_of(it) == epoch));
    assert!(
        vectors.iter().all(|it| it.values == vectors[0].values),
        "the vectors of epoch {epoch} differ: {vectors:?}"
    );
}
