//! A node's server as the public meets it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::tiny::{MODEL, at_start, edit, wrong};
use crate::world::World;
use crate::{free_address, scrutineer, until_listening};

pub struct Public {
    pub address: SocketAddr,
    _server: Option<Child>,
}

impl Public {
    /// Call it before the node starts.
    pub fn of(world: &World) -> Self {
        let address = free_address();
        world.change(
            "node.json",
            json!({"server": {"listen": address, "requests_per_second": 1_000_000}}),
        );
        Self {
            address,
            _server: None,
        }
    }

    /// `scrutineer serve`, as a process of its own.
    pub async fn alone(node_file: &Path) -> Self {
        let address = free_address();
        let mut command = Command::from(scrutineer());
        command
            .args(["serve", "--listen", &address.to_string(), "--config"])
            .arg(node_file);
        let server = command
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        until_listening(address).await;
        Self {
            address,
            _server: Some(server),
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let response = reqwest::get(self.url(path)).await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn json(&self, path: &str) -> Value {
        let (status, body) = self.get(path).await;
        assert_eq!(status, 200, "{path}: {body}");
        body.parse().unwrap()
    }
}

/// Copies a ledger from `node/ledger/fixtures` to `folder/ledger`, and returns a node file for it.
pub fn copy_of_a_ledger(name: &str, folder: &Path) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let fixture = root.join("node/ledger/fixtures").join(name);
    let ledger = folder.join("ledger");
    std::fs::create_dir(&ledger).unwrap();
    for file in std::fs::read_dir(fixture).unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), ledger.join(file.file_name())).unwrap();
    }

    let settings = json!({
        "format": 1,
        "data_dir": ".",
        "campaigns": [root.join("examples/cpu-demo/campaign.toml")],
        "wallet": {"path": ".", "name": "none"},
        "chain": {"endpoint": "ws://127.0.0.1:9", "netuid": 1},
        "server": {"requests_per_second": 1_000_000},
    });
    let node_file = folder.join("node.json");
    std::fs::write(&node_file, settings.to_string()).unwrap();
    node_file
}

/// A program of the Python environment that has Playwright and schemathesis.
pub fn web_tool(name: &str) -> Command {
    let folder = std::env::var("SCRUTINEER_WEB_TOOLS")
        .expect("run this through `make`, which installs the web tools");
    let mut command = Command::new(format!("{folder}/bin/{name}"));
    command.kill_on_drop(true);
    command
}

/// Is in private patches, and must be on no public route.
pub const SECRET: &str = "my_secret_trick";
/// A miner's words, which must stay words.
pub const MARKUP: &str = "<img src=x onerror=alert(1)></p><script>alert(2)</script>";

/// Runs one round with a winner, a wrong patch and a crash; one patch fails to import, and one
/// commitment is refused.
pub async fn play_a_round(world: &mut World) -> Value {
    let raise = format!(
        "raise ModuleNotFoundError(bytes({:?}).decode() + chr(0x202e) + chr(27))  # {SECRET}",
        MARKUP.as_bytes()
    );
    let faster = format!("STEP_SECONDS = 0.003  # {SECRET}");
    let winner = edit(MODEL, "STEP_SECONDS = 0.03", &faster);
    let exit = format!("__import__('os')._exit(3)  # {SECRET}");
    let crash = edit(MODEL, "time.sleep(STEP_SECONDS)", &exit);

    world.submit(1, &winner).await;
    world.submit(2, &wrong()).await;
    world.submit(3, &crash).await;
    world.submit(4, &at_start(&raise)).await;
    let mut astray = world.upload(4, &at_start("pass"), world.pay(4).await);
    astray.retrieval_url = world.web.url(&format!("elsewhere?key={SECRET}"));
    world.commit(4, astray).await;

    let status = world.settled(5).await;
    world.expect_weights(&[(0, 65535), (1, 21845)]).await;
    status
}
