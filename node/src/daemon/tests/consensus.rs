//! What a node makes of the metagraph: its alarm for divergence, its pages, metrics and search.

use scrutineer_config::NodeFile;
use scrutineer_protocol::alarm::AlarmKind::WeightsDiverge;
use serde_json::Value;

use super::live::{BURN, LEADERS, Live, key};
use super::*;
use crate::server::{Origin, Server};

/// The server of a node that runs.
struct Public {
    server: Server,
    _dir: tempfile::TempDir,
}

impl Public {
    fn of(live: &Live) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let settings = json!({
            "format": 1,
            "data_dir": ".",
            "campaigns": ["unread"],
            "wallet": {"name": "unread"},
            "chain": {"endpoint": live.devnet.endpoint(), "netuid": 1},
            "server": {"requests_per_second": 10000},
        });
        let path = dir.path().join("node.json");
        std::fs::write(&path, settings.to_string()).unwrap();
        let file = NodeFile::load(&path).unwrap();

        let origin = Origin::Replica(live.ledger().clone());
        let server = Server::start(&file, "127.0.0.1:0".parse().ok(), origin).unwrap();
        Self { server, _dir: dir }
    }

    async fn get(&self, path: &str) -> reqwest::Response {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let url = format!("http://{}{path}", self.server.address);
        client.get(url).send().await.unwrap()
    }

    async fn expect(&self, path: &str, parts: &[&str]) {
        let text = self.get(path).await.text().await.unwrap();
        for &part in parts {
            assert!(text.contains(part), "{path} lacks `{part}`: {text}");
        }
    }
}

async fn bob_sets(live: &Live, weights: &[(u16, u16)]) {
    let bob = key("//Bob");
    let subnet = live.miners.subnet(0, bob.hotkey(), &[]).await.unwrap();
    let sent = live.miners.send_weights(&bob, &subnet, weights, 0).await;
    sent.unwrap().included().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn anothers_weights_are_held_against_the_own_vector_of_their_epoch() {
    let mut live = Live::plain().await;
    live.switch("permit 1 on").await;
    bob_sets(&live, &[BURN, (3, 65535)]).await;
    live.start().await;
    live.expect_weights(&[BURN]).await;
    // The first reading may have come before the first vector.
    live.kill().await;
    live.start().await;
    live.until("one that differs", |live| {
        let reading = live.ledger().consensus_reading(0).unwrap();
        reading.is_some_and(|reading| reading.differing() == 1)
    })
    .await;

    let public = Public::of(&live);
    let weights: Value = public.get("/v1/weights").await.json().await.unwrap();
    let validators = &weights["chain"]["validators"];
    assert_eq!(validators[1]["hotkey"], json!(key("//Bob").hotkey()));
    assert_eq!(validators[1]["weights"], json!([[0, 65535], [3, 65535]]));
    assert_eq!(validators[1]["agreement"], "differs");
    let metric = "scrutineer_validators_differing{mechanism=\"0\"} 1";
    public.expect("/metrics", &[metric]).await;

    let alice = key("//Alice").hotkey().to_string();
    let about = [alice.as_str(), "scrutineer checkout engine"];
    public.expect("/", &about).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outvoted_validator_keeps_its_vector_and_has_an_alarm_until_the_others_agree() {
    let mut live = Live::plain_with_tempo(20).await;
    live.switch("permit 1 on").await;
    live.switch("stake 1 5").await;
    bob_sets(&live, &[BURN, (3, 65535)]).await;
    live.start().await;
    live.submit(2, "50").await;
    let earned = [BURN, (2, LEADERS)];
    live.expect_weights(&earned).await;
    live.expect_alarm(WeightsDiverge, "its trust is 50.0%")
        .await;

    let public = Public::of(&live);
    let weights: Value = public.get("/v1/weights").await.json().await.unwrap();
    assert_eq!(weights["breakdown"][0]["factors"]["rate"], 0.1);
    assert_eq!(weights["miners"][0]["rank"], 1);
    assert_eq!(weights["miners"][0]["value"], LEADERS);
    assert_eq!(weights["chain"]["best_trust"], 1.0);
    assert_eq!(weights["chain"]["consensus"][1]["uid"], 3);
    let shown = [
        "start weight 0.1 × decay 1.0000 = 10.00%",
        "65535 × its 10.0000% ÷ the largest share of 90.0000% = 7282",
        "The chain has clipped this validator's weights",
        "50% to uid 0, 50% to uid 3",
    ];
    public.expect("/weights", &shown).await;
    let metrics = [
        "scrutineer_alarm{kind=\"weights_diverge\"} 1",
        "scrutineer_validator_trust{mechanism=\"0\"} 0.5",
    ];
    public.expect("/metrics", &metrics).await;

    bob_sets(&live, &earned).await;
    live.until("no alarm", |live| live.alarm(WeightsDiverge).is_none())
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn search_finds_a_uid_and_the_start_of_a_hotkey_that_has_submitted_nothing() {
    let mut live = Live::plain().await;
    // Their addresses differ only near the end.
    let twins = [1_u8, 2].map(|last| {
        let mut bytes = [7; 32];
        bytes[31] = last;
        Account(bytes).to_string()
    });
    live.switch(&format!("register 3 {}", twins[0])).await;
    live.switch(&format!("register 4 {}", twins[1])).await;
    live.start().await;
    live.until("the hotkeys", |live| {
        !live.ledger().registered_hotkeys().unwrap().is_empty()
    })
    .await;

    let public = Public::of(&live);
    let charlie = key("//Charlie").hotkey().to_string();
    let as_shown = format!("{}…{}", &twins[1][..6], &twins[1][44..]);
    for (words, hotkey) in [
        ("2", &charlie),
        (&charlie[..4], &charlie),
        (as_shown.as_str(), &twins[1]),
    ] {
        let answer = public.get(&format!("/search?q={words}")).await;
        assert_eq!(answer.url().path(), format!("/miner/{hotkey}"));
    }

    let of_both = format!("/search?q={}", &twins[0][..8]);
    let both = [twins[0].as_str(), twins[1].as_str()];
    public.expect(&of_both, &both).await;
    for words in ["5", "70000", &charlie[..3], "5zzzz"] {
        let answer = public.get(&format!("/search?q={words}")).await;
        assert_eq!(answer.status().as_u16(), 404, "{words}");
    }
}
