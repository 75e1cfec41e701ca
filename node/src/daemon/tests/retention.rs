//! What `[retention]` takes out of the ledger and the store, and what must still work afterwards.

use scrutineer_config::EvidenceSettings;
use scrutineer_protocol::evidence::{FileName, mirrored_path};
use serde_json::json;

use super::evidence::Files;
use super::*;
use crate::daemon::cleanup::retention::RetentionPlan;
use crate::host::clock::unix_ms;
use crate::remote::evidence::Own;
use crate::remote::store::{Store, UPLOADS};

impl Node {
    pub fn let_days_pass(&self, days: u64) {
        self.clock.set(move || unix_ms() + days * 86_400_000);
    }

    pub async fn sweep(&mut self, uploads: &Store) {
        self.follow(1).await;
        let plan = RetentionPlan {
            keep_days: 7,
            keep_records_days: None,
            blocks_a_day: 1,
            uploads: uploads.clone(),
        };
        self.daemon.retention(plan).step().await.unwrap();
    }

    /// Whether each submission has its patch, and each round its reports.
    pub fn kept(&self) -> (Vec<bool>, Vec<bool>) {
        let ledger = self.ledger();
        let submissions = ledger.newest_submissions(9).unwrap();
        let rounds = ledger.newest_rounds(campaign().id, 9).unwrap();
        (
            submissions
                .iter()
                .rev()
                .map(|it| ledger.find_patch(it).unwrap().is_some())
                .collect(),
            rounds
                .iter()
                .rev()
                .map(|it| !ledger.reports(it).unwrap().is_empty())
                .collect(),
        )
    }
}

#[tokio::test]
async fn old_bulk_goes_but_not_a_winners_patch_a_waiting_one_or_what_is_unsigned_or_unmirrored() {
    let mut node = Node::new(vec![campaign()]);
    let folder = tempfile::tempdir().unwrap();
    let settings: EvidenceSettings =
        serde_json::from_value(json!({"mirror_folder": folder.path()})).unwrap();
    let store = Store::for_evidence(&settings).unwrap().unwrap();
    let signer = node.daemon.hotkey.hotkey();
    node.daemon.mirror = Some(store.clone());
    node.let_days_pass(0);
    for patches in [&["60", "120"][..], &["50", "130"]] {
        (1..)
            .zip(patches)
            .for_each(|(miner, patch)| _ = node.submit(miner, patch));
        node.evaluate(20).await;
    }
    let [wanted, spare] = ["wanted", "spare"].map(|name| format!("{UPLOADS}/{name}.diff"));
    node.submit(2, "130");
    node.commit(3, &node.commitment(3, &wanted, node.pay(3)));
    node.follow(2).await;
    for path in [&wanted, &spare] {
        store.replace(path, vec![1]).await.unwrap();
    }

    node.let_days_pass(6);
    node.sweep(&store).await;
    assert_eq!(
        (node.kept().0, store.sizes(UPLOADS).await.unwrap().len()),
        (vec![true, true, true, true, true, false], 2)
    );
    node.let_days_pass(8);
    node.sweep(&store).await;
    assert_eq!(
        node.kept(),
        (vec![true, false, true, true, true, false], vec![true; 2])
    );
    assert_eq!(
        (
            store.read(&wanted).await.unwrap(),
            store.read(&spare).await.unwrap()
        ),
        (Some(vec![1]), None)
    );

    let signed = Files::of(&node.daemon);
    node.sweep(&store).await;
    assert_eq!(
        (node.kept().1, node.ledger().bundles_shed(signer).unwrap()),
        (vec![false; 2], 0)
    );
    node.daemon.mirror(store.clone()).step().await.unwrap();
    store
        .replace(&mirrored_path(signer, FileName::Bundle(2)), "rot".into())
        .await
        .unwrap();
    node.sweep(&store).await;
    assert_eq!(
        node.ledger().bundles_shed(signer).unwrap(),
        1,
        "it trusted a damaged copy"
    );
    node.sweep(&store).await;

    let own = Own {
        ledger: node.ledger(),
        signer,
        settings: &settings,
    };
    let files = signed.0.lock().unwrap().clone();
    for (name, file) in files {
        let name: FileName = name.parse().unwrap();
        assert_eq!(
            node.ledger().evidence_file(signer, name).unwrap().is_some(),
            name == FileName::Head
        );
        assert_eq!(own.file(name).await.unwrap(), Some(file));
    }
    assert_eq!(node.ledger().integrity().problems, [""; 0]);

    // The leader still defends, a shed patch can be paid for again, and a new hotkey can still
    // tell the past.
    node.fail("gate", &wanted, &[Reason::SyntaxError]);
    node.upload(3, &wanted);
    node.submit(2, "120");
    node.evaluate(60).await;
    assert_eq!(
        (node.verdicts().last().unwrap().as_str(), node.leader()),
        ("scored", Some(miner(1)))
    );
    node.change_hotkey("//Bob");
    let report = Files::of(&node.daemon).verified(None).await;
    assert_eq!(
        (&report["ok"], &report["carried_over"]),
        (&json!(true), &json!(2)),
        "{report}"
    );
}

#[tokio::test]
async fn the_days_of_a_patch_that_will_be_revealed_count_from_then() {
    let mut campaign = campaign();
    campaign.intake.reveal_after_s = Some(30 * 86_400);
    let folder = tempfile::tempdir().unwrap();
    let settings: EvidenceSettings =
        serde_json::from_value(json!({"mirror_folder": folder.path()})).unwrap();
    let store = Store::for_evidence(&settings).unwrap().unwrap();
    let mut node = Node::new(vec![campaign]);
    node.let_days_pass(0);
    node.submit(1, "120");
    node.evaluate(20).await;
    for (days, is_kept) in [(8, true), (36, true), (38, false)] {
        node.let_days_pass(days);
        node.sweep(&store).await;
        assert_eq!(node.kept().0, [is_kept], "after {days} days");
    }
}
