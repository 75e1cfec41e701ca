//! What an operator does before trusting a node with its hotkey.

#![allow(clippy::unwrap_used)]

use std::process::Stdio;

use scrutineer_tests::needs_docker;
use scrutineer_tests::world::{World, hotkey, list};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

/// The checks that fail, but for the disk's, which depends on the machine.
async fn failing_checks(doctor: std::process::Command) -> Vec<String> {
    let output = Command::from(doctor).stdin(Stdio::null()).output().await.unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let failed: Vec<_> = list(&report["checks"]).iter().filter(|check| check["ok"] == false).collect();
    assert!(failed.iter().all(|check| check["mend"].is_string()));
    assert_eq!(output.status.code(), Some((!failed.is_empty()).into()));
    assert!(!String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).contains("test-password"));
    failed.iter().map(|check| check["name"].as_str().unwrap().to_owned()).filter(|name| name != "disk").collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_doctor_finds_each_fault_and_no_other() {
    needs_docker!();
    let world = World::new(true, json!({})).await;
    assert_eq!(failing_checks(world.command("doctor")).await, [""; 0]);

    std::fs::write(world.path("wallets/validator/hotkeys/default"), hotkey(1).to_key_file()).unwrap();
    world.change("campaign.json", json!({"hardware": {"gpu_count": 1, "gpu_names": ["No such GPU"]}}));
    assert_eq!(failing_checks(world.command("doctor")).await, ["permit", "gpus"]);

    let nowhere = json!({
        "campaigns": ["absent"], "wallet": {"name": "absent"}, "chain": {"endpoint": world.web.url("").replace("http", "ws")},
        "docker": {"host": format!("unix://{}", world.path("absent").display())},
    });
    world.change("node.json", nowhere);
    assert_eq!(failing_checks(world.command("doctor")).await, ["campaigns", "wallet", "chain", "docker"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_encrypted_hotkey_opens_with_a_password_from_the_environment_or_a_file() {
    needs_docker!();
    let world = World::new(true, json!({})).await;
    let vector: Value = serde_json::from_str(include_str!("../../chain/fixtures/keyfile-vector.json")).unwrap();
    let sealed = hex::decode(vector["nacl_keyfile_hex"].as_str().unwrap()).unwrap();
    std::fs::write(world.path("wallets/validator/hotkeys/default"), sealed).unwrap();
    assert_eq!(failing_checks(world.command("doctor")).await, ["wallet"]);

    // Once it opens, the key is found not to be registered.
    let mut with_variable = world.command("doctor");
    with_variable.env("SCRUTINEER_WALLET_PASSWORD", "test-password");
    assert_eq!(failing_checks(with_variable).await, ["permit"]);
    std::fs::write(world.path("password"), "\u{feff}test-password\r\n").unwrap();
    world.change("node.json", json!({"wallet": {"password_file": "password"}}));
    assert_eq!(failing_checks(world.command("doctor")).await, ["permit"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_shows_each_epochs_vector_and_signs_nothing() {
    needs_docker!();
    let world = World::new(false, json!({})).await;
    let mut node =
        Command::from(world.command("run")).arg("--dry-run").stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut log, mut epochs) = (BufReader::new(node.stderr.take().unwrap()).lines(), 0);
    while epochs < 2 {
        epochs += usize::from(log.next_line().await.unwrap().unwrap().ends_with("would be [(0, 65535)]"));
    }
    assert_eq!(world.client.subnet(hotkey(0).hotkey(), &[]).await.unwrap().validator.unwrap().weights, []);
}
