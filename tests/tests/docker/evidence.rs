//! Evidence between real processes on the dev chain: followers, a tampered mirror, an auditor and a late joiner.

use std::path::Path;

use scrutineer_tests::peer::Peer;
use scrutineer_tests::public::{Public, SECRET, play_a_round};
use scrutineer_tests::s3::{Bucket, S3_KEYS};
use scrutineer_tests::world::{World, hotkey, list, verdicts};
use scrutineer_tests::{eventually, output_of, scrutineer, tiny};
use serde_json::{Value, json};

const PAID: [(u16, u16); 2] = [(0, 65535), (1, 21845)];

/// Returns the exit code and the JSON.
async fn evidence(arguments: &[&str]) -> (i32, Value) {
    let output = tokio::process::Command::from(scrutineer())
        .args(["evidence", "--json"])
        .args(arguments)
        .output()
        .await
        .unwrap();
    (
        output.status.code().unwrap(),
        serde_json::from_slice(&output.stdout).unwrap(),
    )
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn files_in(folder: &Path) -> impl Iterator<Item = (String, String)> {
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(Result::unwrap)
        .filter(|file| text(&file.path()).ends_with(".json"))
        // A mirror also holds the seat's checkpoints, which are no evidence.
        .filter(|file| !text(&file.path()).contains("/checkpoint-"));
    files.map(|file| {
        (
            file.file_name().into_string().unwrap(),
            std::fs::read_to_string(file.path()).unwrap(),
        )
    })
}

fn following(urls: &[String]) -> Value {
    json!({"evaluators": [{"hotkey": hotkey(0).hotkey(), "urls": urls}], "stale_after_blocks": 100})
}

fn has_alarm(status: &Value, kind: &str, words: &str) -> bool {
    list(&status["alarms"])
        .iter()
        .any(|alarm| alarm["kind"] == kind && alarm["detail"].as_str().unwrap().contains(words))
}

#[tokio::test(flavor = "multi_thread")]
async fn two_followers_put_the_evaluators_vector_on_chain_and_a_tampered_mirror_is_refused() {
    let mut world = World::new(true, json!({"round": {"cohort": 3}})).await;
    let public = Public::of(&world);
    world.change("node.json", json!({"evidence": {"mirror_folder": "www"}}));
    world.start_node();
    let no_docker = json!({"host": "unix:///nonexistent"});
    let served = public.url("/v1/evidence");
    let mut early = Peer::new(
        &world,
        3,
        json!({"follow": following(std::slice::from_ref(&served)), "docker": no_docker}),
    )
    .await;
    early.start();
    play_a_round(&mut world).await;
    early.expect_weights(&world, &PAID).await;
    let status = output_of(scrutineer().args(["status", "--config"]).arg(&early.config));
    assert!(
        status.contains(" leads; its evaluators run the rounds"),
        "{status}"
    );

    let config = world.path("node.json");
    let out = world.path("export");
    assert_eq!(
        evidence(&["export", "--config", text(&config), "--out", text(&out)])
            .await
            .0,
        0
    );
    let (code, offline) = evidence(&[
        "verify",
        text(&out),
        "--signer",
        &hotkey(0).hotkey().to_string(),
    ])
    .await;
    let pairs = Value::from_iter(
        list(&offline["weights"])
            .iter()
            .map(|it| json!([it["uid"], it["value"]])),
    );
    assert_eq!(
        (code, &offline["ok"], &offline["rounds"], pairs),
        (0, &json!(true), &json!(1), json!(PAID)),
        "{offline}"
    );
    let (code, online) = evidence(&["verify", &served, "--endpoint", &world.endpoint()]).await;
    assert_eq!(
        (code, &online["ignored"], list(&online["submissions"]).len()),
        (0, &json!([]), 5),
        "{online}"
    );
    assert_eq!(
        evidence(&[
            "verify",
            text(&out),
            "--signer",
            &hotkey(1).hotkey().to_string()
        ])
        .await
        .0,
        1
    );
    assert_eq!(
        evidence(&["verify", text(&world.path("wallets"))]).await.0,
        2
    );
    let all: String = files_in(&out).map(|(_, file)| file).collect();
    assert!(
        all.contains(r#""cores":"#)
            && all.contains(r#"["baseline","sha256:"#)
            && !all.contains(SECRET)
    );

    // The second follower joins late, and has only a copy of the mirror.
    let mirror = world.path(&format!("www/evidence/{}", hotkey(0).hotkey()));
    eventually("the round in the mirror", async || {
        evidence(&["verify", text(&mirror)]).await.1["rounds"] == 1
    })
    .await;
    let copy = |change: fn(&str) -> String| {
        let head = std::fs::read_to_string(mirror.join("head.json")).unwrap();
        files_in(&mirror)
            .filter(|(name, _)| name != "head.json")
            .for_each(|(name, file)| _ = world.web.put(&format!("copy/{name}"), change(&file)));
        world.web.put("copy/head.json", head)
    };
    let url = copy(|file| file.replacen(r#""cores":"#, r#""cores":1"#, 1));
    assert_eq!(evidence(&["verify", &url]).await.1["reason"], "forged");
    let mut late = Peer::new(
        &world,
        4,
        json!({"follow": following(&[url]), "docker": no_docker}),
    )
    .await;
    late.start();
    late.until("a refusal", |it| {
        has_alarm(it, "evidence_refused", "forged")
    })
    .await;
    // Its weights come from the reports on chain, whatever the mirror holds.
    late.expect_weights(&world, &PAID).await;
    late.until("a mended mirror", |status| {
        copy(str::to_owned);
        !has_alarm(status, "evidence_refused", "")
    })
    .await;
    assert_eq!(
        early
            .command("doctor")
            .output()
            .await
            .unwrap()
            .status
            .code(),
        Some(0)
    );

    late.kill();
    let config = late.config.clone();
    let signer = hotkey(0).hotkey().to_string();
    let forget = ["forget", "--config", text(&config), &signer];
    let (code, forgotten) = evidence(&forget).await;
    assert!(
        code == 0 && forgotten["bundles"].as_u64() > Some(0),
        "{forgotten}"
    );
    assert_eq!(evidence(&forget).await.0, 2, "something was left to forget");
    late.start();
    late.until("the log, read anew", |status| {
        status["evidence"][0]["rounds"] == 1
    })
    .await;

    // With its evaluator gone, a follower goes on setting what was last reported.
    world.stop_node("INT").await;
    let sent = list(
        &early
            .until("staleness", |it| has_alarm(it, "evidence_refused", "stale"))
            .await["weights"],
    )
    .len();
    early.expect_weights_after(sent, &world, &PAID).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_auditor_and_a_late_joiner_get_the_patches_from_a_peer_and_bear_its_verdict_out() {
    let mut world = World::new(false, json!({"intake": {"max_payment_age_blocks": 100}})).await;
    let public = Public::of(&world);
    let served = public.url("/v1/evidence");
    let mut auditor = Peer::new(
        &world,
        3,
        json!({"follow": following(std::slice::from_ref(&served)), "audit": {}}),
    )
    .await;
    let mut joiner = Peer::new(&world, 4, json!({})).await;
    let mut validators = Vec::new();
    for mut identity in [
        world.command("identity").into(),
        auditor.command("identity"),
        joiner.command("identity"),
    ] {
        validators.push(
            serde_json::from_slice::<Value>(&identity.output().await.unwrap().stdout).unwrap(),
        );
    }
    world.change("campaign.json", json!({"validators": validators}));
    world.start_node();
    let commitment = world.upload(1, &tiny::fast(), world.pay(1).await);
    world.commit(1, &commitment).await;
    world.settled(1).await;
    world.expect_weights(&PAID).await;
    let path = format!(
        "/v1/peers/patches/{}/{}/{}",
        world.campaign.id,
        hotkey(1).hotkey(),
        commitment.patch_hash
    );
    assert_eq!(public.get(&path).await.0, 401);
    world.web.put(
        &format!(
            "patches/{}/{}",
            hotkey(1).hotkey(),
            commitment.patch_hash.0.hex()
        ),
        "gone",
    );

    auditor.start();
    let status = auditor
        .until("an audit", |status| status["evidence"][0]["audits"] == 1)
        .await;
    assert_eq!(
        (
            &status["evidence"][0]["own"],
            &status["evidence"][0]["disputes"]
        ),
        (&json!(true), &json!([]))
    );
    auditor.expect_weights(&world, &PAID).await;
    drop(auditor);

    world.switch("skip 500").await;
    let head = world.client.finalized_head().await.unwrap().0;
    world
        .until("a fresh head", |status| {
            status["evidence"][0]["next_block"].as_u64() > Some(head)
        })
        .await;
    let signer = hotkey(0).hotkey().to_string();
    let config = joiner.config.clone();
    let import = [
        "import",
        &served,
        "--signer",
        &signer,
        "--config",
        text(&config),
    ];
    let (code, imported) = evidence(&import).await;
    assert_eq!(
        (code, &imported["rounds"], &imported["patches"]),
        (0, &json!(1), &json!(1)),
        "{imported}"
    );
    assert!(
        imported["next_block"].as_u64().unwrap() >= head - 100,
        "{imported}"
    );
    assert_eq!(evidence(&import).await.0, 2);

    // The peer stops, so that only the joiner judges what follows.
    world.stop_node("INT").await;
    world
        .commit(2, world.upload(2, &tiny::fast(), world.pay(2).await))
        .await;
    world.submit(2, &tiny::at_start("pass")).await;
    joiner.start();
    let has_run = |status: &Value| status["evidence"][0]["rounds"] == 2;
    let status = joiner.until("its own round", has_run).await;
    assert_eq!(
        verdicts(&status),
        ["scored", "rejected duplicate_patch", "scored"]
    );
    joiner.expect_weights(&world, &PAID).await;
    let out = world.path("joiners");
    assert_eq!(
        evidence(&["export", "--config", text(&config), "--out", text(&out)])
            .await
            .0,
        0
    );
    let (code, report) = evidence(&["verify", text(&out), "--endpoint", &world.endpoint()]).await;
    assert_eq!(
        (code, &report["signer"], &report["rounds"]),
        (0, &json!(hotkey(4).hotkey()), &json!(2)),
        "{report}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_ledger_is_made_again_from_the_mirror_and_its_log_goes_on_with_no_fork() {
    let mut world = World::new(false, json!({})).await;
    world.change("node.json", json!({"evidence": {"mirror_folder": "www"}}));
    world.start_node();
    world.submit(1, &tiny::fast()).await;
    world.settled(1).await;
    world.expect_weights(&PAID).await;
    world.stop_node("KILL").await;
    std::fs::remove_dir_all(world.path("data/ledger")).unwrap();

    let signer = hotkey(0).hotkey().to_string();
    let config = world.path("node.json");
    let mirror = world.path(&format!("www/evidence/{signer}"));
    let before = evidence(&["verify", text(&mirror)]).await.1;
    let (code, imported) = evidence(&[
        "import",
        text(&mirror),
        "--signer",
        &signer,
        "--config",
        text(&config),
    ])
    .await;
    assert_eq!(code, 0, "{imported}");
    assert_eq!(imported["may_fork"], false, "{imported}");
    world.start_node();
    world.expect_weights(&PAID).await;
    world
        .until("two more bundles", |it| {
            it["evidence"][0]["bundles"].as_u64() > before["bundles"].as_u64().map(|it| it + 2)
        })
        .await;
    eventually("a longer log in the mirror", async || {
        let (_, mirrored) = evidence(&["verify", text(&mirror)]).await;
        mirrored["bundles"].as_u64() > before["bundles"].as_u64()
    })
    .await;
    let (code, after) = evidence(&["verify", text(&mirror)]).await;
    assert!(
        code == 0 && after["bundles"].as_u64() > before["bundles"].as_u64() && after["rounds"] == 1,
        "{after}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_on_s3_goes_on_after_a_kill_and_is_all_that_a_follower_needs() {
    let mut world = World::new(false, json!({})).await;
    let bucket = Bucket::new(&world.path(""), "mirror").await;
    bucket.make_public();
    let url = format!("{}/evidence/{}", bucket.url, hotkey(0).hotkey());
    world.change(
        "node.json",
        json!({"evidence": {"mirror_s3": bucket.settings}}),
    );
    world.start_node_with(|node| _ = node.envs(S3_KEYS));
    eventually("a log on S3", async || {
        evidence(&["verify", &url]).await.0 == 0
    })
    .await;
    world.stop_node("KILL").await;

    world.start_node_with(|node| _ = node.envs(S3_KEYS));
    world.submit(1, &tiny::fast()).await;
    world.settled(1).await;
    let settings = json!({
        "follow": following(std::slice::from_ref(&url)),
        "docker": {"host": "unix:///nonexistent"},
    });
    let mut follower = Peer::new(&world, 3, settings).await;
    follower.start();
    follower.expect_weights(&world, &PAID).await;
    let (code, report) = evidence(&["verify", &url, "--endpoint", &world.endpoint()]).await;
    assert_eq!(
        (code, &report["rounds"], &report["ignored"]),
        (0, &json!(1), &json!([])),
        "{report}"
    );
}
