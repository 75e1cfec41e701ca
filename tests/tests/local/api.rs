//! The JSON API of `scrutineer serve`, on a stored ledger.

use scrutineer_tests::api::{column, expect_the_references_fields, text};
use scrutineer_tests::public::{Public, copy_of_a_ledger};
use serde_json::json;

#[tokio::test]
async fn a_format_3_ledger_is_served_whole_with_paging_and_refusals() {
    let folder = tempfile::tempdir().unwrap();
    let public = Public::alone(&copy_of_a_ledger("ledger-3", folder.path())).await;
    expect_the_references_fields(&public).await;

    let stats = public.json("/v1/stats").await;
    assert_eq!(
        stats["submissions"],
        json!({"total": 4, "by_latest_state": {"disqualified": 2, "rejected": 1, "scored": 1}})
    );
    assert_eq!(stats["refused_commitments"], 1);
    let campaign = format!(
        "/v1/campaigns/{}",
        text(&public.json("/v1/campaigns").await["campaigns"][0]["campaign_id"])
    );
    for (query, states) in [
        (
            "",
            json!(["rejected", "disqualified", "disqualified", "scored"]),
        ),
        ("limit=1&offset=3", json!(["scored"])),
        ("offset=4", json!([])),
        ("offset=18446744073709551615", json!([])),
    ] {
        let page = public
            .json(&format!("{campaign}/submissions?{query}"))
            .await;
        assert_eq!(
            (&page["total"], column(&page["submissions"], "latest_state")),
            (&json!(4), states),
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
        3,
        "`serve` wrote to the ledger"
    );
    // No node reads blocks into this ledger.
    let (status, health) = public.get("/health").await;
    assert!(
        status == 503 && health.contains("chain_unreadable"),
        "{health}"
    );
}
