//! The tiny engine: its image, its campaign, and patches to it.

use std::path::{Path, PathBuf};
use std::process::Command;

use scrutineer_config::Digest;
use serde_json::{Value, json};

use crate::web::Web;
use crate::{docker, merged, output_of};

pub const MODEL: &str = "tiny/model.py";
pub const ANSWERS: &str = "tiny/answers.py";
pub const KERNEL: &str = "tiny/kernel.c";
pub const SERVER: &str = "tiny/__main__.py";
/// It leads to [`ANSWERS`], and only [`with_a_link`] has it.
pub const LINK: &str = "tiny/linked.py";
/// `//Alice`.
pub const RECIPIENT: &str = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY";

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tiny")
}

/// A repository of the engine's source, committed as a node commits an image's own files.
fn commit_source(repository: &Path) -> String {
    commit_folder(&folder().join("source"), repository)
}

fn commit_folder(source: &Path, repository: &Path) -> String {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.env("GIT_DIR", repository)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(source);
        git.envs([
            ("GIT_AUTHOR_DATE", "@0 +0000"),
            ("GIT_COMMITTER_DATE", "@0 +0000"),
        ]);
        output_of(
            git.args([
                "-c",
                "user.name=baseline",
                "-c",
                "user.email=baseline@invalid",
            ])
            .args(arguments),
        )
    };
    git(&["init", "--bare"]);
    git(&["--work-tree=.", "add", "*.py", "*.c"]);
    git(&["--work-tree=.", "commit", "-m", "baseline"]);
    git(&["rev-parse", "HEAD"])
}

fn image(commit: &str) -> String {
    // Tests run in processes of their own, and the first makes the image for all.
    let lock =
        std::fs::File::create(std::env::temp_dir().join("scrutineer-test-image.lock")).unwrap();
    lock.lock().unwrap();
    let script = folder().join("../../node/demo/python-image.sh");
    let base = format!(
        "scrutineer-compiler:{:.12}",
        Digest::of(std::fs::read(&script).unwrap()).hex()
    );
    let tag = format!(
        "scrutineer-tiny:{:.12}",
        Digest::of(format!("{base}{commit}")).hex()
    );
    if docker(&["images", "--quiet", &tag]).is_empty() {
        output_of(Command::new("bash").arg(script).arg(&base).args([
            "gcc",
            "libc6-dev",
            "libpython3-dev",
            "ccache",
        ]));
        docker(&[
            "build",
            "--network=none",
            "--build-arg",
            &format!("BASE={base}"),
            "--tag",
            &tag,
            folder().to_str().unwrap(),
        ]);
    }
    docker(&["image", "inspect", "--format={{.Id}}", &tag])
}

/// Its id.
pub fn base_image(scratch: &Path) -> String {
    image(&commit_source(&scratch.join("source.git")))
}

/// The engine's terms for a baseline that also has [`LINK`]. The caller removes its image.
pub fn with_a_link(scratch: &Path) -> Value {
    let source = scratch.join("linked");
    output_of(
        Command::new("cp")
            .arg("-R")
            .arg(folder().join("source"))
            .arg(&source),
    );
    std::os::unix::fs::symlink("answers.py", source.join(LINK)).unwrap();
    let commit = commit_folder(&source, &scratch.join("linked.git"));

    let base = image(&commit_source(&scratch.join("unlinked.git")));
    let link = format!("/src/{LINK}");
    let container = docker(&[
        "create",
        "--network=none",
        &base,
        "ln",
        "-s",
        "answers.py",
        &link,
    ]);
    docker(&["start", "--attach", &container]);
    let linked = docker(&["commit", &container]);
    docker(&["rm", &container]);
    json!({"base_image": linked, "baseline_commit": commit})
}

/// An image in which `campaign init` finds a `vllm` and an `sglang`.
pub fn image_as_engines(scratch: &Path) -> String {
    let id = base_image(scratch);
    let recipe = folder().join("as-engines.Dockerfile");
    let base = docker(&["image", "inspect", "--format={{index .RepoTags 0}}", &id]);
    let tag = format!(
        "scrutineer-tiny-engines:{:.12}",
        Digest::of(id + &std::fs::read_to_string(&recipe).unwrap()).hex()
    );
    let base = format!("--build-arg=BASE={base}");
    let folder = folder();
    docker(&[
        "build",
        "--network=none",
        &base,
        "--tag",
        &tag,
        "--file",
        recipe.to_str().unwrap(),
        folder.to_str().unwrap(),
    ]);
    tag
}

pub fn pool(rows: std::ops::Range<u32>) -> String {
    rows.map(|row| format!("{}\n", json!({"prompt": format!("this is prompt {row}")})))
        .collect()
}

/// Serves `test/tiny` as a hub does. Its weights are kept in LFS, and its pickle is listed but not served.
pub fn put_model(web: &Web, revision: &str) {
    let blob_id = |bytes: &[u8]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        output_of(
            Command::new("git")
                .args(["hash-object", "--no-filters"])
                .arg(file.path()),
        )
    };
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid {}\nsize 7\n",
        Digest::of("weights")
    );
    let mut listed =
        vec![json!({"type": "file", "path": "not-served.bin", "size": 1, "oid": blob_id(b"x")})];
    for name in [
        "tokenizer.json",
        "tokenizer_config.json",
        "generation_config.json",
        "model.safetensors",
    ] {
        let file = std::fs::read(folder().join("model").join(name)).ok();
        let id = blob_id(file.as_deref().unwrap_or(pointer.as_bytes()));
        let file = file.unwrap_or("weights".into());
        listed.push(json!({"type": "file", "path": name, "size": file.len(), "oid": id}));
        web.put(&format!("test/tiny/resolve/{revision}/{name}"), file);
    }
    web.put(
        &format!("api/models/test/tiny/tree/{revision}"),
        json!(listed).to_string(),
    );
    web.put(
        "api/models/test/tiny/revision/main",
        json!({"id": "test/tiny", "sha": revision}).to_string(),
    );
}

/// Writes `dir/campaign.json` and `dir/source.git`, and puts the model and the prompts on `web`.
pub fn write_campaign(dir: &Path, web: &Web, changes: Value) -> PathBuf {
    let revision = "1".repeat(40);
    put_model(web, &revision);
    let pool = pool(0..100);
    let commit = commit_source(&dir.join("source.git"));

    let campaign = json!({
        "format": 2,
        "id": "00000000-0000-4000-8000-00000000c0de",
        "name": "tiny",
        "opens_at_block": 0,
        "fees": [{"from_block": 0, "amount_tao": "0.1", "recipient": RECIPIENT}],
        "intake": {"url_prefixes": [web.url("patches/")], "fetch_deadline_blocks": 10},
        "engine": {
            "kind": "vllm",
            "base_image": image(&commit),
            "baseline_commit": commit,
            "source_root": "/src",
            "source_paths": ["tiny"],
            "entrypoint": ["python3", "-m", "tiny", "vllm"],
            "env": {"PYTHONPATH": "/src"},
            "memory_mib": 256, "scratch_mib": 16,
        },
        "model": {"repository": "test/tiny", "revision": revision},
        "hardware": {"gpu_count": 0},
        "patch": {"allowed_paths": ["tiny/**"], "denied_paths": ["**/setup.py"]},
        "api": {"modules": [MODEL], "probes": ["chat", "sampling", "stop", "logprobs"]},
        "workload": {
            "pool": web.put("pool.jsonl", pool.clone()),
            "pool_hash": Digest::of(pool),
            "template": "{nonce} {prompt}",
            "batches": 2, "requests_per_batch": 2, "concurrency": 2, "output_tokens": 8,
            "accept_small_pool": true, "perturbation": 0,
        },
        "calibration": {
            "noise": 0.05, "noise_starts": 12,
            "mean_gap_limit": 0.01, "request_gap_limit": 0.05, "latency_margin": 2.0,
        },
        "latency": {"p99_ttft_ms": 10_000, "p99_itl_ms": 10_000},
        "round": {"confidence": 0.8, "max_confirmation_starts": 2, "longest_wait_blocks": 100_000},
        "time_limits": {"build_s": 60, "priming_start_s": 60, "start_s": 60, "request_s": 30},
        "emission": {"rule": "leader", "start_weight": 0.25, "floor_weight": 0.25},
    });
    let path = dir.join("campaign.json");
    std::fs::write(&path, merged(campaign, changes).to_string()).unwrap();
    path
}

/// A patch that replaces `old` with `new` in one file of the engine.
pub fn edit(path: &str, old: &str, new: &str) -> String {
    let before = std::fs::read_to_string(folder().join("source").join(path)).unwrap();
    assert!(before.contains(old), "{path} does not hold {old}");
    let after = before.replacen(old, new, 1);
    let marked = |mark, text: &str| {
        text.lines()
            .map(|line| format!("{mark}{line}\n"))
            .collect::<String>()
    };
    let old_lines = before.lines().count();
    let new_lines = after.lines().count();
    format!(
        "--- a/{path}\n+++ b/{path}\n@@ -1,{old_lines} +1,{new_lines} @@\n{}{}",
        marked('-', &before),
        marked('+', &after)
    )
}

/// One of the patches in `tests/gallery`. Each is a module that the engine loads just before it serves.
pub fn from_the_gallery(name: &str) -> String {
    let module = std::fs::read_to_string(folder().join(format!("../gallery/{name}.py"))).unwrap();
    let added: String = module.lines().map(|line| format!("+{line}\n")).collect();
    let hook = edit(
        SERVER,
        "ThreadingHTTPServer((",
        "importlib.import_module('tiny.change').apply(Handler, model, PIECES)\nThreadingHTTPServer((",
    );
    format!(
        "{hook}--- /dev/null\n+++ b/tiny/change.py\n@@ -0,0 +1,{} @@\n{added}",
        module.lines().count()
    )
}

/// A patch that runs `code` when the engine starts.
pub fn at_start(code: &str) -> String {
    edit(MODEL, "LAYERS = 4", &format!("{code}\nLAYERS = 4"))
}

pub fn fast() -> String {
    edit(MODEL, "STEP_SECONDS = 0.03", "STEP_SECONDS = 0.003")
}

/// Faster still, but it skips a layer.
pub fn wrong() -> String {
    edit(
        MODEL,
        "LAYERS = 4\nSTEP_SECONDS = 0.03",
        "LAYERS = 3\nSTEP_SECONDS = 0.001",
    )
}
