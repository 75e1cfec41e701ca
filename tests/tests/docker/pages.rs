//! The pages in headless Chromium. With `SCRUTINEER_SCREENSHOTS=FOLDER`, their screenshots are kept.

use std::process::Stdio;

use scrutineer_tests::public::{MARKUP, Public, SECRET, play_a_round, web_tool};
use scrutineer_tests::tiny;
use scrutineer_tests::world::{World, hotkey, list};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

fn browser(arguments: &[&str]) -> Command {
    let mut command = web_tool("python");
    command
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/browser/visit.py"))
        .args(arguments);
    command
}

async fn visit(arguments: &[&str]) -> Value {
    let output = browser(arguments).output().await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

fn expect_in_order(text: &Value, parts: &[&str]) {
    let whole = Vec::from_iter(text.as_str().unwrap().split_whitespace()).join(" ");
    parts.iter().fold(&whole[..], |rest, part| {
        rest.split_once(part)
            .unwrap_or_else(|| panic!("no {part:?} in its place in: {whole}"))
            .1
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn every_page_explains_itself_without_scripts_on_any_screen_and_keeps_miners_text_as_text() {
    let name = format!("Tiny {MARKUP}");
    let changes = json!({
        "name": name,
        "round": {"cohort": 3},
        "latency": {"p99_ttft_ms": 20_000, "p99_itl_ms": 5000},
    });
    let mut world = World::new(true, changes).await;
    let public = Public::of(&world);
    world.start_node();
    let status = play_a_round(&mut world).await;
    let campaign = world.campaign.id.to_string();
    let miner = hotkey(1).hotkey().to_string();
    let ids = Vec::from_iter(
        list(&status["submissions"])
            .iter()
            .map(|submission| submission["id"].as_str().unwrap()),
    );

    let folder = std::env::var("SCRUTINEER_SCREENSHOTS")
        .unwrap_or(world.path("screenshots").display().to_string());
    let seen = visit(&["crawl", &public.url("/"), &folder]).await;
    assert_eq!(seen["complaints"], json!([]));
    assert!(
        list(&seen["requests"])
            .iter()
            .all(|url| url.as_str().unwrap().starts_with(&public.url("/"))),
        "{}",
        seen["requests"]
    );
    for (path, views) in seen["pages"].as_object().unwrap() {
        for view in views.as_object().unwrap().values() {
            assert_eq!(
                json!([view["status"], view["overflow"], view["active"]]),
                json!([200, 0, 0]),
                "{path}"
            );
            assert!(
                list(&view["links"])
                    .iter()
                    .all(|link| link.as_str().unwrap().starts_with(['/', '?'])),
                "{path}"
            );
        }
        assert_ne!(views["dark"]["background"], views["desk"]["background"]);
        let (_, source) = public.get(path).await;
        assert!(
            [
                SECRET,
                "STEP_SECONDS",
                "\u{202e}",
                "\u{1b}",
                &world.web.url("")
            ]
            .iter()
            .all(|it| !source.contains(it)),
            "{source}"
        );
    }
    let expect = |path: String, parts: &[&str]| {
        expect_in_order(&seen["pages"][&path]["desk"]["text"], parts)
    };
    let submission = |number: usize| format!("/submission/{}", ids[number]);
    expect(
        "/".into(),
        &[
            &name,
            "open",
            "0.1 TAO",
            "This validator",
            "its evidence",
            "Start mining",
        ],
    );
    expect(
        format!("/campaign/{campaign}"),
        &[
            "Leader",
            ids[0],
            "0.1 TAO",
            "Record",
            "Verdicts 3",
            "Machine time per verdict",
            "How much faster?",
            "the speed of the stock engine",
            "Tokens a second",
            "Each winner's step",
            ids[0],
            "Best score over time",
            "Queue",
            "Round 1",
            "Refused",
            ids[4],
            "Accounts",
            "Fees received 0.4 TAO",
            "The last share is",
            "tiny/**",
        ],
    );
    expect(
        submission(0),
        &[
            "It leads.",
            "12 of 12 stages",
            "Time to settle",
            "95% interval",
            "0 is baseline speed",
            "ceiling 20000 / 5000 ms",
            "Credit",
            "It is settling",
            "Its race against the baseline",
        ],
    );
    expect(
        submission(0),
        &["Intake and gates 6/6", "Build 3/3", "Round 3/3"],
    );
    expect(
        submission(1),
        &[
            "mean gap",
            "Next step",
            "11 of 12 stages",
            "Round 2/3",
            "Other events",
            "wrong_output",
        ],
    );
    expect(
        submission(3),
        &[
            "cannot be imported",
            "Next step",
            "Build 1/3",
            "Round 0/3",
            "import_failed",
        ],
    );
    for private in [0, 3] {
        let (_, source) = public.get(&submission(private)).await;
        assert!(
            !source.contains("ModuleNotFoundError") && !source.contains(tiny::MODEL),
            "{source}"
        );
    }
    let won = format!("{} takes the lead.", ids[0]);
    expect(
        format!("/round/{campaign}-1"),
        &[
            "This is a race",
            &won,
            "so it won",
            "Machine time",
            "Races",
            "after 2 pairs",
            "Scores",
            "Between tokens",
            "Mean gap limit 0.01",
            "Where the time went",
            "Timed work",
            "Verification",
        ],
    );
    expect(
        "/weights".into(),
        &[
            "Burnt 0 75%",
            "1 25%",
            ids[0],
            "leads",
            "start weight 0.25 × decay",
            "Its value: 65535 ×",
            "Beside the other validators",
            "This validator's trust",
            "The decay ahead",
            "stays at 25%",
            "Recent vectors",
            " set ",
        ],
    );
    expect(
        format!("/miner/{miner}"),
        &[
            "25% of this validator's weights",
            "as uid 1",
            ids[0],
            "scored",
        ],
    );
    expect("/docs".into(), &["/v1/weights"]);

    let hash = status["submissions"][1]["patch_hash"].as_str().unwrap();
    let bare_hash = hash[7..].to_uppercase();
    let pasted = format!(" \"{miner}\"\u{200b} ");
    let found = visit(&[
        "search",
        &public.url("/"),
        &pasted,
        hash,
        &bare_hash,
        ids[2],
        &campaign,
        MARKUP,
    ])
    .await;
    let paths = json!([
        format!("/miner/{miner}"),
        submission(1),
        submission(1),
        submission(2),
        format!("/campaign/{campaign}"),
        "/search"
    ]);
    assert_eq!(
        list(&found)
            .iter()
            .map(|page| page["path"].clone())
            .collect::<Value>(),
        paths
    );
    expect_in_order(&found[5]["text"], &["Nothing was found", MARKUP]);
    for (path, expected) in [
        ("/submission/9-9", 404),
        ("/miner/%3Cb%3E", 422),
        ("/seat/%3Cb%3E", 422),
        ("/round/x-1", 404),
        ("/weights?mechanism=x", 422),
        ("/x", 404),
    ] {
        let (status, body) = public.get(path).await;
        assert!(
            status == expected && body.starts_with("<!DOCTYPE html>") && !body.contains("<b>"),
            "{path}: {status} {body}"
        );
    }

    // An open page goes from the queue to the verdict with no touch.
    world.submit(2, &tiny::at_start("FIRST = 1")).await;
    let status = world
        .until("the queue", |status| {
            status["submissions"][5]["state"] == "bench_queued"
        })
        .await;
    let url = public.url(&format!(
        "/submission/{}",
        status["submissions"][5]["id"].as_str().unwrap()
    ));
    let mut watcher = browser(&["watch", &url, "Next step"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    expect_in_order(
        &lines.next_line().await.unwrap().unwrap().parse().unwrap(),
        &["number 1 in the queue", "10 of 12 stages"],
    );
    world.submit(3, &tiny::at_start("SECOND = 2")).await;
    world.submit(4, &tiny::at_start("THIRD = 3")).await;
    expect_in_order(
        &lines.next_line().await.unwrap().unwrap().parse().unwrap(),
        &["not enough for the lead", "12 of 12 stages"],
    );
    assert!(
        public
            .get(&format!("/round/{campaign}-2"))
            .await
            .1
            .contains("keeps the lead")
    );
    assert!(
        public
            .get(&submission(0))
            .await
            .1
            .contains("It last ran as the leader")
    );
    assert_eq!(
        public.json(&format!("/v1/submissions/{}", ids[0])).await["round"]["ordinal"],
        2
    );
}
