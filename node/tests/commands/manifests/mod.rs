//! An owner's commands that need neither Docker nor a node.

mod check;
mod costs;
mod examples;
mod import;
mod listing;
mod notice;
mod panels;
mod prompts;
mod publish;

use std::path::Path;
use std::process::Command;

use scrutineer_config::Campaign;
use scrutineer_devnet::{Devnet, Options};
use serde_json::{Value, json};

const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/cpu-demo");
const ALICE: &str = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY";

fn campaign_command(dir: &Path, words: &str) -> (i32, Value) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_scrutineer"));
    let output = command
        .args(["--json", "campaign"])
        .args(words.split(' '))
        .current_dir(dir)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        serde_json::from_slice(&output.stdout).unwrap(),
    )
}

/// A dev chain on which blocks pass only for a transaction, or when the test skips them.
async fn still_chain() -> Devnet {
    let mut options = Options::default();
    options.block_ms = 200;
    options.idle_blocks = false;
    let devnet = Devnet::start(options).await.unwrap();
    devnet.switch(&"skip 5".parse().unwrap()).await.unwrap();
    devnet
}

/// The demo's campaign, with a real-looking image, in a folder of its own.
fn demo_with(old: &str, new: &str) -> (tempfile::TempDir, String) {
    let dir = tempfile::tempdir().unwrap();
    let demo = std::fs::read_to_string(format!("{DEMO}/campaign.toml")).unwrap();
    assert!(demo.contains(old), "{old}");
    let text = demo.replacen(old, new, 1).replace(
        &format!("\"sha256:{}", "0".repeat(64)),
        &format!("\"a@sha256:{}", "1".repeat(64)),
    );
    std::fs::write(dir.path().join("c.toml"), &text).unwrap();
    std::fs::copy(
        format!("{DEMO}/prompts.jsonl"),
        dir.path().join("prompts.jsonl"),
    )
    .unwrap();
    (dir, text)
}

/// What `check` prints of the demo's campaign with other terms. Their keys are `table.name`.
fn checked_with(changes: &[(&str, Value)]) -> Value {
    let (dir, _) = demo_with("", "");
    let mut terms = json!(Campaign::load(&dir.path().join("c.toml")).unwrap());
    for (changed, value) in changes {
        let (table, name) = changed.split_once('.').unwrap();
        terms[table][name] = value.clone();
    }
    std::fs::write(dir.path().join("c.json"), terms.to_string()).unwrap();
    campaign_command(dir.path(), "check c.json").1
}
