//! `scrutineer check` and the baselines that it works on: checkouts, inherited patches, models.

use scrutineer_config::{Campaign, Digest};
use scrutineer_report::Blame;
use scrutineer_tests::host::Host;
use scrutineer_tests::output_of;
use scrutineer_tests::published::{Published, answer};
use scrutineer_tests::tiny::{self, MODEL};
use scrutineer_tests::world::list;
use serde_json::{Value, json};

/// The first letter of each step's status, and the reason.
fn summary((code, printed): &(i32, Value)) -> String {
    assert_eq!(*code, i32::from(printed["ok"] != true), "{printed}");
    let statuses = list(&printed["steps"])
        .iter()
        .map(|step| &step["status"].as_str().unwrap()[..1]);
    format!(
        "{} {}",
        String::from_iter(statuses),
        printed["reason"].as_str().unwrap_or("-")
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn check_gives_the_validators_verdict_and_says_what_it_skipped() {
    let mut subnet = Published::new(json!({"validators": []})).await;
    let check = async |subnet: &Published, patch: String, docker: Option<&str>| {
        subnet.submission("patch", &patch);
        answer(
            subnet
                .command(1, "check patch.diff --campaign campaign.json")
                .envs(docker.map(|host| ("DOCKER_HOST", host))),
        )
        .await
    };
    let fast = check(&subnet, tiny::fast(), None).await;
    assert!(
        summary(&fast) == "psppp -" && fast.1["score"].as_f64() > Some(0.2),
        "{fast:?}"
    );
    assert_eq!(list(&fast.1["starts"]).len(), 2, "one pair gives its score");
    assert_eq!(fast.1["outlook"]["unknown"], "no_validator_answers");
    let tokens_per_s = |speed: &str| fast.1[speed]["tokens_per_s"].as_f64().unwrap();
    assert!(tokens_per_s("patch_speed") > tokens_per_s("baseline_speed"));
    let limits = list(&fast.1["limits"]);
    assert_eq!(limits[0]["name"], "mean_gap");
    for figure in limits {
        assert!(
            figure["value"].as_f64() <= figure["limit"].as_f64(),
            "{figure}"
        );
    }
    for (patch, expected) in [
        (tiny::wrong(), "pspfs wrong_output"),
        (
            tiny::edit(
                MODEL,
                "time.sleep(STEP_SECONDS)",
                "__import__('os')._exit(3)",
            ),
            "pspsf engine_crashed",
        ),
        (
            tiny::at_start("import no_such_module"),
            "psfss import_failed",
        ),
        (
            tiny::edit(MODEL, "def best_token", "def other_token"),
            "fssss api_removed",
        ),
    ] {
        assert_eq!(summary(&check(&subnet, patch, None).await), expected);
    }

    std::fs::remove_dir_all(subnet.world.path("cache/assets")).unwrap();
    let no_docker = format!("unix://{}", subnet.world.path("absent").display());
    let skipped = check(&subnet, tiny::wrong(), Some(&no_docker)).await;
    assert!(
        summary(&skipped) == "pssss -"
            && skipped.1["steps"][2]["detail"]
                .to_string()
                .contains("Docker"),
        "{skipped:?}"
    );
    assert_eq!(skipped.1["outlook"]["unknown"], "not_timed");
    subnet.change_campaign(json!({"hardware": {"gpu_count": 1, "gpu_names": ["No such GPU"]}}));
    let skipped = check(&subnet, tiny::wrong(), None).await;
    assert!(
        summary(&skipped) == "pspss -"
            && skipped.1["steps"][4]["detail"].to_string().contains("GPUs"),
        "{skipped:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkout_becomes_a_patch_of_all_its_changes_and_is_left_as_it_was() {
    let subnet = Published::new(json!({"validators": []})).await;
    assert_eq!(
        answer(&mut subnet.command(1, "checkout é-work --campaign campaign.json"))
            .await
            .0,
        0
    );
    let shell = |script: &str| {
        output_of(
            std::process::Command::new("sh")
                .args(["-ec", script])
                .current_dir(subnet.world.path("é-work")),
        )
    };
    let check = async |folder: &str| {
        answer(&mut subnet.command(
            1,
            &format!("check {folder} --campaign campaign.json --up-to gates"),
        ))
        .await
    };
    assert_eq!(
        shell("git status --porcelain; git rev-parse HEAD"),
        subnet.world.campaign.engine.baseline_commit.to_string()
    );
    assert_eq!(check("é-work").await.1["reason"], "empty_patch");

    shell(
        "echo 'A = 1' >>tiny/model.py; git -c user.name=a -c user.email=a@invalid commit -qam one; git worktree add -q ../linked
         echo 'B = 2' >>tiny/answers.py; git add tiny/answers.py; rm tiny/kernel.c; echo 'C = 3' >'tiny/new é.py'
         mkdir tiny/__pycache__; echo x >tiny/__pycache__/a.pyc; echo x >notes.txt; echo '*.log' >.gitignore; echo x >tiny/run.log",
    );
    let state = "git status --porcelain; find .git -type f ! -name index | sort";
    let before = shell(state);
    assert_eq!(
        check("é-work").await.1["files"],
        json!(["tiny/answers.py", "tiny/kernel.c", MODEL, "tiny/new é.py"])
    );
    assert_eq!(
        (check("linked").await.1["files"].clone(), shell(state)),
        (json!([MODEL]), before)
    );
    assert_eq!(check("wallets").await.0, 2);
    let mut from_inside = subnet.command(1, "check --up-to gates");
    from_inside
        .current_dir(subnet.world.path("é-work/tiny"))
        .env("SCRUTINEER_CACHE", subnet.world.path("cache"));
    assert_eq!(
        answer(&mut from_inside).await.1["files"],
        check("é-work").await.1["files"],
        "it finds the checkout and its campaign"
    );
    let hash = check("é-work").await.1["patch_hash"].clone();
    shell("git config core.fileMode false; chmod +x tiny/*.py; sed -i 's/$/\\r/' tiny/*.py");
    assert_eq!(
        check("é-work").await.1["patch_hash"],
        hash,
        "as it is on Windows"
    );
    assert_eq!(
        answer(&mut subnet.command(1, "checkout é-work --campaign campaign.json"))
            .await
            .0,
        2
    );
}

fn in_shell(subnet: &Published, script: &str) {
    output_of(
        std::process::Command::new("sh")
            .args(["-ec", script])
            .current_dir(subnet.world.path("")),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_the_patch_leaves_out_are_named_and_stop_submit_and_by_products_do_not() {
    let subnet = Published::new(json!({"validators": []})).await;
    assert_eq!(
        answer(&mut subnet.command(1, "checkout work --campaign campaign.json"))
            .await
            .0,
        0
    );
    in_shell(
        &subnet,
        "cd work; echo 'import fast' >>tiny/model.py; echo table.py >.gitignore
         mkdir -p fast/__pycache__ py/bin .idea; touch fast/__init__.py tiny/table.py
         touch fast/__pycache__/a.pyc py/pyvenv.cfg py/bin/python .idea/a.xml notes.txt mine.diff tiny/model.py~",
    );

    let check = "check work --campaign campaign.json --up-to gates";
    assert_eq!(
        answer(&mut subnet.command(1, check)).await.1["left_out"],
        json!(["fast/__init__.py", "tiny/table.py"])
    );
    let submit = format!(
        "submit work --campaign campaign.json --up-to gates --unpublished -y --api {}",
        subnet.url("")
    );
    let refusal = answer(&mut subnet.command(1, &format!("{submit} --leave-out fast")))
        .await
        .1;
    assert!(
        refusal["reason"] == "files_left_out" && refusal.to_string().contains("tiny/table.py"),
        "{refusal}"
    );
    let plan = answer(&mut subnet.command(
        1,
        &format!("{submit} --leave-out fast,tiny/table.py --dry-run"),
    ))
    .await
    .1;
    assert_eq!(plan["status"], "dry_run", "{plan}");
    assert_eq!(subnet.traffic().await, (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkout_of_another_baseline_is_refused_and_the_advice_moves_its_work() {
    let subnet = Published::new(json!({"validators": []})).await;
    subnet.submission("winner", &tiny::fast());
    for words in [
        "checkout old --campaign campaign.json",
        "campaign next campaign.json --out second.json --patch winner.diff",
    ] {
        let (code, printed) = answer(&mut subnet.command(0, words)).await;
        assert_eq!(code, 0, "{printed}");
    }
    let commit = "-c user.name=a -c user.email=a@invalid commit -qam work";
    in_shell(
        &subnet,
        &format!("echo 'B = 2' >>old/tiny/answers.py; git -C old {commit}"),
    );
    let check = "check --campaign second.json --up-to gates";

    let (code, refusal) = answer(&mut subnet.command(1, &format!("{check} old"))).await;
    assert_eq!(
        (code, &refusal["reason"]),
        (1, &json!("checkout_of_another_baseline")),
        "{refusal}"
    );
    let detail = refusal["detail"].as_str().unwrap();
    assert!(
        detail.contains("`scrutineer rebase old --campaign "),
        "{detail}"
    );

    in_shell(&subnet, "cp old/tiny/model.py stale.py");
    let (code, moved) = answer(&mut subnet.command(1, "rebase old --campaign second.json")).await;
    assert_eq!((code, &moved["status"]), (0, &json!("moved")), "{moved}");
    in_shell(
        &subnet,
        &format!("git -C old reset -q --soft HEAD~; git -C old {commit} --amend"),
    );
    assert_eq!(
        answer(&mut subnet.command(1, &format!("{check} old")))
            .await
            .1["files"],
        json!([tiny::ANSWERS])
    );

    in_shell(&subnet, "cp stale.py old/tiny/model.py");
    let copied = answer(&mut subnet.command(1, &format!("{check} old")))
        .await
        .1;
    assert_eq!(copied["reason"], "checkout_of_another_baseline", "{copied}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_winner_becomes_part_of_the_baseline_but_never_of_the_scorer() {
    let subnet = Published::new(json!({"validators": []})).await;
    // The second winner has made the model wrong, as one could for a patch that it has yet to submit.
    let rigged = "--- a/tiny/model.py\n+++ b/tiny/model.py\n@@ -8,2 +8,2 @@\n-LAYERS = 4\n+LAYERS = 3\n STEP_SECONDS = 0.003\n";
    for (patch, words) in [
        (&tiny::fast()[..], "campaign.json --out second.json"),
        (rigged, "second.json --out third.json"),
    ] {
        subnet.submission("winner", patch);
        let (code, printed) =
            answer(&mut subnet.command(0, &format!("campaign next {words} --patch winner.diff")))
                .await;
        assert_eq!(code, 0, "{printed}");
    }
    let (code, refusal) = answer(&mut subnet.command(
        0,
        "campaign next third.json --out fourth.json --patch winner.diff",
    ))
    .await;
    assert_eq!(
        (code, &refusal["reason"]),
        (1, &json!("patch_does_not_apply"))
    );

    let calibrate = "campaign calibrate third.json --starts 3 --variant-starts 1 --sift-rows 0";
    let refusal = answer(&mut subnet.command(0, calibrate)).await.1;
    assert!(
        refusal["error"]
            .to_string()
            .contains("the inherited patches have a mean gap"),
        "{refusal}"
    );

    let mut host = Host::new(json!({})).await;
    let mut worst_gaps = Vec::new();
    for name in ["second.json", "third.json"] {
        host.campaign = Campaign::load(&subnet.world.path(name)).unwrap();
        assert!(host.campaign.engine.needs_a_scorer());
        let timed = host.start(None, Some(0), Vec::new()).await.unwrap();
        let outputs = timed
            .requests()
            .map(|request| request.sequence.clone())
            .collect();
        let gaps = host.start(None, None, vec![outputs]).await.unwrap().gaps;
        worst_gaps.push(gaps.concat().concat().into_iter().fold(0.0, f64::max));
    }
    assert!(
        worst_gaps[0] == 0.0 && worst_gaps[1] > 1.0,
        "{worst_gaps:?}"
    );

    host.campaign.engine.baseline_commit = "3".repeat(40).parse().unwrap();
    let failure = host.evaluator.prepare(&host.campaign).await.unwrap_err();
    assert!(
        failure.reason.blame() == Blame::Host
            && failure.detail.contains("inherited patches make commit"),
        "{failure}"
    );
}

#[tokio::test]
async fn a_models_file_that_is_not_its_revisions_is_refused_and_a_pool_may_be_saved_any_way() {
    let mut host = Host::new(json!({})).await;
    let revision = host.campaign.model.revision;
    let folder = host.dir.path().join("cache");
    for (name, forged) in [
        ("tokenizer.json", "{}"),
        ("model.safetensors", "Weights"),
        ("model.safetensors", "weights and more"),
    ] {
        host.web
            .put(&format!("test/tiny/resolve/{revision}/{name}"), forged);
        let failure = host.evaluator.prepare(&host.campaign).await.unwrap_err();
        assert!(
            failure
                .detail
                .contains(&format!("{name} is not the file that revision")),
            "{failure}"
        );
        tiny::put_model(&host.web, &revision.to_string());
    }

    let pool = tiny::pool(0..50);
    host.web.put(
        "pool.jsonl",
        format!("\u{feff}\r\n{}", pool.replace('\n', " \r\n\r\n")),
    );
    host.change(json!({"workload": {"pool_hash": Digest::of(pool)}}));
    host.evaluator.prepare(&host.campaign).await.unwrap();
    assert_eq!(
        std::fs::read(folder.join(format!("model-test--tiny-{revision}/model.safetensors")))
            .unwrap(),
        b"weights"
    );
}
