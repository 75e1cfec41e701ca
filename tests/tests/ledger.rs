//! `scrutineer ledger`, and what survives when the daemon is killed.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use scrutineer_tests::public::{Public, copy_of_a_ledger, copy_of_the_first_ledger};
use scrutineer_tests::world::{World, hotkey, list, stages, verdicts};
use scrutineer_tests::{needs_docker, output_of, scrutineer, tiny};
use serde_json::{Value, json};

const PAID: [(u16, u16); 2] = [(0, 65535), (1, 21845)];

/// It runs in the node file's folder. Returns the exit code and the JSON.
async fn run(config: &Path, arguments: &str) -> (i32, Value) {
    let mut command = tokio::process::Command::from(scrutineer());
    command
        .args(arguments.split(' '))
        .args(["--json", "--config"])
        .arg(config)
        .current_dir(config.parent().unwrap());
    let output = command.output().await.unwrap();
    (
        output.status.code().unwrap(),
        serde_json::from_slice(&output.stdout).unwrap(),
    )
}

fn damage(ledger: &Path) {
    let files = ledger.read_dir().unwrap().map(|file| file.unwrap().path());
    let table = files
        .filter(|path| path.extension().is_some_and(|it| it == "sst"))
        .max_by_key(|it| it.metadata().unwrap().len());
    let mut bytes = std::fs::read(table.as_ref().unwrap()).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(table.unwrap(), bytes).unwrap();
}

#[tokio::test]
async fn a_backup_of_the_first_releases_ledger_comes_back_whole_and_a_damaged_one_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let (config, path) = (copy_of_the_first_ledger(folder.path()), |name| {
        folder.path().join(name)
    });
    let (_, before) = run(&config, "status").await;
    for (arguments, code) in [
        ("backup --out one", 0),
        ("backup --out two", 0),
        ("backup --out one", 2),
        ("restore --from one", 2),
    ] {
        assert_eq!(
            run(&config, &format!("ledger {arguments}")).await.0,
            code,
            "{arguments}"
        );
    }
    std::fs::remove_dir_all(path("ledger")).unwrap();
    damage(&path("two/ledger"));
    assert_eq!(
        run(&config, "ledger restore --from two").await.1["reason"],
        "damaged"
    );
    assert_eq!(run(&config, "ledger restore --from nowhere").await.0, 2);
    assert_eq!(run(&config, "ledger restore --from one").await.0, 0);
    assert_eq!(run(&config, "status").await.1, before);
    let (code, report) = run(&config, "ledger verify").await;
    assert_eq!(
        (code, &report["submissions"], &report["rounds"]),
        (0, &json!(4), &json!(1)),
        "{report}"
    );
    damage(&path("ledger"));
    assert_eq!(run(&config, "ledger verify").await.0, 1);
}

/// Its receipt has format 1, and lists no files.
#[tokio::test]
async fn a_backup_that_an_earlier_release_made_still_restores() {
    let folder = tempfile::tempdir().unwrap();
    let config = copy_of_a_ledger("ledger-3", folder.path());
    assert_eq!(run(&config, "ledger backup --out backup").await.0, 0);
    let path = folder.path().join("backup/backup.json");
    let receipt: Value = std::fs::read_to_string(&path).unwrap().parse().unwrap();
    std::fs::write(
        path,
        json!({"format": 1, "rows": receipt["rows"], "digest": receipt["digest"]}).to_string(),
    )
    .unwrap();
    std::fs::remove_dir_all(folder.path().join("ledger")).unwrap();

    assert_eq!(run(&config, "ledger restore --from backup").await.0, 0);
    let (code, report) = run(&config, "ledger verify").await;
    assert_eq!((code, &report["bundles"]), (0, &json!(36)), "{report}");
}

#[tokio::test]
async fn a_restore_with_no_mirror_says_that_it_may_fork_the_evidence() {
    let folder = tempfile::tempdir().unwrap();
    let config = copy_of_a_ledger("ledger-3", folder.path());
    assert_eq!(run(&config, "ledger backup --out backup").await.0, 0);
    std::fs::remove_dir_all(folder.path().join("ledger")).unwrap();

    let (code, report) = run(&config, "ledger restore --from backup").await;
    assert_eq!((code, &report["may_fork"]), (0, &json!(true)), "{report}");
}

#[tokio::test]
async fn a_private_backup_brings_uploads_back_and_a_changed_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let config = copy_of_a_ledger("ledger-3", folder.path());
    let name = "store/stage0/private/campaigns/one/patches/miner/upload.diff";
    let upload = folder.path().join(name);
    let copy = folder.path().join("backup").join(name);
    std::fs::create_dir_all(upload.parent().unwrap()).unwrap();
    std::fs::write(&upload, "a patch").unwrap();

    assert_eq!(run(&config, "ledger backup --out backup").await.0, 0);
    let mut find = std::process::Command::new("find");
    assert_eq!(
        output_of(
            find.arg(folder.path().join("backup"))
                .args(["-perm", "/077"])
        ),
        ""
    );
    for lost in ["ledger", "store"] {
        std::fs::remove_dir_all(folder.path().join(lost)).unwrap();
    }

    std::fs::write(&copy, "a patcH").unwrap();
    assert_eq!(
        run(&config, "ledger restore --from backup").await.1["reason"],
        "damaged"
    );
    std::fs::write(&copy, "a patch").unwrap();
    assert_eq!(run(&config, "ledger restore --from backup").await.0, 0);
    assert_eq!(std::fs::read_to_string(&upload).unwrap(), "a patch");

    assert_eq!(run(&config, "ledger verify").await.0, 0);
    std::fs::write(&upload, "a patcH").unwrap();
    let (code, report) = run(&config, "ledger verify").await;
    assert!(
        code == 1
            && report["problems"]
                .to_string()
                .contains("upload.diff is damaged"),
        "{report}"
    );
}

/// The fixture is of a real run on the tiny engine. Every later release must read all of it.
#[tokio::test]
async fn a_format_3_ledger_opens_whole_and_its_format_1_evidence_gives_the_same_weights() {
    let folder = tempfile::tempdir().unwrap();
    let config = copy_of_a_ledger("ledger-3", folder.path());
    let (_, report) = run(&config, "ledger verify").await;
    assert_eq!(
        json!(["problems", "submissions", "rounds", "bundles"].map(|key| &report[key])),
        json!([[], 5, 1, 36])
    );
    let stored = verdicts(&run(&config, "status").await.1);
    assert_eq!(run(&config, "evidence export --out evidence").await.0, 0);
    let verified: Value = output_of(
        scrutineer()
            .args(["evidence", "verify", "--json", "evidence"])
            .current_dir(&folder),
    )
    .parse()
    .unwrap();
    let pairs = Value::from_iter(
        list(&verified["weights"])
            .iter()
            .map(|it| json!([it["uid"], it["value"]])),
    );
    assert_eq!(
        (pairs, verdicts(&verified), &verified["carried_over"]),
        (json!(PAID), stored, &json!(0))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_of_a_running_node_goes_on_where_it_was_unless_that_would_fork_its_evidence() {
    needs_docker!();
    let mut world = World::new(false, json!({})).await;
    world.change("node.json", json!({"evidence": {"mirror_folder": "www"}}));
    world.start_node();
    world.submit(1, &tiny::fast()).await;
    let (config, status) = (
        world.path("node.json"),
        world
            .until("a round", |it| {
                it["submissions"][0]["state"] == "round_assigned"
            })
            .await,
    );
    assert_eq!(
        run(&config, "ledger backup --out backup").await.0,
        0,
        "{status}"
    );
    world.expect_weights(&PAID).await;
    world.stop_node("INT").await;
    let key = std::fs::read(world.path("data/sealing.key")).unwrap();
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
    assert_eq!(verdicts(&world.settled(1).await), ["scored"]);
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
    needs_docker!();
    let kills: usize = std::env::var("SCRUTINEER_KILLS").map_or(20, |count| count.parse().unwrap());
    let (mut world, mut rng) = (
        World::new(false, json!({})).await,
        rand_chacha::ChaCha8Rng::seed_from_u64(1),
    );
    let (mut expected, mut killed_in) = (Vec::new(), BTreeSet::new());
    for kill in 0..kills {
        world.start_node();
        if kill % 5 == 0 {
            let (patch, payment) = (
                if kill == 0 {
                    tiny::fast()
                } else {
                    tiny::at_start(&format!("x = {kill}"))
                },
                world.pay(1).await,
            );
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

#[tokio::test(flavor = "multi_thread")]
async fn bundles_that_the_ledger_has_shed_are_verified_exported_and_served_from_the_mirror() {
    needs_docker!();
    let mut world = World::new(false, json!({})).await;
    let changes = json!({"evidence": {"mirror_folder": "www"}, "retention": {"keep_days": 7}});
    world.change("node.json", changes);
    let (config, name) = (world.path("node.json"), "0000000001.json");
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
    let (bundle, aside) = (
        std::fs::read_to_string(&first).unwrap(),
        world.path("aside"),
    );
    world.expect_weights(&[(0, 65535)]).await;
    world.stop_node("INT").await;

    assert_eq!(world.ledger_problems(), json!([]));
    assert_eq!(run(&config, "evidence export --out out").await.0, 0);
    assert_eq!(
        std::fs::read_to_string(world.path("out").join(name)).unwrap(),
        bundle
    );
    let (site, path) = (Public::alone(&config).await, format!("/v1/evidence/{name}"));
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
