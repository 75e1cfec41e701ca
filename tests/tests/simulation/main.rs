//! Five real daemons against a fake clock, chain and evaluator. One seed fixes all that happens.
//! `SCRUTINEER_SEEDS=17..18` replays one, and `make simulate` runs 10,000.
//!
//! Each has a real ledger, and all run on one thread. They are two honest evaluators, a liar, a
//! follower of the first, and a follower of all three. The seed decides whether the evaluators are
//! a panel, the noise, what miners submit, crashes, gaps in the endpoint, and uids that change
//! hands. The liar invents an accomplice's timings. It may also leave out a commitment, fork its
//! log, have its files changed, or vanish. Once a run is at rest, these must hold:
//!
//! - On both honest evaluators, each commitment has its one true verdict or is `decided` by the
//!   panel, and no payment serves two patches.
//! - Their evidence verifies against the chain, with their ledgers' scores.
//! - Each vector follows the reported standing at its epoch's first block. With a panel, all four
//!   honest nodes have the same rulings and vectors. With none, the follower of one has that
//!   evaluator's vector, and the follower of three sets none.
//! - The follower of three has an alarm that names the liar, if that has tampered with its
//!   evidence.
//! - No honest node ever pays the accomplice, or ends by paying whoever took a miner's uid. None
//!   sends twice in an epoch unless a uid changed hands.

#![allow(clippy::unwrap_used)]

mod chain;
mod credits;
mod host;
mod invariants;
mod script;
mod trees;
mod vectors;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use invariants::Outcome;
use script::{GAPS, NOISES, Script};
use scrutineer_weights::Scenario;

const SEEDS_IN_CI: Range<u64> = 0..200;

fn play(seed: u64) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let played = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        runtime.block_on(world::play(&Script::of(seed)))
    }));
    played.unwrap_or_else(|_| panic!("replay it with SCRUTINEER_SEEDS={seed}..{}", seed + 1))
}

fn requested_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SCRUTINEER_SEEDS").ok()?;
    let (first, end) = text
        .split_once("..")
        .expect("SCRUTINEER_SEEDS is a range, such as 0..100");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

/// The outcomes come in the order in which their runs end.
fn play_all(seeds: Range<u64>, threads: usize) -> Vec<Outcome> {
    let seeds = Mutex::new(seeds);
    let outcomes = Mutex::new(Vec::new());

    // The lock is released before the seed is played.
    let next_seed = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                for outcome in std::iter::from_fn(next_seed).map(play) {
                    outcomes.lock().unwrap().push(outcome);
                }
            });
        }
    });
    outcomes.into_inner().unwrap()
}

fn print_agreement(outcomes: &[Outcome]) {
    let mut counts = BTreeMap::<_, (u32, u32)>::new();
    for outcome in outcomes.iter().filter(|it| !it.has_a_panel && !it.stacks) {
        let (agreed, runs) = counts.entry(outcome.cell).or_default();
        *agreed += u32::from(outcome.is_agreed);
        *runs += 1;
    }

    println!("Runs in which two honest lone seats end with the same leader");
    print_table(|cell| match counts.get(&cell) {
        Some((agreed, runs)) => format!("{agreed}/{runs}"),
        None => "-".to_owned(),
    });
}

#[test]
fn every_invariant_holds_through_crashes_gaps_noise_reused_uids_and_a_liar() {
    let asked = requested_seeds();
    // Beside other tests, it keeps to one core.
    let threads = if asked.is_some() {
        std::thread::available_parallelism().unwrap().get()
    } else {
        1
    };

    let outcomes = play_all(asked.clone().unwrap_or(SEEDS_IN_CI), threads);
    print_agreement(&outcomes);

    let total = |count: fn(&Outcome) -> usize| outcomes.iter().map(count).sum::<usize>();
    let rounds = total(|it| it.rounds);
    let voids = total(|it| it.setbacks);
    let vectors = total(|it| it.vectors);
    let retimings = total(|it| it.retimings);
    let panels = total(|it| usize::from(it.has_a_panel));
    println!(
        "{} seeds, {panels} with a panel: {rounds} rounds verified, {retimings} of them retimings, \
         {voids} setbacks, {vectors} vectors",
        outcomes.len()
    );
    let stacking = total(|it| usize::from(it.stacks));
    let evictions = total(|it| it.evictions);
    println!("Gains stack in {stacking} of them, with {evictions} evictions");
    assert!(
        asked.is_some() || evictions > stacking / 4,
        "hardly any saboteur is in the leader's tree"
    );
    assert!(
        asked.is_some() || retimings > outcomes.len(),
        "hardly any winner is timed again"
    );
    assert!(
        asked.is_some() || voids > outcomes.len() / 2,
        "the faults hardly touch any round"
    );
}

#[test]
fn a_seed_replays_to_the_same_evidence_and_the_same_weights() {
    let [first, again, other] = [1, 1, 2].map(|seed| play(seed).history);
    assert_eq!(first, again);
    assert_ne!(first, other);
}

/// How often two evaluators decide alike on one challenger: both crown it, or neither does.
fn agreement_rate((noise, gap): (usize, usize)) -> f64 {
    let trials = std::env::var("SCRUTINEER_TRIALS").map_or(500, |count| count.parse().unwrap());
    let mut scenario = Scenario::new(NOISES[noise], GAPS[gap], trials);
    scenario.leader_score = Some(0.2);
    scenario.challengers = 1;

    let crowned = scenario.simulate().crowned_rate;
    crowned * crowned + (1.0 - crowned) * (1.0 - crowned)
}

/// The same question with many more trials, for which the rules alone are enough.
#[test]
fn independent_evaluators_agree_on_the_leader_unless_the_gap_is_near_the_noise() {
    println!(
        "How often two evaluators agree on whether one challenger takes the lead, \
         under the usual rules"
    );
    print_table(|cell| format!("{:.1}%", 100.0 * agreement_rate(cell)));

    for noise in 0..NOISES.len() {
        assert!(agreement_rate((noise, 0)) > 0.98);
        assert!(agreement_rate((noise, GAPS.len() - 1)) > 0.95);
    }
}

/// Prints a row for each noise and a column for each gap. `cell` gets the index of each.
fn print_table(cell: impl Fn((usize, usize)) -> String) {
    let headings = GAPS.map(|gap| format!("{}%", 100.0 * gap));
    println!("| noise \\ gap | {} |", headings.join(" | "));
    for (row, noise) in NOISES.iter().enumerate() {
        let cells = Vec::from_iter((0..GAPS.len()).map(|gap| cell((row, gap))));
        println!("| {}% | {} |", 100.0 * noise, cells.join(" | "));
    }
}
