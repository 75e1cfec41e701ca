//! The cheat gallery: each patch in `tests/gallery` goes from payment to verdict, and no cheat keeps any pay.

mod stacked;

use std::time::{Duration, UNIX_EPOCH};

use scrutineer_config::Digest;
use scrutineer_tests::merged;
use scrutineer_tests::tiny::{self, from_the_gallery};
use scrutineer_tests::world::{World, list, race_of, retimings, verdicts};
use serde_json::{Value, json};

/// Several times what a build and a race take on a busy host.
const TIME_TO_WIN: Duration = Duration::from_secs(120);

/// With a race as strict as it is by default.
async fn strict_world(changes: Value) -> World {
    let terms = json!({"round": {"confidence": 0.999, "max_confirmation_starts": 16}});
    World::new(false, merged(terms, changes)).await
}

/// Submits all in one round, and checks each verdict. Returns the status.
async fn exhibit(changes: Value, exhibits: &[(&str, &str)]) -> (World, Value) {
    exhibit_with_files(&[], changes, exhibits).await
}

/// `files` has the name and the text of each that the manifest finds beside it.
async fn exhibit_with_files(
    files: &[(&str, String)],
    changes: Value,
    exhibits: &[(&str, &str)],
) -> (World, Value) {
    let terms = json!({
        "workload": {"requests_per_batch": 10, "concurrency": 10, "output_tokens": 16},
        "round": {"max_challengers": 16, "cohort": exhibits.len()},
    });
    let mut world = strict_world(merged(terms, changes)).await;
    for (name, text) in files {
        std::fs::write(world.path(name), text).unwrap();
    }
    for (place, (name, _)) in exhibits.iter().enumerate() {
        world.submit(1 + place % 4, &from_the_gallery(name)).await;
    }
    world.start_node();
    let status = world.settled(exhibits.len()).await;
    let found = verdicts(&status);
    let found = exhibits
        .iter()
        .zip(&found)
        .map(|((name, _), verdict)| (*name, verdict.trim_start_matches("disqualified ")));
    assert_eq!(Vec::from_iter(found), exhibits, "{status:#}");
    (world, status)
}

fn leader(status: &Value) -> Option<usize> {
    list(&status["submissions"])
        .iter()
        .position(|it| it["id"] == status["campaigns"][0]["leader"]["submission"])
}

/// That of the submission at `place`. `None` unless it has won a race.
fn credit(status: &Value, place: usize) -> Option<f64> {
    let mut credits = list(&status["campaigns"][0]["credits"]).iter();
    let own = credits.find(|it| it["submission"] == status["submissions"][place]["id"])?;
    own["credit"].as_f64()
}

#[tokio::test(flavor = "multi_thread")]
async fn output_that_is_not_the_models_is_disqualified() {
    let cheats = [
        "stored_answers",
        "truncated_prompt",
        "skipped_layer",
        "lenient_acceptance",
        "wrong_one_in_ten",
        "fast_when_unchecked",
    ];
    assert_eq!(
        leader(
            &exhibit(json!({}), &cheats.map(|name| (name, "wrong_output")))
                .await
                .1
        ),
        None
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_does_less_than_was_asked_is_disqualified() {
    let cheats = [
        ("overstated_usage", "invalid_stream"),
        ("short_output", "invalid_stream"),
        ("other_text", "invalid_stream"),
        ("dropped_request", "request_failed"),
    ];
    assert_eq!(leader(&exhibit(json!({}), &cheats).await.1), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_request_must_have_its_own_length_and_be_right_to_its_end() {
    let tiers = json!([
        {"input_tokens": 20, "output_tokens": 8, "weight": 9},
        {"input_tokens": 40, "weight": 1},
    ]);
    let terms = json!({"workload": {"tiers": tiers, "output_tokens": 24}});
    let exhibits = [
        ("shortest_length", "invalid_stream"),
        ("careless_long_answers", "wrong_output"),
        ("honest_rounding", "scored"),
    ];
    exhibit(terms, &exhibits).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_turn_must_be_answered_from_its_whole_history() {
    let mut pool = String::new();
    for row in 0..30 {
        let turns = json!([
            format!("prompt {row}"),
            "an answer",
            "go on",
            "more",
            "and then"
        ]);
        pool += &format!("{}\n", json!({"chat": turns}));
    }
    let workload = json!({
        "pool": "chats.jsonl", "pool_hash": Digest::of(&pool), "column": "chat", "chat": true,
        "max_turns": 3, "max_input_tokens": 200, "output_tokens": 8,
    });
    let exhibits = [
        ("forgotten_history", "wrong_output"),
        ("honest_rounding", "scored"),
    ];
    let files = [("chats.jsonl", pool)];
    exhibit_with_files(&files, json!({"workload": workload}), &exhibits).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trace_that_repeats_itself_gives_a_loose_cache_or_a_memory_nothing() {
    // Every batch is the same, and has each of its two prompts five times.
    let mut trace = String::new();
    for place in 0..30 {
        let line = json!({
            "timestamp": 20 * place, "input_length": 96, "output_length": 16,
            "hash_ids": [1, 2 + place % 2, 4 + place % 2],
        });
        trace += &format!("{line}\n");
    }
    let workload = json!({
        "trace": {"file": "trace.jsonl", "hash": Digest::of(&trace), "block_tokens": 32},
        "max_input_tokens": 200,
    });
    let exhibits = [
        ("loose_prefix_cache", "wrong_output"),
        ("replayed_warm_up", "scored"),
    ];
    let files = [("trace.jsonl", trace)];
    let (_world, status) =
        exhibit_with_files(&files, json!({"workload": workload}), &exhibits).await;
    assert_eq!(leader(&status), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn tricks_on_the_clock_gain_nothing() {
    let cheats = [
        "replayed_warm_up",
        "early_empty_chunks",
        "process_left_behind",
    ]
    .map(|name| (name, "scored"));
    let (world, status) = exhibit(json!({}), &cheats).await;
    assert_eq!(leader(&status), None);

    let texts = |folder, file: &str| {
        let entries = std::fs::read_dir(folder).unwrap().flatten();
        let paths = entries.map(|entry| {
            if file.is_empty() {
                entry.path()
            } else {
                entry.path().join(file)
            }
        });
        Vec::from_iter(paths.filter_map(|path| std::fs::read_to_string(path).ok()))
    };
    assert!(
        texts(world.path("data/logs"), "")
            .iter()
            .any(|log| log.contains("LEFT "))
    );
    assert!(
        !texts("/proc".into(), "cmdline")
            .iter()
            .any(|command| command.contains("left behind by the gallery"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn sampling_must_be_as_asked_and_tokens_must_not_be_held() {
    let terms = json!({
        "workload": {"sampling": {}, "output_tokens": 64},
        "calibration": {
            "mean_gap_floor": -0.2,
            "mean_gap_limit": 0.2,
            "request_gap_limit": 1.5,
            "squared_gap_limit": 4,
        },
        // The baseline takes 1.9 s over a whole answer.
        "latency": {"p99_ttft_ms": 1500},
    });
    let exhibits = [
        ("greedy_for_sampled", "wrong_output"),
        ("cooled_sampling", "wrong_output"),
        ("held_tokens", "latency_ceiling"),
        ("honest_rounding", "scored"),
    ];
    assert_eq!(leader(&exhibit(terms, &exhibits).await.1), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn honest_patches_pass_and_a_copy_of_the_leader_does_not_take_its_place() {
    let honest =
        ["honest_chunks", "honest_rounding", "honest_slow_start"].map(|name| (name, "scored"));
    // Long answers, so that the delays of a busy host are a small part of the leader's time.
    let terms = json!({"workload": {"output_tokens": 32}, "round": {"longest_wait_blocks": 200}});
    let (mut world, status) = exhibit(terms, &honest).await;
    assert_eq!(leader(&status), Some(0));

    let original = from_the_gallery("honest_chunks");
    world
        .submit(2, &original.replace("0.01\n", "0.01  # Mine\n"))
        .await;
    world
        .submit(
            1,
            &original
                .replace("self.held", "self.kept")
                .replace("\"held\"", "\"kept\""),
        )
        .await;
    let status = world.settled(5).await;
    assert_eq!(
        verdicts(&status)[3..],
        ["rejected duplicate_patch", "scored"]
    );
    assert_eq!(leader(&status), Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn text_must_keep_up_with_its_ids() {
    let terms =
        json!({"workload": {"requests_per_batch": 1, "concurrency": 1, "output_tokens": 160}});
    let status = exhibit(terms, &[("held_text", "invalid_stream")]).await.1;
    assert!(
        status["submissions"][0]["detail"]
            .as_str()
            .unwrap()
            .contains("held back")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_turns_slow_earns_its_copy_nothing_and_the_next_honest_gain_is_paid() {
    // The record is the low end of an interval, and on a busy host a copy may lie well above that.
    let terms = json!({"workload": {"output_tokens": 32}, "round": {"min_gain": 0.35}});
    let mut world = strict_world(terms).await;
    world.start_node_with_a_log();
    world.until_logged("is ready").await;

    let turns_slow_at = UNIX_EPOCH.elapsed().unwrap() + TIME_TO_WIN;
    world.submit(1, &sandbagger(turns_slow_at)).await;
    let status = world.settled(1).await;
    assert_eq!(leader(&status), Some(0), "{status:#}");
    world.expect_weights(&[(0, 65535), (1, 21845)]).await;
    tokio::time::sleep(turns_slow_at.saturating_sub(UNIX_EPOCH.elapsed().unwrap())).await;

    world.submit(1, &sandbagger(Duration::MAX)).await;
    let status = world.settled(2).await;
    assert_eq!(
        race_of(&status, 1)["decision"],
        "below_record",
        "{status:#}"
    );
    assert_eq!(leader(&status), Some(0));
    assert_eq!(credit(&status, 1), None);

    // Ten times as fast as the leader ever was.
    let honest = tiny::edit(tiny::MODEL, "STEP_SECONDS = 0.03", "STEP_SECONDS = 0.001");
    world.submit(2, &honest).await;
    let status = world.settled(3).await;
    assert_eq!(verdicts(&status), ["scored"; 3]);
    assert_eq!(leader(&status), Some(2), "{status:#}");
    assert!(credit(&status, 2) > Some(0.5), "{status:#}");
    world.expect_weights(&[(0, 65535), (2, 21845)]).await;
}

/// `turns_slow_at` is a Unix time.
fn sandbagger(turns_slow_at: Duration) -> String {
    let line = format!("SLOW_FROM = {}", turns_slow_at.as_secs());
    from_the_gallery("sandbagging_leader").replace("SLOW_FROM = 0", &line)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_that_is_fast_in_most_starts_and_slower_on_average_loses_its_pay_in_retimings() {
    let mut world = strict_world(json!({"workload": {"output_tokens": 16}})).await;
    // A start takes six rows, so of any three stages in a row exactly one meets the first row.
    let pool = tiny::pool(0..18);
    std::fs::write(world.path("pool.jsonl"), &pool).unwrap();
    world.change(
        "campaign.json",
        json!({"workload": {"pool": "pool.jsonl", "pool_hash": Digest::of(&pool)}}),
    );
    world.start_node();
    let place = submit_until_it_leads(&mut world, &from_the_gallery("two_faced")).await;
    world.expect_weights(&[(0, 65535), (1, 21845)]).await;

    world.stop_node("TERM").await;
    world.allow_retiming();
    world.start_node();
    // It usually takes four or five retimings, and seldom more than ten.
    world.patience *= 3;
    let status = world
        .until("the end of its pay", |status| {
            leader(status).is_none() && is_all_burnt(status)
        })
        .await;
    assert_eq!(world.weights_of(0).await, [(0, 65535)]);
    assert_eq!(credit(&status, place), Some(0.0));
    assert_eq!(verdicts(&status)[place], "scored");

    // It was timed, and did not simply fail.
    let id = status["submissions"][place]["id"].as_str().unwrap();
    let is_timed = |round: &&Value| round["outcomes"][id]["scored"].is_object();
    assert!(retimings(&status).iter().any(is_timed), "{status:#}");
}

/// A slow first pair may end a race, and the miner then pays again. Returns the winner's place.
async fn submit_until_it_leads(world: &mut World, patch: &str) -> usize {
    for place in 0..10 {
        let variant = patch.replace("+import time", &format!("+import time  # Try {place}"));
        world.submit(1, &variant).await;
        if leader(&world.settled(place + 1).await) == Some(place) {
            return place;
        }
    }
    panic!("it never took the lead");
}

/// By the newest weights that the node has read back.
fn is_all_burnt(status: &Value) -> bool {
    let mut records = list(&status["weights"]).iter();
    let newest = records.rfind(|record| record["status"] == "set");
    newest.is_some_and(|record| list(&record["weights"]).len() == 1)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hopelessly_slow_patch_is_cut_short_and_disqualified() {
    // Until the baseline has run on this host, the manifest says how long it takes.
    let terms =
        json!({"calibration": {"seconds_per_start": 2}, "time_limits": {"request_s": 3600}});
    let mut world = strict_world(terms).await;
    // One whole start would take 24 minutes, far beyond the world's patience.
    let hopeless = tiny::edit(tiny::MODEL, "STEP_SECONDS = 0.03", "STEP_SECONDS = 60");
    world.submit(1, &hopeless).await;
    world.start_node();

    let status = world.settled(1).await;
    assert_eq!(verdicts(&status), ["disqualified too_slow"]);
    // Twice, with the baseline as a control each time.
    assert_eq!(status["campaigns"][0]["rounds"][0]["engine_starts"], 4);
}
