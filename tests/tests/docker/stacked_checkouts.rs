//! A miner's commands where gains stack, against a real node and the tiny engine.

use scrutineer_tests::published::{Published, answer};
use scrutineer_tests::tiny::{self, ANSWERS, MODEL};
use scrutineer_tests::world::{hotkey, list};
use scrutineer_tests::{eventually, output_of};
use serde_json::{Value, json};

/// The JSON of a command that must exit with `code`.
async fn run(subnet: &Published, uid: usize, code: i32, words: &str) -> Value {
    let (ended_with, printed) = answer(&mut subnet.command(uid, words)).await;
    assert_eq!(ended_with, code, "{words}: {printed}");
    printed
}

fn shell(subnet: &Published, script: &str) -> String {
    let mut shell = std::process::Command::new("sh");
    let folder = subnet.world.path("");
    output_of(shell.args(["-ec", script]).current_dir(folder))
}

fn engines(checked: &Value) -> Vec<&str> {
    let first_race = list(&checked["starts"]).iter().take(3);
    let names = first_race.map(|start| start["engine"].as_str().unwrap());
    names.collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn two_miners_win_from_one_baseline_and_a_third_builds_on_both() {
    let terms = json!({"emission": {"rule": "contribution", "stacks": true}});
    let mut subnet = Published::open(terms).await;
    run(&subnet, 3, 0, "checkout old").await;
    shell(&subnet, "echo 'OLD = 1' >>old/tiny/answers.py");

    let shorter_step = tiny::edit(MODEL, "STEP_SECONDS = 0.03", "STEP_SECONDS = 0.012");
    let part_of_a_step = tiny::edit(MODEL, "sleep(STEP_SECONDS)", "sleep(STEP_SECONDS / 10)");
    let first = subnet.submission("first", &shorter_step);
    let second = subnet.submission("second", &part_of_a_step);
    run(&subnet, 1, 0, &first).await;
    run(&subnet, 2, 0, &second).await;
    subnet.world.settled(2).await;
    let campaign = subnet.world.campaign.id;
    let url = subnet.url(&format!("v1/campaigns/{campaign}/tree"));
    eventually("two winners in the leader's tree", async || {
        let reply = reqwest::get(url.as_str()).await.unwrap();
        let tree: Value = reply.json().await.unwrap();
        list(&tree["layers"]).len() == 2
    })
    .await;
    assert_eq!(
        run(&subnet, 1, 0, &first).await["status"],
        "already_submitted"
    );

    let made = run(&subnet, 3, 0, "checkout new").await;
    let model = shell(&subnet, "cat new/tiny/model.py");
    assert!(
        model.contains("= 0.012") && model.contains("/ 10"),
        "{model}"
    );

    // Both winners in one patch are a copy of neither.
    shell(&subnet, "git -C new diff HEAD~ >both.diff");
    let refused = run(&subnet, 3, 1, "submit both.diff --up-to gates --yes").await;
    assert_eq!(refused["reason"], "adds_nothing");

    let merged = run(&subnet, 3, 0, "check old").await;
    assert_eq!(merged["footing"], "merged");
    assert_eq!(engines(&merged), ["patch", "leader", "baseline"]);
    let leader = &made["winners"][1]["submission_id"];
    assert_eq!(merged["over_the_leader"]["submission_id"], *leader);
    assert!(
        merged["outlook"]["chance_of_leading"].is_number(),
        "{merged}"
    );

    let moved = run(&subnet, 3, 0, "rebase old").await;
    assert_eq!(moved["base"], made["base"]);
    assert_eq!(shell(&subnet, "cat old/tiny/model.py"), model);

    let installed = subnet.world.path("installed");
    let mut copy = std::process::Command::new("cp");
    output_of(
        copy.arg("-R")
            .arg(tiny::folder().join("source"))
            .arg(&installed),
    );
    let without_docker = async |flags: &str| {
        let mut check = subnet.command(3, &format!("check old --no-docker{flags}"));
        answer(check.env("PYTHONPATH", &installed)).await.1
    };
    assert_eq!(without_docker("").await["reason"], "unreviewed_code");
    let trusting = without_docker(" --trust-winners").await;
    assert_eq!(engines(&trusting), ["patch", "leader", "baseline"]);

    let submitted = run(&subnet, 3, 0, "submit old --up-to gates --yes").await;
    assert_eq!(submitted["check"]["files"], json!([ANSWERS]));
    let standing = subnet.world.client.standing(hotkey(3).hotkey()).await;
    let (_, commitment) = standing.unwrap().newest_submission().unwrap();
    assert_eq!(made["base"], commitment.baseline_commit.to_string());
    assert_eq!(subnet.traffic().await, (3, 3));
}
