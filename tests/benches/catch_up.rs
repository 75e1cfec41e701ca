//! Catch-up beside Bittensor's Python SDK, and its memory. docs/benchmarks.md gives the method and the figures.

#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use futures::TryStreamExt;
use scrutineer_chain::Client;
use scrutineer_config::BlockNumber;
use scrutineer_tests::{memory_mib, output_of, scrutineer, sdk};
use serde_json::{Value, json};

const BLOCKS: u64 = 5000;
const MANY_BLOCKS: u64 = 50_000;
const RUNS: usize = 3;
const LEAST_SPEED_UP: f64 = 10.0;
const MOST_GROWTH: f64 = 1.2;
/// As many transfers as the runtime made for itself in the block that the SDK's makers recorded from a real node.
const BUSY: u16 = 350;

fn main() {
    if let [_, role, endpoint, blocks] = &Vec::from_iter(std::env::args())[..]
        && role == "read"
    {
        return read(endpoint, blocks.parse().unwrap());
    }
    let mut is_met = true;
    for (kind, bookkeeping) in [("busy", BUSY), ("empty", 0)] {
        let chain = Chain::start(BLOCKS, bookkeeping);
        let readers: [(&str, &dyn Fn() -> Value); 4] = [
            ("client", &|| chain.client()),
            ("whole node", &|| chain.node()),
            ("SDK, in order", &|| chain.sdk(1)),
            ("SDK, 32 at once", &|| chain.sdk(32)),
        ];
        // The readers take turns, so that a slow minute falls on all of them.
        let runs = Vec::from_iter(
            (0..RUNS).map(|_| readers.map(|(_, read)| BLOCKS as f64 / figure(&read(), "seconds"))),
        );
        let medians: [f64; 4] = std::array::from_fn(|reader| {
            let mut speeds = Vec::from_iter(runs.iter().map(|run| run[reader]));
            speeds.sort_by(f64::total_cmp);
            let [slowest, median, fastest] = [0, RUNS / 2, RUNS - 1].map(|rank| speeds[rank]);
            println!(
                "{kind} blocks, {}: {median:.0} a second ({slowest:.0} to {fastest:.0})",
                readers[reader].0
            );
            median
        });
        let speed_up = medians[0] / medians[2].max(medians[3]);
        println!(
            "{kind} blocks: the client is {speed_up:.1} times as fast as the SDK at its best\n"
        );
        is_met &= speed_up >= LEAST_SPEED_UP;
    }

    let chains = [BLOCKS, MANY_BLOCKS].map(|blocks| Chain::start(blocks, BUSY));
    for (name, read) in [
        ("client", Chain::client as fn(&Chain) -> Value),
        ("whole node", Chain::node),
    ] {
        let [few, many] = chains
            .each_ref()
            .map(|chain| figure(&read(chain), "peak_mib"));
        println!(
            "peak memory, {name}: {few:.1} MiB for {BLOCKS} blocks, {many:.1} MiB for {MANY_BLOCKS}"
        );
        is_met &= many <= few * MOST_GROWTH;
    }
    assert!(is_met, "a target is missed");
}

fn figure(result: &Value, name: &str) -> f64 {
    result[name].as_f64().unwrap()
}

/// In a process of its own, so that its memory is the client's alone.
#[tokio::main]
async fn read(endpoint: &str, blocks: u64) {
    let settings = serde_json::from_value(json!({"endpoint": endpoint, "netuid": 1})).unwrap();
    let (client, began) = (Client::connect(&settings).await.unwrap(), Instant::now());
    let read = client
        .blocks(BlockNumber(1)..=BlockNumber(blocks))
        .try_fold(0, async |count, _| Ok(count + 1));
    assert_eq!(read.await, Ok(blocks));
    println!(
        "{}",
        json!({"seconds": began.elapsed().as_secs_f64(), "peak_mib": memory_mib(std::process::id(), "VmHWM")})
    );
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and(self.0.wait());
    }
}

fn line_with(words: &str, output: &mut BufReader<impl Read>) -> String {
    output
        .lines()
        .map(Result::unwrap)
        .find(|line| line.contains(words))
        .unwrap()
}

struct Chain {
    settings: Value,
    blocks: u64,
    bookkeeping: u16,
    folder: tempfile::TempDir,
    _devnet: Process,
}

impl Chain {
    fn start(blocks: u64, bookkeeping: u16) -> Self {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), scrutineer());
        command.args([
            "devnet",
            "--json",
            "--listen",
            "127.0.0.1:0",
            "--block-ms",
            "12000",
            "--tempo",
            "360",
        ]);
        command.args([
            "--switch",
            &format!("bookkeeping {bookkeeping}"),
            "--switch",
            &format!("skip {}", blocks + 1),
        ]);
        let command = command
            .arg("--wallets")
            .arg(folder.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut devnet = Process(command.spawn().unwrap());
        let settings = line_with(
            "endpoint",
            &mut BufReader::new(devnet.0.stdout.as_mut().unwrap()),
        );
        line_with(
            "switch 2 is thrown",
            &mut BufReader::new(devnet.0.stderr.as_mut().unwrap()),
        );
        Self {
            settings: serde_json::from_str(&settings).unwrap(),
            blocks,
            bookkeeping,
            folder,
            _devnet: devnet,
        }
    }

    fn endpoint(&self) -> &str {
        self.settings["endpoint"].as_str().unwrap()
    }

    fn client(&self) -> Value {
        let mut command = Command::new(std::env::current_exe().unwrap());
        output_of(command.args(["read", self.endpoint(), &self.blocks.to_string()]))
            .parse()
            .unwrap()
    }

    fn sdk(&self, at_once: usize) -> Value {
        let mut command = sdk("catch_up.py", self.folder.path());
        let result: Value = output_of(command.args([
            self.endpoint(),
            &self.blocks.to_string(),
            &at_once.to_string(),
        ]))
        .parse()
        .unwrap();
        // The dev chain may have made its first block before the switches were thrown.
        assert!(
            figure(&result, "events") >= (self.blocks - 1) as f64 * f64::from(self.bookkeeping + 1)
        );
        result
    }

    /// From a fresh ledger. It has no Docker to reach, so it only follows.
    fn node(&self) -> Value {
        let data = tempfile::tempdir().unwrap();
        let file = json!({
            "format": 1, "data_dir": data.path(), "chain": self.settings, "wallet": {"path": ".", "name": "alice"},
            "campaigns": [concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/cpu-demo/campaign.toml")],
            "docker": {"host": "unix:///nonexistent"}, "models": {"hub": self.endpoint().replace("ws:", "http:")},
        });
        let path = self.folder.path().join("node.json");
        std::fs::write(&path, file.to_string()).unwrap();
        let mut node = Process(
            scrutineer()
                .args(["run", "--dry-run", "--config"])
                .arg(path)
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let mut log = BufReader::new(node.0.stderr.take().unwrap());
        line_with("catching up", &mut log);
        let began = Instant::now();
        line_with("caught up", &mut log);
        json!({"seconds": began.elapsed().as_secs_f64(), "peak_mib": memory_mib(node.0.id(), "VmHWM")})
    }
}
