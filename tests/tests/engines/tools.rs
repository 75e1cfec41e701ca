//! `check --profile --serve` on the real engines. Each test takes three starts: the patch and the
//! baseline under the profiler, and the patch as a server.

use std::path::{Path, PathBuf};
use std::process::Command;

use scrutineer_tests::serving::{Serving, operation};
use scrutineer_tests::world::{containers_of, list, tidy};
use scrutineer_tests::{docker, merged, output_of, real, scrutineer};
use serde_json::{Value, json};

const CHECK: &str =
    "check marked.diff --campaign short.json --up-to build --profile --serve --json";
/// The pause that the demo's slow patches add to each step.
const PAUSE: &str = r#"__import__("time").sleep(0.03)"#;

/// The demo's files, with a shorter workload, and a patch whose pause is a region of the trace.
struct Demo {
    dir: tempfile::TempDir,
    image: String,
    model: PathBuf,
}

impl Demo {
    async fn new(engine: &str, slow_patch: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let terms = real::set_up(engine, dir.path());
        let image = terms["engine"]["base_image"].as_str().unwrap().to_owned();
        let changes = json!({
            "engine": {"import_check": false},
            "workload": {"batches": 2, "requests_per_batch": 2, "concurrency": 2, "output_tokens": 8},
        });
        let short = merged(terms, changes).to_string();
        std::fs::write(dir.path().join("short.json"), short).unwrap();

        let region =
            format!(r#"with __import__("torch").profiler.record_function("pause"): {PAUSE}"#);
        let marked = real::patch(slow_patch).replace(PAUSE, &region);
        std::fs::write(dir.path().join("marked.diff"), marked).unwrap();

        let model = real::model_folder(dir.path()).await;
        Self { dir, image, model }
    }

    async fn vllm() -> Self {
        Self::new("vllm", "node/demo/patches/slow-sleep.diff").await
    }

    async fn sglang() -> Self {
        Self::new("sglang", "node/demo/patches/sglang/slow-sleep.diff").await
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    async fn in_docker(&self) {
        let mut check = tokio::process::Command::from(scrutineer());
        check
            .args(CHECK.split(' '))
            .arg("--model-dir")
            .arg(&self.model)
            .env("SCRUTINEER_CACHE", self.path("cache"))
            .current_dir(self.dir.path());
        let serving = Serving::start(&mut check).await;

        assert_works(&serving, |script| {
            let mut shell = Command::new("sh");
            shell.env("SCRUTINEER_CACHE", self.path("cache"));
            output_of(shell.args(["-c", script]))
        });
        serving.stop("TERM").await;
        assert_eq!(containers_of(&self.path("cache/check")), [""; 0]);
    }

    /// Docker's client hands the signal on to the pod.
    async fn on_a_pod(&self) {
        let name = pod_name();
        let pod = real::pod(&name, &self.image, self.dir.path(), &self.model);
        let mut check = tokio::process::Command::from(pod);
        check.args(CHECK.split(' ')).args(real::POD_FLAGS);
        let serving = Serving::start(&mut check).await;

        assert_works(&serving, |script| {
            docker(&["exec", &name, "sh", "-c", script])
        });
        serving.stop("TERM").await;
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        tidy(&self.path("cache/check"));
        let _ = Command::new("docker")
            .args(["rm", "--force", &pod_name()])
            .output();
    }
}

fn pod_name() -> String {
    format!("scrutineer-pod-{}", std::process::id())
}

/// `shell` runs a script on the machine that `check` runs on, and gives what it printed.
fn assert_works(serving: &Serving, shell: impl Fn(&str) -> String) {
    let checked = &serving.checked;
    let profile = &checked["profile"];
    eprintln!("{:#}", Value::from(&list(&profile["operations"])[..5]));

    // Eight tokens take at least eight steps.
    let pause = operation(checked, "pause");
    assert_eq!(pause["baseline_calls"], 0);
    assert!(pause["patch_ms"].as_f64() >= Some(8.0 * 30.0), "{pause}");
    let is_pytorchs_in_both = |row: &Value| {
        let name = row["name"].as_str().unwrap();
        name.starts_with("aten::") && row["baseline_calls"] != 0 && row["patch_calls"] != 0
    };
    assert!(list(&profile["operations"]).iter().any(is_pytorchs_in_both));

    for engine in ["baseline", "patch"] {
        let trace = Path::new(profile[engine]["traces"][0].as_str().unwrap());
        let count = format!("gzip -dc '{}' | grep -c traceEvents", trace.display());
        assert_eq!(shell(&count), "1");
    }

    let benched: Value = shell(&serving.bench_script()).parse().unwrap();
    assert_eq!(benched["requests_ok"], 4, "{benched:#}");
}

#[tokio::test(flavor = "multi_thread")]
async fn real_vllm_is_profiled_and_served_in_docker() {
    Demo::vllm().await.in_docker().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn real_vllm_is_profiled_and_served_with_no_docker() {
    Demo::vllm().await.on_a_pod().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn real_sglang_is_profiled_and_served_in_docker() {
    Demo::sglang().await.in_docker().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn real_sglang_is_profiled_and_served_with_no_docker() {
    Demo::sglang().await.on_a_pod().await;
}
