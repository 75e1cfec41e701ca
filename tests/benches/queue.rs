//! The validator's own share of a verdict's time, and what slots do for a long queue, on the tiny engine.
//!
//! docs/benchmarks.md has the method and the figures. `-- share` or `-- slots` runs one part.

#![allow(clippy::unwrap_used)]

use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use scrutineer_tests::tiny;
use scrutineer_tests::world::{World, list, owner_filter, rounds, tidy, verdicts};
use serde_json::json;

const MOST_OWN_SECONDS: f64 = 10.0;
const SUBMISSIONS: usize = 200;
const MINERS: usize = 4;
const LEAST_SPEED_UP: f64 = 3.5;

#[tokio::main]
async fn main() {
    let is_wanted = |other: &str| std::env::args().all(|word| word != other);
    let is_quick = !is_wanted("slots") || own_share().await < MOST_OWN_SECONDS;
    let does_scale = !is_wanted("share") || speed_up().await >= LEAST_SPEED_UP;
    assert!(is_quick && does_scale, "a target is missed");
}

fn no_faster(number: usize) -> String {
    tiny::at_start(&format!("NUMBER = {number}"))
}

/// Returns the largest, of submissions that come one at a time.
async fn own_share() -> f64 {
    let (mut world, mut largest) = (World::with_blocks_of(1000, false, json!({})).await, 0.0_f64);
    world.start_node_with_a_log();
    world.until_logged("is ready").await;
    for (number, patch) in (1..).zip([
        no_faster(0),
        tiny::fast(),
        no_faster(1),
        tiny::wrong(),
        no_faster(2),
    ]) {
        let mut events = Command::new("docker");
        events.args([
            "events",
            "--format",
            "{{.TimeNano}} {{.Action}}",
            "--filter",
            &owner_filter(&world.path("data")),
        ]);
        let mut events = events.stdout(Stdio::piped()).spawn().unwrap();
        world.submit(1, &patch).await;
        let (finalized, verdict) = (
            Instant::now(),
            verdicts(&world.settled(number).await).pop().unwrap(),
        );
        let whole = finalized.elapsed().as_secs_f64();
        events.kill().unwrap();
        let (starts, engines) =
            time_of_engines(&String::from_utf8(events.wait_with_output().unwrap().stdout).unwrap());
        println!(
            "{verdict}: {whole:.1} s, less {engines:.1} s in {starts} engines, leaves {:.1} s",
            whole - engines
        );
        largest = largest.max(whole - engines);
    }
    largest
}

/// An engine is the container that runs while its relay does, until it is killed.
fn time_of_engines(events: &str) -> (usize, f64) {
    let (mut running, mut since, mut starts, mut seconds) = (0, None, 0, 0.0);
    for (nanos, action) in events.lines().filter_map(|line| line.split_once(' ')) {
        let now = nanos.parse::<f64>().unwrap() / 1e9;
        running += i32::from(action == "start") - i32::from(action == "die");
        match action {
            "start" if running == 2 => (since, starts) = (Some(now), starts + 1),
            "kill" | "die" => seconds += since.take().map_or(0.0, |since| now - since),
            _ => {}
        }
    }
    (starts, seconds)
}

/// Of four slots over one. Each node starts with an empty ledger, and finds the whole queue on the chain.
async fn speed_up() -> f64 {
    let terms =
        json!({"round": {"max_challengers": 10, "cohort": 10}, "workload": {"output_tokens": 32}});
    let mut world = World::with_blocks_of(250, false, terms).await;
    world.patience = Duration::from_secs(7200);
    let submit_in_turn = async |miner: usize| {
        for number in (miner..SUBMISSIONS).step_by(MINERS) {
            world.submit(1 + miner, &no_faster(number)).await;
        }
    };
    futures::future::join_all((0..MINERS).map(submit_in_turn)).await;

    let mut seconds = Vec::new();
    for slots in [4, 2, 1] {
        world.change("node.json", json!({"docker": {"slots": slots}}));
        let began_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        world.start_node_with_a_log();
        let status = world.settled(SUBMISSIONS).await;
        world.stop_node("INT").await;
        assert_eq!(verdicts(&status), ["scored"; SUBMISSIONS]);
        let events = list(&status["submissions"])
            .iter()
            .flat_map(|submission| list(&submission["events"]));
        let took = (events
            .map(|event| event["unix_ms"].as_u64().unwrap())
            .max()
            .unwrap()
            - began_ms) as f64
            / 1000.0;
        let starts = std::fs::read_to_string(world.path("log"))
            .unwrap()
            .matches(": timing ")
            .count();
        println!(
            "{slots} slot(s): {took:.0} s, {} rounds, {starts} starts",
            rounds(&status).len()
        );
        seconds.push(took);
        tidy(&world.path("data"));
        std::fs::remove_dir_all(world.path("data")).unwrap();
    }
    println!(
        "two slots are {:.2} times as fast as one, and four {:.2} times",
        seconds[2] / seconds[1],
        seconds[2] / seconds[0]
    );
    seconds[2] / seconds[0]
}
