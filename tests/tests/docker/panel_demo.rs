//! `scrutineer demo --panel`, from outside the checkout.

use std::path::Path;
use std::process::Stdio;

use scrutineer_tests::published::answer;
use scrutineer_tests::world::{containers_of, hotkey, list, owner_filter, run, verdicts};
use scrutineer_tests::{docker, eventually, output_of, scrutineer};
use serde_json::{Value, json};
use tokio::process::Command;

const SEATS: [&str; 3] = ["seat-1", "seat-2", "seat-3"];

fn demo(dir: &Path) -> Command {
    let mut command = Command::from(scrutineer());
    command.args(["demo", "--panel", "--json", "--dir", "."]);
    command.current_dir(dir).stdout(Stdio::piped());
    // The user's own wallet is none of the demo's business.
    command.env("BT_WALLET", "no-such-wallet");
    command.kill_on_drop(true);
    command
}

/// That field of each item.
fn each(items: &Value, pointer: &str) -> Value {
    let fields = list(items).iter().map(|item| item.pointer(pointer));
    fields.map(|it| it.cloned().unwrap_or_default()).collect()
}

fn expect_nothing_left_in_docker(dir: &Path) {
    for seat in SEATS {
        let data_dir = dir.join("panel").join(seat);
        assert_eq!(containers_of(&data_dir), [""; 0]);
        let filter = owner_filter(&data_dir);
        assert_eq!(docker(&["images", "--quiet", "--filter", &filter]), "");
    }
}

fn log_of(dir: &Path, name: &str) -> String {
    std::fs::read_to_string(dir.join(format!("panel/{name}.log"))).unwrap_or_default()
}

#[tokio::test(flavor = "multi_thread")]
async fn two_seats_crown_a_patch_after_the_third_has_stopped_and_all_set_one_vector() {
    let dir = tempfile::tempdir().unwrap();
    let (code, report) = answer(&mut demo(dir.path())).await;
    let logs = SEATS.map(|seat| log_of(dir.path(), seat)).join("\n");
    assert_eq!(code, 0, "{report:#}\n{logs}");

    let rulings = each(&report["verdicts"], "/ruling");
    assert_eq!(rulings, json!(["crowned", "crowned"]));
    let last = &report["verdicts"][1];
    let findings = each(&last["seats"], "/finding/finding");
    assert_eq!(findings, json!(["faster", "faster", null]));
    assert!(report["stopped"]["block"].as_u64() < last["block"].as_u64());

    let names = each(&report["validators"], "/name");
    assert_eq!(names, json!(["seat-1", "seat-2", "seat-3", "follower"]));
    let running = each(&report["validators"], "/running");
    assert_eq!(running, json!([true, true, false, true]));
    assert_eq!(report["leader"], "faster");
    let miners = each(&report["submissions"], "/name");
    assert_eq!(miners, json!(["fast", "faster"]));

    let weights = &report["weights"];
    assert_eq!(each(weights, "/uid"), json!([0, 4, 5]));
    assert_eq!(weights[1]["hotkey"], json!(hotkey(4).hotkey()));
    let vectors = each(&report["validators"], "/weights");
    for running in [0, 1, 3] {
        assert_eq!(&vectors[running], weights);
    }
    assert_ne!(&vectors[2], weights, "the stopped seat pays no new leader");

    let (_, status) = run(&dir.path().join("panel/follower.toml"), "status").await;
    assert_eq!(verdicts(&status), ["decided", "decided"]);
    for seat in SEATS {
        let config = dir.path().join(format!("panel/{seat}.toml"));
        let (_, verified) = run(&config, "ledger verify").await;
        assert_eq!(verified["problems"], json!([]), "{seat}");
    }
    expect_nothing_left_in_docker(dir.path());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_panel_stops_its_nodes_and_leaves_nothing_in_docker() {
    let dir = tempfile::tempdir().unwrap();
    let mut running = demo(dir.path()).spawn().unwrap();
    let last_seat = dir.path().join("panel/seat-3");
    eventually("a container of the last seat", async || {
        last_seat.exists() && !containers_of(&last_seat).is_empty()
    })
    .await;

    let interrupt = format!("kill -INT {}", running.id().unwrap());
    output_of(std::process::Command::new("sh").args(["-c", &interrupt]));
    assert!(!running.wait().await.unwrap().success());

    for seat in SEATS {
        let log = log_of(dir.path(), seat);
        assert!(log.contains("stopping"), "{log}");
    }
    expect_nothing_left_in_docker(dir.path());
}
