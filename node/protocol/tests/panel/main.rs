//! Whole histories of a panel, on the real rules and a simulated chain. One seed fixes all that
//! happens. `SCRUTINEER_SEEDS=17..18` replays one, and `make simulate` runs 10,000.
//!
//! There is no daemon or ledger. Each validator reads at its own pace, and may join late, crash,
//! read blocks again or be restored from a backup. Seats are added, removed, slow or silent, and
//! seats and miners swap hotkeys. Patches are clear gains, close calls, copies or broken, and some
//! reach only some seats. As many seats as the panel allows may lie, in the ways of `liar.rs`.
//! These must hold:
//!
//! - From the founding on, every honest validator has the same vector in every epoch that it has
//!   read up to.
//! - Every patch has its verdict within 60 patiences of the last commitment or mishap.
//! - No sound patch is disqualified or rejected, and copies are crowned no more often than the
//!   campaign's risk allows.
//! - A clear gain is crowned. It may end as a split only where an honest seat is slow or down, or
//!   lacks a patch or its journal.
//! - No credit is above every honest price, and each lies between two once all honest seats have
//!   priced it.
//! - No honest seat says two things or erases the owner's list, and no copied seal opens.
//! - No honest seat passes the quota, unless a report that it took for lost lands beside the next.
//!   Its heartbeats may then be refused until the epoch ends.
//!
//! A run of 100 seeds or more also fails if one of those events never happened.

#![allow(clippy::unwrap_used)]

mod chain;
mod ledger;
mod liar;
mod racing;
mod referee;
mod reporter;
mod script;
mod tally;
mod validator;
mod world;

use std::ops::Range;
use std::sync::Mutex;

use script::Script;
use tally::{Seen, Tally};

const USUAL_SEEDS: Range<u64> = 0..100;
/// Fewer histories may lack a kind of event.
const SEEDS_WITH_EVERY_EVENT: u64 = 100;
/// The campaign's risk of a false win.
const RISK: f64 = 0.001;

/// A history that fails keeps no other from being played.
fn play(seed: u64) -> Tally {
    let played = std::panic::catch_unwind(|| world::play(&Script::of(seed)));
    played.unwrap_or_else(|_| Tally::of_a_failure(seed))
}

fn requested_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SCRUTINEER_SEEDS").ok()?;
    let (first, end) = text
        .split_once("..")
        .expect("SCRUTINEER_SEEDS is a range, such as 0..100");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

fn play_all(seeds: Range<u64>, threads: usize) -> Tally {
    let seeds = Mutex::new(seeds);
    let total = Mutex::new(Tally::default());

    // The lock is released before the seed is played.
    let next_seed = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                for tally in std::iter::from_fn(next_seed).map(play) {
                    total.lock().unwrap().add(tally);
                }
            });
        }
    });
    total.into_inner().unwrap()
}

#[test]
fn honest_validators_have_equal_vectors_and_no_history_stalls() {
    let asked = requested_seeds();
    // Beside other tests, it keeps to one core.
    let threads = match asked {
        Some(_) => std::thread::available_parallelism().unwrap().get(),
        None => 1,
    };
    let seeds = asked.unwrap_or(USUAL_SEEDS);
    let histories = seeds.end - seeds.start;

    let tally = play_all(seeds, threads);
    println!("{histories} histories\n{tally}");
    assert!(
        tally.failed_seeds.is_empty(),
        "these seeds fail: {:?}; SCRUTINEER_SEEDS=17..18 replays seed 17",
        tally.failed_seeds
    );

    // Three standard deviations above what the risk allows.
    let allowed = RISK * tally.of(Seen::CopyJudged) as f64;
    let crowned = tally.of(Seen::CopyCrowned) as f64;
    assert!(
        crowned <= (allowed + 3.0 * allowed.sqrt()).ceil(),
        "{crowned} copies were crowned"
    );
    if histories >= SEEDS_WITH_EVERY_EVENT {
        assert_eq!(tally.missing(), [], "these never happened");
    }
}

#[test]
fn a_seed_replays_to_the_same_history() {
    let [first, again, other] = [1, 1, 2].map(play);
    assert_eq!(first, again);
    assert_ne!(first, other);
}
