//! The crown rule's promises, on simulated hosts. `make crown` prints the same cases with ten times
//! the trials.

use scrutineer_weights::{Rates, Scenario};

type Trouble = (&'static str, fn(&mut Scenario));

const CALM: Trouble = ("calm", |_| {});
const DRIFT: Trouble = ("drift", |host| host.drift = 0.002);
const SLOW: Trouble = ("slow starts", |host| host.slow_starts = 0.05);
const BOTH: Trouble = ("drift, slow starts", |host| {
    host.drift = 0.002;
    host.slow_starts = 0.05;
});
const STALE: Trouble = ("stale", |host| host.staleness = 3.0);
const ALL: Trouble = ("all three", |host| {
    host.drift = 0.002;
    host.slow_starts = 0.05;
    host.staleness = 3.0;
});
const LEADER: Trouble = ("drift, slow starts, a leader at 0.03", |host| {
    host.drift = 0.002;
    host.slow_starts = 0.05;
    host.leader_score = Some(0.03);
});

fn rates(noise: f64, gain: f64, (name, trouble): Trouble) -> Rates {
    let trials = std::env::var("SCRUTINEER_TRIALS")
        .ok()
        .and_then(|trials| trials.parse().ok())
        .unwrap_or(10_000);
    let mut scenario = Scenario::new(noise, gain, trials);
    trouble(&mut scenario);
    let [ours, theirs] = [scenario.simulate(), scenario.simulate_the_reference()];
    let shown = |rates: Rates| {
        format!(
            "{:.3}% | {:.1} | {:.2}",
            rates.crowned_rate * 100.0,
            rates.mean_engine_starts,
            rates.mean_void_rounds
        )
    };
    println!(
        "| {:.2}% | {:.1}% | {name} | {} | {} |",
        gain * 100.0,
        noise * 100.0,
        shown(ours),
        shown(theirs)
    );
    ours
}

fn assert_all(cases: impl Iterator<Item = Rates>, holds: fn(f64) -> bool) {
    let missed: Vec<_> = cases
        .filter(|rates| !holds(rates.crowned_rate) || rates.mean_engine_starts > 30.0)
        .collect();
    assert_eq!(missed, []);
}

#[test]
fn a_no_op_leads_at_most_once_in_a_thousand_rounds() {
    let noises = [0.003, 0.01, 0.02, 0.04, 0.07, 0.15].into_iter();
    let cases = noises.flat_map(|noise| {
        [CALM, DRIFT, SLOW, STALE, ALL].map(|trouble| rates(noise, 0.0, trouble))
    });
    assert_all(
        cases.chain([0.003, 0.01].map(|noise| rates(noise, 0.0, LEADER))),
        |rate| rate <= 0.001,
    );
}

#[test]
fn a_gain_of_three_percent_leads_95_times_in_100() {
    let cases = [CALM, DRIFT, SLOW, BOTH, LEADER]
        .into_iter()
        .map(|trouble| rates(0.005, 0.03, trouble));
    assert_all(cases, |rate| rate >= 0.95);
}

#[test]
fn a_gain_just_short_of_the_minimum_leads_no_more_often_than_the_confidence_allows() {
    assert_all(
        [0.003, 0.02]
            .into_iter()
            .map(|noise| rates(noise, 0.0099, CALM)),
        |rate| rate <= 0.001,
    );
}

#[test]
fn a_quiet_round_with_nobody_faster_takes_at_most_twelve_starts() {
    for trouble in [CALM, DRIFT, SLOW] {
        assert!(rates(0.003, 0.0, trouble).mean_engine_starts <= 12.0);
    }
}

#[test]
fn the_reference_rule_crowns_one_no_op_about_half_the_time() {
    let mut scenario = Scenario::new(0.005, 0.0, 2000);
    scenario.challengers = 1;
    assert!((0.45..0.55).contains(&scenario.simulate_the_reference().crowned_rate));
}
