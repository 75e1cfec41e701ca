//! Who sits, and how earlier winners are carried over.

use super::*;

/// It carries [`FIRST`] over, and has judged nothing later.
pub(super) fn founding() -> [Statement; 2] {
    let carry = Statement::Carry {
        place: 0,
        submission: FIRST,
        entry: entry(),
        price: price(5),
    };
    let found = Statement::Found {
        evicted: Vec::new(),
        winners: 1,
        judged_until: SECOND.block,
    };
    [carry, found]
}

fn listed_later() -> Table {
    let mut table = Table::with_no_panel();
    table.list(table.block, 1..=3);
    table
}

#[test]
fn the_first_seat_founds_the_panel_once() {
    let mut table = listed_later();
    table.say(2, founding());
    table.seal(1, SECOND, &NO_GAIN);
    assert_eq!(table.panel.standing_at(BlockNumber(table.block)), None);
    assert!(table.panel.ballots.is_empty() && !table.panel.lets_race(Some(key(1))));

    table.say(1, founding());
    let with_nothing = Statement::Found {
        evicted: Vec::new(),
        winners: 0,
        judged_until: BlockNumber(0),
    };
    table.say(1, [with_nothing]);
    assert_eq!(table.leader(), Some(FIRST));
    assert!(table.panel.is_closed(id(OPENING)) && !table.panel.is_closed(SECOND));
}

#[test]
fn one_more_seat_may_found_it_with_each_patience() {
    let mut table = listed_later();
    table.wait(1, &[2, 3]);
    table.say(3, founding());
    assert_eq!(table.leader(), None);
    table.say(2, founding());
    assert_eq!(table.leader(), Some(FIRST));
}

#[test]
fn a_founding_whose_winners_were_lost_on_the_way_does_not_count() {
    let [_, found] = founding();
    let mut table = listed_later();
    table.say(1, [found]);
    assert_eq!(table.panel.founding, None);
}

#[test]
fn a_panel_from_the_opening_has_nothing_to_carry() {
    let mut table = Table::of(3);
    table.say(1, founding());
    assert!(table.panel.founding.is_some() && table.panel.winners.is_empty());
}

#[test]
fn only_the_publishers_lone_standing_goes_on_under_a_panel() {
    for (seat, leader) in [(1, Some(FIRST)), (2, None)] {
        let mut table = Table::with_no_panel();
        table.lone = LoneSeats {
            publisher: Some(key(1)),
            fallback: Some(key(2)),
        };
        table.say(seat, founding());
        assert_eq!(table.leader(), Some(FIRST));

        table.list(table.block, 1..=3);
        table.hear_from([3]);
        assert_eq!(table.leader(), leader);
    }
}

#[test]
fn the_publishers_first_report_unseats_any_other_lone_seat() {
    let mut table = Table::with_no_panel();
    table.lone = LoneSeats {
        publisher: Some(key(1)),
        fallback: Some(key(2)),
    };
    assert!(table.say(2, founding()));
    assert!(table.say(1, []));
    assert!(!table.say(2, founding()));
    assert_eq!(table.leader(), None);
}

#[test]
fn new_seats_void_the_seals_and_keep_the_winners() {
    let mut table = Table::of(3);
    table.vote(FIRST, &[faster(5), faster(5), faster(5)], &[]);
    table.seal(1, SECOND, &NO_GAIN);

    table.list(table.block, [2, 3, 4]);
    assert!(!table.say(1, []));
    assert!(table.say(4, []));
    assert_eq!(table.panel.ballots, BTreeMap::new());
    assert_eq!(table.leader(), Some(FIRST));
}

#[test]
fn a_seat_keeps_its_place_through_a_swap_unless_that_came_before_its_listing() {
    let mut table = Table::of(3);
    table.swap(OPENING - 1, 1, 11);
    table.swap(table.block - 1, 2, 12);

    // The new key has no commitment yet, so its first report links to none.
    table.hear_from([12]);
    let counts = [1, 11, 2, 12].map(|number| table.say(number, []));
    assert_eq!(counts, [true, false, false, true]);
    let heard_at = table.panel.record_of(key(2)).heard_at;
    assert_eq!(heard_at, Some(BlockNumber(table.block - 1)));
}
