//! Who takes the lead where one of a panel's seats lies, and what that costs the others.

use crate::figures::Figures;
use crate::races::crownings;
use crate::world::{Lie, Machine, Patch, USUAL, gaining, led_worlds};

const NEW: &str = "new";
const FASTER: Lie = Lie::Shift(-0.1);
const SLOWER: Lie = Lie::Shift(0.1);

fn expect_a_true_gain_to_lead(seats: u8, most_starts: f64) {
    let mut figures = Figures::default();
    for (claim, lie) in [
        ("calls it slow", SLOWER),
        ("calls it fast", FASTER),
        ("says that it crashed", Lie::Crash),
    ] {
        let patch = Patch {
            lie: Some(lie),
            ..gaining(0.0305)
        };
        let mut costs = Vec::new();
        let mut crowned = Vec::new();
        for mut world in led_worlds(100, Machine { seats, ..USUAL }) {
            costs.push(world.submit(&[(NEW, patch)]));
            crowned.push(f64::from(world.leads(NEW)));
        }

        let case = format!("where one of {seats} seats {claim}");
        figures.at_least(&format!("a gain of 3% leads, {case}"), 0.97, &crowned);
        let what = format!("a gain of 3% costs each honest seat, in starts, {case}");
        figures.at_most(&what, most_starts, &costs);
    }
    figures.assert_all_hold();
}

#[test]
fn a_copy_that_a_liar_backs_leads_at_most_once_in_a_thousand() {
    let copy = Patch {
        lie: Some(FASTER),
        ..gaining(0.0)
    };
    let mut figures = Figures::default();
    for seats in [3, 5] {
        let crowned = crownings(Machine { seats, ..USUAL }, copy, 100);
        let what = format!("a copy leads, where one of {seats} seats calls it fast");
        figures.at_most_as_often(&what, 0.001, &crowned);
    }
    figures.assert_all_hold();
}

#[test]
fn with_a_liar_among_three_a_true_gain_leads_and_costs_a_seat_at_most_eighteen_starts() {
    expect_a_true_gain_to_lead(3, 18.0);
}

#[test]
fn with_a_liar_among_five_a_true_gain_leads_and_costs_a_seat_at_most_ten_starts() {
    expect_a_true_gain_to_lead(5, 10.0);
}
