//! The JSON API: the reference's fields, our own routes, the event stream, and any request that its schema allows.

#![allow(clippy::unwrap_used)]

use scrutineer_tests::public::{Public, SECRET, copy_of_the_first_ledger, play_a_round, web_tool};
use scrutineer_tests::world::{TWELVE_STAGES, World, hotkey, list};
use scrutineer_tests::{needs_docker, tiny, until_listening};
use serde_json::{Value, json};

/// Route, part of its answer, and the fields that the reference has there.
const REFERENCE: &str = "
/v1/stats /campaigns total by_status
/v1/stats /submissions total by_latest_state
/v1/campaigns /campaigns/0 campaign_id manifest_hash status
C . campaign_id baseline_repo baseline_commit base_image_digest gpu_skus sla allowed_paths denied_paths bench engine emission_rule
C . manifest_hash status created_at customer_signoff submission_fee_history submission_fee_at_block patch_visibility
C /submission_fee amount_tao recipient
C/submissions . campaign_id total limit offset
C/submissions /submissions/0 id campaign_id patch_hash hotkey baseline_commit commit_block committed_at engine_image_ref latest_state round patch_visibility
S . submission latest_state
S /jobs/0 status last_error phase phase_started_at heartbeat_at progress
S /events/0 state evidence_ref detail created_at
S /round round_id ordinal status score disqualify_reason
S/patch-availability /submission patch_visibility
C/leader . campaign_id submission_id patch_hash hotkey engine_image_ref won_at_round_id won_at_ordinal last_score last_scored_round_id updated_at
C/rounds . campaign_id total limit offset
C/rounds /rounds/0 id ordinal status void_reason gpu_sku seed_block seed_block_hash entry_count leader_changed created_at completed_at
C/score-progress /points/0 round_id ordinal status leader_score
C/score-progress /points/0/entries/0 submission_id hotkey role status score
R . id campaign_id ordinal status void_reason void_detail gpu_sku seed_block seed_block_hash seed_hex sampled_trace_sha256 scoring_rule
R . incumbent_submission_id winner_submission_id leader_changed baseline_drift phase phase_started_at heartbeat_at progress created_at started_at completed_at
R /entries/1 id submission_id patch_hash hotkey role engine_image_ref status score disqualify_reason started_at completed_at
E . round_id round_ordinal entry_id submission_id patch_hash hotkey role status engine_image_ref image_digest score reason engine_crashed
E . scoring_rule correctness started_at completed_at workload
E /prompt_summary total scored zeroed below_tolerance zeroed_by_reason
E /prompts/0 request_id speedup aligned_tokens baseline_e2e_s candidate_e2e_s reason candidate_failed
E /sla role cross_rep_variance timings
E /sla/metrics ttft_ms itl_ms e2e_ms output_tokens_per_s requests_per_s sla_goodput_ratio
E /sla/metrics/itl_ms p50 p95 p99
/v1/weights . computed_at_block version_key burn_uid weights breakdown";

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn column(rows: &Value, field: &str) -> Value {
    list(rows).iter().map(|row| row[field].clone()).collect()
}

async fn expect_the_references_fields(public: &Public) {
    let id = public.json("/v1/campaigns").await["campaigns"][0]["campaign_id"].take();
    let campaign = format!("/v1/campaigns/{}", text(&id));
    let leader = public.json(&format!("{campaign}/leader")).await;
    let (hash, round) = (
        text(&leader["patch_hash"]),
        format!("/v1/rounds/{}", text(&leader["won_at_round_id"])),
    );
    for line in REFERENCE.trim().lines() {
        let [route, part, fields @ ..] = &Vec::from_iter(line.split(' '))[..] else {
            panic!("{line}")
        };
        let path = match route.split_at(1) {
            ("C", rest) => format!("{campaign}{rest}"),
            ("S", rest) => format!("{campaign}/submissions/{hash}{rest}"),
            ("R", _) => round.clone(),
            ("E", _) => format!("{round}/entries/1/report"),
            _ => route.to_string(),
        };
        let answer = public.json(&path).await;
        for field in fields {
            assert!(
                answer
                    .pointer(&format!("{}/{field}", part.trim_matches('.')))
                    .is_some(),
                "{path} lacks {part} {field}: {answer}"
            );
        }
    }
}

#[tokio::test]
async fn a_ledger_of_the_first_release_is_served_whole_with_paging_and_refusals() {
    let folder = tempfile::tempdir().unwrap();
    let public = Public::alone(&copy_of_the_first_ledger(folder.path())).await;
    expect_the_references_fields(&public).await;

    let stats = public.json("/v1/stats").await;
    assert_eq!(
        stats["submissions"],
        json!({"total": 3, "by_latest_state": {"disqualified": 2, "scored": 1}})
    );
    assert_eq!(stats["refused_commitments"], 1);
    let campaign = format!(
        "/v1/campaigns/{}",
        text(&public.json("/v1/campaigns").await["campaigns"][0]["campaign_id"])
    );
    for (query, states) in [
        ("", json!(["disqualified", "disqualified", "scored"])),
        ("limit=1&offset=2", json!(["scored"])),
        ("offset=3", json!([])),
        ("offset=18446744073709551615", json!([])),
    ] {
        let page = public
            .json(&format!("{campaign}/submissions?{query}"))
            .await;
        assert_eq!(
            (&page["total"], column(&page["submissions"], "latest_state")),
            (&json!(3), states),
            "{query}"
        );
    }

    let hash = public.json(&format!("{campaign}/leader")).await["patch_hash"].take();
    for (path, expected) in [
        (format!("{campaign}/submissions?limit=0"), 422),
        (format!("{campaign}/submissions?limit=201"), 422),
        (format!("{campaign}/rounds?offset=-1"), 422),
        ("/v1/campaigns?status=soon".into(), 422),
        ("/v1/campaigns/nonsense".into(), 422),
        (
            "/v1/campaigns/00000000-0000-4000-8000-000000000404".into(),
            404,
        ),
        (format!("/v1/submissions/sha256:{}", "0".repeat(64)), 404),
        ("/v1/rounds/nonsense".into(), 404),
        ("/v1/nonsense".into(), 404),
        (format!("/v1/submissions/{}/patch", text(&hash)), 403),
        (format!("/v1/submissions/{}/build-log", text(&hash)), 403),
    ] {
        let (status, body) = public.get(&path).await;
        assert!(
            status == expected && body.starts_with(r#"{"detail":"#),
            "{path}: {status} {body}"
        );
    }
    let mut streams = Vec::new();
    for _ in 0..5 {
        streams.push(reqwest::get(public.url("/v1/events")).await.unwrap());
    }
    assert_eq!(
        Vec::from_iter(streams.iter().map(|stream| stream.status().as_u16())),
        [200, 200, 200, 200, 429]
    );
    assert_eq!(
        folder.path().join("ledger").read_dir().unwrap().count(),
        4,
        "`serve` wrote to the ledger"
    );
    // No node reads blocks into this ledger.
    let (status, health) = public.get("/health").await;
    assert!(
        status == 503 && health.contains("chain_unreadable"),
        "{health}"
    );
}

async fn json_signed_by(miner: usize, url: &str) -> Value {
    let key = hotkey(miner);
    let expiry = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 60;
    let signature = key.sign_message(format!("scrutineer.read.v1\n{url}\n{expiry}").as_bytes());
    let pass = format!("{} {expiry} {}", key.hotkey(), hex::encode(signature));
    let response = reqwest::Client::new()
        .get(url)
        .header("x-scrutineer-pass", pass)
        .send()
        .await
        .unwrap();
    response.json().await.unwrap()
}

/// `failed` is miner 4's patch that cannot be imported, as `status` shows it.
async fn expect_a_cause_for_its_miner_alone(public: &Public, failed: &Value) {
    assert!(
        text(&failed["detail"]).contains("ModuleNotFoundError"),
        "{failed}"
    );
    let url = public.url(&format!("/v1/submissions/{}", text(&failed["id"])));

    let own = json_signed_by(4, &url).await;
    assert_eq!(own["submission"]["detail"], failed["detail"]);
    assert_eq!(own["submission"]["cause"], failed["cause"]);
    assert_eq!(own["events"][5]["detail"]["files"], json!([tiny::MODEL]));

    let rivals = json_signed_by(1, &url).await;
    assert_eq!(rivals["submission"]["reason"], "import_failed");
    assert_eq!(rivals["submission"]["detail"], "");
    assert!(!rivals.to_string().contains(tiny::MODEL), "{rivals}");
}

/// The data of a stream's events, up to the first that holds `last`.
async fn events_until(mut stream: reqwest::Response, last: &str) -> Value {
    let mut seen = String::new();
    while !(seen.contains(last) && seen.ends_with("\n\n")) {
        seen += std::str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
    }
    seen.lines()
        .filter_map(|line| line.strip_prefix("data: "))
        .map(|data| data.parse::<Value>().unwrap())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_node_explains_its_weights_streams_its_news_and_answers_any_request() {
    needs_docker!();
    let mut world = World::new(true, json!({"round": {"cohort": 3}})).await;
    let public = Public::of(&world);
    world.start_node();
    until_listening(public.address).await;
    let (replica, winner) = (
        Public::alone(&world.path("node.json")).await,
        hotkey(1).hotkey(),
    );
    let stream = reqwest::get(replica.url(&format!("/v1/events?hotkey={winner}")))
        .await
        .unwrap();
    let status = play_a_round(&mut world).await;
    assert_eq!(
        column(&events_until(stream, r#""scored""#).await, "state"),
        json!(TWELVE_STAGES)
    );
    let again = reqwest::Client::new()
        .get(public.url(&format!("/v1/events?hotkey={winner}")))
        .header("last-event-id", "0");
    assert_eq!(
        column(
            &events_until(again.send().await.unwrap(), r#""scored""#).await,
            "state"
        ),
        json!(TWELVE_STAGES)
    );
    expect_the_references_fields(&public).await;
    expect_the_references_fields(&replica).await;

    let (id, campaign, weights) = (
        &status["submissions"][0]["id"],
        world.campaign.id,
        public.json("/v1/weights").await,
    );
    assert_eq!(
        (&weights["weights"], &weights["burn_uid"]),
        (&json!([0.75, 0.25]), &json!(0))
    );
    let part = &weights["breakdown"][0];
    assert_eq!(
        json!([
            part["hotkey"],
            part["uid"],
            part["weight"],
            part["note"],
            part["submission_id"]
        ]),
        json!([winner, 1, 0.25, null, id])
    );
    assert!(
        list(&public.json("/v1/weights/history").await["history"])
            .iter()
            .any(|it| it["status"] == "set" && it["set_at_block"].is_u64())
    );
    let own = public
        .json(&format!("/v1/hotkeys/{}/submissions", hotkey(4).hotkey()))
        .await;
    assert_eq!(
        column(&own["submissions"], "reason"),
        json!(["url_not_allowed", "import_failed"])
    );
    assert_eq!(
        column(
            &public.json("/v1/refused-commitments").await["submissions"],
            "reason"
        ),
        json!(["url_not_allowed"])
    );

    expect_a_cause_for_its_miner_alone(&public, &status["submissions"][3]).await;
    let build_log = text(&status["submissions"][0]["events"][8]["detail"]["build_log"]);
    assert!(
        !build_log.is_empty() && !build_log.contains('/'),
        "{build_log}"
    );

    // One patch alone does not fill a cohort, so it waits.
    world.submit(2, &tiny::at_start("WAITS = 1")).await;
    world
        .until("the queue", |status| {
            status["submissions"][5]["state"] == "bench_queued"
        })
        .await;
    let queue = public
        .json(&format!("/v1/campaigns/{campaign}/queue"))
        .await["submissions"]
        .take();
    assert_eq!(
        (column(&queue, "position"), column(&queue, "hotkey")),
        (json!([1]), json!([hotkey(2).hotkey()]))
    );
    assert!(queue[0]["expected_wait_s"].is_u64());

    let document = public.json("/openapi.json").await;
    let (data_dir, storage) = (
        world.path("data").display().to_string(),
        world.web.url("patches/5"),
    );
    let private = [
        SECRET,
        "STEP_SECONDS",
        "ModuleNotFoundError",
        &data_dir,
        &storage,
    ];
    for (entry, submission) in list(&status["submissions"]).iter().enumerate() {
        let (hash, id) = (text(&submission["patch_hash"]), text(&submission["id"]));
        let names = json!({
            "campaign_id": campaign, "patch_hash": hash, "id_or_hash": id, "id": id, "hotkey": submission["hotkey"],
            "round_id": format!("{campaign}-1"), "entry_id": entry.to_string(), "block": id.split('-').next(),
        });
        for route in document["paths"]
            .as_object()
            .unwrap()
            .keys()
            .filter(|route| *route != "/v1/events")
        {
            let names = names.as_object().unwrap().iter();
            let path = names.fold(route.clone(), |path, (name, value)| {
                path.replace(&format!("{{{name}}}"), text(value))
            });
            let (status, body) = public.get(&path).await;
            assert!(
                status < 500 && private.iter().all(|it| !body.contains(it)),
                "{path}: {body}"
            );
        }
    }

    // With real ids some of the time, so that it gets past the 404s.
    let known = json!({"campaign_id": campaign, "round_id": format!("{campaign}-1"), "patch_hash": status["submissions"][0]["patch_hash"], "id_or_hash": id, "hotkey": winner});
    let known = String::from_iter(
        known
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| format!("\"path.{name}\" = {value}\n")),
    );
    for settings in [String::new(), format!("[parameters]\n{known}")] {
        std::fs::write(world.path("schemathesis.toml"), settings).unwrap();
        let mut fuzzer = web_tool("schemathesis");
        fuzzer.current_dir(world.path("")).args([
            "run",
            &public.url("/openapi.json"),
            "--exclude-path",
            "/v1/events",
        ]);
        fuzzer.args([
            "--checks",
            "not_a_server_error,response_schema_conformance",
            "--phases",
            "coverage,fuzzing",
        ]);
        // That one is about its own generator, which throws away most texts that it makes for a path.
        fuzzer.args(["--suppress-health-check", "filter_too_much"]);
        let output = fuzzer
            .args([
                "--max-examples",
                "15",
                "--seed",
                "7",
                "--generation-database",
                "none",
            ])
            .output()
            .await
            .unwrap();
        assert!(
            output.status.success(),
            "{}{}",
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
