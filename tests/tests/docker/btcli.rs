//! The real btcli, which comes with Bittensor's SDK, against the dev chain.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use scrutineer_chain::Keypair;
use scrutineer_devnet::{Devnet, NEURONS, Options};
use scrutineer_tests::{output_of, scrutineer};
use serde_json::{Value, json};

const MANIFEST: &str = include_str!("../../../config/tests/format-2.toml");
const PATCH: &str = "--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n-old = 1\n+new = 2\n";

fn key(uri: &str) -> Keypair {
    Keypair::from_uri(uri).unwrap()
}

/// A dev chain, and a home folder with the wallet `bob`, whose hotkey `fresh` has no uid.
struct Scene {
    devnet: Devnet,
    home: tempfile::TempDir,
}

impl Scene {
    async fn new(idle_blocks: bool) -> Self {
        let mut options = Options::default();
        options.block_ms = 100;
        options.idle_blocks = idle_blocks;
        let scene = Self {
            devnet: Devnet::start(options).await.unwrap(),
            home: tempfile::tempdir().unwrap(),
        };
        scene.switch("skip 5").await;

        let coldkey = key("//Bob//stash");
        let hotkey = key("//Ferdie");
        scene.write("my wallets/bob/coldkey", &coldkey.to_key_file());
        scene.write("my wallets/bob/coldkeypub.txt", &coldkey.to_public_file());
        scene.write("my wallets/bob/hotkeys/fresh", &hotkey.to_key_file());
        scene
    }

    async fn switch(&self, switch: &str) {
        self.devnet.switch(&switch.parse().unwrap()).await.unwrap();
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// Leaves the command none of the user's settings, and no endpoint but the dev chain's.
    fn confine(&self, command: &mut Command, path: &OsStr) {
        command
            .env_clear()
            .current_dir(self.home.path())
            .env("HOME", self.home.path())
            .env("PATH", path)
            .env("BT_NETWORK", self.devnet.endpoint())
            .env("BT_FALLBACK_ENDPOINTS", "none")
            .env("BT_ARCHIVE_ENDPOINTS", "none");
    }

    /// Runs a line as a shell reads it, with only the SDK's programs to choose from.
    fn run(&self, line: &str) -> Value {
        let python = std::env::var("SCRUTINEER_SDK_PYTHON")
            .expect("run this through `make`, which installs the SDK");
        let programs = Path::new(&python).parent().unwrap();

        let mut shell = Command::new("/bin/sh");
        self.confine(&mut shell, programs.as_os_str());
        shell.arg("-c").arg(format!("{line} --json"));
        let printed = tokio::task::block_in_place(|| output_of(&mut shell));
        serde_json::from_str(&printed).unwrap()
    }

    /// What `scrutineer submit` says to Bob's fresh hotkey.
    fn submit(&self) -> Value {
        let without_placeholders = MANIFEST.replace(&"0".repeat(64), &"1".repeat(64));
        self.write("c.toml", &without_placeholders);
        self.write("source/vllm/a.py", "old = 1\n");
        self.write("a.diff", PATCH);

        let mut submit = scrutineer();
        self.confine(&mut submit, &std::env::var_os("PATH").unwrap());
        submit
            .args(["submit", "a.diff", "--baseline", "source", "--dry-run"])
            .args(["--campaign", "c.toml", "--unpublished", "--netuid", "1"])
            .args(["--retrieval-url", "http://127.0.0.1:1/a.diff", "--json"])
            .args(["--wallet", "bob", "--wallet-hotkey", "fresh"])
            .args(["--wallet-path", "~/my wallets"]);
        let output = tokio::task::block_in_place(|| submit.output().unwrap());
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn btcli_shows_the_balances_and_the_metagraph() {
    let scene = Scene::new(true).await;
    scene.switch("stake 1 200 3").await;

    // 200 alpha at 0.01 TAO each, and 3 TAO on the root subnet.
    let balance = scene.run("btcli wallet balance --wallet bob --wallet-path 'my wallets'");
    assert_eq!(balance["free_tao"], 1_000_000.0);
    assert_eq!(balance["stake_value_tao"], 5.0);
    assert_eq!(balance["stake_subnets"], 2);
    let all = scene.run("btcli wallet balance --all --wallet-path 'my wallets'");
    assert_eq!(all[0]["total_value_tao"], 1_000_005.0);

    let graph = scene.run("btcli subnets metagraph 1");
    let hotkeys = NEURONS.map(|uri| key(uri).hotkey());
    assert_eq!(graph["hotkeys"], json!(hotkeys));
    assert_eq!(graph["alpha_stake"][1], 200_000_000_000u64);
    assert_eq!(graph["tao_in"], 10_000_000_000_000u64);
    assert_eq!(graph["burn"], 100_000_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_that_submit_recommends_registers_the_hotkey_through_the_mev_shield() {
    // A shielded transaction lives for eight blocks, which a slow machine could otherwise miss.
    let scene = Scene::new(false).await;

    let refusal = scene.submit();
    assert_eq!(refusal["reason"], "not_registered", "{refusal}");
    let detail = refusal["detail"].as_str().unwrap();
    let recommended = &detail[detail.find("btcli").unwrap()..];
    let network = format!("--network {} ", scene.devnet.endpoint());
    assert!(recommended.contains(&network), "{recommended}");

    let receipt = scene.run(&format!("{recommended} --yes"));
    assert_eq!(receipt["success"], true);
    assert_eq!(receipt["data"]["shielded"], true);
    scene.switch("skip 2").await;

    let graph = scene.run("btcli subnets metagraph 1");
    let uid = NEURONS.len();
    assert_eq!(graph["hotkeys"][uid], json!(key("//Ferdie").hotkey()));
    assert_eq!(graph["coldkeys"][uid], json!(key("//Bob//stash").account()));

    // It has paid 0.1 TAO for the uid, and a fee each for the carrier and the call inside.
    let balance = scene.run("btcli wallet balance --wallet bob --wallet-path 'my wallets'");
    assert_eq!(balance["free"], "τ999,999.899667506");
}
