//! `rebase` moves all of a miner's work, and loses none.

use serde_json::json;

use super::{COMMIT, Subnet};

#[tokio::test(flavor = "multi_thread")]
async fn commits_and_staged_unstaged_and_new_files_all_move_and_stay_what_they_were() {
    let mut subnet = Subnet::new().await;
    subnet.crown("decode", 2, "200");
    subnet.checkout("work");
    assert_eq!(subnet.run(0, "rebase work")["status"], "up_to_date");

    subnet.set("work", "decode", 10, "1000");
    subnet.shell(&format!("cd work; {COMMIT} -am mine"));
    subnet.set("work", "prefill", 1, "100");
    subnet.shell("cd work; git add vllm; echo 'NEW = 1' >vllm/new.py");
    subnet.set("work", "prefill", 9, "900");
    let status = "git -C work status --porcelain";
    let before = subnet.shell(status);

    subnet.crown("decode", 18, "1800");
    subnet.evict_the_first_winner();
    let moved = subnet.run(0, "rebase work");

    assert_eq!(moved["status"], "moved");
    assert_eq!(subnet.shell(status), before);
    assert_eq!(subnet.shell("git -C work log -1 --format=%s"), "mine");
    assert_eq!(subnet.changes("work", "--cached"), ["V1 = 100"]);
    assert_eq!(
        subnet.changes("work", "HEAD~2"),
        ["V10 = 1000", "V18 = 1800", "V1 = 100", "V9 = 900"]
    );
    let checked = subnet.check(0, "work");
    assert_eq!(checked["base"], subnet.tree().name.to_string());
    assert_eq!(checked["footing"], "on_the_leader");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conflict_is_gits_own_and_either_way_out_leaves_a_checkout_that_knows_its_tree() {
    let mut subnet = Subnet::new().await;
    let old = subnet.crown("decode", 2, "200");
    subnet.checkout("work");
    subnet.set("work", "prefill", 5, "555");
    let new = subnet.crown("prefill", 5, "500");

    let stopped = subnet.run(1, "rebase work");
    assert_eq!(stopped["conflicts"], json!(["vllm/prefill.py"]));
    subnet.shell("grep -q '^<<<<<<<' work/vllm/prefill.py");
    assert_eq!(subnet.check(1, "work")["reason"], "merge_in_progress");
    assert_eq!(subnet.run(1, "rebase work")["reason"], "merge_in_progress");
    let backup = stopped["backup"].as_str().unwrap();
    let kept = subnet.changes("work", &format!("tree-{old} {backup}"));
    assert_eq!(kept, ["V5 = 555"]);

    subnet.shell("git -C work rebase --abort");
    assert_eq!(subnet.check(0, "work")["base"], old);

    let (_, text) = subnet.text("rebase work");
    assert!(text.contains("git -C work rebase --continue"), "{text}");
    subnet.shell(
        "cd work; git checkout -q --theirs vllm/prefill.py; git add vllm
         git -c user.name=miner -c user.email=miner@invalid rebase --continue",
    );
    assert_eq!(subnet.check(0, "work")["base"], new);
    assert_eq!(subnet.changes("work", &format!("tree-{new}")), ["V5 = 555"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn work_in_an_amended_start_moves_without_the_winners_beside_it() {
    let mut subnet = Subnet::new().await;
    subnet.crown("decode", 2, "200");
    subnet.checkout("work");
    subnet.set("work", "prefill", 5, "500");
    subnet.shell(&format!("cd work; {COMMIT} -a --amend -m mine"));

    let moved = subnet.run(0, "rebase work --baseline-only");

    assert_eq!(moved["is_squashed"], true);
    let baseline = moved["base"].as_str().unwrap();
    assert_eq!(subnet.changes("work", baseline), ["V5 = 500"]);
    assert_eq!(subnet.check(0, "work")["base"], baseline);
}

#[tokio::test(flavor = "multi_thread")]
async fn work_moves_to_another_baseline_and_an_ignored_file_in_its_way_is_merged() {
    let mut subnet = Subnet::new().await;
    subnet.crown("decode", 2, "200");
    let old = subnet.checkout("work")["baseline_commit"].clone();
    subnet.set("work", "prefill", 5, "500");
    subnet.shell("cd work; echo 'MINE = 1' >vllm/extra.py; echo extra.py >>.git/info/exclude");

    let new = subnet.shell(&format!(
        "cd upstream; echo 'THEIRS = 1' >vllm/extra.py; git add .; {COMMIT} -m newer
         git rev-parse HEAD"
    ));
    let manifest = std::fs::read_to_string(subnet.path("campaign.toml")).unwrap();
    let next = manifest
        .replace(old.as_str().unwrap(), &new)
        .replace("abcdef\"", "abcde0\"")
        .replace("emission.stacks = true", "emission.stacks = false");
    std::fs::write(subnet.path("next.toml"), next).unwrap();

    let refusal = subnet.run(1, "check work --campaign next.toml --up-to gates");
    let advice = refusal["detail"].as_str().unwrap();
    assert!(advice.contains("`scrutineer rebase work"), "{advice}");

    let stopped = subnet.run(1, "rebase work --campaign next.toml");
    assert_eq!(stopped["conflicts"], json!(["vllm/extra.py"]));
    subnet.shell(
        "cd work; grep -q MINE vllm/extra.py; git checkout -q --ours vllm/extra.py
         git add -f vllm; git -c user.name=miner -c user.email=miner@invalid rebase --continue",
    );

    let checked = subnet.run(0, "check work --up-to gates");
    assert_eq!(checked["campaign_id"], stopped["campaign_id"]);
    assert_eq!(checked["base"], new);
    assert_eq!(checked["files"], json!(["vllm/prefill.py"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repository_whose_start_is_unknown_is_left_alone_until_that_is_named() {
    let mut subnet = Subnet::new().await;
    let name = subnet.crown("decode", 2, "200");
    subnet.shell(&format!(
        "mkdir own; cp -R upstream/vllm own; cd own; touch other; git init -q; git add .
         {COMMIT} -m import"
    ));
    subnet.set("own", "prefill", 5, "500");

    let rebase = "rebase own --campaign campaign.toml";
    assert_eq!(subnet.run(1, rebase)["reason"], "start_unknown");
    subnet.run(2, &format!("{rebase} --from absent"));
    assert_eq!(
        subnet.run(0, &format!("{rebase} --from HEAD"))["base"],
        name
    );
    assert_eq!(subnet.changes("own", "HEAD"), ["V5 = 500"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_was_once_committed_and_is_now_ignored_keeps_its_contents() {
    let mut subnet = Subnet::new().await;
    subnet.checkout("work");
    subnet.shell(&format!(
        "cd work; echo old >results; git add results; {COMMIT} -m slip
         git rm -q --cached results; {COMMIT} -m untrack
         echo results >>.git/info/exclude; echo new >results"
    ));
    subnet.crown("decode", 2, "200");

    assert_eq!(subnet.run(0, "rebase work")["status"], "moved");

    assert_eq!(subnet.shell("cat work/results"), "new");
    let status = subnet.shell("git -C work status --porcelain --ignored");
    assert_eq!(status, "!! results");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_switch_to_a_campaign_with_the_same_code_is_told_once() {
    let subnet = Subnet::new().await;
    subnet.checkout("work");
    let manifest = std::fs::read_to_string(subnet.path("campaign.toml")).unwrap();
    let other = manifest
        .replace("abcdef\"", "abcde0\"")
        .replace("emission.stacks = true", "emission.stacks = false");
    std::fs::write(subnet.path("other.toml"), other).unwrap();

    for is_told in [true, false] {
        let (code, text) = subnet.text("rebase work --campaign other.toml");
        assert_eq!(code, 0, "{text}");
        assert!(text.contains("on the baseline already"), "{text}");
        assert_eq!(text.contains("now belongs to campaign"), is_told, "{text}");
    }
}
