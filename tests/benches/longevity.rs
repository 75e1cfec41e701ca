//! The daemon's memory and disk over 100,000 submissions.
//!
//! docs/benchmarks.md has the figures. `-- one-campaign` or `-- one-after-another` runs one case.
//!
//! The real daemon and ledger run on the simulation's chain and host, with rounds of ten, a mirror,
//! and both keys of `[retention]` at 7 days. Memory is the process's resident size, less the
//! chain's blocks. RocksDB frees space only as it compacts, so the data folder's figure is the most
//! that was seen in a stride.

#![allow(clippy::unwrap_used, dead_code)]

mod simulated;

use std::path::Path;
use std::process::Command;
use std::time::{Instant, SystemTime};

use scrutineer_tests::{memory_mib, merged};
use serde_json::{Value, json};
use simulated::{BLOCK, Validator};

const SUBMISSIONS: usize = 100_000;
const STRIDE: usize = 10_000;
const BETWEEN_LOOKS: usize = 250;
const BETWEEN_WINNERS: usize = 2000;
const IN_A_ROUND: usize = 10;
/// What a block stands for, so that a week is 2,016 blocks.
const BLOCK_MS: u64 = 300_000;
/// Seven weeks, which is a stride if a round takes fourteen blocks.
const CAMPAIGN_BLOCKS: u64 = 14_112;
/// Enough for rounds of over 30 blocks. Those that are not needed never open.
const CAMPAIGNS: u64 = 24;
/// From early strides, by which the ledger's cache is full, to the last.
const MOST_GROWTH: f64 = 1.2;

/// What a stride has used.
struct Usage {
    /// At its end.
    memory_mib: f64,
    /// The most that the data folder had.
    data_mib: u64,
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("one-campaign") => {
            let strides = measure(vec![json!({})]);
            assert!(is_memory_flat(&strides), "the target for memory is missed");
        }
        Some("one-after-another") => {
            let strides = measure((0..CAMPAIGNS).map(campaign_in_turn).collect());
            assert!(is_memory_flat(&strides), "the target for memory is missed");
            assert!(is_disk_flat(&strides), "the target for disk is missed");
        }
        _ => {
            let are_met = ["one-campaign", "one-after-another"].map(passes_alone);
            assert_eq!(are_met, [true; 2]);
        }
    }
}

/// Each case has a process, and so a memory, of its own.
fn passes_alone(case: &str) -> bool {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(case).status().unwrap().success()
}

fn is_memory_flat(strides: &[Usage]) -> bool {
    strides[strides.len() - 1].memory_mib <= MOST_GROWTH * strides[1].memory_mib
}

fn is_disk_flat(strides: &[Usage]) -> bool {
    let early = most_data_mib(&strides[1..4]);
    let late = most_data_mib(&strides[strides.len() - 3..]);
    late <= MOST_GROWTH * early
}

fn most_data_mib(strides: &[Usage]) -> f64 {
    strides.iter().map(|usage| usage.data_mib).max().unwrap() as f64
}

fn campaign_in_turn(number: u64) -> Value {
    let opens = 1 + number * CAMPAIGN_BLOCKS;
    let closes = opens + CAMPAIGN_BLOCKS;
    json!({
        "id": format!("00000000-0000-4000-8000-{number:012}"),
        "opens_at_block": opens,
        "closes_at_block": closes,
        "pays_until_block": closes,
        "intake": {"max_payment_age_blocks": 300},
    })
}

fn measure(campaigns: Vec<Value>) -> Vec<Usage> {
    println!("{} campaign(s)", campaigns.len());
    let folder = tempfile::tempdir().unwrap();
    simulated::runtime().block_on(submit_all(folder.path(), campaigns))
}

async fn submit_all(folder: &Path, campaigns: Vec<Value>) -> Vec<Usage> {
    let began = Instant::now();
    let validator = start_validator(folder, campaigns);

    let mut strides = Vec::new();
    let mut data_mib = 0;
    for done in (IN_A_ROUND..=SUBMISSIONS).step_by(IN_A_ROUND) {
        validator.submit(&times_of_round(done)).await;
        if done.is_multiple_of(BETWEEN_LOOKS) {
            data_mib = data_mib.max(disk_mib(&folder.join("data")));
        }
        if !done.is_multiple_of(STRIDE) {
            continue;
        }

        // The chain shares the process.
        let chain_mib = validator.bytes_of_blocks() as f64 / f64::from(1 << 20);
        let node_mib = memory_mib(std::process::id(), "VmRSS") - chain_mib;
        let mirror_mib = disk_mib(&folder.join("mirror"));
        println!(
            "{done}, at block {}: {node_mib:.1} MiB, less {chain_mib:.1} of the chain; \
             data at most {data_mib} MiB, mirror {mirror_mib}; {:.0?}",
            validator.head(),
            began.elapsed()
        );
        strides.push(Usage {
            memory_mib: node_mib,
            data_mib,
        });
        data_mib = 0;
    }
    strides
}

fn start_validator(folder: &Path, campaigns: Vec<Value>) -> Validator {
    let rounds = json!({"round": {"max_challengers": IN_A_ROUND, "cohort": IN_A_ROUND}});
    let terms = campaigns
        .into_iter()
        .map(|terms| merged(terms, rounds.clone()))
        .collect();
    let settings = json!({
        "retention": {"keep_days": 7, "keep_records_days": 7},
        "evidence": {"mirror_folder": "mirror"},
        "chain": {"block_ms": BLOCK_MS},
    });
    Validator::start(folder, terms, settings, fast_clock())
}

/// Unix time, which gains `BLOCK_MS` with each simulated block.
fn fast_clock() -> impl Fn() -> u64 + Send + Sync + 'static {
    let began = tokio::time::Instant::now();
    let began_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    move || {
        let blocks = began.elapsed().div_duration_f64(BLOCK);
        began_ms + (BLOCK_MS as f64 * blocks) as u64
    }
}

/// As shares of the baseline's, for the round that brings the submissions to `done`.
fn times_of_round(done: usize) -> [f64; IN_A_ROUND] {
    let mut times = [1.0; IN_A_ROUND];
    if done.is_multiple_of(BETWEEN_WINNERS) {
        times[0] = 0.95_f64.powi((done / BETWEEN_WINNERS) as i32);
    }
    times
}

/// `du` reports a file that goes while it looks as an error, and still gives the sum.
fn disk_mib(folder: &Path) -> u64 {
    let output = Command::new("du").arg("-sm").arg(folder).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    report.split_whitespace().next().unwrap().parse().unwrap()
}
