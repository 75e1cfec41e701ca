//! Rounds in several slots give the tree that they would have given one by one.

use super::*;

/// Each patch gets a round to itself.
fn node_with_short_rounds() -> Node {
    let mut campaign = stacking(campaign());
    campaign.round.max_challengers = 1;
    Node::new(vec![campaign])
}

#[tokio::test]
async fn a_gain_that_wins_first_in_another_slot_races_again_on_the_earlier_one() {
    let mut node = node_with_short_rounds();
    node.enqueue(1, &["80-a", "50-b"]).await;

    assert_eq!(node.overtake("80-a").await, ["round_assigned", "scored"]);
    node.do_all_that_is_due().await;

    assert_eq!(node.setbacks(), [vec![], vec![Reason::Deferred]]);
    assert_eq!(miners_in_the_tree(&node), [1, 2]);
    assert_eq!(node.credit_amounts(), [223, 693]);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_gain_in_another_slot_waits_for_an_earlier_patch_to_race_as_written() {
    let mut node = node_with_short_rounds();
    win_in_turn(&mut node, &["80-a"]).await;
    node.fail("start", "80-a+50-b", &ALWAYS_CRASHES);
    node.enqueue(2, &["50-b", "70-a"]).await;

    node.overtake("80-a+50-b").await;
    node.do_all_that_is_due().await;

    assert_eq!(node.credited(), [1, 2, 3].map(miner));
    assert_eq!(miners_in_the_tree(&node), [2, 3]);
    assert_eq!(node.credit_amounts(), [223, 470, 356]);
    node.expect_a_sound_record().await;
}
