//! `scrutineer release` on the ledger of real races, with a series that real `git am` applies.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::*;
use crate::host::errors::CommandError;
use crate::owner::release::{Options, release};

const STOCK: [(&str, &str); 4] = [
    ("vllm/__init__.py", ""),
    ("vllm/decode.py", "steps = 9\n"),
    ("vllm/prefill.py", "chunks = 9\r\n"),
    ("vllm/spare.py", "spare = 1\n"),
];

/// It makes one file and removes another, both of which the next winner must undo.
const FIRST: &str = "--- a/vllm/decode.py\n+++ b/vllm/decode.py\n@@ -1 +1 @@\n\
    -steps = 9\n+steps = 5\n\
    --- /dev/null\n+++ b/vllm/first.py\n@@ -0,0 +1 @@\n+first = 1\n\
    --- a/vllm/spare.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-spare = 1\n";
/// It keeps the line of [`FIRST`] in `decode.py`.
const SECOND: &str = "--- a/vllm/decode.py\n+++ b/vllm/decode.py\n@@ -1 +1 @@\n\
    -steps = 9\n+steps = 5\n\
    --- /dev/null\n+++ b/vllm/second.py\n@@ -0,0 +1 @@\n+second = 1\n";
/// Against the baseline that has [`SECOND`].
const THIRD: &str = "--- a/vllm/second.py\n+++ b/vllm/second.py\n@@ -1 +1 @@\n\
    -second = 1\n+second = 3\n\
    --- a/vllm/prefill.py\n+++ b/vllm/prefill.py\n@@ -1 +1 @@\n\
    -chunks = 9\r\n+chunks = 3\r\n";

/// A folder with the engine's upstream repository, and the owner's files.
pub(super) struct Owner(tempfile::TempDir);

impl Owner {
    pub fn new() -> Self {
        let owner = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir_all(owner.path("upstream/vllm")).unwrap();
        for (path, content) in STOCK {
            std::fs::write(owner.path("upstream").join(path), content).unwrap();
        }
        // Two commits, so that the one which is fetched lacks its parent.
        owner.shell(
            "cd upstream; git init -q; git commit -q --allow-empty -m first
             git add -A; git commit -qm stock",
        );
        owner
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.0.path());
        shell.env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "owner");
            shell.env(format!("GIT_{role}_EMAIL"), "owner@invalid");
        }
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// The second inherits [`SECOND`] from the first.
    pub fn parent_and_successor(&self) -> [Campaign; 2] {
        let commit = self.shell("git -C upstream rev-parse HEAD");
        let mut terms = json!(campaign());
        terms["intake"]["licence"] = json!("MIT");
        terms["engine"]["repository"] = json!(self.path("upstream"));
        terms["engine"]["baseline_commit"] = json!(commit);
        let parent = self.save("parent.json", &terms);

        let hash = Digest::of(SECOND);
        let patch = json!({"file": "winner.diff", "hash": hash, "campaign": parent.id});
        terms["id"] = json!("00000000-0000-4000-8000-000000000002");
        terms["opens_at_block"] = json!(101);
        terms["engine"]["inherits"] = json!({"origin_commit": commit, "patches": [patch]});
        terms["engine"]["baseline_commit"] = json!("3".repeat(40));
        [parent, self.save("successor.json", &terms)]
    }

    pub fn save(&self, name: &str, terms: &Value) -> Campaign {
        std::fs::write(self.path(name), terms.to_string()).unwrap();
        Campaign::load(&self.path(name)).unwrap()
    }

    pub fn node_file(&self, node: &Node) -> PathBuf {
        let file = json!({
            "format": 1,
            "data_dir": node.dir.path(),
            "cache_dir": "cache",
            "campaigns": ["parent.json", "successor.json"],
            "chain": {"endpoint": "ws://127.0.0.1:9944", "netuid": 1},
            "wallet": {"path": "wallets", "name": "unused"},
        });
        std::fs::write(self.path("node.json"), file.to_string()).unwrap();
        self.path("node.json")
    }

    /// Its JSON, or the words of its error.
    pub async fn release(
        &self,
        node: &Node,
        id: CampaignId,
        accepted: &[&str],
    ) -> Result<Value, String> {
        let options = Options {
            config: self.node_file(node),
            campaign: id,
            out: self.path("out"),
            accepted: accepted.iter().copied().map(String::from).collect(),
            tag: None,
            builds: false,
        };
        match release(&options).await {
            Ok(released) => Ok(json!(released)),
            Err(CommandError::BadInput(error) | CommandError::Environment(error)) => {
                Err(format!("{error:#}"))
            }
        }
    }

    pub fn apply_the_series(&self) {
        self.shell("git clone -q upstream work; cd work; git am -q --keep-cr ../out/patches/*");
    }

    /// The names of those that the image would get.
    pub fn files_for_the_image(&self) -> String {
        self.shell("tar -tf out/changes.tar | sed -n 's|.*/vllm/||p' | xargs")
    }
}

/// Its engine takes `percent` of the baseline's time.
async fn win(node: &mut Node, campaign: &Campaign, number: u8, patch: &str, percent: u32) {
    let mut commitment = node.commitment(number, "patch", node.pay(number));
    commitment.campaign_id = campaign.id;
    commitment.baseline_commit = campaign.engine.baseline_commit;
    commitment.patch_hash = PatchHash::of(patch.as_bytes());

    let url = commitment.retrieval_url.clone();
    node.outside
        .0
        .lock()
        .unwrap()
        .pages
        .insert(url, patch.into());
    node.outside.set_time(patch, percent);
    node.commit(number, &commitment);
    node.evaluate_until_idle().await;
}

/// Two winners in the parent, and one in the successor, which is returned.
async fn three_winners(owner: &Owner) -> (Node, Campaign) {
    let [parent, successor] = owner.parent_and_successor();
    let mut node = Node::new(vec![parent.clone(), successor.clone()]);
    win(&mut node, &parent, 1, FIRST, 80).await;
    win(&mut node, &parent, 2, SECOND, 50).await;
    win(&mut node, &successor, 3, THIRD, 50).await;
    (node, successor)
}

/// That field of each patch.
pub(super) fn column(released: &Value, field: &str) -> Value {
    let patches = released["patches"].as_array().unwrap();
    patches.iter().map(|patch| patch[field].clone()).collect()
}

#[tokio::test]
async fn the_series_leads_from_the_upstream_commit_through_each_winner_to_the_leader() {
    let owner = Owner::new();
    let (node, successor) = three_winners(&owner).await;

    let released = owner.release(&node, successor.id, &[]).await.unwrap();
    owner.apply_the_series();

    let miners = [1, 2, 3].map(miner);
    let authors = owner.shell("git -C work log -3 --reverse --format=%an");
    assert_eq!(authors, miners.map(|it| it.to_string()).join("\n"));
    assert_eq!(
        owner.shell("git -C work ls-tree --name-only HEAD~2:vllm | xargs"),
        "__init__.py decode.py first.py prefill.py"
    );
    assert_eq!(
        owner.shell("git -C work ls-tree --name-only HEAD:vllm | xargs"),
        "__init__.py decode.py prefill.py second.py spare.py"
    );
    assert_eq!(owner.read("work/vllm/decode.py"), "steps = 5\n");
    assert_eq!(owner.read("work/vllm/second.py"), "second = 3\n");
    assert_eq!(owner.read("work/vllm/prefill.py"), "chunks = 3\r\n");

    let message = owner.shell("git -C work log -1 --format=%B");
    for line in [
        format!("Hotkey: {}", miner(3)),
        format!("Evidence-Round: {}-1", successor.id),
        format!(
            "Speedup-Over-Stock: {:.3}x",
            released["speedup"]["value"].as_f64().unwrap()
        ),
        "Licence: MIT".to_owned(),
    ] {
        assert!(message.contains(&line), "{message} lacks {line}");
    }

    let known = node.ledger().campaigns().unwrap();
    let on_the_pages = node.ledger().speedup(&successor, &known).unwrap();
    let saved: Value = serde_json::from_str(&owner.read("out/report.json")).unwrap();
    assert_eq!(saved["speedup"], json!(on_the_pages));
    let for_people = owner.read("out/report.md");
    assert!(
        for_people.contains(&on_the_pages.to_string()),
        "{for_people}"
    );
    assert_eq!(saved["warnings"], json!([]));
    assert_eq!(column(&saved, "hotkey"), json!(miners));
    assert_eq!(column(&saved, "replaced"), json!([true, false, false]));
    assert_eq!(
        owner.read("out/report.md").matches("| unreviewed").count(),
        3
    );

    // The second's commit hides the line that it shares with the first, and its review does not.
    let second = &saved["patches"][1];
    let shows_the_line = ["file", "review_file"].map(|field| {
        let file = format!("out/{}", second[field].as_str().unwrap());
        owner.read(&file).contains("+steps = 5")
    });
    assert_eq!(shows_the_line, [false, true]);
}

#[tokio::test]
async fn code_behind_a_carriage_return_shows_in_the_review_and_is_committed_as_it_is() {
    let owner = Owner::new();
    let [parent, _] = owner.parent_and_successor();
    let mut node = Node::new(vec![parent.clone()]);
    let patch = "--- /dev/null\n+++ b/vllm/note.py\n@@ -0,0 +1 @@\n+# A note.\rhidden = 1\n";
    win(&mut node, &parent, 1, patch, 80).await;

    let released = owner.release(&node, parent.id, &[]).await.unwrap();
    owner.apply_the_series();

    let file = released["patches"][0]["review_file"].as_str().unwrap();
    let review = owner.read(&format!("out/{file}"));
    assert!(
        review.contains("+# A note.<U+000D>hidden = 1\n"),
        "{review}"
    );
    let warning = released["warnings"][0].as_str().unwrap();
    assert!(warning.starts_with(file), "{warning}");
    assert_eq!(owner.read("work/vllm/note.py"), "# A note.\rhidden = 1\n");
}

#[tokio::test]
async fn the_image_holds_only_what_is_accepted() {
    let owner = Owner::new();
    let (node, successor) = three_winners(&owner).await;
    let id = successor.id;

    let unread = owner.release(&node, id, &[]).await.unwrap();
    assert_eq!(unread["image"], Value::Null);
    assert_eq!(column(&unread, "in_image"), json!([false, false, false]));
    assert_eq!(owner.files_for_the_image(), "");
    let names = column(&unread, "submission");
    let [first, second, third] = [0_usize, 1, 2].map(|place| names[place].as_str().unwrap());

    let refusal = owner.release(&node, id, &[first, third]).await.unwrap_err();
    assert!(
        refusal.ends_with(&format!("--accept {second}")),
        "{refusal}"
    );
    let refusal = owner.release(&node, id, &["1-1"]).await.unwrap_err();
    assert!(refusal.contains("is not in the series"), "{refusal}");

    let beaten = owner.release(&node, id, &[first]).await.unwrap();
    assert_eq!(column(&beaten, "in_image"), json!([true, false, false]));
    assert_eq!(beaten["image_speedup"], beaten["patches"][0]["speedup"]);
    assert_eq!(owner.files_for_the_image(), "decode.py first.py");

    let whole = owner.release(&node, id, &[second, third]).await.unwrap();
    assert_eq!(column(&whole, "in_image"), json!([false, true, true]));
    assert_eq!(
        column(&whole, "review"),
        json!(["unreviewed", "accepted", "accepted"])
    );
    assert_eq!(
        owner.files_for_the_image(),
        "decode.py prefill.py second.py"
    );

    // A shorter release into the same folder leaves no commit of the longer one.
    owner.release(&node, campaign().id, &[]).await.unwrap();
    assert_eq!(owner.path("out/patches").read_dir().unwrap().count(), 2);
}

#[tokio::test]
async fn a_rerun_that_is_cut_short_leaves_nothing_to_build_and_can_be_repeated() {
    let owner = Owner::new();
    let [parent, _] = owner.parent_and_successor();
    let mut node = Node::new(vec![parent.clone()]);
    win(&mut node, &parent, 1, FIRST, 80).await;
    let hash = PatchHash::of(FIRST.as_bytes()).to_string();
    let earlier = owner
        .release(&node, parent.id, &[hash.as_str()])
        .await
        .unwrap();

    // A folder stands where the rerun must write a file.
    let file = earlier["patches"][0]["file"].as_str().unwrap();
    owner.shell(&format!("rm out/{file}; mkdir out/{file}"));
    let error = owner.release(&node, parent.id, &[]).await.unwrap_err();

    assert!(error.contains("cannot write"), "{error}");
    assert!(!owner.path("out/Dockerfile").exists());
    assert!(!owner.path("out/changes.tar").exists());

    owner.shell(&format!("rmdir out/{file}"));
    owner.release(&node, parent.id, &[]).await.unwrap();
    assert_eq!(owner.files_for_the_image(), "");
}

#[tokio::test]
async fn a_validator_that_never_ran_the_parent_takes_its_patch_from_beside_the_manifest() {
    let owner = Owner::new();
    let [_, successor] = owner.parent_and_successor();
    let mut node = Node::new(vec![successor.clone()]);
    node.follow(1).await;
    win(&mut node, &successor, 3, THIRD, 50).await;

    let refusal = owner.release(&node, successor.id, &[]).await.unwrap_err();
    assert!(refusal.contains("winner.diff"), "{refusal}");

    std::fs::write(owner.path("winner.diff"), SECOND).unwrap();
    let released = owner.release(&node, successor.id, &[]).await.unwrap();
    owner.apply_the_series();

    assert_eq!(column(&released, "hotkey"), json!([null, miner(3)]));
    assert_eq!(released["speedup"]["uncounted_patches"], 1);
    assert_eq!(owner.read("work/vllm/second.py"), "second = 3\n");
}

#[tokio::test]
async fn a_series_with_no_known_win_states_no_figure() {
    let owner = Owner::new();
    let [_, successor] = owner.parent_and_successor();
    let mut node = Node::new(vec![successor.clone()]);
    node.follow(1).await;
    std::fs::write(owner.path("winner.diff"), SECOND).unwrap();

    owner.release(&node, successor.id, &[]).await.unwrap();

    let report = owner.read("out/report.md");
    assert!(report.contains("no gain is counted yet"), "{report}");
    assert!(
        report.contains("Warning: The figure leaves out 1 of"),
        "{report}"
    );
    assert!(!report.contains("1.000"), "{report}");
}

#[tokio::test]
async fn no_leader_an_unknown_campaign_and_a_folder_of_other_files_are_refused() {
    let owner = Owner::new();
    let [parent, successor] = owner.parent_and_successor();
    let node = Node::new(vec![parent.clone()]);

    let refusal = owner.release(&node, parent.id, &[]).await.unwrap_err();
    assert!(refusal.starts_with("no_leader"), "{refusal}");
    let refusal = owner.release(&node, successor.id, &[]).await.unwrap_err();
    assert!(refusal.contains(&parent.id.to_string()), "{refusal}");
    assert!(!owner.path("out").exists());

    owner.shell("mkdir out; echo mine > out/Dockerfile");
    let refusal = owner.release(&node, parent.id, &[]).await.unwrap_err();
    assert!(refusal.contains("give another --out"), "{refusal}");
    assert_eq!(owner.read("out/Dockerfile"), "mine\n");

    for report in [
        json!({"patches": []}),
        json!({"patches": [], "campaign_id": parent.id}),
        json!({"patches": [], "manifest_hash": parent.manifest_hash()}),
    ] {
        std::fs::write(owner.path("out/report.json"), report.to_string()).unwrap();
        let refusal = owner.release(&node, parent.id, &[]).await.unwrap_err();
        assert!(
            refusal.contains("give another --out"),
            "{report}: {refusal}"
        );
    }
}
