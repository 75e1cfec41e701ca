//! What commands find by themselves, and the test alarm.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::Json;
use scrutineer_chain::Keypair;
use serde_json::Value;

/// The exit code, and the JSON that was printed.
fn run(dir: &Path, words: &str) -> (i32, Value) {
    let output = Command::new(env!("CARGO_BIN_EXE_scrutineer"))
        .arg("--json")
        .args(words.split(' '))
        .current_dir(dir)
        .output()
        .unwrap();
    let printed = serde_json::from_slice(&output.stdout).unwrap();
    (output.status.code().unwrap(), printed)
}

fn assert_bad_input(dir: &Path, words: &str, advice: &str) {
    let (code, printed) = run(dir, words);
    assert_eq!(code, 2, "{printed}");
    assert!(printed.to_string().contains(advice), "{printed}");
}

#[test]
fn with_nothing_to_find_a_command_says_what_to_type() {
    let dir = tempfile::tempdir().unwrap();
    for words in ["status", "doctor", "ledger verify"] {
        assert_bad_input(dir.path(), words, "`scrutineer init`");
    }
    assert_bad_input(dir.path(), "check", "`scrutineer checkout DIR`");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_test_alarm_is_raised_and_cleared_and_a_receiver_that_fails_is_a_verdict_of_no() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let posts = Arc::new(Mutex::new(Vec::new()));
    let received = posts.clone();
    let receive = async move |post: Json<Value>| {
        let line = format!("{} {}", post["alarm"], post["state"]);
        received.lock().unwrap().push(line.replace('"', ""));
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());

    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let key = Keypair::from_uri("//Alice").unwrap().to_key_file();
    std::fs::create_dir_all(dir.join("wallets/alice/hotkeys")).unwrap();
    std::fs::write(dir.join("wallets/alice/hotkeys/default"), key).unwrap();
    let init = "init --no-gpu --wallet-path wallets --wallet-name alice";
    assert_eq!(run(dir, init).0, 0);
    assert_bad_input(dir, "test-alarm", "[alarms]");

    let node_file = dir.join("node.toml");
    let written = std::fs::read_to_string(&node_file).unwrap();
    let mut settings: toml_edit::DocumentMut = written.parse().unwrap();
    let script = "echo $SCRUTINEER_ALARM $SCRUTINEER_ALARM_STATE >>told";
    let command = toml_edit::Array::from_iter(["sh", "-c", script]);
    settings["alarms"] = toml_edit::table();
    settings["alarms"]["command"] = toml_edit::value(command);
    settings["alarms"]["webhook"] = toml_edit::value(format!("http://{address}/hook"));
    std::fs::write(&node_file, settings.to_string()).unwrap();

    let (code, printed) = run(dir, "test-alarm");
    assert_eq!(code, 0, "{printed}");
    assert_eq!(*posts.lock().unwrap(), ["test raised", "test cleared"]);
    let told = std::fs::read_to_string(dir.join("told")).unwrap();
    assert_eq!(told, "test raised\ntest cleared\n");

    let failing = settings.to_string().replace(script, "exit 7");
    std::fs::write(&node_file, failing).unwrap();
    let (code, printed) = run(dir, "test-alarm");
    assert_eq!(code, 1, "{printed}");
    let error = printed["deliveries"][0]["error"].as_str().unwrap();
    assert!(error.contains("exit status: 7"), "{error}");
    assert!(printed["deliveries"][1]["error"].is_null());
}
