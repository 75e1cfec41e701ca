//! What `campaign check` says that a campaign costs.

use std::process::Command;

use serde_json::{Value, json};

use super::{DEMO, checked_with, demo_with};

#[test]
fn check_says_what_a_verdict_and_the_worst_patch_and_burning_cost() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_scrutineer"));
    let output = command
        .args(["campaign", "check", "campaign.toml"])
        .current_dir(DEMO)
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.contains("keeps at most 10.0% of that TAO") && text.contains("emission.remainder"),
        "{text}"
    );
    assert!(text.contains("A usual verdict, of one"), "{text}");
    assert!(
        text.contains("at most 0.00 GPU hours (39 starts)"),
        "{text}"
    );
}

/// Holds a cost to its starts, each of which takes this many GPU seconds.
fn assert_each_start_takes(cost: &Value, gpu_seconds: f64) {
    let expected = cost["starts"].as_f64().unwrap() * gpu_seconds / 3600.0;
    let gpu_hours = cost["gpu_hours"].as_f64().unwrap();
    assert!((gpu_hours - expected).abs() < 1e-9, "{cost}");
}

#[test]
fn check_counts_every_gpu_and_gives_the_worst_patch_a_priming_for_each_start() {
    let printed = checked_with(&[
        ("hardware.gpu_count", json!(2)),
        ("hardware.gpu_names", json!(["NVIDIA H200"])),
        ("engine.cache_paths", json!(["/tmp/.cache"])),
    ]);

    let usual = &printed["usual_verdict"];
    assert_each_start_takes(&usual["with_no_gain"], 2.0 * 95.0);
    assert_each_start_takes(&usual["with_a_gain"], 2.0 * 95.0);

    let load = 3.0 * 95.0 + 10.0;
    let start = 300.0 + load;
    let priming = 2.0 * 3600.0 + load;
    let mean = f64::midpoint(start, priming);
    assert_eq!(printed["worst_patch"]["starts"], 2.0 * 39.0);
    assert_each_start_takes(&printed["worst_patch"], 2.0 * mean);
    assert_eq!(printed["worst_retimings"]["starts"], 2.0 * 576.0);
    assert_each_start_takes(&printed["worst_retimings"], 2.0 * mean);
}

#[test]
fn the_worst_patch_is_not_cut_short_at_first_where_no_time_of_a_start_is_calibrated() {
    let gpu_hours = |seconds_per_start: Value| {
        let printed = checked_with(&[
            ("hardware.gpu_count", json!(1)),
            ("hardware.gpu_names", json!(["NVIDIA H200"])),
            ("calibration.seconds_per_start", seconds_per_start),
        ]);
        printed["worst_patch"]["gpu_hours"].as_f64().unwrap()
    };
    // The start limit of 300 s stands in for the missing figure.
    assert!(gpu_hours(Value::Null) > gpu_hours(json!(300.0)));
}

#[test]
fn check_gives_the_usual_verdict_a_priming_for_each_of_the_challengers_starts() {
    let without_caches = checked_with(&[]);
    let with_caches = checked_with(&[("engine.cache_paths", json!(["/tmp/.cache"]))]);
    let starts = |printed: &Value, case: &str| {
        let cost = &printed["usual_verdict"][case];
        cost["starts"].as_f64().unwrap()
    };

    let alone = starts(&without_caches, "with_no_gain");
    let in_a_full_round = without_caches["starts_with_no_gain"].as_f64().unwrap();
    assert!((3.0..in_a_full_round).contains(&alone), "{without_caches}");

    for (case, of_the_baseline) in [("with_no_gain", 1.0), ("with_a_gain", 2.0)] {
        let timed = starts(&without_caches, case);
        let primings = starts(&with_caches, case) - timed;
        let challengers = (timed - of_the_baseline) / 2.0;
        assert!((primings - challengers).abs() < 1e-9, "{with_caches}");
    }
}

#[test]
fn where_gains_stack_the_worst_patch_races_twice_and_brings_an_inquiry() {
    let rule = ("emission.rule", json!("contribution"));
    let private = checked_with(std::slice::from_ref(&rule));
    let stacked = checked_with(&[rule, ("emission.stacks", json!(true))]);

    assert_eq!(private["stacks"], false);
    assert_eq!(private["worst_patch"]["starts"], 39.0);
    assert_eq!(stacked["stacks"], true);
    assert_eq!(stacked["worst_patch"]["starts"], 2.0 * 39.0 + 196.0);
}

#[test]
fn check_says_whether_a_win_makes_a_patch_public() {
    for (emission, words) in [
        ("rule = \"leader\"", "no win makes a patch public"),
        ("stacks = true", "becomes public as it takes the lead"),
    ] {
        let (dir, _) = demo_with("rule = \"leader\"", emission);
        let mut command = Command::new(env!("CARGO_BIN_EXE_scrutineer"));
        command.args(["campaign", "check", "c.toml"]);

        let output = command.current_dir(dir.path()).output().unwrap();

        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.contains(words), "{text}");
    }
}
