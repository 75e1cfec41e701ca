//! `weights explain`: its flags and its text, against the dev chain.

use scrutineer_chain::{Client, Keypair, ListPointer};
use scrutineer_config::{Account, BlockNumber, Campaign, ChainSettings, Digest, Hotkey, PatchHash};
use scrutineer_devnet::{Devnet, Options};
use scrutineer_protocol::lists::list_of;
use scrutineer_protocol::panel::{Authorship, Price, Report, Statement};
use serde_json::{Value, json};

const MANIFEST: &str = include_str!("../../../config/tests/format-2.toml");
/// It has no uid.
const STRANGER: Hotkey = Hotkey(Account([7; 32]));
/// Blocks in an epoch, which so outlasts any test.
const TEMPO: u16 = 10_000;

fn key(uri: &str) -> Keypair {
    Keypair::from_uri(uri).unwrap()
}

fn hotkey(uri: &str) -> Hotkey {
    key(uri).hotkey()
}

/// A dev chain, and a folder with `c.toml`: a campaign that pays a credit as it is, for ever.
struct Scene {
    devnet: Devnet,
    client: Client,
    campaign: Campaign,
    dir: tempfile::TempDir,
}

struct Printed {
    code: i32,
    text: String,
    errors: String,
}

impl Scene {
    async fn new() -> Self {
        let mut options = Options::default();
        options.block_ms = 200;
        options.tempo = TEMPO;
        options.commit_reveal = false;
        let devnet = Devnet::start(options).await.unwrap();
        let settings = json!({"endpoint": devnet.endpoint(), "netuid": 1, "block_ms": 200});
        let settings: ChainSettings = serde_json::from_value(settings).unwrap();
        let client = Client::connect(&settings).await.unwrap();

        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("c.toml");
        let manifest = MANIFEST
            .replace("_block = 100", "_block = 0")
            .replace("emission.rule = \"leader\"", "emission.floor_weight = 0.1");
        std::fs::write(&path, manifest).unwrap();
        Self {
            devnet,
            client,
            campaign: Campaign::load(&path).unwrap(),
            dir,
        }
    }

    async fn switch(&self, switch: &str) {
        self.devnet.switch(&switch.parse().unwrap()).await.unwrap();
    }

    /// Serves a list with the campaign on loopback, and commits it.
    async fn publish_as(&self, uri: &str) {
        let manifest = std::fs::read_to_string(self.dir.path().join("c.toml")).unwrap();
        let list = list_of(1, None, &[(self.campaign.clone(), manifest.clone())]);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hash = Digest::of(&list);
        let pointer = ListPointer {
            hash,
            url: format!("http://{}/{}", listener.local_addr().unwrap(), hash.hex()),
        };

        let mut router = axum::Router::new();
        for text in [list, manifest] {
            let path = format!("/{}", Digest::of(&text).hex());
            router = router.route(&path, axum::routing::get(text));
        }
        tokio::spawn(axum::serve(listener, router).into_future());

        let publisher = key(uri);
        let payload = pointer.to_string();
        let committed = self.client.set_commitment(&publisher, payload.as_bytes());
        committed.await.unwrap();
    }

    /// Lists these seats in `c.toml`. They sit from the block after the opening, so the first must
    /// found the panel.
    fn list_a_panel(&mut self, seats: [Hotkey; 3]) {
        let path = self.dir.path().join("c.toml");
        let mut manifest = std::fs::read_to_string(&path).unwrap();
        manifest += &format!("\n[[panels]]\nfrom_block = 1\nseats = {}\n", json!(seats));
        std::fs::write(&path, manifest).unwrap();
        self.campaign = Campaign::load(&path).unwrap();
    }

    /// As the lone or first seat, //Alice reports a credit of 0.25 for //Bob and one of 0.1 for a
    /// stranger. Returns the report's block.
    async fn found_the_panel(&self) -> BlockNumber {
        let mut report = Report::default();
        let winners = [(hotkey("//Bob"), 250_000_000), (STRANGER, 100_000_000)];
        for (place, (miner, amount)) in (0_u32..).zip(winners) {
            let carried = Statement::Carry {
                place,
                submission: format!("1-{place}").parse().unwrap(),
                entry: Authorship {
                    on: None,
                    hotkey: miner,
                    patch_hash: PatchHash::of(&place.to_le_bytes()),
                },
                price: Price::new(amount, amount, true),
            };
            report.add(self.campaign.id, carried);
        }
        let founding = Statement::Found {
            evicted: Vec::new(),
            winners: 2,
            judged_until: BlockNumber(2),
        };
        report.add(self.campaign.id, founding);

        let seat = key("//Alice");
        let payload = report.payload(None);
        let committed = self.client.set_commitment(&seat, payload.as_bytes()).await;
        committed.unwrap().block
    }

    /// A change of tempo starts the schedule afresh.
    async fn begin_an_epoch(&self) {
        self.switch(&format!("tempo {TEMPO}")).await;
    }

    async fn set_weights(&self, uri: &str, weights: &[(u16, u16)]) {
        let validator = key(uri);
        let client = &self.client;
        let subnet = client.subnet(0, validator.hotkey(), &[]).await.unwrap();
        let sent = client.send_weights(&validator, &subnet, weights, 0).await;
        sent.unwrap().included().await.unwrap();
    }

    /// With no flag but these.
    fn explain_with_only(&self, flags: &str) -> Printed {
        let output = std::process::Command::new(env!("CARGO_BIN_EXE_scrutineer"))
            .args(["weights", "explain"])
            .args(flags.split_whitespace())
            .env_remove("BT_NETWORK")
            .env_remove("SCRUTINEER_NETUID")
            .current_dir(self.dir.path())
            .output()
            .unwrap();
        Printed {
            code: output.status.code().unwrap(),
            text: String::from_utf8(output.stdout).unwrap(),
            errors: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn explain(&self, flags: &str) -> Printed {
        let endpoint = self.devnet.endpoint();
        self.explain_with_only(&format!("--network {endpoint} --netuid 1 {flags}"))
    }

    fn explain_by_alices_reports(&self, flags: &str) -> Printed {
        let seat = hotkey("//Alice");
        self.explain(&format!("--campaign c.toml --seat {seat} {flags}"))
    }
}

impl Printed {
    /// In this order. The padding of columns does not count.
    #[track_caller]
    fn expect(&self, parts: &[&str]) {
        assert_eq!(self.code, 0, "{}", self.errors);
        let words = Vec::from_iter(self.text.split_whitespace()).join(" ");
        let mut rest = words.as_str();
        for &part in parts {
            let Some((_, after)) = rest.split_once(part) else {
                panic!("`{part}` is missing, or out of order, in:\n{}", self.text);
            };
            rest = after;
        }
    }

    #[track_caller]
    fn expect_failure(&self, code: i32, cause: &str) {
        assert_eq!(self.code, code, "{}", self.errors);
        assert!(self.errors.contains(cause), "{}", self.errors);
        assert_eq!(self.text, "");
    }

    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.code, 0, "{}", self.errors);
        serde_json::from_str(&self.text).unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_text_gives_seats_winners_the_vector_and_whose_weights_differ() {
    let scene = Scene::new().await;
    let reported_at = scene.found_the_panel().await;
    scene.switch("permit 2 on").await;
    scene.begin_an_epoch().await;
    let earned = [(0, 65535), (1, 21845)];
    scene.set_weights("//Alice", &earned).await;
    scene.set_weights("//Charlie", &[(0, 65535)]).await;

    let [alice, bob, charlie] = ["//Alice", "//Bob", "//Charlie"].map(hotkey);
    scene.explain_by_alices_reports("").expect(&[
        "Epoch 0 of mechanism 0 pays by the standing at block",
        &format!("Campaign {} (Sample), read from block 0", scene.campaign.id),
        &format!("SEAT HOTKEY STATE LAST REPORT 1 {alice} alive {reported_at}"),
        "WINNER HOTKEY UID CREDIT SEATS' PRICES NOW SHARE UNPAID",
        &format!("1-0 {bob} 1 0.2500 0.2500 25.00%"),
        &format!("1-1 {STRANGER} - 0.1000 0.1000 0.00% its hotkey has no uid"),
        "Winner 1-0: credit 0.2500 × rate 1 × decay 1.0000 = 25.00%",
        "The vector, in which uid 0 takes what no miner has earned:",
        &format!("UID HOTKEY VALUE SHARE 0 {alice} 65535 75.0% 1 {bob} 21845 25.0%"),
        "Uid 1: 65535 × its 25.0000% ÷ the largest share of 75.0000% = 21845",
        &format!("0 {alice} 0.0% equal the vector of epoch 0"),
        &format!("2 {charlie} 0.0% DIFFER from the vector of epoch 0"),
    ]);

    let printed = scene.explain_by_alices_reports("--json").json();
    let paid = json!({"uid": 1, "hotkey": bob, "value": 21845});
    assert_eq!(printed["weights"][1], paid);
    assert_eq!(printed["campaigns"][0]["credits"][0]["share"], 0.25);
    let leader = json!({"submission": "1-1", "hotkey": STRANGER});
    assert_eq!(printed["campaigns"][0]["leader"], leader);
    assert_eq!(printed["campaigns"][0]["credits"][0]["credit"], 0.25);
    assert_eq!(printed["validators"][0]["agreement"], "equal");
    assert_eq!(printed["validators"][1]["agreement"], "differs");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_and_a_publisher_are_enough_for_the_seats_and_the_vector() {
    let [alice, bob, charlie, dave] = ["//Alice", "//Bob", "//Charlie", "//Dave"].map(hotkey);
    let mut scene = Scene::new().await;
    scene.list_a_panel([alice, charlie, dave]);
    // He does not own the subnet, so only the flag leads to his list.
    scene.publish_as("//Bob").await;
    let reported_at = scene.found_the_panel().await;
    scene.begin_an_epoch().await;

    let endpoint = scene.devnet.endpoint();
    let flags = format!("--endpoint {endpoint} --netuid 1 --campaigns-from {bob} --json");
    let printed = scene.explain_with_only(&flags).json();

    let campaign = &printed["campaigns"][0];
    assert_eq!(campaign["id"], json!(scene.campaign.id));
    // A new seat has one patience for its first report.
    let seats = json!([
        {"hotkey": alice, "is_alive": true, "heard_at": reported_at},
        {"hotkey": charlie, "is_alive": true, "heard_at": null},
        {"hotkey": dave, "is_alive": true, "heard_at": null},
    ]);
    assert_eq!(campaign["seats"], seats);
    let paid = json!({"uid": 1, "hotkey": bob, "value": 21845});
    assert_eq!(printed["weights"][1], paid);
}

#[tokio::test(flavor = "multi_thread")]
async fn once_an_epoch_has_run_the_text_gives_the_consensus_and_each_validators_trust() {
    let scene = Scene::new().await;
    scene.switch("permit 2 on").await;
    scene.switch("stake 0 5").await;
    scene.set_weights("//Alice", &[(0, 65535)]).await;
    scene
        .set_weights("//Charlie", &[(0, 65535), (1, 21845)])
        .await;
    scene.switch("tempo 5").await;
    scene.switch("skip 5").await;
    scene.begin_an_epoch().await;

    let [alice, charlie] = ["//Alice", "//Charlie"].map(hotkey);
    scene.explain("--campaign c.toml").expect(&[
        "The chain's consensus",
        &format!("UID HOTKEY SHARE 0 {alice} 100.0% UID VALIDATOR TRUST"),
        &format!("0 {alice} 100.0%"),
        &format!("2 {charlie} 75.0%"),
    ]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_text_says_what_is_missing_before_a_panel_pays() {
    let scene = Scene::new().await;
    let all_is_burnt = format!("0 {} 65535 100.0%", hotkey("//Alice"));
    scene.explain("--campaign c.toml").expect(&[
        "It lists no panel, and its publisher does not report. Name its --seat.",
        &all_is_burnt,
        "No validator has weights on chain.",
    ]);

    scene.begin_an_epoch().await;
    scene.found_the_panel().await;
    scene.set_weights("//Alice", &[(0, 65535)]).await;
    scene.explain_by_alices_reports("").expect(&[
        "Its panel was not founded when the epoch began",
        &all_is_burnt,
        "cannot be checked",
    ]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_file_gives_the_chain_the_campaign_the_seat_and_a_burn_that_the_flag_replaces() {
    let scene = Scene::new().await;
    scene.found_the_panel().await;
    scene.switch("swap-coldkey 3 //Alice//stash").await;
    scene.begin_an_epoch().await;

    let endpoint = scene.devnet.endpoint();
    // The campaign is so young that nothing is fetched from there.
    let evidence = endpoint.replace("ws://", "http://");
    let file = json!({
        "format": 1,
        "data_dir": "data",
        "campaigns": ["c.toml"],
        "wallet": {"name": "unread"},
        "chain": {"endpoint": endpoint, "netuid": 1},
        "follow": {"evaluators": [{"hotkey": hotkey("//Alice"), "urls": [evidence]}]},
        "weights": {"burn_hotkey": hotkey("//Dave")},
    });
    std::fs::write(scene.dir.path().join("node.json"), file.to_string()).unwrap();

    let printed = scene.explain_with_only("--config node.json --json").json();
    assert_eq!(printed["burn_uid"], 3);
    assert_eq!(printed["weights"][0]["value"], 21845);
    assert!(!scene.dir.path().join("data").exists());

    // The chain would pay //Eve, so the owner takes her place.
    let flags = format!("--config node.json --burn-hotkey {}", hotkey("//Eve"));
    let printed = scene.explain_with_only(&flags);
    printed.expect(&["in which uid 0 takes", "21845"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flag_that_cannot_be_met_is_named() {
    let scene = Scene::new().await;
    for (flags, cause) in [
        ("--campaign absent.toml", "absent.toml: cannot be read"),
        ("--campaign c.toml --mechanism 1", "pays in mechanism 1"),
        ("--campaign c.toml --evidence absent", "neither a folder"),
        ("--campaign c.toml --seat nobody", "not a Bittensor address"),
        ("--campaign c.toml --config n.toml", "cannot be used with"),
    ] {
        scene.explain(flags).expect_failure(2, cause);
    }
    let with_no_chain = scene.explain_with_only("--campaign c.toml");
    with_no_chain.expect_failure(2, "--network and --netuid");

    let has_no_list = |uri| format!("{} has published no campaigns", hotkey(uri));
    scene.explain("").expect_failure(3, &has_no_list("//Alice"));
    let by_bob = scene.explain(&format!("--publisher {}", hotkey("//Bob")));
    by_bob.expect_failure(3, &has_no_list("//Bob"));

    let endpoint = scene.devnet.endpoint();
    let eve = hotkey("//Eve");
    let flags = format!("--endpoint {endpoint} --netuid 1 --campaigns-from {eve}");
    let by_eve = scene.explain_with_only(&flags);
    by_eve.expect_failure(3, &has_no_list("//Eve"));
}
