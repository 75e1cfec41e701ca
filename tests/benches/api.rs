//! Every route's p99 on a small and a large ledger, and what a flood does to a timing.
//! docs/benchmarks.md has the figures.
//!
//! The ledgers repeat a real run's submissions. A route's figure is the median p99 of three
//! one-second runs of wrk, with no round running. The event stream, logs, uploads and revealed
//! patches are left out.
//!
//! For the flood, the tiny engine spends a fixed CPU time on each token, on a core of its own or on
//! the node's. In every second round, wrk asks for the campaign's page over 64 connections, with no
//! rate limit. That shows time which the server takes from the engine or from the node's clock, but
//! not a shared cache.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use scrutineer_config::{Account, BlockNumber, EmissionRule, Hotkey, PatchHash, SubmissionId};
use scrutineer_ledger::Ledger;
use scrutineer_protocol::panel::{Joined, LoneSeats};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_protocol::weight_journal::{WeightReasons, WeightRecord};
use scrutineer_tests::public::{Public, copy_of_a_ledger};
use scrutineer_tests::world::{World, rounds};
use scrutineer_tests::{output_of, tiny};
use serde_json::json;

const SIZES: [u64; 2] = [10_000, 100_000];
/// The fixture's submissions. It is group 0, and each copy of it is a further group.
const GROUP_SIZE: u64 = 5;
const GROUPS_IN_A_BATCH: u64 = 100;
const WAITING: u64 = 200;
const MINERS: u64 = 20;
const RUNS: usize = 3;
const MOST_P99_MS: f64 = 20.0;
const MOST_GROWTH: f64 = 2.0;
const PAIRS: usize = 3;
/// The usual minimum gain.
const MOST_SLOWING: f64 = 0.01;

const ROUTES: &str = "/health /metrics /openapi.json /v1/stats /v1/campaigns /v1/campaigns/{C} \
    /v1/campaigns/{C}/leader /v1/campaigns/{C}/queue /v1/campaigns/{C}/submissions \
    /v1/campaigns/{C}/submissions?limit=200&offset={deep} /v1/campaigns/{C}/submissions/{hash} \
    /v1/campaigns/{C}/submissions/{hash}/patch-availability \
    /v1/campaigns/{C}/submissions/{hash}/patch /v1/campaigns/{C}/submissions/{hash}/build-log \
    /v1/campaigns/{C}/fingerprints/{hash} /v1/submissions/{hash} /v1/submissions/{waiting} \
    /v1/campaigns/{C}/unused-payments /v1/campaigns/{C}/panel /v1/seats/{hotkey} \
    /v1/campaigns/{C}/tree /v1/campaigns/{C}/accounts /v1/campaigns/{C}/accounts.csv \
    /v1/hotkeys/{hotkey}/submissions /v1/refused-commitments /v1/blocks/1000/submissions \
    /v1/campaigns/{C}/rounds?limit=200 /v1/campaigns/{C}/score-progress /v1/rounds/{C}-1 \
    /v1/rounds/{C}-1/entries/1/report /v1/weights /v1/weights/history?limit=200 / /campaign/{C} \
    /submission/{leader} /round/{C}-1 /weights /miner/{hotkey} /search?q={hash} /docs";

fn main() {
    let mut is_met = true;
    if is_wanted("routes") {
        is_met &= runtime().block_on(routes());
    }
    if is_wanted("flood") {
        pin_to("1");
        for nodes_core in ["1", "0"] {
            is_met &= runtime().block_on(flood(nodes_core));
        }
    }
    assert!(is_met, "a target is missed");
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Runtime::new().unwrap()
}

/// Both parts run, unless the command line names one.
fn is_wanted(part: &str) -> bool {
    std::env::args().all(|word| !["routes", "flood"].contains(&&*word) || word == part)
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

fn miner(number: u64) -> Hotkey {
    Hotkey(Account([1 + (number % MINERS) as u8; 32]))
}

fn hash(number: u64) -> PatchHash {
    PatchHash::of(number.to_string().as_bytes())
}

/// Each group has a block of its own, from 1000 on.
fn submission_id(number: u64) -> SubmissionId {
    SubmissionId {
        block: BlockNumber(999 + number / GROUP_SIZE),
        event: (number % GROUP_SIZE) as u32,
    }
}

/// Repeats the fixture's submissions, with their round and a vector, until there are `size`.
fn grow(data_dir: &Path, size: u64) {
    let ledger = Ledger::open(data_dir).unwrap();
    let samples = Samples::read(&ledger);

    let groups = size / GROUP_SIZE;
    for first in (1..groups).step_by(GROUPS_IN_A_BATCH as usize) {
        let batch = first..groups.min(first + GROUPS_IN_A_BATCH);
        // A round can be indexed only once its entrants are stored.
        samples.write_submissions(&ledger, batch.clone(), size - WAITING);
        samples.write_rounds_and_vectors(&ledger, batch);
    }
}

/// The fixture's records, of which a group is a copy.
struct Samples {
    /// In chain order. The first has won the round.
    submissions: Vec<Submission>,
    /// The winner, as it was while it waited for the round.
    waiting: Submission,
    round: Round,
    vector: WeightRecord,
    reasons: Option<WeightReasons>,
    /// When the winner was scored. Every copy is written at this time.
    unix_ms: u64,
}

impl Samples {
    fn read(ledger: &Ledger) -> Self {
        let mut submissions = ledger.newest_submissions(usize::MAX).unwrap();
        submissions.reverse();
        assert_eq!(submissions.len() as u64, GROUP_SIZE);

        let winner = &submissions[0];
        let vector = ledger.newest_weights(1).unwrap().remove(0);
        Self {
            waiting: before_its_round(winner),
            round: ledger.round(winner.campaign, 1).unwrap().unwrap(),
            reasons: ledger.weight_reasons(&vector).unwrap(),
            unix_ms: winner.changed_at_ms(),
            vector,
            submissions,
        }
    }

    fn write_submissions(&self, ledger: &Ledger, groups: Range<u64>, first_waiting: u64) {
        let mut update = ledger.update(self.unix_ms);
        for number in groups.start * GROUP_SIZE..groups.end * GROUP_SIZE {
            let mut copy = if number < first_waiting {
                self.submissions[(number % GROUP_SIZE) as usize].clone()
            } else {
                self.waiting.clone()
            };
            copy.id = submission_id(number);
            copy.hotkey = miner(number);
            copy.commitment.as_mut().unwrap().patch_hash = hash(number);
            update.advance(&mut copy, []).unwrap();
        }
        update.commit_without_waiting().unwrap();
    }

    fn write_rounds_and_vectors(&self, ledger: &Ledger, groups: Range<u64>) {
        let mut update = ledger.update(self.unix_ms);
        for group in groups {
            update.round(&self.round_of(group));

            let mut vector = self.vector.clone();
            vector.number += group;
            update.weights(&vector);
            if let Some(reasons) = &self.reasons {
                update.weight_reasons(vector.number, reasons);
            }
        }
        update.commit_without_waiting().unwrap();
    }

    fn round_of(&self, group: u64) -> Round {
        // A round names its entrants in many fields, so they are replaced in its JSON.
        let mut text = serde_json::to_string(&self.round).unwrap();
        for (number, sample) in (group * GROUP_SIZE..).zip(&self.submissions) {
            let old_id = format!("\"{}\"", sample.id);
            let new_id = format!("\"{}\"", submission_id(number));
            text = text.replace(&old_id, &new_id);
        }

        let mut round: Round = serde_json::from_str(&text).unwrap();
        round.ordinal += group;
        round
    }
}

fn before_its_round(submission: &Submission) -> Submission {
    let mut waiting = Submission::new(
        submission.id,
        submission.campaign,
        submission.hotkey,
        submission.commitment.clone(),
        submission.committed_at_ms(),
    );
    waiting.payment = submission.payment;
    waiting.first_fetch = submission.first_fetch;
    waiting.fingerprint = submission.fingerprint;

    for logged in submission.log().skip(1) {
        if matches!(logged.event, Event::RoundAssigned { .. }) {
            break;
        }
        waiting
            .append(logged.event.clone(), logged.unix_ms)
            .unwrap();
    }
    waiting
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
    [("us", 0.001), ("ms", 1.0), ("s", 1000.0)]
        .into_iter()
        .find_map(|(unit, ms)| Some(p99.strip_suffix(unit)?.parse::<f64>().ok()? * ms))
        .unwrap()
}

/// So that the panel's routes have an answer.
fn seat_alone(data_dir: &Path, seat: Hotkey) {
    let ledger = Ledger::open(data_dir).unwrap();
    let mut campaign = ledger.campaigns().unwrap().remove(0);
    // Only such a campaign has a tree.
    campaign.emission.rule = EmissionRule::Contribution;
    campaign.emission.stacks = true;
    let joined = Joined {
        lone: LoneSeats {
            publisher: None,
            fallback: Some(seat),
        },
        from_block: campaign.opens_at_block,
        is_assumed: false,
    };
    let mut update = ledger.update(0);
    update.campaign(&campaign);
    update.join(campaign.id, &joined);
    update.commit().unwrap();
}

/// A server on a grown ledger.
struct Server {
    public: Public,
    /// What each placeholder in `ROUTES` stands for.
    names: BTreeMap<&'static str, String>,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn start(size: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let node_file = copy_of_a_ledger("ledger-3", folder.path());
        let began = Instant::now();
        grow(folder.path(), size);
        let seconds = began.elapsed().as_secs_f64();
        println!("{size} submissions were written in {seconds:.1} s");
        seat_alone(folder.path(), miner(0));

        let public = Public::alone(&node_file).await;
        let stats = public.json("/v1/stats").await;
        let accepted = stats["submissions"]["total"].as_u64().unwrap();
        let refused = stats["refused_commitments"].as_u64().unwrap();
        assert_eq!(accepted + refused, size);

        let campaigns = public.json("/v1/campaigns").await;
        let campaign = campaigns["campaigns"][0]["campaign_id"].as_str().unwrap();
        let leader = public
            .json(&format!("/v1/campaigns/{campaign}/leader"))
            .await;
        let leader = leader["submission_id"].as_str().unwrap();
        let names = BTreeMap::from([
            ("{C}", campaign.to_owned()),
            ("{leader}", leader.to_owned()),
            ("{hash}", hash(size / 2).to_string()),
            ("{hotkey}", miner(0).to_string()),
            ("{deep}", (size / 2).to_string()),
            ("{waiting}", submission_id(size - 1).to_string()),
        ]);
        Self {
            public,
            names,
            _folder: folder,
        }
    }

    async fn time_route(&self, route: &str) -> f64 {
        let mut path = route.to_owned();
        for (placeholder, value) in &self.names {
            path = path.replace(*placeholder, value);
        }

        // A private patch is refused, and a server with no node is not healthy.
        let (status, body) = self.public.get(&path).await;
        assert!(
            [200, 403].contains(&status) || path == "/health",
            "{path}: {body}"
        );
        p99_ms(&self.public.url(&path))
    }
}

async fn routes() -> bool {
    let small_server = Server::start(SIZES[0]).await;
    let large_server = Server::start(SIZES[1]).await;

    let mut is_met = true;
    for route in ROUTES.split_whitespace() {
        let mut small = Vec::new();
        let mut large = Vec::new();
        // The sizes take turns, so that a slow minute falls on both.
        for _ in 0..RUNS {
            small.push(small_server.time_route(route).await);
            large.push(large_server.time_route(route).await);
        }

        let small = median(small);
        let large = median(large);
        let growth = large / small;
        let is_within = large < MOST_P99_MS && growth <= MOST_GROWTH;
        let mark = if is_within { "" } else { "MISSED" };
        println!("{small:6.2} ms {large:6.2} ms {growth:5.2}x {route} {mark}");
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
    // No patch can win, so there is no leader, and each submission has the next round.
    let terms = json!({
        "round": {"min_gain": 0.5},
        "workload": {"concurrency": 1, "output_tokens": 8},
    });
    let mut world = World::new(false, terms).await;
    let public = Public::of(&world);
    world.change("node.json", json!({"docker": {"engine_cpus": "0"}}));
    pin_to(nodes_core);
    world.start_node();
    pin_to("1");
    world.expect_weights(&[(0, 65535)]).await;

    let mut quiet = Vec::new();
    let mut flooded = Vec::new();
    for round in 1..=2 * PAIRS {
        let is_flooded = round.is_multiple_of(2);
        let seconds = time_a_start(&mut world, &public, round, is_flooded).await;
        if is_flooded {
            flooded.push(seconds);
        } else {
            quiet.push(seconds);
        }
    }
    println!("seconds of a start with no requests: {quiet:.3?}; under a flood: {flooded:.3?}");

    let slowing = median(flooded) / median(quiet) - 1.0;
    println!(
        "with the node on core {nodes_core}, a flood changes the median by {:+.1}%",
        slowing * 100.0
    );
    slowing <= MOST_SLOWING
}

/// Plays a round of one challenger, and returns the seconds of its first start.
async fn time_a_start(world: &mut World, public: &Public, round: usize, is_flooded: bool) -> f64 {
    // A step takes a fixed CPU time, so the host's changing speed drops out, and time that others
    // take does not.
    let step = format!(
        "end = time.thread_time() + 0.1 + {round}e-9; \
         any(time.thread_time() > end for _ in iter(int, 1))"
    );
    let patch = tiny::edit(tiny::MODEL, "time.sleep(STEP_SECONDS)", &step);
    world.submit(1, &patch).await;
    world
        .until("the round", |status| {
            status["submissions"][round - 1]["state"] == "round_assigned"
        })
        .await;

    let campaign = world.campaign.id;
    let page = public.url(&format!("/campaign/{campaign}"));
    let wrk = is_flooded.then(|| start_flood(&page));
    let status = world.settled(round).await;
    drop(wrk);

    // A void round is played again under the next ordinal. Entry 0 is the baseline.
    let ordinal = rounds(&status).len();
    let path = format!("/v1/rounds/{campaign}-{ordinal}/entries/1/report");
    let report = public.json(&path).await;
    let seconds = report["sla"]["timings"][0]["seconds"].as_f64();
    seconds.unwrap_or_else(|| panic!("the challenger was not timed: {report}"))
}

/// It lasts until the child is dropped.
fn start_flood(url: &str) -> tokio::process::Child {
    // A real flood comes from other machines, so its sender yields to the node.
    tokio::process::Command::new("nice")
        .args(["-n", "19", "wrk"])
        .args(["--threads=1", "--connections=64", "--duration=600s", url])
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}
