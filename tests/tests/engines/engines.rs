//! The owner's and the miner's commands on the real engines, and one more cheat.

use std::path::Path;

use scrutineer_config::Campaign;
use scrutineer_tests::world::{list, verdicts};
use scrutineer_tests::{merged, output_of, real, scrutineer};
use serde_json::{Value, json};

fn answer(dir: &Path, arguments: &[&str]) -> Value {
    output_of(scrutineer().arg("--json").args(arguments).current_dir(dir))
        .parse()
        .unwrap()
}

#[test]
fn a_campaign_that_init_writes_for_real_sglang_is_proved_by_prepare() {
    let dir = tempfile::tempdir().unwrap();
    let demo = real::set_up("sglang", dir.path());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let model = format!(
        "{}@{}",
        text(&demo["model"]["repository"]),
        text(&demo["model"]["revision"])
    );
    let image = text(&demo["engine"]["base_image"]);

    let mut init = vec![
        "campaign", "init", "new.toml", "--engine", "sglang", "--image", &image, "--model", &model,
    ];
    init.extend([
        "--python",
        "/opt/engine/bin/python",
        "--pool",
        "prompts.jsonl",
        "--url-prefix",
        "https://a.invalid/",
    ]);
    let workload = [
        "workload.accept_small_pool=true",
        "workload.batches=2",
        "workload.requests_per_batch=2",
        "workload.concurrency=2",
        "workload.output_tokens=8",
    ];
    init.extend(workload.into_iter().flat_map(|setting| ["--set", setting]));
    assert_eq!(
        answer(dir.path(), &init)["baseline_commit"],
        demo["engine"]["baseline_commit"]
    );
    assert!(
        Campaign::load(&dir.path().join("new.toml"))
            .unwrap()
            .patch
            .check("sglang/kernels/a.cu")
            .is_err()
    );

    let prepared = answer(
        dir.path(),
        &["campaign", "prepare", "new.toml", "--config", "node.toml"],
    );
    scrutineer_tests::world::tidy(&dir.path().join("data"));
    eprintln!("{prepared:#}");
    assert!(
        prepared["checks"][3]["detail"]
            .as_str()
            .unwrap()
            .contains("sglang/__init__.py reaches")
    );
}

/// As on a rented pod: inside the engine's image, with no Docker and no network.
#[tokio::test]
async fn a_patch_to_real_sglang_is_checked_with_no_docker() {
    let dir = tempfile::tempdir().unwrap();
    let demo = real::set_up("sglang", dir.path());
    std::fs::write(
        dir.path().join("fast.diff"),
        real::patch("node/demo/patches/sglang/fast-attention.diff"),
    )
    .unwrap();
    let model = real::model_folder(dir.path()).await;

    let name = format!("scrutineer-pod-{}", std::process::id());
    let image = demo["engine"]["base_image"].as_str().unwrap();
    let mut pod = real::pod(&name, image, dir.path(), &model);
    pod.args([
        "check",
        "fast.diff",
        "--campaign",
        "campaign.toml",
        "--json",
    ]);
    pod.args(real::POD_FLAGS);

    let checked: Value = output_of(&mut pod).parse().unwrap();
    eprintln!("{checked:#}");
    let statuses = Vec::from_iter(
        list(&checked["steps"])
            .iter()
            .map(|step| step["status"].as_str().unwrap()),
    );
    assert_eq!(
        statuses,
        ["passed", "skipped", "passed", "passed", "passed"]
    );
}

/// With the model's own chat template, two tiers and a shared prefix, so that those meet a real engine too.
#[tokio::test(flavor = "multi_thread")]
async fn a_truncated_prompt_is_found_out_on_real_vllm() {
    let demo = tempfile::tempdir().unwrap();
    let changes = json!({
        "engine": {"import_check": false}, "api": {"probes": []},
        "workload": {
            "template": "Repeat note {nonce} word for word:\n{prompt}", "chat": true,
            "tiers": [{"input_tokens": 40, "weight": 1}, {"input_tokens": 120, "weight": 1}],
            "shared_prefix": {"tokens": 32, "groups": 1}, "batches": 2, "concurrency": 2, "output_tokens": 24,
        },
    });
    let mut world = real::world(
        demo.path(),
        merged(real::set_up("vllm", demo.path()), changes),
        1,
    )
    .await;

    world
        .submit(1, include_str!("../../gallery/vllm-truncated-prompt.diff"))
        .await;
    world.start_node();
    let status = world.settled(1).await;
    assert_eq!(
        verdicts(&status),
        ["disqualified wrong_output"],
        "{status:#}"
    );
    eprintln!("truncated prompt: {}", status["submissions"][0]["detail"]);
}
