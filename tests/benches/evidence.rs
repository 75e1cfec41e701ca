//! How long `scrutineer evidence verify` takes for 1,000 rounds. docs/benchmarks.md has the figures.
//!
//! The real daemon signs them, on the simulation's chain and host.

#![allow(clippy::unwrap_used, dead_code)]

mod simulated;

use std::path::Path;
use std::time::Instant;

use scrutineer_tests::{output_of, scrutineer};
use serde_json::{Value, json};
use simulated::Validator;

const ROUNDS: u64 = 1000;
const MOST_SECONDS: f64 = 10.0;
/// Requests in each of two batches, and the tokens of each prompt and each output. The target is for the first.
const WORKLOADS: [(u32, u32, u32); 2] = [(4, 100, 64), (16, 256, 128)];

fn main() {
    let seconds = WORKLOADS.map(|(requests, prompt, output)| {
        let folder = tempfile::tempdir().unwrap();
        let workload = json!({"requests_per_batch": requests, "max_input_tokens": prompt, "output_tokens": output});
        simulated::runtime().block_on(sign_rounds(folder.path(), workload));
        let evidence = |arguments: &[&str]| -> Value {
            output_of(scrutineer().args(["evidence", "--json"]).args(arguments).current_dir(&folder)).parse().unwrap()
        };
        evidence(&["export", "--config", "node.json", "--out", "out"]);
        let bytes: u64 = folder.path().join("out").read_dir().unwrap().map(|it| it.unwrap().metadata().unwrap().len()).sum();
        let mut runs = [0; 3].map(|_| {
            let (began, report) = (Instant::now(), evidence(&["verify", "out"]));
            (began.elapsed().as_secs_f64(), report["rounds"].as_u64().unwrap(), report["bundles"].clone())
        });
        runs.sort_by(|one, other| one.0.total_cmp(&other.0));
        let [_, (seconds, rounds, bundles), _] = runs;
        assert!(rounds >= ROUNDS);
        println!("2 x {requests} requests of {prompt} + {output} tokens: {rounds} rounds, {bundles} bundles, {} MB, {seconds:.2} s", bytes / 1_000_000);
        seconds
    });
    assert!(seconds[0] < MOST_SECONDS, "the target is missed");
}

/// Every fiftieth patch is faster than all before it, and each has a round to itself.
async fn sign_rounds(folder: &Path, workload: Value) {
    let time = |number: u64| {
        if number.is_multiple_of(50) {
            0.9_f64.powi(1 + number as i32 / 50)
        } else {
            1.0
        }
    };
    let changes = json!({"workload": workload, "round": {"max_challengers": 1}});
    let validator = Validator::start(folder, vec![changes], json!({}), || 0);
    for number in 0..ROUNDS {
        validator.submit(&[time(number)]).await;
    }
    validator.settle().await;
}
