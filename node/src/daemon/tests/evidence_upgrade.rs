//! Evidence of release 819258e, whose verdicts stand as stated, and new rounds that are dressed as
//! its screens.

use scrutineer_protocol::alarm::AlarmKind::EvidenceRefused;
use scrutineer_protocol::evidence::{Entry, FileName, Log, Reading};
use serde_json::{Value, json};

use super::audits::Peer;
use super::evidence::{Files, expect_wrong};
use super::*;
use crate::remote::evidence::{open_source, read_head, read_next};

/// A log that its signer writes anew, in any format.
#[derive(Clone)]
pub struct Rewrite {
    /// The format and the body of each bundle.
    bundles: Vec<(u32, Value)>,
    head: Value,
}

impl Rewrite {
    pub fn of(files: &Files) -> Self {
        let parsed = files.parsed().into_iter();
        let mut bundles = Vec::from_iter(parsed.map(|(_, file)| (2, file["body"].clone())));
        let (_, head) = bundles.pop().unwrap();
        Self { bundles, head }
    }

    pub fn in_format_1(mut self) -> Self {
        for (format, _) in &mut self.bundles {
            *format = 1;
        }
        self
    }

    /// `kind` is that of an entry which has its bundle to itself.
    pub fn with_each(mut self, kind: &str, mut change: impl FnMut(&mut Value)) -> Self {
        let pointer = format!("/entries/0/{kind}");
        for (_, body) in &mut self.bundles {
            if let Some(entry) = body.pointer_mut(&pointer) {
                change(entry);
            }
        }
        self
    }

    fn with_screens(self) -> Self {
        self.with_each("round", dress_as_a_screen)
    }

    fn with_first_bundle_at(mut self, block: u64) -> Self {
        self.bundles[0].1["next_block"] = json!(block);
        self
    }

    /// As the signer goes on after an upgrade.
    fn with_an_empty_bundle(mut self) -> Self {
        let (_, mut body) = self.bundles.last().unwrap().clone();
        body["entries"] = json!([]);
        self.bundles.push((2, body));
        self
    }

    pub fn signed_by(self, uri: &str) -> Files {
        let mut files = BTreeMap::new();
        let mut newest = None;
        let mut number = 0;
        for (format, mut body) in self.bundles {
            number += 1;
            body["number"] = json!(number);
            body["previous"] = json!(newest);
            newest = Some(Digest::of(body.to_string()));
            let name = FileName::Bundle(number).to_string();
            files.insert(name, sign_in(format, "bundle", &body, uri));
        }

        let mut head = self.head;
        head["bundles"] = json!(number);
        head["newest"] = json!(newest);
        files.insert(FileName::Head.to_string(), sign_in(2, "head", &head, uri));
        Files(Arc::new(files.into()))
    }

    fn signed(self) -> Files {
        self.signed_by("//Alice")
    }
}

fn sign_in(format: u32, kind: &str, body: &Value, uri: &str) -> Vec<u8> {
    let key = live::key(uri);
    let digest = Digest::of(body.to_string());
    let message = format!("scrutineer.evidence.v{format}\n{kind}\n{digest}");
    let file = json!({
        "format": format,
        "signer": key.hotkey(),
        "signature": hex::encode(key.sign_message(message.as_bytes())),
        "body": body,
    });
    file.to_string().into()
}

pub fn remove(object: &mut Value, key: &str) {
    object.as_object_mut().unwrap().remove(key);
}

fn dress_as_a_screen(round: &mut Value) {
    remove(round, "opened_at");
    remove(&mut round["entrants"], "purpose");
    let verdict = &mut round["trial"]["verdict"];
    remove(verdict, "timings");
    for race in verdict["confirmations"].as_array_mut().unwrap() {
        remove(race, "evidence");
    }
}

/// It signs its first bundle at block 100. Miner 1 then wins a race, and miner 2 the next.
async fn node_with_two_races(drift_limit: Option<f64>) -> (Node, Rewrite) {
    let mut terms = campaign();
    terms.calibration.drift_limit = drift_limit;
    let mut node = Node::new(vec![terms]);
    Files::of(&node.daemon);

    for (number, patch) in [(1, "80"), (2, "50")] {
        node.submit(number, patch);
        node.evaluate(6).await;
    }
    let log = Rewrite::of(&Files::of(&node.daemon));
    (node, log)
}

/// Its ledger has three screens, and the 35 bundles that `//Alice` signed of them.
fn daemon_of_the_release() -> (Daemon, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    scrutineer_ledger::copy_fixture("ledger-819258e", folder.path());
    (daemon(folder.path(), &Fake::default()), folder)
}

#[tokio::test]
async fn a_race_cannot_be_signed_in_format_1_nor_pass_as_a_screen_by_its_purpose_alone() {
    let (_, log) = node_with_two_races(Some(0.1)).await;
    assert_eq!(log.clone().signed().verified(None).await["ok"], true);

    let old = log.in_format_1();
    expect_wrong(&old.clone().signed(), "in a bundle of format 1").await;
    let renamed = old.with_each("round", |round| remove(&mut round["entrants"], "purpose"));
    expect_wrong(&renamed.signed(), "has what only a race has").await;
}

#[tokio::test]
async fn a_log_that_has_upgraded_takes_no_later_screen_in_either_format() {
    let (_, log) = node_with_two_races(Some(0.1)).await;
    let dressed = log.with_screens();
    expect_wrong(&dressed.clone().signed(), "after its signer upgraded").await;

    let mut gone_back = dressed.in_format_1();
    gone_back.bundles[0].0 = 2;
    expect_wrong(&gone_back.signed(), "after a bundle of format 2").await;
}

#[tokio::test]
async fn a_campaign_whose_manifest_the_old_release_could_not_read_has_no_screens() {
    let (_, log) = node_with_two_races(None).await;
    let dressed = log.with_screens().in_format_1();
    expect_wrong(&dressed.signed(), "could read its manifest").await;
}

#[tokio::test]
async fn an_upgrade_that_is_put_in_the_future_gains_no_screen_after_a_race_and_is_refused() {
    let (node, log) = node_with_two_races(Some(0.1)).await;
    let postdated = log.with_first_bundle_at(9000);

    let after_a_race = postdated.clone().with_each("round", |round| {
        if round["ordinal"] == 2 {
            dress_as_a_screen(round);
        }
    });
    expect_wrong(&after_a_race.signed(), "after its campaign's first race").await;

    let follower = Peer::follower(&node);
    follower.is_shown(0, &postdated.with_screens().signed());
    follower.work().await;
    assert!(follower.alarm(EvidenceRefused).contains("not final yet"));
}

#[tokio::test]
async fn a_follower_raises_an_alarm_until_its_evaluator_has_upgraded() {
    let (node, log) = node_with_two_races(Some(0.1)).await;
    let old = log.with_screens().in_format_1();
    let follower = Peer::follower(&node);

    follower.is_shown(0, &old.clone().signed());
    follower.work().await;
    assert!(follower.alarm(EvidenceRefused).contains("has not upgraded"));

    follower.is_shown(0, &old.with_an_empty_bundle().signed());
    follower.work().await;
    assert_eq!(follower.alarm(EvidenceRefused), "");
}

#[tokio::test]
async fn a_follower_holds_format_1_to_the_limit_on_values_and_verify_does_not() {
    let (node, log) = node_with_two_races(Some(0.1)).await;
    let old = log.with_screens().in_format_1();
    // Each comma counts as a value.
    let many_values = json!(",".repeat(1 << 22));
    let follower = Peer::follower(&node);

    let padded = old
        .clone()
        .with_each("round", |round| round["padding"] = many_values.clone())
        .signed();
    follower.is_shown(0, &padded);
    follower.work().await;
    assert!(follower.alarm(EvidenceRefused).contains("more values"));
    assert_eq!(padded.verified(None).await["ok"], true);

    // These are not even gaps, so the log passes only if they are never parsed.
    let with_many_gaps = old.with_each("round", |round| {
        let start = &mut round["trial"]["starts"][0];
        remove(start, "packed");
        start["gaps"] = json!([many_values]);
    });
    let follower = Peer::follower(&node);
    follower.is_shown(0, &with_many_gaps.with_an_empty_bundle().signed());
    follower.work().await;
    assert_eq!(follower.alarm(EvidenceRefused), "");
}

#[tokio::test]
async fn a_bounded_reading_of_the_old_releases_log_keeps_no_samples_and_comes_to_the_same() {
    let (daemon, _folder) = daemon_of_the_release();
    let files = Files::signed_so_far(&daemon);
    let (signer, head) = read_head(&files, None).await.unwrap();

    let mut summaries = Vec::new();
    for reading in [Reading::Whole, Reading::Bounded] {
        let mut log = Log::new(signer, head.chain.clone());
        let mut batches = 0;
        while !log.take_head(&head).unwrap() {
            let read = read_next(&mut log, &files, None, reading).await.unwrap();
            if let [Entry::Round(record)] = read.bundle.entries.as_slice() {
                let starts = record.trial.reports().flatten();
                batches += starts.map(|start| start.batches.len()).sum::<usize>();
            }
        }
        assert_eq!(batches > 0, reading == Reading::Whole);
        summaries.push(serde_json::to_value(&log.summary).unwrap());
    }
    assert_eq!(summaries[0], summaries[1]);
}

#[tokio::test]
async fn a_bounded_reading_refuses_a_first_bundle_of_over_1_gib_unread() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FileName::Bundle(1).to_string());
    // It is all one hole, and takes no disk.
    let file = std::fs::File::create(path).unwrap();
    file.set_len((1 << 30) + 1).unwrap();
    let source = open_source(folder.path().to_str().unwrap()).unwrap();

    let mut log = Log::new(miner(1), home());
    let read = read_next(&mut log, &*source, None, Reading::Bounded).await;
    let fault = read.err().unwrap().to_string();
    assert!(fault.contains("longer than 1073741824 bytes"), "{fault}");
    assert_eq!(log.next_size_limit(Reading::Whole), 4 << 30);
}

#[tokio::test]
async fn an_upgraded_node_signs_a_bundle_of_format_2_at_once_and_its_old_vectors_still_hold() {
    let (daemon, _folder) = daemon_of_the_release();
    let before = Files::signed_so_far(&daemon).verified(None).await;
    let counts = ["ok", "bundles", "carried_over", "upgraded_at"].map(|key| &before[key]);
    assert_eq!(json!(counts), json!([true, 35, 3, null]), "{before}");

    let files = Files::of(&daemon);
    let after = files.verified(None).await;
    assert!(after["upgraded_at"].is_u64(), "{after}");
    for key in ["ok", "carried_over", "weights", "submissions"] {
        assert_eq!(after[key], before[key], "{key}");
    }
    assert_eq!(
        Files::of(&daemon).parsed(),
        files.parsed(),
        "a restart upgrades nothing twice"
    );
}

#[tokio::test]
async fn files_of_format_1_that_an_editor_has_saved_again_still_verify() {
    let (daemon, _folder) = daemon_of_the_release();
    let files = Files::signed_so_far(&daemon);
    let report = files.resaved().verified(None).await;
    assert_eq!(report["ok"], true, "{report}");
    assert_eq!(report, files.verified(None).await);
}

#[tokio::test]
async fn a_new_hotkey_signs_old_screens_though_the_cursor_has_gone_back_behind_them() {
    let (mut daemon, _folder) = daemon_of_the_release();
    let before = Files::signed_so_far(&daemon).verified(None).await;

    daemon.hotkey = live::key("//Bob");
    let ledger = &daemon.records.ledger;
    let campaigns = ledger.campaigns().unwrap();
    let home = ledger.home().unwrap().unwrap();
    adopt(ledger, &home, &campaigns, BlockNumber(0)).unwrap();
    ledger.attest_as(daemon.hotkey.hotkey()).unwrap();
    let mut update = ledger.update(0);
    update.cursor(BlockNumber(1));
    update.commit().unwrap();

    let after = Files::of(&daemon).verified(None).await;
    for key in ["ok", "rounds", "carried_over", "submissions"] {
        assert_eq!(after[key], before[key], "{key}: {after}");
    }
    assert_eq!(
        after["campaigns"][0]["leader"],
        before["campaigns"][0]["leader"]
    );
}
