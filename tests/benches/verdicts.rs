//! How long a miner waits for a diagnosis, the gates and an image.
//! docs/benchmarks.md gives the figures.

#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use scrutineer_config::{Campaign, Digest};
use scrutineer_evaluator::{Evaluator, PATCH_SIZE_LIMIT, Settings};
use scrutineer_tests::{docker, merged, output_of, scrutineer};
use serde_json::{Value, json};

const RUNS: usize = 3;
const LOG_BYTES: usize = 64 << 20;
const MOST_DIAGNOSIS_S: f64 = 2.0;
const MOST_IMAGE_S: f64 = 5.0;
/// For ten times the hunks. Linear time gives 10, and quadratic time 100.
const MOST_GROWTH: f64 = 20.0;
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn main() {
    let dir = tempfile::tempdir().unwrap();
    let slowest_diagnosis = diagnoses(dir.path());
    gates(dir.path());
    let steepest_growth = hunks(dir.path());
    let slowest_image = tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(images(dir.path()));
    assert!(
        slowest_diagnosis < MOST_DIAGNOSIS_S && slowest_image < MOST_IMAGE_S,
        "a target is missed"
    );
    assert!(
        steepest_growth < MOST_GROWTH,
        "ten times the hunks take the gates {steepest_growth:.1} times as long"
    );
}

struct Run {
    seconds: f64,
    printed: Value,
}

/// The median run of a command of ours.
fn timed(arguments: &[&str], dir: &Path) -> Run {
    let mut command = scrutineer();
    command.args(arguments).arg("--json").current_dir(dir);

    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let began = Instant::now();
        let output = command.output().unwrap();
        runs.push(Run {
            seconds: began.elapsed().as_secs_f64(),
            printed: serde_json::from_slice(&output.stdout).unwrap(),
        });
    }
    runs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    runs.swap_remove(RUNS / 2)
}

fn recorded(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/evaluator/fixtures/logs/{name}.log")).unwrap()
}

fn diagnoses(dir: &Path) -> f64 {
    let floods = [
        ("a healthy vLLM", recorded("cpu-vllm-healthy")),
        (
            "progress bars",
            "\r\x1b[32mLoading:  5%|#   | 1/20 [00:01<00:30]\x1b[0m".into(),
        ),
        ("one line", "x".into()),
        ("two-byte lines", "x\n".into()),
        ("vLLM's tracebacks", recorded("cpu-vllm-forward")),
        ("interleaved ranks", recorded("interleaved-illegal-access")),
        (
            "compiler errors",
            "a.cu(12): error: identifier \"x\" is undefined\n".into(),
        ),
        (
            "errors between answers",
            recorded("bad-request-then-healthy"),
        ),
        ("short exceptions", "KeyError: 1\n".into()),
        (
            "follow-on errors",
            "BrokenPipeError: [Errno 32] Broken pipe\n".into(),
        ),
    ];
    let ending = recorded("cpu-vllm-import");
    let patched = "vllm/model_executor/models/llama.py";

    let mut slowest = 0.0_f64;
    for (name, piece) in floods {
        let log = piece.repeat(LOG_BYTES / piece.len()) + "\n" + &ending;
        std::fs::write(dir.join("log"), log).unwrap();
        let run = timed(&["diagnose", "log", "--patched", patched], dir);
        assert!(run.printed["message"].is_string());
        println!("diagnose, 64 MiB of {name}: {:.2} s", run.seconds);
        slowest = slowest.max(run.seconds);
    }
    slowest
}

/// A patch of about `bytes`, which adds a file that repeats `line`.
fn new_file(path: &str, line: &str, bytes: usize) -> String {
    let count = bytes / (line.len() + 2);
    let body = format!("+{line}\n").repeat(count);
    format!("--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,{count} @@\n{body}")
}

/// The patch must pass.
fn seconds_of_gates(patch: &str, dir: &Path) -> f64 {
    std::fs::write(dir.join("patch"), patch).unwrap();
    let run = timed(&["patch", "inspect", "patch", "--baseline", "."], dir);
    assert_eq!(run.printed["ok"], true, "{}", run.printed);
    run.seconds
}

fn gates(dir: &Path) {
    let room = PATCH_SIZE_LIMIT - 200_000;
    for (name, patch) in [
        ("Python", new_file("a.py", "x = f(a, b)[1] + 2", room)),
        (
            "CUDA",
            new_file("a.cu", "x = f(a, b)[1] + 2; /* c */", room),
        ),
        (
            "2,000 files",
            (0..2000)
                .map(|file| new_file(&format!("{file}.py"), "x = f(a, b)", room / 2000))
                .collect(),
        ),
    ] {
        let seconds = seconds_of_gates(&patch, dir);
        println!("gates, 5 MiB of {name}: {seconds:.2} s");
    }
}

/// Ten times the hunks, in a file ten times as long, should take ten times as long.
/// Returns the largest such factor among the shapes of patch.
fn hunks(dir: &Path) -> f64 {
    let few = seconds_of_hunks(2000, dir);
    let many = seconds_of_hunks(20_000, dir);
    let factors = many.iter().zip(few).map(|(many, few)| many / few);
    factors.fold(0.0, f64::max)
}

/// One time for each shape of patch.
fn seconds_of_hunks(count: usize, dir: &Path) -> [f64; 3] {
    const HEADER: &str = "--- a/long.py\n+++ b/long.py\n";
    let file = String::from_iter((0..8 * count).map(|line| format!("v{line} = 0\n")));
    std::fs::write(dir.join("long.py"), file).unwrap();

    let mut exact = HEADER.to_owned();
    let mut misplaced = HEADER.to_owned();
    let mut series = String::new();
    for number in 0..count {
        let line = 8 * number + 4;
        let body = format!(" v{} = 0\n+z = 1\n v{line} = 0\n", line - 1);
        let hunk = format!("@@ -{line},2 +{},3 @@\n{body}", line + number);
        exact += &hunk;
        misplaced += &format!("@@ -2,2 +2,3 @@\n{body}");
        if number % 100 == 0 {
            series += HEADER;
        }
        series += &hunk;
    }

    let shapes = [
        ("in place", exact),
        ("with wrong line numbers", misplaced),
        ("in sections", series),
    ];
    shapes.map(|(shape, patch)| {
        let seconds = seconds_of_gates(&patch, dir);
        println!("gates, {count} hunks of one file {shape}: {seconds:.2} s");
        seconds
    })
}

/// On the demo's image of real vLLM, beside a Dockerfile that copies one file.
/// Returns our slowest time.
async fn images(dir: &Path) -> f64 {
    let base = docker(&["images", "--quiet", "--no-trunc", "scrutineer-demo-vllm"]);
    let base = base
        .lines()
        .next()
        .expect("run `make demo` first, which makes the image and fetches the model");
    let example = PathBuf::from(format!("{ROOT}/examples/cpu-demo"));
    let campaign = json!(Campaign::load(&example.join("campaign.toml")).unwrap());
    std::fs::write(
        dir.join("campaign.json"),
        merged(campaign, json!({"engine": {"base_image": base}})).to_string(),
    )
    .unwrap();
    std::fs::copy(example.join("prompts.jsonl"), dir.join("prompts.jsonl")).unwrap();
    let campaign = Campaign::load(&dir.join("campaign.json")).unwrap();
    let cache = PathBuf::from(output_of(Command::new("bash").args([
        "-c",
        "source $0; echo $cache",
        &format!("{ROOT}/scripts/cache.sh"),
    ])));
    let mut settings = Settings::new(dir.into(), cache.join("assets"));
    // The demo has fetched the model, and nothing else may be.
    settings.models.hub = "http://127.0.0.1:1".into();
    let evaluator = Evaluator::new(settings);
    evaluator.prepare(&campaign).await.unwrap();

    let mut slowest = 0.0_f64;
    for name in ["fast-ngram", "slow-sleep", "wrong-skip-layer"] {
        let patch = std::fs::read(format!("{ROOT}/node/demo/patches/{name}.diff")).unwrap();

        let began = Instant::now();
        evaluator.gate(&campaign, &patch).await.unwrap();
        evaluator.build(&campaign, Some(&patch)).await.unwrap();
        let ours = began.elapsed().as_secs_f64();

        let began = Instant::now();
        evaluator.check_imports(&campaign, &patch).await.unwrap();
        let imports = began.elapsed().as_secs_f64();

        let peer = docker_build(base, &patch);
        println!(
            "{name}: gates and image {ours:.2} s, import check {imports:.1} s; \
             docker build {peer:.1} s"
        );
        slowest = slowest.max(ours);
    }
    evaluator.remove_images(&[]).await.unwrap();
    slowest
}

fn docker_build(base: &str, content: &[u8]) -> f64 {
    let context = tempfile::tempdir().unwrap();
    let tag = format!("scrutineer-bench:{:.12}", Digest::of(content).hex());
    std::fs::write(context.path().join("changed"), content).unwrap();
    std::fs::write(
        context.path().join("Dockerfile"),
        format!("FROM {base}\nCOPY changed /opt/changed\n"),
    )
    .unwrap();
    let began = Instant::now();
    docker(&[
        "build",
        "--no-cache",
        "--network=none",
        "--tag",
        &tag,
        context.path().to_str().unwrap(),
    ]);
    let seconds = began.elapsed().as_secs_f64();
    docker(&["rmi", &tag]);
    seconds
}
