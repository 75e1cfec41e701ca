//! A node that imports, restores or sheds must keep all that the winners' trees are made from.

use scrutineer_config::EvidenceSettings;
use scrutineer_evaluator::SealingKey;

use super::*;
use crate::daemon::tests::audits::{Peer, report_winners};
use crate::daemon::tests::evidence::Files;
use crate::daemon::tests::new_validators::{listing, serve};
use crate::operator::evidence::import::import_with_stand_ins;
use crate::remote::signed;
use crate::remote::store::Store;

/// Miner 1 has won, and miner 2 with a patch that is written on that one. The first is evicted since.
async fn node_with_an_eviction() -> (Node, [SubmissionId; 2]) {
    let mut node = Node::new(vec![stacking()]);
    let first = enter(&mut node, &stacking(), 1, "80-a", &[]).await;
    let second = enter(&mut node, &stacking(), 2, "50-b", &[first]).await;
    evict(&mut node, &stacking(), first);
    node.evaluate_until_idle().await;
    (node, [first, second])
}

/// With no earlier patch at its URL, a patch that was written on `old_tree` takes the lead.
async fn expect_it_to_race_on(node: &mut Node, old_tree: &[SubmissionId]) {
    node.outside.0.lock().unwrap().pages.clear();
    assert_eq!(node.ledger().integrity().problems, [""; 0]);

    enter(node, &stacking(), 9, "50-z", old_tree).await;

    assert_eq!(node.leader(), Some(miner(9)));
    assert!(node.outside.starts().contains(&"50-b+50-z".to_owned()));
}

/// The new ledger's folder and how many patches it has, or `None` if the import fails.
async fn import_from(peer: &Node) -> Option<(tempfile::TempDir, usize)> {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path()).unwrap();
    let files = Files::of(&peer.daemon);
    let head = peer.newest_block();
    let campaigns = [stacking()];

    let imported = import_with_stand_ins(&ledger, home(), &files, &peer.outside, head, &campaigns);
    let patches = imported.await.ok()?;
    Some((folder, patches))
}

#[tokio::test]
async fn a_node_that_imports_gets_an_evicted_winners_patch_and_races_on() {
    let (peer, winners) = node_with_an_eviction().await;

    let (folder, patches) = import_from(&peer).await.unwrap();

    assert_eq!(patches, 2);
    let mut heir = peer.peer("//Bob", vec![stacking()]);
    heir.restore(folder, vec![stacking()]);
    heir.follow(2).await;
    expect_it_to_race_on(&mut heir, &winners).await;
}

#[tokio::test]
async fn an_import_fails_without_a_patch_that_the_leaders_tree_is_made_from() {
    let (mut peer, _) = node_with_an_eviction().await;
    let url = format!("https://store.example/{}/patch", miner(1));
    peer.outside.0.lock().unwrap().pages.remove(&url).unwrap();
    assert!(import_from(&peer).await.is_none());

    // It replaces the tree, and is written on the baseline.
    enter(&mut peer, &stacking(), 3, "25-b", &[]).await;
    let (_, patches) = import_from(&peer).await.unwrap();
    assert_eq!(patches, 2);
}

#[tokio::test]
async fn retention_and_a_backup_keep_an_evicted_winners_patch() {
    let (mut node, winners) = node_with_an_eviction().await;
    enter(&mut node, &stacking(), 3, "120-c", &winners[1..]).await;
    let folder = tempfile::tempdir().unwrap();
    let settings: EvidenceSettings =
        serde_json::from_value(json!({"mirror_folder": folder.path()})).unwrap();
    let store = Store::for_evidence(&settings).unwrap().unwrap();

    node.let_days_pass(8);
    node.sweep(&store).await;

    assert_eq!(node.kept().0, [true, true, false]);
    let backup = node.back_up();
    node.restore(backup, vec![stacking()]);
    expect_it_to_race_on(&mut node, &winners).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_seat_that_has_a_winners_patch_from_a_peer_hands_it_on() {
    let asker = live::key("//Bob");
    let listed = listing(asker.hotkey(), &SealingKey::generate(), None);
    let mut first_seat = Node::new(vec![listed.clone()]);
    first_seat.submit(1, "50");
    first_seat.evaluate_until_idle().await;
    report_winners(&first_seat).await;
    let follower = Peer::follower(&first_seat);
    follower.follow(&first_seat).await;

    // It reads the commitment, and never fetches from its URL.
    let late = first_seat.peer("//Dave", vec![listed.clone()]);
    catch_up(&late.daemon).await;
    let mut update = late.daemon.records.update();
    update.patch(b"50");
    update.commit().unwrap();

    let server = serve(&late);
    let hash = PatchHash::of(b"50");
    let path = format!("v1/peers/patches/{}/{}/{hash}", listed.id, miner(1));
    let url = format!("http://{}/{path}", server.address);
    let (uncrowned, _) = signed::read_upload(&asker, &url).await.unwrap();
    assert_eq!(uncrowned.as_u16(), 404);

    let panel = follower.ledger().stored_panel(listed.id).unwrap();
    let mut update = late.daemon.records.update();
    update.panel(listed.id, &panel);
    update.commit().unwrap();
    let (crowned, _) = signed::read_upload(&asker, &url).await.unwrap();
    assert_eq!(crowned.as_u16(), 200);
}
