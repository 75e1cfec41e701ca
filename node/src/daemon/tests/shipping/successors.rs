//! The speed-up of a stacked campaign, and the pay and speed-up of its successor.

use scrutineer_protocol::api::speedup::{Speedup, WinnerDoubt};

use super::*;
use crate::daemon::tests::audits::{Peer, report_winners};
use crate::daemon::tests::pay::paid;

/// Its baseline has a tree of [`stacking`], whose hash is no miner's.
fn successor_with(winners: &[SubmissionId], node: &Node) -> Campaign {
    let parent = stacking();
    let patch = json!({
        "file": "winner.diff",
        "hash": Digest::of("a tree"),
        "campaign": parent.id,
        "winners": winners,
    });
    let mut terms = json!(parent);
    terms["id"] = json!("00000000-0000-4000-8000-000000000002");
    terms["opens_at_block"] = json!(node.newest_block().next());
    terms["engine"]["inherits"] =
        json!({"origin_commit": parent.engine.baseline_commit, "patches": [patch]});
    terms["engine"]["baseline_commit"] = json!("3".repeat(40));
    Campaign::parse(&terms.to_string(), "successor".as_ref()).unwrap()
}

async fn open_a_successor(node: &mut Node, winners: &[SubmissionId]) -> Campaign {
    let successor = successor_with(winners, node);
    node.restart(vec![stacking(), successor.clone()]).unwrap();
    node.follow(2).await;
    successor
}

fn speedup_of(ledger: &Reader, campaign: &Campaign) -> Speedup {
    let known = ledger.campaigns().unwrap();
    ledger.speedup(campaign, &known).unwrap()
}

fn counted(speedup: &Speedup) -> Vec<SubmissionId> {
    speedup.winners().map(|step| step.submission_id).collect()
}

#[track_caller]
fn expect_about(value: f64, expected: f64) {
    assert!((value / expected - 1.0).abs() < 0.08, "{value}");
}

#[tokio::test]
async fn the_speedup_counts_the_leaders_tree_and_not_one_that_it_has_replaced() {
    let (mut node, winners) = two_winners(vec![stacking()]).await;
    let stacked = speedup_of(node.ledger(), &stacking());
    assert_eq!(counted(&stacked), winners);
    expect_about(stacked.value, 2.5);

    let rival = enter(&mut node, &stacking(), 3, "25-a", &[]).await;

    let replaced = speedup_of(node.ledger(), &stacking());
    assert_eq!(counted(&replaced), [rival]);
    expect_about(replaced.value, 4.0);
}

#[tokio::test]
async fn after_an_eviction_the_speedup_is_of_the_tree_that_is_left() {
    let (mut node, [first, second]) = two_winners(vec![stacking()]).await;

    evict(&mut node, &stacking(), first);

    let at_once = speedup_of(node.ledger(), &stacking());
    assert_eq!(counted(&at_once), [second]);
    expect_about(at_once.value, 2.0);
    assert_eq!(at_once.after, None, "it shows starts of the old tree");

    node.evaluate_until_idle().await;
    report_winners(&node).await;
    let follower = Peer::follower(&node);
    follower.follow(&node).await;

    let timed = speedup_of(node.ledger(), &stacking());
    let tokens_per_second = [timed.before, timed.after].map(|it| it.unwrap().tokens_per_second);
    expect_about(tokens_per_second[1] / tokens_per_second[0], 2.0);
    let followed = speedup_of(follower.ledger(), &stacking());
    assert_eq!(counted(&followed), [second]);
    expect_about(followed.value, 2.0);
}

#[tokio::test]
async fn a_successor_multiplies_its_gain_by_the_tree_that_it_names() {
    let (mut node, [first, second]) = two_winners(vec![stacking()]).await;
    let successor = open_a_successor(&mut node, &[first, second]).await;
    enter(&mut node, &stacking(), 3, "50-c", &[]).await;
    let own = enter(&mut node, &successor, 4, "50-d", &[]).await;

    let whole = speedup_of(node.ledger(), &successor);
    assert_eq!(counted(&whole), [first, second, own]);
    expect_about(whole.value, 5.0);
    assert!(whole.caveats().is_empty());

    // The successor's baseline keeps its code.
    evict(&mut node, &stacking(), first);
    let in_doubt = speedup_of(node.ledger(), &successor);
    let doubts = Vec::from_iter(in_doubt.winners().map(|step| step.doubt));
    assert_eq!(doubts, [Some(WinnerDoubt::Evicted), None, None]);
    expect_about(in_doubt.value, 4.0);
    assert!(in_doubt.caveats().concat().contains(&first.to_string()));
}

#[tokio::test]
async fn winners_that_never_were_one_tree_are_not_counted() {
    let (node, [first, second]) = two_winners(vec![stacking()]).await;

    for named in [vec![second], vec![second, first], Vec::new()] {
        let speedup = speedup_of(node.ledger(), &successor_with(&named, &node));
        assert_eq!(speedup.uncounted_patches, 1, "{named:?}");
    }
}

#[tokio::test]
async fn the_inherited_tree_is_paid_beside_the_successors_gains_whenever_that_opens() {
    let (mut node, winners) = two_winners(vec![stacking()]).await;
    let mut successor = successor_with(&winners, &node);
    // Were they not named, wins after this opening would count as the same gain as the successor's.
    successor.opens_at_block = BlockNumber(101);
    node.restart(vec![stacking(), successor.clone()]).unwrap();
    node.follow(2).await;

    enter(&mut node, &successor, 3, "75-c", &[]).await;

    assert_eq!(paid(&node.daemon), [1, 2, 3].map(miner));
    report_winners(&node).await;
    let follower = Peer::follower(&node);
    follower.follow(&node).await;
    assert_eq!(paid(&follower.daemon), [1, 2, 3].map(miner));
}

#[tokio::test]
async fn a_gain_that_wins_in_both_is_paid_once_even_after_an_inherited_winner_is_evicted() {
    let (mut node, winners) = two_winners(vec![stacking()]).await;
    let successor = open_a_successor(&mut node, &winners).await;
    enter(&mut node, &stacking(), 3, "75-c", &winners).await;
    enter(&mut node, &successor, 4, "75-d", &[]).await;
    assert_eq!(paid(&node.daemon), [1, 2, 3].map(miner));

    evict(&mut node, &stacking(), winners[1]);

    assert_eq!(paid(&node.daemon), [1, 3].map(miner));
}
