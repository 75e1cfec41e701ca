//! `checkout` starts from the leader's tree, and `check` knows which tree a patch is written on.

use serde_json::{Value, json};

use super::{COMMIT, Subnet};

fn merge_step(checked: &Value) -> String {
    let mut steps = checked["steps"].as_array().unwrap().iter();
    let step = steps.find(|step| step["name"] == "merge").unwrap();
    format!("{} {}", step["status"], step["detail"])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkout_has_every_winner_in_one_commit_and_its_patch_has_none_of_them() {
    let mut subnet = Subnet::new().await;
    subnet.crown("decode", 2, "200");
    let name = subnet.crown("decode", 18, "1800");

    let made = subnet.checkout("work");
    assert_eq!(made["base"], name);
    assert_eq!(made["backing"], "agreed");
    assert_eq!(subnet.shell("git -C work rev-list --count HEAD"), "2");
    assert_eq!(subnet.changes("work", "HEAD~"), ["V2 = 200", "V18 = 1800"]);
    let (_, text) = subnet.text("checkout again --campaign campaign.toml");
    assert!(text.contains("nobody has reviewed it"), "{text}");

    subnet.set("work", "prefill", 5, "500");
    let checked = subnet.check(0, "work");
    assert_eq!(checked["files"], json!(["vllm/prefill.py"]));
    assert_eq!(checked["base"], name);
    assert_eq!(checked["footing"], "on_the_leader");

    subnet.shell(&format!("cd work; {COMMIT} -a --amend -m mine"));
    let amended = subnet.check(0, "work");
    assert_eq!(amended["patch_hash"], checked["patch_hash"]);

    subnet.shell("cp upstream/vllm/decode.py work/vllm/");
    let undoing = subnet.check(1, "work");
    assert_eq!(undoing["reason"], "checkout_of_another_baseline");

    let bare = subnet.checkout("bare --baseline-only");
    assert_eq!(bare["base"], bare["baseline_commit"]);
    assert_eq!(subnet.shell("git -C bare rev-list --count HEAD"), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_is_merged_as_a_seat_would_merge_it() {
    let mut subnet = Subnet::new().await;
    subnet.crown("decode", 2, "200");
    subnet.checkout("work");
    let leading = subnet.crown("prefill", 5, "500");

    subnet.set("work", "prefill", 5, "500");
    assert_eq!(subnet.check(1, "work")["reason"], "adds_nothing");

    subnet.set("work", "prefill", 15, "1500");
    let merged = subnet.check(0, "work");
    assert_eq!(merged["footing"], "merged");
    assert_eq!(merged["leaders_tree"], leading);
    let as_written = subnet.check(0, "work --as-written");
    assert_eq!(as_written["footing"], "as_written");

    subnet.set("work", "prefill", 5, "555");
    let conflicting = subnet.check(0, "work");
    assert_eq!(conflicting["footing"], "as_written");
    let step = merge_step(&conflicting);
    assert!(step.contains("`scrutineer rebase`"), "{step}");

    subnet.evict_the_first_winner();
    assert_eq!(subnet.check(1, "work")["reason"], "needs_rebase");

    subnet.winners.clear();
    subnet.evicted.clear();
    subnet.publish();
    assert_eq!(subnet.check(1, "work")["reason"], "baseline_mismatch");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_file_is_on_the_baseline_unless_its_base_is_named() {
    let mut subnet = Subnet::new().await;
    let name = subnet.crown("decode", 2, "200");
    subnet.checkout("work");
    subnet.set("work", "decode", 2, "2000");
    subnet.shell("git -C work diff >mine.diff");

    let unnamed = subnet.check(1, "mine.diff");
    assert_eq!(unnamed["reason"], "patch_does_not_apply");
    let detail = unnamed["detail"].as_str().unwrap();
    assert!(detail.contains(&format!("--base {name}")), "{detail}");

    let named = subnet.check(0, &format!("mine.diff --base {name}"));
    assert_eq!(named["base"], name);
    let unknown = subnet.check(1, &format!("mine.diff --base {}", "5".repeat(40)));
    assert_eq!(unknown["reason"], "baseline_mismatch");
    subnet.check(2, &format!("work --base {name}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_down_stops_only_what_this_machine_has_never_seen() {
    let mut subnet = Subnet::new().await;
    let name = subnet.crown("decode", 2, "200");
    subnet.checkout("work");
    subnet.set("work", "prefill", 5, "500");
    subnet.go_down();

    let remembered = subnet.checkout("again");
    assert_eq!(remembered["base"], name);
    assert_eq!(remembered["backing"], "remembered");
    assert_eq!(subnet.check(0, "work")["footing"], "on_the_leader");
    subnet.run(3, "rebase work");

    std::fs::remove_dir_all(subnet.path("cache")).unwrap();
    let alone = subnet.check(0, "work");
    assert_eq!(alone["files"], json!(["vllm/prefill.py"]));
    assert_eq!(alone["base"], name);
    assert!(merge_step(&alone).contains("skipped"), "{alone}");

    let unanswered = subnet.checkout("third");
    assert_eq!(unanswered["base"], unanswered["baseline_commit"]);
    assert_eq!(unanswered["may_be_behind"], true);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_winners_patch_with_other_bytes_is_not_checked_out() {
    let mut subnet = Subnet::new().await;
    subnet.crown("decode", 2, "200");
    let patch = std::fs::read_to_string(subnet.path("winner.diff")).unwrap();
    let hash = subnet.winners[0].patch_hash.to_string();
    subnet.serve(&hash, patch.replace("= 200", "= 666").as_bytes());

    let failed = subnet.run(3, "checkout work --campaign campaign.toml");
    let error = failed["error"].as_str().unwrap();
    assert!(error.contains("do not have the hash"), "{error}");
    assert!(!subnet.path("work").exists());
}
