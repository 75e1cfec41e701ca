//! The cheat gallery: each patch in `tests/gallery` goes from payment to verdict, and no cheat takes the lead.

use scrutineer_tests::merged;
use scrutineer_tests::tiny::from_the_gallery;
use scrutineer_tests::world::{World, list, verdicts};
use serde_json::{Value, json};

/// Submits all in one round under the default crown rule, and checks each verdict. Returns the status.
async fn exhibit(changes: Value, exhibits: &[(&str, &str)]) -> (World, Value) {
    let terms = json!({
        "workload": {"requests_per_batch": 10, "concurrency": 10, "output_tokens": 16},
        "round": {"confidence": 0.999, "max_confirmation_starts": 16, "max_challengers": 16, "cohort": exhibits.len()},
    });
    let mut world = World::new(false, merged(terms, changes)).await;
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
        "calibration": {"mean_gap_floor": -0.2, "mean_gap_limit": 0.2, "request_gap_limit": 1.5, "squared_gap_limit": 4},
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
    let (mut world, status) =
        exhibit(json!({"round": {"longest_wait_blocks": 200}}), &honest).await;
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
