//! `campaign prompts`, and `bench` on the same workloads.

use std::path::Path;
use std::process::Command;

use scrutineer_config::{Campaign, Digest};
use serde_json::{Value, json};

use super::{campaign_command, demo_with};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/tiny/model");

/// Writes `c.json`, which is the demo's manifest with other keys in its workload.
fn write_manifest(dir: &Path, workload: Value) {
    let mut terms = json!(Campaign::load(&dir.join("c.toml")).unwrap());
    for (key, value) in workload.as_object().unwrap() {
        terms["workload"][key] = value.clone();
    }
    std::fs::write(dir.join("c.json"), terms.to_string()).unwrap();
    let _ = std::os::unix::fs::symlink(MODEL, dir.join("model"));
}

#[test]
fn it_shows_the_requests_of_a_folder_of_shards_and_their_lengths() {
    let (dir, _) = demo_with("", "");
    let shard = format!("task,input\n{}", "add,one two\n".repeat(5));
    let mut joined = b"scrutineer shards 1\n".to_vec();
    std::fs::create_dir(dir.path().join("data")).unwrap();
    for name in ["data/0.csv", "data/1.csv"] {
        std::fs::write(dir.path().join(name), &shard).unwrap();
        joined.extend((shard.len() as u64).to_be_bytes());
        joined.extend(shard.as_bytes());
    }
    let workload = json!({
        "pool": "data", "pool_hash": Digest::of(joined), "column": ["task", "input"],
        "chat": true, "template": "{prompt} {nonce}", "perturbation": 0,
    });
    write_manifest(dir.path(), workload);

    let (code, shown) = campaign_command(dir.path(), "prompts c.json --model-dir model --count 3");

    assert_eq!(code, 0, "{shown}");
    assert_eq!(shown["pool_rows"], 10);
    assert_eq!(shown["prompts"].as_array().unwrap().len(), 3);
    let first = &shown["prompts"][0];
    let text = first["text"].as_str().unwrap();
    assert!(text.starts_with("bos user add\n\none two "), "{text}");
    assert_eq!(first["tokens"], shown["lengths"]["max"]);
}

#[test]
fn a_wrong_column_or_folder_is_bad_input() {
    let (dir, _) = demo_with("", "");
    write_manifest(dir.path(), json!({"column": "text"}));

    for (words, cause) in [
        ("prompts c.json --model-dir model", "has no `text`"),
        ("prompts c.toml --model-dir absent", "is not a folder"),
    ] {
        let (code, shown) = campaign_command(dir.path(), words);
        assert_eq!(code, 2, "{shown}");
        assert!(shown["error"].as_str().unwrap().contains(cause), "{shown}");
    }
}

/// Writes a trace of five batches of two requests, and a manifest that replays it.
fn write_replay(dir: &Path) {
    let mut trace = String::new();
    for place in 0..10 {
        let line = json!({
            "timestamp": 20 * place, "input_length": 200, "output_length": 20 + place % 2,
            "hash_ids": [1, 2, 3, 10 + place],
        });
        trace += &format!("{line}\n");
    }
    std::fs::write(dir.join("trace.jsonl"), &trace).unwrap();

    let trace = json!({"file": "trace.jsonl", "hash": Digest::of(trace), "block_tokens": 64});
    write_manifest(dir, json!({"trace": trace, "max_input_tokens": 500}));
}

#[test]
fn it_shows_when_a_traces_requests_are_due_and_what_each_asks_for() {
    let (dir, _) = demo_with("", "");
    write_replay(dir.path());

    let (code, shown) = campaign_command(dir.path(), "prompts c.json --model-dir model --count 2");

    assert_eq!(code, 0, "{shown}");
    let second = &shown["prompts"][1];
    assert_eq!(second["due_ms"], 20);
    assert_eq!(second["tokens"], 200);
    assert_eq!(second["output_tokens"], 21);
    assert_eq!(shown["output_lengths"]["min"], 20);
}

/// A stream of as many tokens as were asked for.
async fn complete(request: String) -> String {
    let request: Value = serde_json::from_str(&request).unwrap();
    let ids = vec![1; request["max_tokens"].as_u64().unwrap() as usize];
    let choice = json!({"text": "a", "token_ids": ids, "finish_reason": "length"});
    format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [choice]}))
}

#[tokio::test(flavor = "multi_thread")]
async fn bench_sends_a_campaigns_requests_and_times_all_but_the_warm_up() {
    let (dir, _) = demo_with("", "");
    write_replay(dir.path());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = axum::Router::new().route("/v1/completions", axum::routing::post(complete));
    tokio::spawn(async move { axum::serve(listener, routes).await });

    let mut bench = Command::new(env!("CARGO_BIN_EXE_scrutineer"));
    bench
        .args(["--json", "bench", "--url", &url, "--model", "m"])
        .args(["--campaign", "c.json", "--model-dir", "model"])
        .current_dir(dir.path());
    let output = bench.output().unwrap();

    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success(), "{report}");
    assert_eq!(report["requests_ok"], 8);
    assert_eq!(report["output_tokens"], 4 * (20 + 21));

    let refused = bench.args(["--output-tokens", "9"]).output().unwrap();
    assert_eq!(refused.status.code(), Some(2));
}
