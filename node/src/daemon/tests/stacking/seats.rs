//! Three seats race one tree, whatever each finds by itself.

use scrutineer_protocol::panel::{Ruling, Verdict};

use super::*;
use crate::daemon::tests::panel::{findings, seated, three_nodes};

/// Each has reported once.
async fn three_seats() -> Vec<Node> {
    let mut seats = three_nodes(&stacking(seated()));
    until(&mut seats, |seat| seat.stored_panel().records.len() == 3).await;
    seats
}

/// Every seat can fetch it.
fn submit_to_all(seats: &[Node], base: &[SubmissionId], number: u8, patch: &str) -> SubmissionId {
    for seat in seats {
        seat.upload(number, patch);
    }
    submit_on(&seats[0], base, number, patch)
}

/// Until the panel has crowned it, and each seat's own trees are the panel's.
async fn until_it_is_crowned(seats: &mut [Node], id: SubmissionId) -> Verdict {
    let verdict = until_the_verdict(seats, id).await;
    assert_eq!(verdict.ruling, Ruling::Crowned);

    let has_the_panels_trees = |seat: &Node| {
        seat.ledger().own_stack(campaign().id).unwrap() == seat.stored_panel().stack()
    };
    until(seats, has_the_panels_trees).await;
    verdict
}

async fn expect_all_to_race_and_pay(seats: &[Node], miners: &[u8]) {
    let hotkeys = Vec::from_iter(miners.iter().copied().map(miner));
    for seat in seats {
        assert_eq!(miners_in_the_tree(seat), miners);
        assert_eq!(paid(&seat.daemon), hotkeys);
        seat.expect_a_sound_record().await;
    }
}

/// The panel's, in thousandths.
fn prices(seat: &Node) -> Vec<u64> {
    let winners = seat.stored_panel().winners;
    let amounts = winners.iter().map(|winner| winner.price().amount);
    amounts.map(|amount| amount / 1_000_000).collect()
}

#[tokio::test]
async fn all_seats_end_with_one_tree_after_two_gains_an_eviction_and_a_third_gain() {
    let mut seats = three_seats().await;
    let first = submit_to_all(&seats, &[], 1, "80-a");
    let second = submit_to_all(&seats, &[], 2, "50-b");
    until_it_is_crowned(&mut seats, second).await;
    assert_eq!(prices(&seats[0]), [223, 693]);

    for seat in &seats {
        seat.fail("run", "80-a", &ALWAYS_CRASHES);
    }
    let third = submit_to_all(&seats, &[first, second], 3, "60-c");
    let verdict = until_it_is_crowned(&mut seats, third).await;

    assert_eq!(findings(&verdict), ["faster"; 3]);
    for seat in &seats {
        assert_eq!(evicted(seat), [first]);
        assert_eq!(prices(seat), [0, 693, 510]);
    }
    expect_all_to_race_and_pay(&seats, &[2, 3]).await;
}

#[tokio::test]
async fn one_seat_alone_evicts_nobody_and_takes_over_the_next_winner() {
    let mut seats = three_seats().await;
    let first = submit_to_all(&seats, &[], 1, "80-a");
    until_it_is_crowned(&mut seats, first).await;

    seats[2].fail("run", "80-a", &ALWAYS_CRASHES);
    let second = submit_to_all(&seats, &[], 2, "50-b");
    let verdict = until_it_is_crowned(&mut seats, second).await;

    assert_eq!(findings(&verdict), ["faster", "faster", "none"]);
    let panel = seats[0].stored_panel();
    let votes = panel.winners[0].prices.values().filter(|it| !it.may_lead);
    assert_eq!(votes.count(), 1);
    assert_eq!(prices(&seats[0]), [223, 693]);
    expect_all_to_race_and_pay(&seats, &[1, 2]).await;
}

#[tokio::test]
async fn a_seat_takes_over_a_winner_on_the_panels_footing_in_place_of_its_own() {
    let mut seats = three_seats().await;
    let first = submit_to_all(&seats, &[], 1, "80-a");
    until_it_is_crowned(&mut seats, first).await;

    seats[2].fail("start", "80-a+50-b", &ALWAYS_CRASHES);
    let second = submit_to_all(&seats, &[], 2, "50-b");
    seats[2].evaluate_until_idle().await;
    assert_eq!(miners_in_the_tree(&seats[2]), [2]);

    let verdict = until_it_is_crowned(&mut seats, second).await;

    assert_eq!(findings(&verdict), ["faster"; 3]);
    assert_eq!(seats[2].credit_amounts(), [223, 693]);
    expect_all_to_race_and_pay(&seats, &[1, 2]).await;
}

#[tokio::test]
async fn a_copy_of_a_winner_that_the_panel_refuses_is_not_rejected_but_races() {
    let mut seats = three_seats().await;
    seats[0].outside.set_time("80-a", 100);
    seats[1].outside.set_time("80-a", 100);
    submit_to_all(&seats, &[], 1, "80-a");
    seats[2].evaluate_until_idle().await;
    let reworded = submit_to_all(&seats, &[], 2, "80-a-better");
    seats[2].evaluate_until_idle().await;
    assert_eq!(seats[2].verdicts(), ["scored", "building"]);

    let verdict = until_it_is_crowned(&mut seats, reworded).await;

    assert_eq!(findings(&verdict), ["faster"; 3]);
    assert!(!seats[2].setbacks()[1].contains(&Reason::Interrupted));
    expect_all_to_race_and_pay(&seats, &[2]).await;
}

#[tokio::test]
async fn a_seat_times_its_winner_again_only_once_the_panel_has_crowned_it() {
    let has_retimed = |seat: &Node| {
        let rounds = seat.all_rounds();
        rounds.iter().any(|it| it.entrants.purpose.is_retiming())
    };
    let mut seats = three_seats().await;
    seats[0].allow_retimings(None);
    let winner = submit_to_all(&seats, &[], 1, "80-a");

    seats[0].evaluate_until_idle().await;
    assert_eq!(miners_in_the_tree(&seats[0]), [1]);
    assert!(!has_retimed(&seats[0]));

    until_it_is_crowned(&mut seats, winner).await;
    seats[0].evaluate_until_idle().await;
    assert!(has_retimed(&seats[0]));
}
