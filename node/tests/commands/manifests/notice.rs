//! Changes that need notice: times, openings, validators and seats.

use std::path::Path;

use scrutineer_chain::Keypair;
use scrutineer_config::{Account, Campaign, Digest, Hotkey};
use scrutineer_devnet::Devnet;
use scrutineer_evaluator::SealingKey;
use serde_json::{Value, json};

use super::panels::serve;
use super::{campaign_command, demo_with, still_chain};

/// An owner with the demo's manifest, a web server and a dev chain.
struct Owner {
    devnet: Devnet,
    dir: tempfile::TempDir,
    url: String,
}

impl Owner {
    async fn new() -> Self {
        let devnet = still_chain().await;

        let (dir, _) = demo_with("", "");
        let key = Keypair::from_uri("//Alice").unwrap().to_key_file();
        std::fs::create_dir_all(dir.path().join("owner/hotkeys")).unwrap();
        std::fs::write(dir.path().join("owner/hotkeys/default"), key).unwrap();
        let url = serve(dir.path()).await;
        Self { devnet, dir, url }
    }

    fn run(&self, words: &str) -> Value {
        let chain = format!("-n {} --netuid 1", self.devnet.endpoint());
        campaign_command(self.dir.path(), &format!("{words} {chain}")).1
    }

    fn publish(&self, flags: &str) -> Value {
        let url = &self.url;
        self.run(&format!(
            "publish c.toml -w owner -p . --url {url} --out served{flags}"
        ))
    }

    fn campaign(&self) -> Campaign {
        load(self.dir.path(), "c.toml")
    }

    async fn skip(&self, blocks: u32) {
        let switch = format!("skip {blocks}").parse().unwrap();
        self.devnet.switch(&switch).await.unwrap();
    }
}

fn load(dir: &Path, name: &str) -> Campaign {
    Campaign::load(&dir.join(name)).unwrap()
}

fn hotkey(number: u8) -> Hotkey {
    Hotkey(Account([number; 32]))
}

/// Nothing listens at its endpoint.
fn write_node_file(dir: &Path, publisher: Hotkey) {
    let text = format!(
        "format = 1\ndata_dir = 'data'\ncampaigns_from = '{publisher}'\n\
         [chain]\nendpoint = 'ws://127.0.0.1:1'\nnetuid = 1\n[wallet]\nname = 'owner'\n"
    );
    std::fs::write(dir.join("node.toml"), text).unwrap();
}

/// The flags of a validator with a new key.
fn entry(number: u8) -> String {
    let key = SealingKey::generate().public();
    format!("--hotkey {} --sealing-key {key}", hotkey(number))
}

#[tokio::test(flavor = "multi_thread")]
async fn publish_opens_a_new_campaign_once_and_schedule_writes_nothing_that_it_would_refuse() {
    let owner = Owner::new().await;
    assert_eq!(owner.publish(" --open 10s")["reason"], "changes_the_past");

    let published = owner.publish(" --open 2m");
    assert_eq!(published["status"], "published", "{published}");
    let opening = owner.campaign().opens_at_block;
    // The chain makes five blocks a second, and says so.
    assert!((600..700).contains(&opening.0), "{opening}");
    assert_eq!(published["campaigns"][0]["opens_at_block"], opening.0);
    assert_eq!(owner.publish(" --open 2m")["status"], "already_published");

    owner.skip(1000).await;
    let before = owner.campaign();
    for change in [
        "--close --in 100",
        "--close --in 10s",
        "--close --at 1100",
        "--close --at 2020-01-01",
        "--open --in 1d",
    ] {
        let refused = owner.run(&format!("schedule c.toml {change}"));
        assert_eq!(refused["reason"], "changes_the_past", "{change}: {refused}");
        assert_eq!(owner.campaign(), before, "{change}");
    }

    let scheduled = owner.run("schedule c.toml --close --in 7d");
    assert_eq!(scheduled["takes_effect_in_s"], 7 * 86_400, "{scheduled}");
    assert_eq!(owner.publish("")["status"], "published");

    let forced = owner.run("schedule c.toml --close --in 100 --force");
    assert_eq!(forced["block"], json!(owner.campaign().closes_at_block));
    assert_eq!(owner.publish("")["reason"], "changes_the_past");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_entry_that_was_not_published_in_time_is_named_with_its_cure() {
    let owner = Owner::new().await;
    assert_eq!(owner.publish(" --open 200")["status"], "published");
    let block = owner.run("schedule c.toml --fee-tao 0.2")["block"].clone();
    owner.skip(300).await;

    let advice = format!("the [[fees]] entry for block {block}: delete that");
    for refused in [owner.run("schedule c.toml --close"), owner.publish("")] {
        let detail = refused["detail"].as_str().unwrap();
        assert!(detail.contains(&advice), "{refused}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fee_that_would_not_come_after_a_scheduled_one_is_refused_with_that_ones_block() {
    let owner = Owner::new().await;
    let schedule = |block: u64| owner.run(&format!("schedule c.toml --fee-tao 0.2 --at {block}"));
    assert_eq!(schedule(900)["block"], 900);
    let before = owner.campaign();

    for block in [600, 900] {
        let refused = schedule(block).to_string();
        assert!(refused.contains("already set for block 900"), "{refused}");
        assert_eq!(owner.campaign(), before);
    }
    assert_eq!(schedule(901)["block"], 901);
}

/// Writes `next.json`, which succeeds `c.toml`.
fn write_successor(owner: &Owner) {
    let parent = owner.campaign();
    let patch = json!({"file": "a.diff", "hash": Digest::of("a"), "campaign": parent.id});
    let mut terms = json!(parent);
    terms["id"] = json!("00000000-0000-4000-8000-000000000002");
    terms["opens_at_block"] = json!(parent.closes_at_block.unwrap_or(parent.opens_at_block));
    terms["closes_at_block"] = Value::Null;
    terms["engine"]["baseline_commit"] = json!("3".repeat(40));
    terms["engine"]["inherits"] =
        json!({"origin_commit": parent.engine.baseline_commit, "patches": [patch]});

    let dir = owner.dir.path();
    std::fs::write(dir.join("a.diff"), "a").unwrap();
    std::fs::write(dir.join("next.json"), terms.to_string()).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parents_closing_follows_its_successors_opening_until_the_parent_has_closed() {
    let owner = Owner::new().await;
    assert_eq!(owner.publish(" --open 300")["status"], "published");
    write_successor(&owner);
    let publish_both = |folder: &str| {
        let flags = format!("-w owner -p . --url {} --out {folder}", owner.url);
        owner.run(&format!("publish c.toml next.json {flags} --open 400"))
    };

    let failed = publish_both("elsewhere");
    assert_eq!(failed["reason"], "list_not_served", "{failed}");
    owner.skip(500).await;
    let retried = publish_both("served");
    assert_eq!(retried["status"], "published", "{retried}");
    let closing = owner.campaign().closes_at_block;
    let opening = load(owner.dir.path(), "next.json").opens_at_block;
    assert_eq!(closing, Some(opening));

    owner.skip(500).await;
    let forced = owner.run("schedule next.json --open --force");
    assert!(forced["block"].as_u64().unwrap() > opening.0, "{forced}");
    assert_eq!(owner.campaign().closes_at_block, closing);
}

#[test]
fn a_validator_with_no_seat_is_listed_in_every_manifest_or_in_none_and_needs_no_chain() {
    let (dir, text) = demo_with("", "");
    let dir = dir.path();
    let as_json = json!(load(dir, "c.toml")).to_string();
    std::fs::write(dir.join("c.json"), as_json).unwrap();
    let run = |words: String| campaign_command(dir, &words).0;
    let listed = |name: &str| Vec::from_iter(load(dir, name).validators.iter().map(|it| it.hotkey));

    let mistyped = format!(
        "--hotkey {} --sealing-key age1{}",
        hotkey(1),
        "q".repeat(58)
    );
    assert_eq!(run(format!("add-validator c.toml {mistyped}")), 2);
    assert_eq!(std::fs::read_to_string(dir.join("c.toml")).unwrap(), text);

    for number in [1, 2, 2] {
        let words = format!("add-validator c.toml c.json {}", entry(number));
        assert_eq!(run(words), 0);
    }
    assert_eq!(listed("c.toml"), [hotkey(1), hotkey(2)]);
    assert_eq!(listed("c.json"), [hotkey(1), hotkey(2)]);

    let with_no_publisher = format!("remove-validator c.toml --hotkey {}", hotkey(1));
    assert_eq!(run(with_no_publisher), 2, "it could be the lone seat");

    let remove = |files: &str, number: u8| {
        run(format!(
            "remove-validator {files} --config node.toml --hotkey {}",
            hotkey(number)
        ))
    };
    write_node_file(dir, hotkey(1));
    assert_eq!(remove("c.toml", 1), 2, "it is the lone seat");
    assert_eq!(listed("c.toml"), [hotkey(1), hotkey(2)]);

    write_node_file(dir, hotkey(9));
    assert_eq!(remove("c.json", 1), 0);
    assert_eq!(remove("c.toml c.json", 2), 2, "it is the last in c.json");
    assert_eq!(listed("c.toml"), [hotkey(1), hotkey(2)]);
    assert_eq!(remove("c.toml", 1), 0);
    assert_eq!(listed("c.toml"), [hotkey(2)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn seats_change_with_notice_and_those_added_in_a_row_begin_together() {
    let owner = Owner::new().await;
    let manifest = owner.dir.path().join("c.toml");
    let text = std::fs::read_to_string(&manifest).unwrap();
    let panel = format!(
        "from_block = 0\nseats = ['{}']\npatience_blocks = 400",
        hotkey(1)
    );
    std::fs::write(&manifest, format!("{text}\n[[panels]]\n{panel}\n")).unwrap();
    owner.run(&format!("add-validator c.toml {}", entry(1)));
    assert_eq!(owner.publish(" --open 300")["status"], "published");
    owner.skip(1000).await;

    let add = |number: u8, flags: &str| {
        owner.run(&format!(
            "add-validator c.toml {} --seat{flags}",
            entry(number)
        ))
    };
    assert_eq!(add(2, " --in 100")["reason"], "changes_the_past");
    assert_eq!(owner.campaign().validators.len(), 1);
    let added = add(2, " --in 3m");
    // Publishing needs 132 of those 900 blocks.
    assert_eq!(added["campaigns"][0]["publish_within_s"], (900 - 132) / 5);
    add(3, "");
    let panels = owner.campaign().panels;
    assert_eq!(panels.len(), 2);
    assert_eq!(panels[1].seats, [1, 2, 3].map(hotkey));
    assert_eq!(panels[1].patience_blocks, 400);
    assert_eq!(owner.publish("")["status"], "published");

    owner.skip(1000).await;
    owner.run(&format!("remove-validator c.toml --hotkey {}", hotkey(2)));
    let campaign = owner.campaign();
    assert_eq!(campaign.panels[..2], panels[..]);
    assert_eq!(campaign.panels[2].seats, [1, 3].map(hotkey));
    assert_eq!(campaign.validators.len(), 2);
    assert_eq!(owner.publish("")["status"], "published");
}
