//! The size of a round's evidence at the size of `examples/vllm-h200`, and the time and memory that
//! `scrutineer evidence verify` takes for 1,000 rounds. docs/benchmarks.md has the figures.
//!
//! The real daemon runs the rounds, on the simulation's chain and host. It would take hours to
//! store starts of this size, so it runs tiny ones. Each is then given the example's requests, keeps
//! its batches' times and so its verdict, and is signed anew.
//!
//! The starts are made up: token ids follow Zipf's law, a quarter of each output quotes its prompt,
//! and tokens come 6 to 10 ms apart, with some longer waits.

#![allow(clippy::unwrap_used, dead_code)]

#[path = "evidence/samples.rs"]
mod samples;
mod simulated;

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use samples::{BATCHES, OUTPUT_TOKENS, REQUESTS_PER_BATCH, Samples};
use scrutineer_chain::Keypair;
use scrutineer_config::{Campaign, Digest};
use scrutineer_protocol::evidence::{
    Bundle, Entry, FileName, Head, RoundRecord, Trial, open, sign,
};
use scrutineer_tests::{output_of, scrutineer};
use serde_json::{Value, json};
use simulated::Validator;

const ROUNDS: u64 = 1000;
const BETWEEN_WINNERS: u64 = 50;

const LARGEST_SHARE: f64 = 0.2;
const MOST_SECONDS: f64 = 60.0;
const MOST_MIB: f64 = 512.0;

/// One round, and the bytes that it takes in each format.
struct Size {
    starts: usize,
    /// Its measurements alone, so this errs on the small side.
    format_1: usize,
    /// Its whole file.
    format_2: usize,
}

impl Size {
    fn share(&self) -> f64 {
        self.format_2 as f64 / self.format_1 as f64
    }
}

struct Cost {
    seconds: f64,
    peak_mib: f64,
}

fn main() {
    let samples = Samples::new();
    let held_out = json!({"pool": "held-out.jsonl", "pool_hash": Digest::of("held out")});

    println!("With a held-out pool, as in the example:");
    let holds_as_it_is = measure(&samples, held_out);
    println!("With no held-out pool, so that every token is published:");
    let holds_in_public = measure(&samples, Value::Null);
    assert!(holds_as_it_is && holds_in_public, "a target is missed");
}

/// Returns whether the targets are met.
fn measure(samples: &Samples, held_out: Value) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    simulated::runtime().block_on(run_rounds(folder, held_out));
    let export = [
        "evidence",
        "export",
        "--config",
        "node.json",
        "--out",
        "out",
    ];
    output_of(scrutineer().args(export).current_dir(folder));

    let sizes = enlarge_log(&folder.join("out"), samples);
    let all = Size {
        starts: sizes.iter().map(|size| size.starts).sum(),
        format_1: sizes.iter().map(|size| size.format_1).sum(),
        format_2: sizes.iter().map(|size| size.format_2).sum(),
    };
    let longest = sizes.iter().max_by_key(|size| size.starts).unwrap();
    print_size("the mean round", &all, ROUNDS);
    print_size("the longest round", longest, 1);

    let Cost { seconds, peak_mib } = verify(folder);
    println!("  {ROUNDS} rounds verify in {seconds:.1} s, with at most {peak_mib:.0} MiB");
    all.share() <= LARGEST_SHARE && seconds <= MOST_SECONDS && peak_mib <= MOST_MIB
}

fn print_size(name: &str, size: &Size, rounds: u64) {
    let each = |total: usize| total as f64 / rounds as f64;
    println!(
        "  {name}: {:.1} starts, {:.0} kB in format 1, {:.0} kB in format 2 ({:.2}%)",
        each(size.starts),
        each(size.format_1) / 1000.0,
        each(size.format_2) / 1000.0,
        100.0 * size.share()
    );
}

/// Each patch has a round to itself.
async fn run_rounds(folder: &Path, held_out: Value) {
    let terms = json!({
        "workload": {"batches": BATCHES, "held_out": held_out},
        "round": {"max_challengers": 1, "max_confirmation_starts": 24},
    });
    let validator = Validator::start(folder, vec![terms], json!({}), || 0);
    for number in 0..ROUNDS {
        validator.submit(&[time_of_patch(number)]).await;
    }
    validator.settle().await;
}

/// As a share of the baseline's. Each winner is a tenth faster than the last. Half of the other
/// patches gain nothing, and half are as fast as the leader, which takes more pairs to tell.
fn time_of_patch(number: u64) -> f64 {
    if number.is_multiple_of(2) {
        0.9_f64.powi(1 + (number / BETWEEN_WINNERS) as i32)
    } else {
        1.0
    }
}

/// Signs the log anew with starts of the example's size, and ends it after [`ROUNDS`] rounds.
fn enlarge_log(folder: &Path, samples: &Samples) -> Vec<Size> {
    let key = Keypair::from_uri("//Alice").unwrap();
    let head_path = folder.join(FileName::Head.to_string());
    let signed_head = open::<Head>(&fs::read(&head_path).unwrap(), None).unwrap();
    let mut head = Head {
        bundles: 0,
        newest: None,
        ..signed_head.body
    };

    let mut campaign = None;
    let mut sizes = Vec::new();
    while (sizes.len() as u64) < ROUNDS {
        head.bundles += 1;
        let path = folder.join(FileName::Bundle(head.bundles).to_string());
        let signed = open::<Bundle>(&fs::read(&path).unwrap(), None).unwrap();
        let mut bundle = signed.body;
        bundle.previous = head.newest;

        let mut round_size = None;
        for entry in &mut bundle.entries {
            if let Entry::Campaign(manifest) = entry {
                manifest.workload.requests_per_batch = REQUESTS_PER_BATCH;
                manifest.workload.output_tokens = OUTPUT_TOKENS;
                campaign = Some(Campaign::clone(manifest));
            }
            if let Entry::Round(record) = entry {
                round_size = Some(enlarge_round(record, campaign.as_ref().unwrap(), samples));
            }
        }

        let (file, digest) = sign(&bundle, &key).unwrap();
        if let Some(mut size) = round_size {
            size.format_2 = file.len();
            sizes.push(size);
        }
        fs::write(path, file).unwrap();
        head.newest = Some(digest);
    }
    fs::write(head_path, sign(&head, &key).unwrap().0).unwrap();
    sizes
}

/// Returns its size, but for that of its file.
fn enlarge_round(record: &mut RoundRecord, campaign: &Campaign, samples: &Samples) -> Size {
    let steps = record.trial.steps();
    let mut reports = Vec::from_iter(record.trial.reports());
    for (step, report) in steps.iter().zip(&mut reports) {
        if let Ok(measured) = report
            && measured.totals.is_none()
        {
            samples.fill(step, measured);
        }
    }

    let size = Size {
        starts: steps.len(),
        format_1: samples.bytes_in_format_1(&steps, &reports),
        format_2: 0,
    };
    let provenance = record.trial.provenance.clone();
    record.trial = Trial::of(campaign, provenance, &steps, reports, &record.trial.verdict);
    record.manifest_hash = campaign.manifest_hash();
    size
}

fn verify(folder: &Path) -> Cost {
    let report_path = folder.join("report.json");
    let began = Instant::now();
    let mut child = scrutineer()
        .args(["evidence", "--json", "verify", "out"])
        .current_dir(folder)
        .stdout(File::create(&report_path).unwrap())
        .spawn()
        .unwrap();

    let mut peak_mib = 0.0;
    while let Some(so_far) = peak_mib_of(child.id()) {
        peak_mib = so_far;
        std::thread::sleep(Duration::from_millis(5));
    }
    let status = child.wait().unwrap();
    let seconds = began.elapsed().as_secs_f64();

    let report: Value = fs::read_to_string(report_path).unwrap().parse().unwrap();
    assert!(status.success(), "{report}");
    assert_eq!(report["rounds"], ROUNDS);
    assert_eq!(report["carried_over"], 0, "every round is judged again");
    Cost { seconds, peak_mib }
}

/// `None` once the process has ended.
fn peak_mib_of(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with("VmHWM:"))?;
    let kib: f64 = line.split_whitespace().nth(1)?.parse().ok()?;
    Some(kib / 1024.0)
}
