//! Every route's p99 on a small and a large ledger, and what a flood does to a timing. docs/benchmarks.md has the figures.

#![allow(clippy::unwrap_used)]

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use scrutineer_config::{Account, Digest, Hotkey};
use scrutineer_tests::public::{Public, copy_of_the_first_ledger};
use scrutineer_tests::world::World;
use scrutineer_tests::{output_of, tiny};
use serde_json::{Value, json};

const SIZES: [u64; 2] = [10_000, 100_000];
const WAITING: u64 = 200;
const MINERS: u64 = 20;
const RUNS: usize = 3;
const MOST_P99_MS: f64 = 20.0;
const MOST_GROWTH: f64 = 2.0;
const PAIRS: usize = 3;
/// The usual minimum gain.
const MOST_SLOWING: f64 = 0.01;

const ROUTES: &str = "/health /metrics /openapi.json /v1/stats /v1/campaigns /v1/campaigns/{C} /v1/campaigns/{C}/leader \
    /v1/campaigns/{C}/queue /v1/campaigns/{C}/submissions /v1/campaigns/{C}/submissions?limit=200&offset={deep} \
    /v1/campaigns/{C}/submissions/{hash} /v1/campaigns/{C}/submissions/{hash}/patch-availability \
    /v1/campaigns/{C}/submissions/{hash}/patch /v1/campaigns/{C}/submissions/{hash}/build-log /v1/campaigns/{C}/fingerprints/{hash} \
    /v1/submissions/{hash} /v1/submissions/{waiting} /v1/hotkeys/{hotkey}/submissions /v1/refused-commitments /v1/blocks/1000/submissions \
    /v1/campaigns/{C}/rounds?limit=200 /v1/campaigns/{C}/score-progress /v1/rounds/{C}-1 /v1/rounds/{C}-1/entries/1/report \
    /v1/weights /v1/weights/history?limit=200 / /campaign/{C} /submission/{leader} /round/{C}-1 /weights /miner/{hotkey} \
    /search?q={hash} /docs";

fn main() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let is_wanted = |part: &str| {
        std::env::args().all(|word| !["routes", "flood"].contains(&&*word) || word == part)
    };
    let is_fast = !is_wanted("routes") || runtime().block_on(routes());
    pin_to("1");
    let is_quiet =
        !is_wanted("flood") || ["1", "0"].map(|core| runtime().block_on(flood(core))) == [true; 2];
    assert!(is_fast && is_quiet, "a target is missed");
}

/// This thread, and what it starts from now on.
fn pin_to(core: &str) {
    output_of(Command::new("taskset").args([
        "--pid",
        "--cpu-list",
        core,
        &std::process::id().to_string(),
    ]));
}

fn miner(number: u64) -> String {
    Hotkey(Account([1 + (number % MINERS) as u8; 32])).to_string()
}

fn hash(number: u64) -> String {
    Digest::of(number.to_string()).to_string()
}

/// Repeats the first release's four submissions, with their round and a vector, in its format. `serve` indexes them.
fn grow(ledger: &Path, submissions: u64) {
    let db = rocksdb::DB::open_default(ledger).unwrap();
    let read = |table: &str| {
        let rows = db
            .prefix_iterator(table)
            .map(Result::unwrap)
            .take_while(|(key, _)| key.starts_with(table.as_bytes()));
        Vec::from_iter(rows.map(|(_, value)| serde_json::from_slice::<Value>(&value).unwrap()))
    };
    let (samples, round, mut vector) = (
        read("submission/"),
        read("round/").remove(0),
        read("weights/").pop().unwrap(),
    );
    let (campaign, vectors) = (
        round["campaign"].as_str().unwrap(),
        vector["number"].as_u64().unwrap(),
    );
    for group in 1..submissions / 4 {
        let (block, mut round) = (999 + group, round.to_string());
        for (event, sample) in (0..).zip(&samples) {
            let (number, id) = (4 * group + event, format!("\"{block}-{event}\""));
            round = round.replace(&sample["id"].to_string(), &id);
            let mut copy = sample.clone();
            (copy["id"], copy["hotkey"], copy["commitment"]["patch_hash"]) = (
                id.parse().unwrap(),
                miner(number).into(),
                hash(number).into(),
            );
            if number >= submissions - WAITING {
                copy["later"] = json!(samples[0]["later"].as_array().unwrap()[..9]);
            }
            db.put(
                format!("submission/{block:020}-{event:010}"),
                copy.to_string(),
            )
            .unwrap();
        }
        let mut round: Value = round.parse().unwrap();
        (round["ordinal"], vector["number"]) = (json!(group + 1), json!(vectors + group));
        db.put(
            format!("round/{campaign}/{:020}", group + 1),
            round.to_string(),
        )
        .unwrap();
        db.put(
            format!("weights/{:020}", vectors + group),
            vector.to_string(),
        )
        .unwrap();
    }
}

/// One request at a time, so that it is the route's time and not a queue's.
fn p99_ms(url: &str) -> f64 {
    let report = output_of(Command::new("wrk").args([
        "--threads=1",
        "--connections=1",
        "--duration=1s",
        "--latency",
        url,
    ]));
    assert!(!report.contains("Socket errors"), "{report}");
    let p99 = report
        .lines()
        .find_map(|line| line.trim().strip_prefix("99%"))
        .unwrap()
        .trim();
    let in_unit = |(unit, ms): (&str, f64)| Some(p99.strip_suffix(unit)?.parse::<f64>().ok()? * ms);
    [("us", 0.001), ("ms", 1.0), ("s", 1000.0)]
        .into_iter()
        .find_map(in_unit)
        .unwrap()
}

async fn routes() -> bool {
    let mut servers = Vec::new();
    for size in SIZES {
        let folder = tempfile::tempdir().unwrap();
        let node_file = copy_of_the_first_ledger(folder.path());
        grow(&folder.path().join("ledger"), size);
        let began = Instant::now();
        let public = Public::alone(&node_file).await;
        println!(
            "{size} submissions were indexed in {:.1} s",
            began.elapsed().as_secs_f64()
        );
        let stats = public.json("/v1/stats").await;
        assert_eq!(
            stats["submissions"]["total"].as_u64().unwrap()
                + stats["refused_commitments"].as_u64().unwrap(),
            size
        );
        let campaign = public.json("/v1/campaigns").await["campaigns"][0]["campaign_id"].take();
        let leader = public
            .json(&format!(
                "/v1/campaigns/{}/leader",
                campaign.as_str().unwrap()
            ))
            .await["submission_id"]
            .take();
        let names = json!({
            "C": campaign, "leader": leader, "hash": hash(size / 2), "hotkey": miner(0), "deep": (size / 2).to_string(),
            "waiting": format!("{}-3", 998 + size / 4),
        });
        servers.push((public, names, folder));
    }
    let mut is_met = true;
    for route in ROUTES.split_whitespace() {
        let mut times = [Vec::new(), Vec::new()];
        // The sizes take turns, so that a slow minute falls on both.
        for (size, (public, names, _)) in
            servers.iter().enumerate().cycle().take(RUNS * SIZES.len())
        {
            let names = names.as_object().unwrap().iter();
            let path = names.fold(route.to_owned(), |path, (name, value)| {
                path.replace(&format!("{{{name}}}"), value.as_str().unwrap())
            });
            let (status, body) = public.get(&path).await;
            assert!(
                [200, 403].contains(&status) || path == "/health",
                "{path}: {body}"
            );
            times[size].push(p99_ms(&public.url(&path)));
        }
        let [small, large] = times.map(median);
        let is_within = large < MOST_P99_MS && large <= small * MOST_GROWTH;
        println!(
            "{small:6.2} ms {large:6.2} ms {:5.2}x {route} {}",
            large / small,
            if is_within { "" } else { "MISSED" }
        );
        is_met &= is_within;
    }
    is_met
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The engine has core 0, and wrk and the chain core 1. The node may share either.
async fn flood(nodes_core: &str) -> bool {
    let mut world = World::new(
        false,
        json!({"round": {"min_gain": 0.5}, "workload": {"concurrency": 1, "output_tokens": 8}}),
    )
    .await;
    let public = Public::of(&world);
    world.change(
        "node.json",
        json!({"docker": {"engine_cpus": "0"}, "server": {"requests_per_second": 1_000_000}}),
    );
    pin_to(nodes_core);
    world.start_node();
    pin_to("1");
    world.expect_weights(&[(0, 65535)]).await;
    let (campaign, mut seconds) = (world.campaign.id, [Vec::new(), Vec::new()]);
    for round in 1..=2 * PAIRS {
        // A step takes a fixed CPU time, so the host's changing speed drops out, and time that others take does not.
        let step = format!(
            "end = time.thread_time() + 0.1 + {round}e-9; any(time.thread_time() > end for _ in iter(int, 1))"
        );
        let patch = tiny::edit(tiny::MODEL, "time.sleep(STEP_SECONDS)", &step);
        world.submit(1, &patch).await;
        world
            .until("the round", |status| {
                status["submissions"][round - 1]["state"] == "round_assigned"
            })
            .await;
        // A real flood comes from other machines, so its sender yields to the node.
        let mut wrk = tokio::process::Command::new("nice");
        wrk.args(["-n", "19", "wrk"]);
        wrk.args([
            "--threads=1",
            "--connections=64",
            "--duration=600s",
            &public.url(&format!("/campaign/{campaign}")),
        ]);
        let flood = (round % 2 == 0).then(|| {
            wrk.stdout(Stdio::null())
                .kill_on_drop(true)
                .spawn()
                .unwrap()
        });
        world.settled(round).await;
        drop(flood);
        let report = public
            .json(&format!("/v1/rounds/{campaign}-{round}/entries/1/report"))
            .await;
        seconds[1 - round % 2].push(report["sla"]["timings"][0]["seconds"].as_f64().unwrap());
    }
    println!(
        "seconds of a start with no requests: {:.3?}; under a flood: {:.3?}",
        seconds[0], seconds[1]
    );
    let [quiet, flooded] = seconds.map(median);
    println!(
        "with the node on core {nodes_core}, a flood changes the median by {:+.1}%",
        (flooded / quiet - 1.0) * 100.0
    );
    flooded <= quiet * (1.0 + MOST_SLOWING)
}
