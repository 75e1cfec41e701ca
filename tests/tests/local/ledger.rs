//! `scrutineer ledger` and `scrutineer evidence`, on the ledgers that earlier releases wrote.

use std::path::Path;

use scrutineer_tests::public::copy_of_a_ledger;
use scrutineer_tests::world::{list, run, verdicts};
use scrutineer_tests::{output_of, scrutineer};
use serde_json::{Value, json};

const PAID: [(u16, u16); 2] = [(0, 65535), (1, 21845)];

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
async fn a_backup_of_a_format_3_ledger_comes_back_whole_and_a_damaged_one_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let config = copy_of_a_ledger("ledger-3", folder.path());
    let ledger = folder.path().join("ledger");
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
    std::fs::remove_dir_all(&ledger).unwrap();
    damage(&folder.path().join("two/ledger"));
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
        (0, &json!(5), &json!(1)),
        "{report}"
    );
    damage(&ledger);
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
async fn a_restore_with_no_mirror_pauses_the_evidence_unless_it_is_forced() {
    let folder = tempfile::tempdir().unwrap();
    let config = copy_of_a_ledger("ledger-3", folder.path());
    assert_eq!(run(&config, "ledger backup --out backup").await.0, 0);
    std::fs::remove_dir_all(folder.path().join("ledger")).unwrap();

    let (code, report) = run(&config, "ledger restore --from backup").await;
    assert_eq!((code, &report["may_fork"]), (0, &json!(true)), "{report}");
    for was_paused in [true, false] {
        let (code, report) = run(&config, "evidence resume").await;
        assert_eq!((code, &report["was_paused"]), (0, &json!(was_paused)));
    }

    std::fs::remove_dir_all(folder.path().join("ledger")).unwrap();
    let (code, report) = run(&config, "ledger restore --from backup --force").await;
    assert_eq!((code, &report["may_fork"]), (0, &json!(true)), "{report}");
    let (_, report) = run(&config, "evidence resume").await;
    assert_eq!(report["was_paused"], false, "{report}");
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
        (json!(PAID), stored, &json!(1))
    );
}

/// Release 819258e wrote the ledger in a run on the tiny engine, and the JSON when it verified the
/// evidence in it. Neither may ever be made again by a later release.
#[tokio::test]
async fn the_ledger_and_evidence_of_the_release_open_whole_and_say_what_they_said_then() {
    let folder = tempfile::tempdir().unwrap();
    let config = copy_of_a_ledger("ledger-819258e", folder.path());
    let said_then = include_str!("../../../node/ledger/fixtures/verified-by-819258e.json");
    let said_then: Value = said_then.parse().unwrap();

    let (_, report) = run(&config, "ledger verify").await;
    let counts = ["problems", "rows", "submissions", "rounds", "bundles"].map(|key| &report[key]);
    assert_eq!(json!(counts), json!([[], 314, 3, 3, 35]));

    let (_, status) = run(&config, "status").await;
    assert_eq!(verdicts(&status), verdicts(&said_then));

    assert_eq!(run(&config, "evidence export --out evidence").await.0, 0);
    let mut verify = scrutineer();
    verify
        .args(["evidence", "verify", "--json", "evidence"])
        .current_dir(&folder);
    let mut said_now: Value = output_of(&mut verify).parse().unwrap();
    // The release had no panel to adopt a winner from, and so no such field.
    let campaign = said_now["campaigns"][0].as_object_mut().unwrap();
    assert_eq!(campaign.remove("adopted"), Some(json!(0)));
    for (key, then) in said_then.as_object().unwrap() {
        // The release judged its rounds again, and this one takes their verdicts as stated.
        let expected = match key.as_str() {
            "carried_over" => &said_then["rounds"],
            _ => then,
        };
        assert_eq!(&said_now[key], expected, "{key}");
    }

    let mut in_words = scrutineer();
    in_words
        .args(["evidence", "verify", "evidence"])
        .current_dir(&folder);
    let text = output_of(&mut in_words);
    assert!(text.contains("3 round(s) are taken as stated"), "{text}");
}
