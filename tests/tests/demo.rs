//! `scrutineer demo` with real vLLM, from outside the checkout.

use std::process::Stdio;

use scrutineer_tests::world::{TWELVE_STAGES, containers_of, hotkey, list, stages, verdicts};
use scrutineer_tests::{needs_docker, output_of, scrutineer};
use serde_json::{Value, json};

#[test]
fn real_vllm_pays_the_fast_patch_and_refuses_the_others_for_their_true_reasons() {
    needs_docker!();
    let dir = tempfile::tempdir().unwrap();
    let printed =
        output_of(scrutineer().args(["demo", "--json", "--dir", "."]).current_dir(&dir).stderr(Stdio::inherit()));
    let demo: Value = serde_json::from_str(&printed).unwrap();

    let expected =
        ["scored", "disqualified wrong_output", "disqualified engine_crashed", "rejected payment_after_commitment"];
    assert_eq!(verdicts(&demo), expected);
    let names: Value = list(&demo["submissions"]).iter().map(|submission| submission["name"].clone()).collect();
    assert_eq!((names, &demo["leader"]), (json!(["fast", "wrong", "crash", "late"]), &json!("fast")));
    assert_eq!(stages(&demo["submissions"][0]), TWELVE_STAGES);
    assert!(demo["submissions"][2]["detail"].as_str().unwrap().contains("patched forward failed"));

    // A tenth against nine tenths is 7282, less a few minutes of a four-week decay.
    assert_eq!(list(&demo["weights"]).len(), 2);
    assert_eq!(demo["weights"][0], json!({"uid": 0, "hotkey": hotkey(0).hotkey(), "value": 65535}));
    assert_eq!(demo["weights"][1]["hotkey"], demo["submissions"][0]["hotkey"]);
    assert!((7150..=7282).contains(&demo["weights"][1]["value"].as_u64().unwrap()), "{}", demo["weights"]);

    let status = output_of(scrutineer().args(["status", "--json", "--config", "node.toml"]).current_dir(&dir));
    assert_eq!(verdicts(&serde_json::from_str(&status).unwrap()), expected);
    assert_eq!(containers_of(&dir.path().join("data")), [""; 0]);
    eprintln!("score {}, {} s after set-up", demo["submissions"][0]["score"], demo["seconds"]);
}
