//! A winner that spoils the leader's tree comes out of it, at nobody else's cost.
//!
//! Unless a test says otherwise, the operator has turned retimings off. Only a challenger's races
//! can then show that the tree has gone bad.

use scrutineer_weights::{CreditStatus, Purpose};

use super::*;
use crate::daemon::tests::retimings::statuses;

const WINNERS: [&str; 3] = ["80-a", "50-b", "60-c"];
/// Those of the winners, and of a fourth patch that halves the time.
const CREDITS: [u64; 4] = [223, 693, 510, 693];
/// The speed of the tree that is left without each of the winners.
const SPEEDS_LEFT: [f64; 3] = [1.204, 0.734, 0.917];

/// The winner at `place` does its harm, and a fourth miner then submits a gain.
async fn expect_the_eviction_of(place: usize, harm: fn(&Node, &str)) {
    let (mut seat, winners) = lone_seat_with(&WINNERS).await;
    harm(&seat, WINNERS[place]);
    let challenger = submit_on(&seat, &winners, 4, "50-d");

    until_its_verdict(&mut seat, challenger).await;

    assert_eq!(evicted(&seat), [winners[place]]);
    let mut miners = vec![1, 2, 3, 4];
    miners.remove(place);
    assert_eq!(miners_in_the_tree(&seat), miners);
    let hotkeys = Vec::from_iter(miners.into_iter().map(miner));
    assert_eq!(paid(&seat.daemon), hotkeys);

    let mut credits = CREDITS;
    credits[place] = 0;
    assert_eq!(seat.credit_amounts(), credits);

    let mut setbacks = seat.setbacks().pop().unwrap();
    setbacks.dedup();
    assert_eq!(setbacks, [Reason::LeaderFailing]);
    assert_eq!(seat.verdicts(), ["scored"; 4]);

    // A record is the low end of a speed's interval.
    let below_the_speed = SPEEDS_LEFT[place] - record_in_the_last_race(&seat);
    assert!((0.0..0.05).contains(&below_the_speed), "{below_the_speed}");
    seat.expect_a_sound_record().await;
}

fn record_in_the_last_race(node: &Node) -> f64 {
    match node.all_rounds().pop().unwrap().entrants.purpose {
        Purpose::Race(bar) => bar.record,
        other => panic!("the last round is {other:?}"),
    }
}

fn turn_slow(node: &Node, patch: &str) {
    node.outside.set_time(patch, 200);
}

fn break_down(node: &Node, patch: &str) {
    node.fail("run", patch, &ALWAYS_CRASHES);
}

#[tokio::test]
async fn the_bottom_winner_is_evicted_once_it_slows_every_tree() {
    expect_the_eviction_of(0, turn_slow).await;
}

#[tokio::test]
async fn the_middle_winner_is_evicted_once_it_slows_every_tree() {
    expect_the_eviction_of(1, turn_slow).await;
}

#[tokio::test]
async fn the_top_winner_is_evicted_once_it_slows_every_tree() {
    expect_the_eviction_of(2, turn_slow).await;
}

#[tokio::test]
async fn a_winner_at_any_depth_is_evicted_once_it_breaks_every_tree() {
    for place in 0..WINNERS.len() {
        expect_the_eviction_of(place, break_down).await;
    }
}

/// The seat times its winners again until it has evicted so many, and their credits have settled.
async fn retime_until_evictions(seat: &mut Node, count: usize) {
    seat.allow_retimings(None);
    until(std::slice::from_mut(seat), |it| evicted(it).len() == count).await;
    seat.evaluate_until_idle().await;
}

#[tokio::test]
async fn retimings_alone_find_a_saboteur_and_the_credit_above_it_settles_again() {
    let (mut seat, winners) = lone_seat_with(&WINNERS[..2]).await;
    turn_slow(&seat, "80-a");

    retime_until_evictions(&mut seat, 1).await;

    assert_eq!(evicted(&seat), [winners[0]]);
    assert_eq!(seat.credit_amounts(), [0, 693]);
    assert_eq!(
        statuses(&seat),
        [CreditStatus::Failed, CreditStatus::Settled]
    );
}

#[tokio::test]
async fn a_later_winner_that_no_longer_merges_loses_its_credit_and_then_the_lead() {
    let (mut seat, mut winners) = lone_seat_with(&["80-a"]).await;
    let on_its_lines = submit_on(&seat, &winners, 2, "50-a");
    until_its_verdict(&mut seat, on_its_lines).await;
    winners.push(on_its_lines);
    assert_eq!(seat.credit_amounts(), [223, 693]);
    break_down(&seat, "80-a");

    retime_until_evictions(&mut seat, 2).await;

    assert_eq!(evicted(&seat), winners);
    assert_eq!(seat.leader(), None);
    assert!(paid(&seat.daemon).is_empty());
    seat.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_later_winner_that_no_longer_builds_is_evicted_too() {
    let (mut seat, winners) = lone_seat_with(&WINNERS[..2]).await;
    break_down(&seat, "80-a");
    seat.fail("build", "50-b", &NEVER_BUILDS);
    let challenger = submit_on(&seat, &[], 3, "60-c");

    until_its_verdict(&mut seat, challenger).await;

    assert_eq!(evicted(&seat), winners);
    assert_eq!(seat.credit_amounts(), [0, 0, 510]);
    seat.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_patch_that_needs_an_evicted_winners_code_does_not_bring_that_back() {
    let (mut seat, winners) = lone_seat_with(&["80-a"]).await;
    break_down(&seat, "80-a");
    let on_its_lines = submit_on(&seat, &winners, 2, "50-a");

    until_its_verdict(&mut seat, on_its_lines).await;

    assert_eq!(evicted(&seat), winners);
    assert_eq!(seat.verdicts(), ["scored", "needs_rebase"]);
    seat.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_fault_of_the_host_in_a_trial_sends_the_challenger_into_no_more_races() {
    let (mut seat, winners) = lone_seat_with(&WINNERS[..2]).await;
    break_down(&seat, "50-b");
    seat.fail("start", "80-a", &[Reason::HostFault; 2]);
    let challenger = submit_on(&seat, &[], 3, "60-c");

    until_its_verdict(&mut seat, challenger).await;

    assert_eq!(evicted(&seat), [winners[1]]);
    assert_eq!(seat.setbacks()[2], [Reason::LeaderFailing]);
}

#[tokio::test]
async fn a_seat_whose_vote_does_not_reach_the_chain_races_only_once_in_two_hours() {
    const TWO_HOURS: u64 = 600;
    let (mut node, _) = won_by(&["80-a"]).await;
    break_down(&node, "80-a");
    node.submit(2, "50-b");
    node.evaluate_until_idle().await;
    let opened_at = node.all_rounds().pop().unwrap().opened_at.0;

    for (blocks, races) in [(TWO_HOURS - 1, 1), (TWO_HOURS, 2), (TWO_HOURS + 10, 2)] {
        node.skip_to(opened_at + blocks).await;
        node.do_all_that_is_due().await;
        assert_eq!(node.setbacks()[1], vec![Reason::LeaderFailing; races]);
    }
}

#[tokio::test]
async fn a_banned_winner_comes_out_before_the_next_race_and_its_gain_goes_to_nobody() {
    let (mut seat, winners) = lone_seat_with(&WINNERS[..2]).await;
    let from_block = seat.newest_block().next();
    let bans = json!([{"hotkey": miner(1), "from_block": from_block, "reason": "a back door"}]);
    let mut banning = stacking(campaign());
    banning.bans = serde_json::from_value(bans).unwrap();
    seat.restart(vec![banning]).unwrap();
    let earlier_starts = seat.outside.starts().len();
    let challenger = submit_on(&seat, &winners, 3, "60-c");

    until_its_verdict(&mut seat, challenger).await;

    assert_eq!(evicted(&seat), [winners[0]]);
    assert_eq!(seat.credit_amounts(), [0, 693, 510]);
    assert_eq!(paid(&seat.daemon), [2, 3].map(miner));
    let starts = seat.outside.starts().split_off(earlier_starts);
    assert!(starts.iter().all(|it| !it.contains("80-a")), "{starts:?}");
    seat.expect_a_sound_record().await;
}
