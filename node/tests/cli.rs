//! The command line's outputs and exit codes.

#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/cpu-demo");

fn scrutineer(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_scrutineer"));
    command.args(arguments);
    command
}

/// The exit code, standard output and standard error.
fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn a_payload_decodes_to_its_fields_and_its_text_cannot_steer_the_terminal() {
    let (id, commit, hash) =
        ("0a1b2c3d-0000-4000-8000-00000000abcd", "ab".repeat(20), format!("sha256:{}", "cd".repeat(32)));
    let payload = format!("v2|{id}|{commit}|{hash}|https://store.example/\u{1b}[2J|12|3");
    let (code, printed, _) = run(&mut scrutineer(&["commitment", "decode", &payload, "--json"]));
    let expected = json!({
        "campaign_id": id, "baseline_commit": commit, "patch_hash": hash,
        "retrieval_url": "https://store.example/\u{1b}[2J", "payment_block": 12, "payment_tx": 3,
    });
    assert_eq!((code, serde_json::from_str::<Value>(&printed).unwrap()), (0, expected));
    assert!(run(&mut scrutineer(&["commitment", "decode", &payload])).1.contains("store.example/\\u{1b}[2J"));
}

#[test]
fn bad_input_exits_with_2_and_names_its_cause() {
    for (arguments, cause) in [
        (&["commitment", "decode", "v2|a|b"][..], "5 or 7 parts"),
        (&["campaign", "check", "absent.toml"], "absent.toml: cannot be read"),
        (&["campaign", "check", &format!("{EXAMPLE}/node.toml")], "unknown key"),
        (&["run", "--config", &format!("{EXAMPLE}/node.toml")], "cannot read the key file"),
        (&["devnet", "--listen", "0.0.0.0:0"], "loopback only"),
    ] {
        let (code, printed, errors) = run(scrutineer(arguments).arg("--json"));
        assert!(code == 2 && errors.contains(cause), "{arguments:?}: {code} {errors}");
        assert!(serde_json::from_str::<Value>(&printed).unwrap()["error"].as_str().unwrap().contains(cause));
    }
}

#[test]
fn without_docker_the_demo_says_what_to_do_in_one_sentence() {
    let dir = tempfile::tempdir().unwrap();
    let mut demo = scrutineer(&["demo"]);
    let (code, _, errors) = run(demo
        .env("DOCKER_HOST", format!("unix://{}/none", dir.path().display()))
        .env("SCRUTINEER_CACHE", dir.path()));
    assert_eq!((code, errors.lines().count()), (3, 1));
    assert!(errors.contains("The demo needs Docker: install and start it"));
}

#[test]
fn the_demo_never_overwrites_files_that_are_not_its_own() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("node.toml"), "mine").unwrap();
    assert_eq!(run(scrutineer(&["demo", "--dir"]).arg(dir.path())).0, 2);
    assert_eq!(std::fs::read_to_string(dir.path().join("node.toml")).unwrap(), "mine");
}

#[test]
fn the_dev_chain_announces_the_beacon_that_the_example_node_file_has() {
    let mut devnet =
        scrutineer(&["devnet", "--listen", "127.0.0.1:0", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(devnet.stdout.take().unwrap()).lines().next();
    devnet.kill().and(devnet.wait()).unwrap();
    let example = scrutineer_config::NodeFile::load(format!("{EXAMPLE}/node.toml").as_ref()).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&line.unwrap().unwrap()).unwrap()["drand"], json!(example.chain.drand));
}
