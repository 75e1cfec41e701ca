//! `check --profile`, `check --serve`, and what a second `check` takes over from the first, each
//! with and without Docker.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use scrutineer_tests::published::answer;
use scrutineer_tests::serving::{Serving, operation};
use scrutineer_tests::tiny::{self, KERNEL, MODEL, SERVER};
use scrutineer_tests::web::Web;
use scrutineer_tests::world::{containers_of, list, owner_filter, tidy};
use scrutineer_tests::{docker, output_of, scrutineer};
use serde_json::{Value, json};
use tokio::process::Command;

const SLOW_STEP: &str = "STEP_SECONDS = 0.03";
const FAST_STEP: &str = "STEP_SECONDS = 0.003";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Engines {
    InDocker,
    Installed,
}

struct Miner {
    dir: tempfile::TempDir,
    web: Web,
    engines: Engines,
}

impl Miner {
    async fn new(engines: Engines, campaign_changes: Value) -> Self {
        let miner = Self {
            dir: tempfile::tempdir().unwrap(),
            web: Web::start().await,
            engines,
        };
        tiny::write_campaign(miner.dir.path(), &miner.web, campaign_changes);
        miner
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn with_variables(&self, program: std::process::Command) -> Command {
        let mut command = Command::from(program);
        command
            .env("SCRUTINEER_CACHE", self.path("cache"))
            .env("HF_ENDPOINT", self.web.url(""))
            .stdout(Stdio::piped());
        command
    }

    /// The last check's logs are removed, so that those which are there show what this one did.
    fn command(&self, patch: &str, flags: &str) -> Command {
        let _ = std::fs::remove_dir_all(self.path("cache/check/logs"));
        std::fs::write(self.path("patch.diff"), patch).unwrap();

        let mut command = self.with_variables(scrutineer());
        command
            .args([
                "check",
                "patch.diff",
                "--campaign",
                "campaign.json",
                "--json",
            ])
            .args(flags.split_whitespace())
            .current_dir(self.dir.path());
        if self.engines == Engines::Installed {
            command
                .arg("--no-docker")
                .env("PYTHONPATH", tiny::folder().join("source"))
                .env(
                    "DOCKER_HOST",
                    format!("unix://{}", self.path("absent").display()),
                );
        }
        command
    }

    async fn check(&self, patch: &str, flags: &str) -> Value {
        let (code, checked) = answer(&mut self.command(patch, flags)).await;
        assert_eq!(code, 0, "{checked:#}");
        checked
    }

    /// By the name of its file.
    fn logs(&self) -> BTreeMap<String, String> {
        let mut logs = BTreeMap::new();
        for entry in self.path("cache/check/logs").read_dir().unwrap() {
            let entry = entry.unwrap();
            let name = entry.file_name().into_string().unwrap();
            logs.insert(name, std::fs::read_to_string(entry.path()).unwrap());
        }
        logs
    }

    /// When each file or folder of the cache was last written.
    fn cached(&self) -> BTreeMap<String, SystemTime> {
        let mut cached = BTreeMap::new();
        for entry in self.path("cache/assets").read_dir().unwrap() {
            let entry = entry.unwrap();
            let name = entry.file_name().into_string().unwrap();
            cached.insert(name, entry.metadata().unwrap().modified().unwrap());
        }
        // Every timed start of the baseline notes its figures.
        cached.retain(|name, _| !name.starts_with("figures-"));
        cached
    }

    fn images(&self) -> Vec<String> {
        let filter = owner_filter(&self.path("cache/check"));
        let listed = docker(&["images", "--quiet", "--filter", &filter]);
        listed.lines().map(String::from).collect()
    }
}

impl Drop for Miner {
    fn drop(&mut self) {
        tidy(&self.path("cache/check"));
    }
}

/// A patch that is faster, and that runs `code` in an engine but not in the import check.
fn fast_with(code: &str) -> String {
    let lines = format!("import os, sys\nif '--port' in sys.argv:\n    {code}\n{FAST_STEP}");
    tiny::edit(MODEL, SLOW_STEP, &lines)
}

fn assert_is_a_trace(path: &Value) {
    let mut unzip = std::process::Command::new("gzip");
    let unzipped = output_of(unzip.arg("-dc").arg(path.as_str().unwrap()));
    let trace: Value = unzipped.parse().unwrap();
    assert_eq!(list(&trace["traceEvents"]).len(), 32);
}

/// Returns the patch, for which the engine has printed its process id.
async fn profile_and_serve(miner: &Miner, signal: &str) -> String {
    let patch = fast_with("print('PROCESS', os.getpid(), flush=True)");
    let mut command = miner.command(&patch, "--up-to build --profile --serve");
    let serving = Serving::start(&mut command).await;

    // Two requests of eight tokens. The warm-up is not in the trace.
    let profile = &serving.checked["profile"];
    assert_eq!(profile["output_tokens"], 16, "{profile:#}");
    let step = operation(&serving.checked, "decode_step");
    assert_eq!(step["baseline_calls"], 16);
    assert_eq!(step["patch_calls"], 16);
    assert!(step["baseline_ms"].as_f64() >= Some(16.0 * 30.0), "{step}");
    assert!(step["patch_ms"].as_f64() >= Some(16.0 * 3.0), "{step}");
    assert_is_a_trace(&profile["patch"]["traces"][0]);
    assert_is_a_trace(&profile["baseline"]["traces"][0]);

    let address = serving.address().to_owned();
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    let mut shell = miner.with_variables(std::process::Command::new("sh"));
    shell.args(["-c", &serving.bench_script()]).current_dir("/");
    let (code, benched) = answer(shell.env_remove("LD_LIBRARY_PATH")).await;
    assert_eq!((code, &benched["requests_ok"]), (0, &json!(4)), "{benched}");

    serving.stop(signal).await;
    assert!(TcpStream::connect(address).is_err());
    assert!(miner.logs()["serve-patch.log"].contains("PROCESS"));
    patch
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_is_profiled_and_served_in_docker_and_leaves_no_container() {
    let miner = Miner::new(Engines::InDocker, json!({})).await;
    profile_and_serve(&miner, "TERM").await;
    assert_eq!(containers_of(&miner.path("cache/check")), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_is_profiled_and_served_with_no_docker_and_the_baselines_profile_is_kept() {
    let sglang = json!({"kind": "sglang", "entrypoint": ["python3", "-m", "tiny", "sglang"]});
    let miner = Miner::new(Engines::Installed, json!({"engine": sglang})).await;
    let patch = profile_and_serve(&miner, "INT").await;
    let log = miner.logs().remove("serve-patch.log").unwrap();
    let process = log.lines().find_map(|line| line.strip_prefix("PROCESS "));
    assert!(!Path::new("/proc").join(process.unwrap()).exists());

    for (flags, is_reused) in [
        ("", true),
        ("--fresh", false),
        ("--profile-requests 1", false),
    ] {
        let flags = format!("--up-to build --profile {flags}");
        let checked = miner.check(&patch, &flags).await;
        assert_eq!(
            checked["profile"]["baseline_is_reused"], is_reused,
            "{flags}"
        );
        assert_eq!(
            miner.logs().contains_key("profile-baseline.log"),
            !is_reused
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_that_cannot_work_says_why_and_the_findings_stand() {
    let miner = Miner::new(Engines::Installed, json!({})).await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let on_a_taken_port = format!("--serve --port {}", taken.local_addr().unwrap().port());
    for (flags, advice) in [
        ("--profile --up-to gates", "--up-to build"),
        (on_a_taken_port.as_str(), "another --port"),
    ] {
        let (code, printed) = answer(&mut miner.command(&tiny::fast(), flags)).await;
        assert_eq!(code, 2, "{printed}");
        assert!(printed["error"].to_string().contains(advice), "{printed}");
    }

    let writes_nothing = tiny::edit(SERVER, "profiler.stop(TRACES)", "pass");
    let crashes = fast_with("raise KeyError(7)");
    for (patch, tool, cause) in [
        (writes_nothing, "--profile", "wrote no trace"),
        (crashes, "--serve", "KeyError: 7"),
    ] {
        let flags = format!("--up-to build {tool}");
        let (code, printed) = answer(&mut miner.command(&patch, &flags)).await;
        assert_eq!((code, &printed["ok"]), (3, &json!(true)), "{printed}");
        assert!(printed["error"].to_string().contains(cause), "{printed}");
    }
}

/// Each start of the patch adds its mark to a file in the caches, and prints that file.
fn marking(mark: char) -> String {
    fast_with(&format!(
        "open(os.environ['MARKS'], 'a').write('{mark}'); \
         print('MARKS', open(os.environ['MARKS']).read(), flush=True)"
    ))
}

/// Checks a patch, edits one line of it, and checks it again. `more` is in both.
async fn check_before_and_after_an_edit(miner: &Miner, more: &str) {
    miner.check(&(marking('a') + more), "").await;
    let logs = miner.logs();
    assert!(logs["check-start-1.log"].contains("MARKS aa\n"), "{logs:?}");
    assert!(logs.contains_key("check-start-2-priming.log"));
    let cached = miner.cached();
    let images = miner.images();

    let checked = miner.check(&(marking('b') + more), "").await;

    // The source, the model, the pool, the baseline's image and its caches are as they were.
    let cached_now = miner.cached();
    for (name, written) in &cached {
        assert_eq!(cached_now.get(name), Some(written), "{name}");
    }
    let images_now = miner.images();
    assert!(images.iter().all(|image| images_now.contains(image)));
    let logs = miner.logs();
    assert!(!logs.contains_key("check-start-2-priming.log"));
    assert!(!logs.values().any(|log| log.contains("COMPILING")));

    // The edit is primed from the first patch's caches, and it is the edit that runs.
    assert!(
        logs["check-start-1.log"].contains("MARKS abb\n"),
        "{logs:?}"
    );
    assert!(
        checked["steps"][2]["detail"]
            .to_string()
            .contains("--fresh")
    );
    // A score needs the baseline's time on the same prompts.
    assert_eq!(checked["starts"][1]["engine"], "baseline");
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_python_edit_nothing_is_fetched_or_compiled_again_in_docker() {
    let engine = json!({
        "cache_paths": ["/cache"],
        "env": {"MARKS": "/cache/marks"},
        "install": ["echo", "COMPILING"],
    });
    let miner = Miner::new(Engines::InDocker, json!({"engine": engine})).await;
    let kernel = tiny::edit(KERNEL, "return 1", "return 2");
    check_before_and_after_an_edit(&miner, &kernel).await;

    let other_kernel = tiny::edit(KERNEL, "return 1", "return 3");
    miner
        .check(&(marking('b') + other_kernel.as_str()), "--up-to build")
        .await;
    assert!(miner.logs().values().any(|log| log.contains("COMPILING")));
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_python_edit_nothing_is_fetched_or_primed_again_with_no_docker_unless_asked() {
    let engine = json!({"cache_paths": ["/cache"], "env": {"MARKS": "/cache/marks"}});
    let miner = Miner::new(Engines::Installed, json!({"engine": engine})).await;
    check_before_and_after_an_edit(&miner, "").await;

    // With no edit, there is not even an import check or a priming.
    miner.check(&marking('b'), "").await;
    let logs = miner.logs();
    assert!(
        logs.keys()
            .all(|name| name.starts_with("check-start-") && !name.contains("priming"))
    );

    miner.check(&marking('b'), "--fresh").await;
    assert!(miner.logs()["check-start-1.log"].contains("MARKS bb\n"));
}
