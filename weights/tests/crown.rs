//! The race beside the reference system's rule, as `campaign simulate` plays them. `make crown`
//! prints the same cases from many more trials.
//!
//! The reference rule gives each entry one start, scored against the opening baseline. The best
//! score leads if it is above 0 and above 1.01 times the leader's. A drift of more than 5% voids
//! its round.

use scrutineer_weights::{Rates, Scenario};

type Trouble = (&'static str, fn(&mut Scenario));

const CALM: Trouble = ("calm", |_| {});
const ROUGH: Trouble = ("drift, slow starts", |host| {
    host.drift = 0.002;
    host.slow_starts = 0.05;
});
const STALE: Trouble = ("drift, slow starts, tripled noise", |host| {
    ROUGH.1(host);
    host.staleness = 3.0;
});
const LEADER: Trouble = ("drift, slow starts, a leader", |host| {
    ROUGH.1(host);
    host.leader_score = Some(0.2);
});

fn trials() -> u32 {
    let scale = std::env::var("SCRUTINEER_SCALE").ok();
    300 * scale.and_then(|scale| scale.parse().ok()).unwrap_or(1)
}

/// Of one challenger.
fn rates(noise: f64, gain: f64, (name, trouble): Trouble) -> Rates {
    let mut scenario = Scenario::new(noise, gain, trials());
    scenario.challengers = 1;
    trouble(&mut scenario);

    let [ours, theirs] = [scenario.simulate(), scenario.simulate_the_reference()];
    let shown = |rates: Rates| {
        let percent = rates.crowned_rate * 100.0;
        format!("{percent:.2}% | {:.1}", rates.mean_engine_starts)
    };
    let case = format!("{:.0}% | {:.1}% | {name}", gain * 100.0, noise * 100.0);
    println!("| {case} | {} | {} |", shown(ours), shown(theirs));
    ours
}

#[test]
fn a_no_op_leads_at_most_once_in_a_thousand_races() {
    let mut crowned = Vec::new();
    for noise in [0.003, 0.02, 0.15] {
        for trouble in [CALM, ROUGH, STALE, LEADER] {
            crowned.push(rates(noise, 0.0, trouble).crowned_rate);
        }
    }
    let mean = crowned.iter().sum::<f64>() / crowned.len() as f64;
    assert!(mean <= 0.001, "{crowned:?}");
}

#[test]
fn a_gain_of_three_percent_leads_95_times_in_100_within_16_starts() {
    for trouble in [CALM, ROUGH, LEADER] {
        let rates = rates(0.005, 0.03, trouble);
        assert!(rates.crowned_rate >= 0.95 && rates.mean_engine_starts <= 16.0);
    }
}

#[test]
fn the_reference_rule_crowns_one_no_op_about_half_the_time() {
    let mut scenario = Scenario::new(0.005, 0.0, 2000);
    scenario.challengers = 1;
    assert!((0.45..0.55).contains(&scenario.simulate_the_reference().crowned_rate));
}
