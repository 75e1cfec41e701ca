//! On which tree a patch races, and what it earns there.

use super::*;

#[tokio::test]
async fn two_independent_gains_are_both_paid_in_either_order() {
    for (patches, credits) in [
        (["80-a", "50-b"], [223, 693]),
        (["50-b", "80-a"], [693, 223]),
    ] {
        let (node, _) = won_by(&patches).await;

        assert_eq!(node.credit_amounts(), credits);
        assert_eq!(miners_in_the_tree(&node), [1, 2]);
        assert!(node.outside.starts().contains(&patches.join("+")));
        assert_eq!(paid(&node.daemon), [1, 2].map(miner));
        node.expect_a_sound_record().await;
    }
}

#[tokio::test]
async fn of_two_gains_in_one_round_the_second_races_again_on_the_first() {
    let mut node = Node::new(vec![stacking(campaign())]);
    node.submit(1, "80-a");
    node.submit(2, "50-b");

    node.evaluate_until_idle().await;

    assert_eq!(node.all_rounds()[0].entrants.challengers.len(), 2);
    assert_eq!(node.setbacks(), [vec![], vec![Reason::Deferred]]);
    assert_eq!(node.credit_amounts(), [223, 693]);
    assert_eq!(miners_in_the_tree(&node), [1, 2]);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_patch_from_an_older_tree_is_merged_and_may_change_what_that_tree_changed() {
    let (mut node, winners) = won_by(&["80-a", "50-b"]).await;
    submit_on(&node, &winners[..1], 3, "60-a");

    node.evaluate_until_idle().await;

    assert_eq!(node.credit_amounts(), [223, 693, 510]);
    assert_eq!(miners_in_the_tree(&node), [1, 2, 3]);
}

#[tokio::test]
async fn a_copy_of_a_winner_takes_no_start_however_it_is_worded_and_whoever_sends_it() {
    let (mut node, _) = won_by(&["80-a"]).await;
    let starts = node.outside.starts();
    node.submit(2, "80-a-reworded");
    node.submit(3, "80-a~respaced");
    node.submit(1, "80-a~again");

    node.evaluate_until_idle().await;

    assert_eq!(
        node.verdicts(),
        ["scored", "adds_nothing", "duplicate_patch", "adds_nothing"]
    );
    assert_eq!(node.outside.starts(), starts);
    assert_eq!(paid(&node.daemon), [miner(1)]);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_conflict_that_wins_as_written_replaces_the_tree_and_earlier_credits_stand() {
    let (mut node, _) = won_by(&["80-a", "75-b", "40-a"]).await;
    assert_eq!(miners_in_the_tree(&node), [3]);
    assert_eq!(node.credit_amounts(), [223, 287, 405]);

    // It would have conflicted with the tree that is gone.
    node.submit(4, "50-b");
    node.evaluate_until_idle().await;

    assert_eq!(miners_in_the_tree(&node), [3, 4]);
    assert_eq!(node.credit_amounts(), [223, 287, 405, 693]);
    assert_eq!(paid(&node.daemon), [1, 2, 3, 4].map(miner));
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_patch_that_fails_only_when_merged_is_not_blamed_and_wins_as_written() {
    for (call, faults, setbacks) in [
        ("build", &NEVER_BUILDS, vec![]),
        ("start", &ALWAYS_CRASHES, vec![Reason::MergeFailed]),
    ] {
        let (mut node, _) = won_by(&["80-a"]).await;
        node.fail(call, "80-a+50-b", faults);
        node.submit(2, "50-b");

        node.evaluate_until_idle().await;

        assert_eq!(node.verdicts(), ["scored"; 2], "{call}");
        assert_eq!(node.setbacks()[1], setbacks);
        assert_eq!(miners_in_the_tree(&node), [2]);
        assert_eq!(node.credit_amounts(), [223, 470]);
        node.expect_a_sound_record().await;
    }
}

#[tokio::test]
async fn a_patch_that_fails_on_its_own_base_too_is_blamed() {
    let (mut node, winners) = won_by(&["80-a"]).await;
    node.fail("run", "50-b", &ALWAYS_CRASHES);
    node.fail("run", "50-c", &ALWAYS_CRASHES);
    node.fail("build", "80-a+50-d", &NEVER_BUILDS);
    submit_on(&node, &[], 2, "50-b");
    submit_on(&node, &winners, 3, "50-c");
    submit_on(&node, &winners, 4, "50-d");

    node.evaluate_until_idle().await;

    assert_eq!(
        node.verdicts(),
        ["scored", "engine_crashed", "engine_crashed", "build_failed"]
    );
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_patch_is_not_blamed_on_a_tree_that_has_an_image_but_no_longer_builds() {
    let (mut node, winners) = won_by(&["80-a"]).await;
    node.fail("rebuild", "80-a", &NEVER_BUILDS);
    node.fail("build", "80-a+50-b", &NEVER_BUILDS);
    submit_on(&node, &winners, 2, "50-b");

    node.evaluate_until_idle().await;

    assert_eq!(node.verdicts(), ["scored", "needs_rebase"]);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_patch_that_gains_only_as_written_is_sent_to_rebase_and_then_wins() {
    let (mut node, winners) = won_by(&["50-a"]).await;
    node.submit(2, "80-a");
    // Its gain is one that the leader has made in another way.
    node.outside.set_time("50-a+80-b", 50);
    node.submit(3, "80-b");
    node.submit(4, "120-c");

    node.evaluate_until_idle().await;

    assert_eq!(
        node.verdicts(),
        ["scored", "needs_rebase", "needs_rebase", "scored"]
    );
    let setbacks = [
        vec![Reason::NeedsRebase],
        vec![Reason::MergeFailed, Reason::NeedsRebase],
        vec![Reason::MergeFailed],
    ];
    assert_eq!(node.setbacks()[1..], setbacks);

    submit_on(&node, &winners, 2, "80-a~rebased");
    node.evaluate_until_idle().await;

    assert_eq!(miners_in_the_tree(&node), [1, 2]);
    assert_eq!(node.credit_amounts(), [693, 223]);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_patch_that_must_race_again_as_written_keeps_its_place_before_a_later_gain() {
    let (mut node, _) = won_by(&["80-a"]).await;
    node.fail("start", "80-a+50-b", &ALWAYS_CRASHES);
    node.submit(2, "50-b");
    node.submit(3, "70-a");

    node.evaluate_until_idle().await;

    assert_eq!(node.credited(), [1, 2, 3].map(miner));
    assert_eq!(miners_in_the_tree(&node), [2, 3]);
    assert_eq!(node.credit_amounts(), [223, 470, 356]);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_patch_on_a_tree_that_never_led_is_refused_and_takes_no_start() {
    let (mut node, winners) = won_by(&["80-a"]).await;
    let loser = submit_on(&node, &winners, 2, "120-b");
    node.evaluate_until_idle().await;
    let starts = node.outside.starts();
    submit_on(&node, &[winners[0], loser], 3, "50-c");

    node.evaluate_until_idle().await;

    assert_eq!(node.verdicts(), ["scored", "scored", "baseline_mismatch"]);
    assert_eq!(node.outside.starts(), starts);
    node.expect_a_sound_record().await;
}

/// In billionths. One miner writes each patch on the one before it.
async fn earned_by(patches: &[&str]) -> u64 {
    let mut node = Node::new(vec![stacking(campaign())]);
    let mut winners = Vec::new();
    for patch in patches {
        let id = submit_on(&node, &winners, 1, patch);
        node.evaluate_until_idle().await;
        winners.push(id);
    }

    assert_eq!(miners_in_the_tree(&node).len(), patches.len());
    let credits = node.ledger().credits(campaign().id).unwrap();
    credits.iter().map(|(_, credit)| credit.amount).sum()
}

#[tokio::test]
async fn one_gain_that_is_split_in_five_earns_no_more() {
    /// Each pair's gain is rounded to a millionth.
    const ROUNDING: u64 = 5_000;
    let whole = earned_by(&["12-a"]).await;
    let split = earned_by(&["80-a", "75-b", "50-c", "80-d", "50-e"]).await;
    assert!(split.abs_diff(whole) <= ROUNDING, "{split} for {whole}");
}

#[tokio::test]
async fn a_leader_whose_image_is_lost_holds_up_no_challenger() {
    let (mut node, _) = won_by(&["80-a"]).await;
    node.fail("build", "80-a", &NEVER_BUILDS);
    node.submit(2, "50-b");

    node.evaluate_until_idle().await;

    assert_eq!(miners_in_the_tree(&node), [1, 2]);
    assert_eq!(node.credit_amounts(), [223, 693]);
    node.expect_a_sound_record().await;
}
