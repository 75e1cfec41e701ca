//! `scrutineer ledger` beside a real node, and what survives when the daemon is killed.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use scrutineer_ledger::Reader;
use scrutineer_tests::public::Public;
use scrutineer_tests::world::{World, hotkey, list, run, stages, verdicts};
use scrutineer_tests::{output_of, tiny};
use serde_json::{Value, json};

const PAID: [(u16, u16); 2] = [(0, 65535), (1, 21845)];

/// One that the ledger does not hold yet, and so no earlier backup does.
async fn until_the_mirror_has_a_new_bundle(world: &mut World) {
    let signed = |status: &Value| status["evidence"][0]["bundles"].as_u64();
    let status = world.until("a log", |it| signed(it).is_some()).await;
    let number = signed(&status).unwrap() + 1;

    let signer = hotkey(0).hotkey();
    let file = world.path(&format!("www/evidence/{signer}/{number:010}.json"));
    world.until("a mirrored bundle", |_| file.exists()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_of_a_running_node_goes_on_where_it_was_unless_that_would_fork_its_evidence() {
    let mut world = World::new(false, json!({})).await;
    world.change("node.json", json!({"evidence": {"mirror_folder": "www"}}));
    world.start_node();
    world.submit(1, &tiny::fast()).await;
    let config = world.path("node.json");
    let status = world
        .until("a round", |it| {
            it["submissions"][0]["state"] == "round_assigned"
        })
        .await;
    assert_eq!(
        run(&config, "ledger backup --out backup").await.0,
        0,
        "{status}"
    );
    until_the_mirror_has_a_new_bundle(&mut world).await;
    world.expect_weights(&PAID).await;
    world.stop_node("INT").await;
    let key = std::fs::read(world.path("data/sealing.key")).unwrap();
    std::fs::remove_file(world.path("data/sealing.key")).unwrap();
    for (command, code) in [
        ("run", 3),
        ("identity", 3),
        ("identity --accept-new-key", 0),
    ] {
        assert_eq!(run(&config, command).await.0, code, "{command}");
    }
    std::fs::remove_dir_all(world.path("data")).unwrap();

    assert_eq!(
        run(&config, "ledger restore --from backup").await.1["reason"],
        "would_fork"
    );
    assert_eq!(run(&config, "identity").await.0, 0);
    assert_eq!(
        run(&config, "ledger restore --from backup --force").await.0,
        2,
        "it kept a key that nobody lists"
    );
    std::fs::remove_file(world.path("data/sealing.key")).unwrap();
    assert_eq!(
        run(&config, "ledger restore --from backup --force").await.0,
        0
    );
    world.start_node();
    // Its verdict is on chain already, and a second race could only contradict that.
    let status = world
        .until("its verdict", |status| verdicts(status) == ["decided"])
        .await;
    let campaign = &status["campaigns"][0];
    assert_eq!(campaign["leader"]["hotkey"], json!(hotkey(1).hotkey()));
    assert_eq!(list(&campaign["verdicts"]).len(), 1);
    assert_eq!(std::fs::read(world.path("data/sealing.key")).unwrap(), key);
    assert_eq!(run(&config, "ledger verify").await.1["problems"], json!([]));
    let (_, status) = run(&config, "status").await;
    assert!(
        list(&status["alarms"])
            .iter()
            .all(|alarm| alarm["kind"] != "foreign_weights"),
        "{status}"
    );
}

/// `SCRUTINEER_KILLS=200` makes more of them.
#[tokio::test(flavor = "multi_thread")]
async fn killed_at_seeded_moments_the_node_loses_nothing_repeats_nothing_and_leaves_no_container() {
    let kills: usize = std::env::var("SCRUTINEER_KILLS").map_or(20, |count| count.parse().unwrap());
    let mut world = World::new(false, json!({})).await;
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut expected = Vec::new();
    let mut killed_in = BTreeSet::new();
    for kill in 0..kills {
        world.start_node();
        if kill % 5 == 0 {
            let patch = if kill == 0 {
                tiny::fast()
            } else {
                tiny::at_start(&format!("x = {kill}"))
            };
            let payment = world.pay(1).await;
            world.commit(1, world.upload(1, &patch, payment)).await;
            world
                .commit(
                    1,
                    world.upload(1, &tiny::at_start(&format!("y = {kill}")), payment),
                )
                .await;
            expected.extend(["scored", "rejected payment_already_used"]);
        }
        // Every fifth life lasts until a verdict, so that what follows one is reached too.
        if kill % 5 == 4 {
            world
                .until("a verdict", |status| verdicts(status) == expected)
                .await;
        }
        let longest_ms = [300, 1500, 3000, 6000, 2500][kill % 5];
        tokio::time::sleep(Duration::from_millis(rng.gen_range(0..longest_ms))).await;
        // On a slow machine no life is long enough to reach a round, so one waits for it.
        if kill % 5 == 2 && !killed_in.contains("round_assigned") {
            world
                .until("a round", |status| {
                    let now = verdicts(status);
                    now.contains(&"round_assigned".to_owned()) || now == expected
                })
                .await;
        }
        world.stop_node("KILL").await;
        if let (0, status) = run(&world.path("node.json"), "status").await {
            killed_in.extend(verdicts(&status));
        }
    }
    let head = world.client.finalized_head().await.unwrap().0;
    world.start_node();
    // The ledger may hold all that follows already, and a process that has only just begun has no signal handler.
    world
        .until("a new block", |status| {
            status["next_block"].as_u64().unwrap() > head + 1
        })
        .await;
    let status = world.settled(expected.len()).await;
    world.expect_weights(&PAID).await;
    assert!(world.stop_node("INT").await.success());

    assert_eq!(verdicts(&status), expected);
    assert!(
        killed_in.contains("round_assigned") && killed_in.contains("scored"),
        "{killed_in:?}"
    );
    for submission in list(&status["submissions"]) {
        assert!(
            stages(submission)
                .iter()
                .filter(|stage| ["scored", "rejected"].contains(stage))
                .count()
                == 1,
            "{submission}"
        );
    }
    let (_, status) = run(&world.path("node.json"), "status").await;
    let landed = Vec::from_iter(
        list(&status["weights"])
            .iter()
            .filter(|it| !it["included_at_block"].is_null()),
    );
    assert_eq!(
        BTreeSet::from_iter(landed.iter().map(|it| it["epoch"].as_u64())).len(),
        landed.len()
    );
    assert!(
        list(&status["alarms"])
            .iter()
            .all(|alarm| alarm["kind"] != "foreign_weights"),
        "it sent what it did not journal"
    );
    assert_eq!(world.containers(), [""; 0]);
    assert_eq!(
        run(&world.path("node.json"), "ledger verify").await.1["problems"],
        json!([])
    );
    eprintln!("{kills} kills, with submissions in {killed_in:?}");
}

fn has_shed(data_folder: &Path) -> bool {
    let ledger = Reader::open(data_folder).unwrap();
    ledger.bundles_shed(hotkey(0).hotkey()).unwrap() > 0
}

#[tokio::test(flavor = "multi_thread")]
async fn bundles_that_the_ledger_has_shed_are_verified_exported_and_served_from_the_mirror() {
    let mut world = World::new(false, json!({})).await;
    let changes = json!({"evidence": {"mirror_folder": "www"}, "retention": {"keep_days": 7}});
    world.change("node.json", changes);
    let config = world.path("node.json");
    let name = "0000000001.json";
    let first = world.path(&format!("www/evidence/{}/{name}", hotkey(0).hotkey()));
    world.start_node();
    world.until("a mirrored bundle", |_| first.exists()).await;
    world.stop_node("INT").await;
    output_of(
        std::process::Command::new("touch")
            .args(["-d", "8 days ago"])
            .arg(&first),
    );
    world.start_node();
    let bundle = std::fs::read_to_string(&first).unwrap();
    let aside = world.path("aside");
    let data = world.path("data");
    world.until("a shed bundle", |_| has_shed(&data)).await;
    world.expect_weights(&[(0, 65535)]).await;
    world.stop_node("INT").await;

    assert_eq!(world.ledger_problems(), json!([]));
    assert_eq!(run(&config, "evidence export --out out").await.0, 0);
    assert_eq!(
        std::fs::read_to_string(world.path("out").join(name)).unwrap(),
        bundle
    );
    let site = Public::alone(&config).await;
    let path = format!("/v1/evidence/{name}");
    assert_eq!(site.get(&path).await, (200, bundle));
    std::fs::rename(first, aside).unwrap();
    assert_eq!(
        (
            site.get(&path).await.0,
            site.get("/v1/evidence/0000009999.json").await.0
        ),
        (503, 404)
    );
    assert!(
        world
            .ledger_problems()
            .to_string()
            .contains("the mirror lacks it")
    );
}
