//! Scheduling a campaign, and publishing it on the dev chain.

use scrutineer_config::{Account, BlockNumber, Campaign, Digest};
use scrutineer_devnet::{Devnet, Options};
use serde_json::{Value, json};

use super::{ALICE, campaign_command, demo_with};

#[test]
fn opening_a_successor_closes_its_parent_unless_that_closes_sooner() {
    let (dir, _) = demo_with("", "");
    let parent_file = dir.path().join("c.toml");
    let parent = Campaign::load(&parent_file).unwrap();
    let patch = json!({"file": "winner.diff", "hash": Digest::of("winner"), "campaign": parent.id});
    let mut successor = json!(parent);
    successor["id"] = json!("00000000-0000-4000-8000-000000000002");
    successor["engine"]["inherits"] =
        json!({"origin_commit": parent.engine.baseline_commit, "patches": [patch]});
    successor["engine"]["baseline_commit"] = json!("3".repeat(40));
    std::fs::write(dir.path().join("next.json"), successor.to_string()).unwrap();

    for (opening, closing) in [(1000, 1000), (2000, 1000), (500, 500)] {
        let (code, printed) = campaign_command(
            dir.path(),
            &format!("schedule next.json --open --at {opening}"),
        );
        assert_eq!(code, 0, "{printed}");
        assert_eq!(
            Campaign::load(&parent_file).unwrap().closes_at_block,
            Some(BlockNumber(closing))
        );
    }
    assert_eq!(
        Campaign::load(&dir.path().join("next.json"))
            .unwrap()
            .closes_at_block,
        None
    );
}

/// The id of the first campaign that `weights explain` finds, given only the chain.
fn explained_campaign(devnet: &Devnet) -> Value {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_scrutineer"))
        .args(["--json", "weights", "explain", "--netuid", "1", "--network"])
        .arg(devnet.endpoint())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed: Value = serde_json::from_slice(&output.stdout).unwrap();
    printed["campaigns"][0]["id"].clone()
}

#[tokio::test(flavor = "multi_thread")]
async fn publish_commits_only_a_fair_list_that_is_served_and_leaves_the_past_alone() {
    let mut options = Options::default();
    options.block_ms = 200;
    let devnet = Devnet::start(options).await.unwrap();
    let (dir, _) = demo_with("", "");
    std::fs::create_dir_all(dir.path().join("owner/hotkeys")).unwrap();
    std::fs::write(
        dir.path().join("owner/hotkeys/default"),
        scrutineer_chain::Keypair::from_uri("//Alice")
            .unwrap()
            .to_key_file(),
    )
    .unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let served = dir.path().join("served");
    let flags = format!(
        "-n {} --netuid 1 -w owner -p . --url http://{}",
        devnet.endpoint(),
        listener.local_addr().unwrap()
    );
    let serve = async move |uri: axum::http::Uri| {
        std::fs::read(served.join(&uri.path()[1..])).unwrap_or_default()
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());

    let expect = |change: &str, place: &str, outcome: &str| {
        assert!(
            change.is_empty()
                || campaign_command(dir.path(), &format!("schedule c.toml {change}")).0 == 0,
            "{change}"
        );
        let printed =
            campaign_command(dir.path(), &format!("publish c.toml {flags} --out {place}")).1;
        assert!(
            printed["status"] == outcome || printed["reason"] == outcome,
            "{change}: {printed}"
        );
    };
    expect("", "served", "changes_the_past");
    expect("--open --at 1000", "served --dry-run", "dry_run");
    assert!(!dir.path().join("served").exists());
    let manifest = dir.path().join("c.toml");
    let fit = std::fs::read_to_string(&manifest).unwrap();
    let with_a_secret = fit.replace("[engine.env]", "[engine.env]\nHF_TOKEN = 'Hidden42'");
    for unfit in [
        with_a_secret,
        fit.replace(ALICE, &Account::PLACEHOLDER.to_string()),
    ] {
        std::fs::write(&manifest, unfit).unwrap();
        expect(
            "",
            "served --ignore-findings --force",
            "campaign_has_faults",
        );
        assert!(!dir.path().join("served").exists());
    }
    std::fs::write(&manifest, fit).unwrap();
    expect("", "elsewhere", "list_not_served");
    expect("", "served", "published");
    expect("", "served", "already_published");
    let published = Campaign::load(&manifest).unwrap().id;
    assert_eq!(explained_campaign(&devnet), json!(published));
    devnet.switch(&"skip 1000".parse().unwrap()).await.unwrap();
    expect("--close --at 1100", "served", "changes_the_past");
    expect(
        "--close --stop-paying --at 5000",
        "served",
        "campaign_has_faults",
    );
    expect("--stop-paying --at 20000", "served", "published");
    expect("", "served", "already_published");
    let files = std::fs::read_dir(dir.path().join("served"))
        .unwrap()
        .flatten();
    let texts = files.map(|file| std::fs::read_to_string(file.path()).unwrap());
    assert_eq!(
        texts
            .filter(|text| text.contains("\"previous\": {"))
            .count(),
        1,
        "the second list names the first"
    );
    for switch in ["upgrade 493", "skip 5", "free-commitments off", "skip 5"] {
        devnet.switch(&switch.parse().unwrap()).await.unwrap();
    }
    expect("--stop-paying --at 21000", "served", "cannot_commit");
    assert_eq!(
        campaign_command(dir.path(), "schedule c.toml --stop-paying --at 4999").0,
        2
    );
    assert!(
        std::fs::read_to_string(dir.path().join("c.toml"))
            .unwrap()
            .contains("# //Alice")
    );
}
