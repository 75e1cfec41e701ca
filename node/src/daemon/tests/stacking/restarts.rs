//! The node is killed on a patch's way through the trees, and no verdict or credit changes.

use super::*;

/// Far more than any test needs.
const MOST_RESTARTS: usize = 100;

#[tokio::test]
async fn a_restart_after_each_step_of_an_eviction_and_of_every_footing_changes_nothing() {
    let (mut seat, winners) = lone_seat_with(&["80-a", "50-b"]).await;
    seat.fail("run", "80-a", &ALWAYS_CRASHES);
    seat.fail("start", "50-b+60-c", &ALWAYS_CRASHES);
    submit_on(&seat, &[], 3, "60-c");
    let last = submit_on(&seat, &winners, 4, "50-d");
    seat.follow(3).await;

    for _ in 0..MOST_RESTARTS {
        seat.restart_as_it_is().await;
        seat.evaluation.step().await.unwrap();
        // A new reporter's first look only waits for the evidence.
        for _ in 0..2 {
            seat.report().await.unwrap();
        }
        if seat.verdict_on(last).is_some() {
            break;
        }
    }

    assert_eq!(
        seat.verdicts(),
        ["scored", "scored", "needs_rebase", "scored"]
    );
    let setbacks = [
        Reason::LeaderFailing,
        Reason::MergeFailed,
        Reason::NeedsRebase,
    ];
    assert_eq!(seat.setbacks()[2], setbacks);
    assert_eq!(miners_in_the_tree(&seat), [2, 4]);
    assert_eq!(seat.credit_amounts(), [0, 693, 693]);
    seat.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_stop_at_any_start_of_a_merged_race_loses_no_gain() {
    const STARTS: [&str; 6] = ["80-a+50-b", "80-a", "100", "80-a", "80-a+50-b", "100"];

    for place in 0..STARTS.len() {
        let (mut node, _) = won_by(&["80-a"]).await;
        let earlier = node.outside.starts().len();
        node.submit(2, "50-b");
        node.follow(3).await;

        node.stop_during_start(earlier + place).await;
        assert_eq!(node.outside.starts()[earlier..], STARTS[..=place]);
        node.do_all_that_is_due().await;

        assert_eq!(miners_in_the_tree(&node), [1, 2], "start {place}");
        assert_eq!(node.credit_amounts(), [223, 693], "start {place}");
        node.expect_a_sound_record().await;
    }
}

#[tokio::test]
async fn a_stop_at_any_start_of_a_trial_counts_against_nobody() {
    /// Three stages put the leader out. The first has the baseline twice.
    const STARTS_OF_THE_RACE: usize = 10;
    let (mut seat, winners) = lone_seat_with(&["80-a", "50-b"]).await;
    seat.fail("run", "50-b", &ALWAYS_CRASHES);
    let challenger = submit_on(&seat, &[], 3, "60-c");
    seat.follow(3).await;

    for starts_before in [STARTS_OF_THE_RACE, 1, 2, 3] {
        let place = seat.outside.starts().len() + starts_before;
        seat.stop_during_start(place).await;
    }
    until_its_verdict(&mut seat, challenger).await;

    assert_eq!(evicted(&seat), [winners[1]]);
    assert_eq!(seat.credit_amounts(), [223, 0, 510]);
    seat.expect_a_sound_record().await;
}
