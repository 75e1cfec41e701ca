//! A miner's commands where gains stack, with real git and a stand-in for a validator's server.

mod checking;
mod rebasing;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use scrutineer_config::{Account, BlockNumber, Campaign, Hotkey, PatchHash, SubmissionId};
use scrutineer_protocol::api::trees::{LeadersTree, TreeWinner};
use serde_json::{Value, json};

const SAMPLE: &str = include_str!("../../../../config/tests/format-2.toml");
const COMMIT: &str = "git -c user.name=miner -c user.email=miner@invalid commit -q";

/// Its files have the lines `V1 = 1` to `V20 = 20`.
const ENGINE: &str = "mkdir -p upstream/vllm; cd upstream; git init -q
    for name in __init__ decode prefill; do seq 20 | sed 's/.*/V& = &/' >vllm/$name.py; done
    git add .";

struct Subnet {
    dir: tempfile::TempDir,
    url: String,
    /// By the last part of their paths. With none, the server is as good as down.
    served: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    winners: Vec<TreeWinner>,
    evicted: Vec<SubmissionId>,
}

impl Subnet {
    async fn new() -> Self {
        let served: Arc<Mutex<BTreeMap<String, Vec<u8>>>> = Arc::default();
        let files = served.clone();
        let serve = async move |uri: Uri| {
            let name = uri.path().rsplit('/').next().unwrap();
            let file = files.lock().unwrap().get(name).cloned();
            file.ok_or(StatusCode::SERVICE_UNAVAILABLE)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());

        let subnet = Self {
            dir: tempfile::tempdir().unwrap(),
            url,
            served,
            winners: Vec::new(),
            evicted: Vec::new(),
        };
        let commit = subnet.shell(&format!("{ENGINE}; {COMMIT} -m engine; git rev-parse HEAD"));
        let upstream = subnet.path("upstream");
        let engine = format!("[engine]\nrepository = \"{}\"", upstream.display());
        let manifest = SAMPLE
            .replace(&"1".repeat(40), &commit)
            .replace("[engine]", &engine)
            .replace("emission.rule = \"leader\"", "emission.stacks = true");
        std::fs::write(subnet.path("campaign.toml"), manifest).unwrap();
        subnet.publish();
        subnet
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.dir.path())
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_EDITOR", "true")
            .env("SCRUTINEER_API", &self.url)
            .env("SCRUTINEER_CACHE", "cache")
            .env_remove("BT_NETWORK");
        command
    }

    /// It must succeed. Returns what it has printed.
    fn shell(&self, script: &str) -> String {
        let output = self.command("sh").args(["-ec", script]).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}: {errors}");
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    }

    /// The exit code and standard output of `scrutineer`.
    fn text(&self, words: &str) -> (i32, String) {
        let mut command = self.command(env!("CARGO_BIN_EXE_scrutineer"));
        let output = command.args(words.split(' ')).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        (output.status.code().unwrap(), printed)
    }

    /// The JSON of a command that must exit with `code`.
    fn run(&self, code: i32, words: &str) -> Value {
        let (ended_with, printed) = self.text(&format!("{words} --json"));
        assert_eq!(ended_with, code, "{words}: {printed}");
        serde_json::from_str(&printed).unwrap()
    }

    fn checkout(&self, words: &str) -> Value {
        self.run(0, &format!("checkout {words} --campaign campaign.toml"))
    }

    fn check(&self, code: i32, words: &str) -> Value {
        let flags = "--campaign campaign.toml --up-to gates";
        self.run(code, &format!("check {words} {flags}"))
    }

    /// Gives line `number` of a module another value.
    fn set(&self, checkout: &str, module: &str, number: u32, value: &str) {
        let file = format!("{checkout}/vllm/{module}.py");
        self.shell(&format!("sed -i '{number}s/=.*/= {value}/' {file}"));
    }

    /// The changed lines of a checkout since a commit.
    fn changes(&self, checkout: &str, since: &str) -> Vec<String> {
        let diff = self.shell(&format!("git -C {checkout} diff {since}"));
        let added = diff.lines().filter(|line| line.starts_with("+V"));
        added.map(|line| line[1..].to_owned()).collect()
    }

    fn tree(&self) -> LeadersTree {
        let campaign = Campaign::load(&self.path("campaign.toml")).unwrap();
        LeadersTree::new(&campaign, self.winners.clone(), self.evicted.clone())
    }

    fn serve(&self, name: &str, bytes: &[u8]) {
        let mut served = self.served.lock().unwrap();
        served.insert(name.to_owned(), bytes.to_vec());
    }

    fn publish(&self) {
        self.serve("tree", json!(self.tree()).to_string().as_bytes());
    }

    fn go_down(&self) {
        self.served.lock().unwrap().clear();
    }

    /// Crowns a patch to the baseline that sets one line. Returns the name of the new tree.
    fn crown(&mut self, module: &str, number: u32, value: &str) -> String {
        self.set("upstream", module, number, value);
        self.shell("cd upstream; git diff >../winner.diff; git checkout -q .");
        let patch = std::fs::read(self.path("winner.diff")).unwrap();
        let baseline = self.shell("git -C upstream rev-parse HEAD");

        let winner = TreeWinner {
            submission_id: SubmissionId {
                block: BlockNumber(100 + self.winners.len() as u64),
                event: 1,
            },
            hotkey: Hotkey(Account([7; 32])),
            patch_hash: PatchHash::of(&patch),
            written_on: Some(baseline.parse().unwrap()),
            on: self.winners.last().map(|winner| winner.submission_id),
        };
        self.serve(&winner.patch_hash.to_string(), &patch);
        self.winners.push(winner);
        self.publish();
        self.tree().name.to_string()
    }

    fn evict_the_first_winner(&mut self) {
        self.evicted.push(self.winners[0].submission_id);
        self.publish();
    }
}
