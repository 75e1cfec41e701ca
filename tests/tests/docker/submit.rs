//! `scrutineer submit` pays once, against the dev chain and a real node.

mod refusals;

use std::time::Duration;

use scrutineer_tests::published::{Published, answer};
use scrutineer_tests::world::{hotkey, list, stages, verdicts};
use scrutineer_tests::{merged, output_of, tiny};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

/// Submissions are gated and built, and then wait for a cohort that never comes.
fn without_rounds() -> Value {
    json!({"round": {"cohort": 32, "max_challengers": 32}, "engine": {"import_check": false}})
}

fn numbered(number: usize) -> String {
    tiny::at_start(&format!("NUMBER = {number}"))
}

fn journal(subnet: &Published) -> Value {
    let files = std::fs::read_dir(subnet.world.path("state"))
        .into_iter()
        .flatten()
        .flatten();
    let path = files
        .map(|file| file.path())
        .find(|path| path.extension().is_some_and(|it| it == "json"));
    path.map_or(Value::Null, |path| {
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    })
}

/// Starts `words`, throws `switch` when it logs `mark`, and kills it as soon as its journal has `entry`.
async fn kill(
    subnet: &Published,
    words: &str,
    (mark, switch, entry): (&str, Option<&str>, Option<&str>),
) {
    let mut child = subnet.command(1, words).spawn().unwrap();
    let signal = |name: &str, id: u32| {
        output_of(std::process::Command::new("sh").args(["-c", &format!("kill -{name} {id}")]))
    };
    let id = child.id().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    while !log
        .next_line()
        .await
        .unwrap()
        .unwrap_or_else(|| panic!("it never logged {mark}"))
        .contains(mark)
    {}
    if let Some(switch) = switch {
        signal("STOP", id);
        subnet.world.switch(switch).await;
        signal("CONT", id);
    }
    while entry.is_some_and(|entry| journal(subnet)[entry].is_null())
        && child.try_wait().unwrap().is_none()
    {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let _ = child.kill().await;
}

async fn expect_all_queued(subnet: &mut Published, count: usize) {
    let is_through = |status: &Value| {
        verdicts(status)
            .iter()
            .filter(|it| *it == "bench_queued" || it.contains(' '))
            .count()
            >= count
    };
    assert_eq!(
        verdicts(&subnet.world.until("the queue", is_through).await),
        vec!["bench_queued"; count]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_at_any_step_and_run_again_it_pays_once_and_commits_once() {
    let mut subnet = Published::open(without_rounds()).await;
    let moments = [
        ("uploading", None, None),
        ("paying", None, None),
        ("paying", None, Some("paying")),
        ("uploading", Some("hold-pool"), Some("paying")),
        ("uploading", Some("lose-transactions"), Some("paying")),
        ("paid in", None, None),
        ("committing", None, Some("committing")),
        ("paid in", Some("hold-pool"), Some("committing")),
        ("paid in", Some("lose-transactions"), Some("committing")),
        ("committed in", None, None),
    ];
    for (number, moment) in (1..).zip(moments) {
        let words = subnet.submission("patch", &numbered(number));
        kill(&subnet, &words, moment).await;
        // The second run begins while the first one's transaction is still held or lost.
        let mend = async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            subnet.world.switch("mend").await;
        };
        let ((code, printed), ()) =
            tokio::join!(async { answer(&mut subnet.command(1, &words)).await }, mend);
        assert_eq!(
            (code, subnet.traffic().await),
            (0, (number, number)),
            "{moment:?}: {printed}"
        );
    }
    expect_all_queued(&mut subnet, moments.len()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_payment_outlasts_a_lapse_a_changed_patch_a_long_pause_and_the_loss_of_the_journal() {
    let mut subnet = Published::open(without_rounds()).await;
    let words = subnet.submission("patch", &numbered(1));
    kill(
        &subnet,
        &words,
        ("uploading", Some("lose-transactions"), Some("paying")),
    )
    .await;
    for switch in ["skip 40", "mend"] {
        subnet.world.switch(switch).await;
    }
    kill(
        &subnet,
        &words,
        ("uploading", Some("hold-pool"), Some("paying")),
    )
    .await;
    assert_eq!(
        subnet.traffic().await,
        (0, 0),
        "the first payment has lapsed, and the second is held"
    );
    tokio::time::sleep(Duration::from_millis(500)).await;
    for switch in ["mend", "skip 300"] {
        subnet.world.switch(switch).await;
    }

    let words = subnet.submission("patch", &numbered(2));
    let (code, first) = answer(&mut subnet.command(1, &words)).await;
    assert_eq!(
        (code, &first["status"], subnet.traffic().await),
        (0, &json!("submitted"), (1, 1))
    );
    std::fs::remove_dir_all(subnet.world.path("state")).unwrap();
    assert_eq!(
        answer(&mut subnet.command(1, &words)).await.1["status"],
        "already_submitted"
    );
    expect_all_queued(&mut subnet, 1).await;

    let again = format!(
        "{words} --again {}",
        first["submission_id"].as_str().unwrap()
    );
    for status in ["submitted", "already_submitted"] {
        assert_eq!(
            answer(&mut subnet.command(1, &again)).await.1["status"],
            status
        );
    }
    assert_eq!(subnet.traffic().await, (2, 2));
    expect_all_queued(&mut subnet, 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fee_that_no_journal_knows_of_is_neither_paid_again_nor_taken_unasked() {
    let mut subnet = Published::open(without_rounds()).await;
    let paid = subnet.world.pay(1).await;
    subnet.world.switch("skip 40").await;
    let is_read = |status: &Value| status["next_block"].as_u64() > Some(paid.block.0 + 40);
    subnet.world.until("the payment", is_read).await;
    let citation = format!(
        "--payment-block {} --payment-tx {}",
        paid.block, paid.extrinsic
    );

    let first = subnet.submission("first", &numbered(1));
    let (code, refusal) = answer(&mut subnet.command(1, &first)).await;
    assert_eq!(
        (code, &refusal["reason"], subnet.traffic().await),
        (1, &json!("unused_payment"), (1, 0))
    );
    assert!(refusal["detail"].as_str().unwrap().contains(&citation));

    // Neither another coldkey nor a miner who means to is held up. Once cited, it holds up nobody.
    let second = subnet.submission("second", &numbered(2));
    for (uid, words) in [
        (2, subnet.submission("anothers", &numbered(3))),
        (1, format!("{second} --pay-anew")),
        (1, format!("{first} {citation}")),
        (1, subnet.submission("third", &numbered(4))),
    ] {
        let printed = answer(&mut subnet.command(uid, &words)).await.1;
        assert_eq!(printed["status"], "submitted", "{words}: {printed}");
    }
    assert_eq!(subnet.traffic().await, (4, 4));
    expect_all_queued(&mut subnet, 4).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_whose_url_failed_is_committed_again_on_the_same_payment() {
    let mut subnet = Published::open(without_rounds()).await;
    let path = format!("patches/{}/sealed", hotkey(1).hotkey());
    let url = subnet
        .world
        .web
        .put(&path, "age-encryption.org/v1\n-> X25519 nobody\n--- \n");
    let words = subnet.submission("patch", &numbered(1));
    let first = answer(&mut subnet.command(1, &format!("{words} --retrieval-url {url}")))
        .await
        .1;
    let (code, watched) = answer(&mut subnet.command(1, "watch")).await;
    assert_eq!(
        (code, &watched["submission"]["reason"]),
        (1, &json!("envelope_unreadable")),
        "{watched}"
    );

    let payment = format!(
        "--payment-block {} --payment-tx {}",
        first["payment_block"], first["payment_tx"]
    );
    assert_eq!(
        answer(&mut subnet.command(1, &format!("{words} {payment} --no-seal")))
            .await
            .1["sealed"],
        false
    );
    let is_queued = |status: &Value| {
        list(&status["submissions"])
            .get(1)
            .is_some_and(|it| stages(it).contains(&"bench_queued"))
    };
    subnet.world.until("the second commitment", is_queued).await;
    assert_eq!(subnet.traffic().await, (1, 2));
    let watched = answer(&mut subnet.command(1, "watch --once")).await.1;
    assert_eq!(
        watched["queue"],
        json!({"position": 1, "expected_wait_s": null, "holdup": null})
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_that_still_waits_for_the_gates_is_not_paid_for_again_from_anywhere() {
    let mut subnet = Published::open(merged(
        without_rounds(),
        json!({"intake": {"fetch_deadline_blocks": 7000}}),
    ))
    .await;
    // The gates wait for this one, so the validator learns no later patch's fingerprint.
    let mut absent = subnet
        .world
        .upload(3, &numbered(0), subnet.world.pay(3).await);
    absent.retrieval_url += "-absent";
    subnet.world.commit(3, absent).await;

    let older = subnet.submission("older", &numbered(1));
    let newer = subnet.submission("newer", &numbered(2));
    let first = answer(&mut subnet.command(1, &older)).await.1;
    let second = answer(&mut subnet.command(1, &newer)).await.1;
    subnet
        .world
        .until("all three", |status| {
            list(&status["submissions"]).len() == 3
        })
        .await;

    let repeated = answer(&mut subnet.command(1, &format!("{older} --state-dir elsewhere")))
        .await
        .1;
    assert_eq!(repeated["status"], "already_submitted", "{repeated}");
    for field in ["submission_id", "payment_block", "payment_tx"] {
        assert_eq!(repeated[field], first[field], "{field}");
    }
    let commented = subnet.submission("commented", &tiny::at_start("NUMBER = 1  # mine"));
    let commented_elsewhere = format!("{commented} --state-dir elsewhere");
    for (uid, words) in [(1, &commented), (1, &commented_elsewhere), (2, &older)] {
        assert_eq!(
            answer(&mut subnet.command(uid, words)).await.1["reason"],
            "duplicate_patch",
            "{words}"
        );
    }

    // With no validator to ask, the chain gives the id.
    subnet.world.stop_node("TERM").await;
    let alone = format!("{newer} --state-dir elsewhere --campaign campaign.json --unpublished");
    let repeated = answer(&mut subnet.command(1, &alone)).await.1;
    assert_eq!(
        repeated["submission_id"], second["submission_id"],
        "{repeated}"
    );
    let variant = subnet.submission("variant", &tiny::at_start("NUMBER = 2  # mine"));
    let alone = format!("{variant} --state-dir elsewhere --campaign campaign.json --unpublished");
    let refusal = answer(&mut subnet.command(1, &alone)).await.1;
    assert_eq!(refusal["reason"], "duplicate_patch", "{refusal}");
    assert_eq!(subnet.traffic().await, (3, 3));
}
