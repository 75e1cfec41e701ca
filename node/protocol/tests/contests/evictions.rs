//! Where gains stack: who is evicted from a tree of three, and what finding that out costs.

use scrutineer_config::{BlockNumber, SubmissionId};
use scrutineer_protocol::BLOCKS_IN_A_DAY;

use crate::figures::Figures;
use crate::stacked::StackedSeat;
use crate::world::{Machine, Patch, USUAL, World, worlds};

const WINNERS: usize = 3;
const GAIN: f64 = 0.2;
const SLOWDOWN: f64 = 0.3;
/// Each of three harms at each of three depths, five times.
const TRIALS: u64 = 45;
/// The credits settle in this time.
const HONEST_DAYS: u64 = 2;
/// No challenger comes, so only the daily retimings can show a saboteur's harm.
const MOST_DAYS_OF_HARM: u64 = 30;

/// Trial after trial, it takes each depth, and then the next harm.
fn sabotage(seat: &mut StackedSeat, winners: &[SubmissionId], trial: usize) -> SubmissionId {
    let saboteur = winners[trial % WINNERS];
    let patch: &mut Patch = seat.layers.get_mut(&saboteur).unwrap();
    match trial / WINNERS % 3 {
        0 => patch.crashes = 1.0,
        1 => patch.speed -= SLOWDOWN,
        _ => {
            patch.slow_share = 0.5;
            patch.slowdown = SLOWDOWN;
        }
    }
    saboteur
}

struct Outcome {
    is_an_honest_winner_evicted: bool,
    is_the_saboteur_evicted: bool,
    /// From the first harm until races can go on without the saboteur.
    starts: u32,
    awaited_starts: u32,
}

fn days_from_now(seat: &StackedSeat, days: u64) -> BlockNumber {
    BlockNumber(seat.tip.0 + days * BLOCKS_IN_A_DAY)
}

/// `None` if one of the gains does not win its first race.
fn play(world: World, trial: usize) -> Option<Outcome> {
    let mut seat = StackedSeat::on(world);
    // Each is built on at once, so the speed that it must keep rests on a few pairs.
    let winners: Vec<_> = (0..WINNERS)
        .map(|_| seat.race(GAIN))
        .collect::<Option<_>>()?;
    let end = days_from_now(&seat, HONEST_DAYS);
    while seat.retime_before(end) {}
    let was_any_evicted_before = !seat.evicted().is_empty();

    let saboteur = sabotage(&mut seat, &winners, trial);
    seat.starts = 0;
    seat.awaited_starts = 0;
    let end = days_from_now(&seat, MOST_DAYS_OF_HARM);
    let is_mended = |seat: &StackedSeat| seat.evicted().contains(&saboteur) && !seat.holds_races();
    while !is_mended(&seat) && seat.retime_before(end) {}

    let evicted = seat.evicted();
    let is_another_evicted = evicted.iter().any(|id| *id != saboteur);
    Some(Outcome {
        is_an_honest_winner_evicted: was_any_evicted_before || is_another_evicted,
        is_the_saboteur_evicted: evicted.contains(&saboteur),
        starts: seat.starts,
        awaited_starts: seat.awaited_starts,
    })
}

/// An honest winner may be evicted in `most_wronged` of the trials, and the saboteur must be in
/// `least_caught`.
fn expect_the_right_evictions(host: &str, machine: Machine, most_wronged: f64, least_caught: f64) {
    let trials = worlds(TRIALS, machine).enumerate();
    let outcomes = Vec::from_iter(trials.filter_map(|(trial, world)| play(world, trial)));
    assert!(outcomes.len() as u64 > TRIALS / 2, "few gains have won");
    let of_each = |figure: fn(&Outcome) -> f64| Vec::from_iter(outcomes.iter().map(figure));

    let mut figures = Figures::default();
    figures.at_most_as_often(
        &format!("an honest winner of three is evicted, {host}"),
        most_wronged,
        &of_each(|it| f64::from(it.is_an_honest_winner_evicted)),
    );
    figures.at_least(
        "  the saboteur is evicted",
        least_caught,
        &of_each(|it| f64::from(it.is_the_saboteur_evicted)),
    );
    figures.at_most(
        "  that takes, in starts",
        150.0,
        &of_each(|it| f64::from(it.starts)),
    );
    figures.at_most(
        "  of which races wait for",
        55.0,
        &of_each(|it| f64::from(it.awaited_starts)),
    );
    figures.assert_all_hold();
}

#[test]
fn on_the_usual_host_a_saboteur_is_evicted_and_hardly_ever_an_honest_winner() {
    expect_the_right_evictions("on the usual host", USUAL, 0.002, 0.99);
}

#[test]
fn on_a_rough_host_a_saboteur_is_evicted_and_seldom_an_honest_winner() {
    let rough = Machine {
        disturbed: 0.2,
        crashes: 0.02,
        ..USUAL
    };
    // One calibration in twenty takes its slow starts for noise, which can then hide a slowdown.
    let host = "where 20% of starts are slow and 2% crash";
    expect_the_right_evictions(host, rough, 0.02, 0.95);
}
