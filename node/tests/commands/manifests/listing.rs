//! What a miner sees of a campaign that is published on the dev chain.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::{StatusCode, Uri};
use scrutineer_chain::Keypair;
use scrutineer_devnet::Devnet;
use serde_json::{Value, json};

use super::{ALICE, campaign_command, demo_with, still_chain};

const ID: &str = "5c2d1a7e-0c9d-4e6b-9a53-7d0c6f1de001";

/// The demo's campaign, published from a server that also answers as a validator.
struct Published {
    devnet: Devnet,
    dir: tempfile::TempDir,
    url: String,
    is_up: Arc<AtomicBool>,
}

/// A published file, or else what a validator with a leader and a queue says.
fn answer(served: &Path, uri: &Uri) -> Vec<u8> {
    let reply = match uri.path().rsplit('/').next().unwrap() {
        "leader" => json!({"submission_id": "7-1", "last_score": 0.2}),
        "queue" => json!({"total": 3, "newcomers_wait_s": 600}),
        "weights" => json!({"breakdown": [{"campaign_id": ID, "submission_id": "7-1"}]}),
        ID => json!({"record_score": 0.2}),
        _ => return std::fs::read(served.join(&uri.path()[1..])).unwrap_or_default(),
    };
    reply.to_string().into_bytes()
}

impl Published {
    async fn new() -> Self {
        let devnet = still_chain().await;
        let (dir, _) = demo_with("", "");
        let key = Keypair::from_uri("//Alice").unwrap().to_key_file();
        std::fs::create_dir_all(dir.path().join("owner/hotkeys")).unwrap();
        std::fs::write(dir.path().join("owner/hotkeys/default"), key).unwrap();

        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let served = dir.path().join("served");
        let is_up = Arc::new(AtomicBool::new(true));
        let answers = is_up.clone();
        let serve = async move |uri: Uri| {
            if answers.load(Ordering::SeqCst) {
                (StatusCode::OK, answer(&served, &uri))
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, Vec::new())
            }
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());

        let chain = format!("-n {} --netuid 1", devnet.endpoint());
        for words in [
            "schedule c.toml --open --at 1000".to_owned(),
            format!("publish c.toml {chain} -w owner -p . --url {url} --out served"),
        ] {
            let (code, printed) = campaign_command(dir.path(), &words);
            assert_eq!(code, 0, "{printed}");
        }
        devnet.switch(&"skip 5".parse().unwrap()).await.unwrap();

        Self {
            devnet,
            dir,
            url,
            is_up,
        }
    }

    /// The exit code and standard output of a miner's command.
    fn run(&self, words: &str) -> (i32, String) {
        let output = Command::new(env!("CARGO_BIN_EXE_scrutineer"))
            .args(words.split(' '))
            .env("BT_NETWORK", self.devnet.endpoint())
            .env("SCRUTINEER_NETUID", "1")
            .env("SCRUTINEER_API", &self.url)
            .env("SCRUTINEER_CACHE", "cache")
            .current_dir(self.dir.path())
            .output()
            .unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        (output.status.code().unwrap(), printed)
    }

    fn listed(&self) -> Value {
        let (code, printed) = self.run("campaigns --json");
        assert_eq!(code, 0, "{printed}");
        let listing: Value = serde_json::from_str(&printed).unwrap();
        listing["campaigns"][0].clone()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_miner_sees_the_prize_and_still_sees_the_terms_once_the_server_is_down() {
    let subnet = Published::new().await;

    let place = format!("--url {} --out served", subnet.url);
    let (_, text) = subnet.run(&format!("campaign publish c.toml -w owner -p . {place}"));
    assert!(text.contains("at block 1000, in about 4 min."), "{text}");

    let offer = subnet.listed();
    assert_eq!(offer["id"], ID);
    assert_eq!(offer["status"], "draft");
    assert_eq!(offer["fee_tao"], "0.15");
    assert_eq!(offer["stacks"], false);
    assert_eq!(offer["queue"], 3);
    assert_eq!(offer["expected_wait_s"], 600);
    assert_eq!(offer["prize"]["counts_other_winners"], true);

    // A tenth of the miners' 0.41 alpha in each of 7,200 blocks, and a fiftieth in the end.
    let pay = "295.2 alpha (2.952 TAO) a day at first, and 59.0 alpha (0.590 TAO) after 11.2 h";
    let (_, text) = subnet.run("campaigns");
    assert!(text.contains(&format!("earns {pay}")), "{text}");
    assert!(text.contains("7-1, at 1.25 times the baseline's"), "{text}");
    // This chain makes five blocks a second.
    for line in [
        "opens at block 1000, in about 4 min",
        "A day of pay is 7200 blocks, which take 24 min here.",
        "3 waiting; a new patch is scored in about 10 min",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let (_, text) = subnet.run("campaigns --gain 0.001");
    assert!(text.contains("earns nothing"), "{text}");

    // The slash tells the flag from the variable, which a hint need not repeat.
    let endpoint = subnet.devnet.endpoint();
    let flags = format!("--network {endpoint}/ --netuid 1 --publisher {ALICE}");
    let (_, text) = subnet.run(&format!("campaigns {flags}"));
    assert!(text.contains(&format!("--campaign {ID} {flags}")), "{text}");

    subnet.is_up.store(false, Ordering::SeqCst);
    let offer = subnet.listed();
    assert_eq!(offer["fee_tao"], "0.15");
    assert_eq!(offer["lead"]["status"], "unknown");
    assert!(offer["queue"].is_null());
    let (_, text) = subnet.run("campaigns");
    assert!(text.contains(&format!("earns at most {pay}")), "{text}");

    // The patch is read only once the campaign is found.
    let (_, printed) = subnet.run("check absent.diff --campaign 5C2D --json");
    assert!(printed.contains("cannot read absent.diff"), "{printed}");
    let (_, printed) = subnet.run("check absent.diff --campaign ffff --json");
    assert!(printed.contains("0 campaigns have an id"), "{printed}");
    let (_, printed) = subnet.run("check absent.diff --campaign 5c2 --json");
    assert!(printed.contains("at least the first 4"), "{printed}");

    std::fs::remove_dir_all(subnet.dir.path().join("cache")).unwrap();
    assert_eq!(subnet.run("campaigns").0, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn check_goes_by_the_last_list_once_the_chain_is_down_and_submit_does_not() {
    let subnet = Published::new().await;
    subnet.listed();
    subnet.is_up.store(false, Ordering::SeqCst);
    let outage = "forbid".parse().unwrap();
    subnet.devnet.switch(&outage).await.unwrap();

    // The patch is read only once the campaign is found.
    let (_, printed) = subnet.run("check absent.diff --campaign 5c2d --json");
    assert!(printed.contains("cannot read absent.diff"), "{printed}");

    let wallet = "-w owner -p . --state-dir state";
    let (code, printed) = subnet.run(&format!("submit absent.diff --campaign 5c2d {wallet}"));
    assert_eq!(code, 3, "{printed}");
}
