//! A ledger that may lack some of its own evidence.

use scrutineer_protocol::alarm::AlarmKind::CannotAttest;
use scrutineer_protocol::evidence::{FileName, mirrored_path};

use super::evidence::Files;
use super::live::{BURN, Live};
use super::*;
use crate::daemon::evidence_pause::EvidencePaused;
use crate::daemon::mirror_ends_with_ledger;
use crate::daemon::weight_setter::IN_DOUBT_BLOCKS;
use crate::remote::store::Store;

fn set_paused(node: &Node, is_paused: bool) {
    let mut update = node.daemon.records.update();
    update.evidence_paused(is_paused);
    update.commit().unwrap();
}

fn signed_head(node: &Node) -> Vec<u8> {
    let signer = node.daemon.hotkey.hotkey();
    let head = node.ledger().evidence_file(signer, FileName::Head);
    head.unwrap().unwrap()
}

#[tokio::test]
async fn a_paused_node_judges_but_signs_nothing_and_signs_it_all_once_it_is_resumed() {
    let mut node = Node::new(vec![campaign()]);
    Files::of(&node.daemon);
    let head = signed_head(&node);

    set_paused(&node, true);
    node.submit(1, "50");
    node.evaluate(12).await;
    let error = node.daemon.evidence_signer().step().await.unwrap_err();
    assert!(error.is::<EvidencePaused>());
    assert_eq!(node.verdicts(), ["scored"]);
    assert_eq!(signed_head(&node), head);
    let alarm = node.ledger().alarm(CannotAttest).unwrap().unwrap();
    assert!(alarm.detail.contains("scrutineer evidence resume"));

    set_paused(&node, false);
    node.daemon.evidence_signer().step().await.unwrap();
    assert_eq!(node.ledger().alarm(CannotAttest).unwrap(), None);
    let report = Files::of(&node.daemon).verified(None).await;
    assert_eq!(report["ok"], true, "{report}");
    assert_eq!(report["rounds"], 1, "{report}");
}

#[tokio::test]
async fn a_mirror_vouches_for_a_ledger_only_if_it_has_every_bundle_and_a_paused_node_fills_none() {
    let mut node = Node::new(vec![campaign()]);
    Files::of(&node.daemon);
    let signer = node.daemon.hotkey.hotkey();
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(folder.path(), 0o755).unwrap();
    let mut mirror = node.daemon.mirror(store.clone());

    set_paused(&node, true);
    mirror.step().await.unwrap();
    let first = mirrored_path(signer, FileName::Bundle(1));
    assert_eq!(store.read(&first).await.unwrap(), None);
    let when_empty = mirror_ends_with_ledger(&store, node.ledger(), signer).await;
    assert!(!when_empty.unwrap());

    set_paused(&node, false);
    mirror.step().await.unwrap();
    let when_whole = mirror_ends_with_ledger(&store, node.ledger(), signer).await;
    assert!(when_whole.unwrap());

    node.submit(1, "50");
    node.follow(3).await;
    Files::of(&node.daemon);
    let when_behind = mirror_ends_with_ledger(&store, node.ledger(), signer).await;
    assert!(!when_behind.unwrap());
}

async fn is_paused_at_a_start(live: &Live) -> bool {
    let daemon = live.open_daemon().await;
    daemon
        .pause_evidence_if_the_past_is_missing()
        .await
        .unwrap();
    daemon.pause_evidence_if_rolled_back().await.unwrap();
    daemon.records.ledger.is_evidence_paused().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn weights_on_chain_that_are_later_than_the_ledger_pause_its_evidence_but_not_its_weights() {
    let mut live = Live::plain_with_tempo(20).await;
    live.start().await;
    live.expect_weights(&[BURN]).await;
    live.kill().await;
    live.pass(IN_DOUBT_BLOCKS + 1).await;
    assert!(!is_paused_at_a_start(&live).await);

    live.send_weights_from_outside(&[BURN]).await;
    assert!(is_paused_at_a_start(&live).await);

    live.start().await;
    live.expect_alarm(CannotAttest, "evidence resume").await;
    live.expect_new_weights(&[BURN]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_ledger_signs_nothing_for_a_hotkey_that_has_set_weights_but_its_weights_go_on() {
    let mut live = Live::plain_with_tempo(20).await;
    assert!(!is_paused_at_a_start(&live).await);

    live.send_weights_from_outside(&[BURN]).await;
    assert!(is_paused_at_a_start(&live).await);

    live.start().await;
    live.expect_alarm(CannotAttest, "other validator software")
        .await;
    live.expect_weights(&[BURN]).await;
    let signer = live::key(live.validator).hotkey();
    assert!(live.ledger().log_summary(signer).unwrap().is_none());

    // Its own vector does not end the pause.
    live.kill().await;
    assert!(is_paused_at_a_start(&live).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ledger_that_is_resumed_while_it_is_still_empty_is_not_paused_again() {
    let live = Live::plain().await;
    live.send_weights_from_outside(&[BURN]).await;
    assert!(is_paused_at_a_start(&live).await);

    let daemon = live.open_daemon().await;
    let mut update = daemon.records.update();
    update.resume_evidence();
    update.commit().unwrap();
    drop(daemon);
    assert!(!is_paused_at_a_start(&live).await);
}

#[tokio::test]
async fn only_an_empty_ledger_does_not_start_while_the_hotkeys_weights_cannot_be_read() {
    // The stand-in chain gives no subnet.
    let node = Node::new(vec![campaign()]);
    let when_empty = node.daemon.pause_evidence_if_the_past_is_missing().await;
    assert!(matches!(when_empty, Err(StartError::Chain(_))));

    Files::of(&node.daemon);
    let with_a_log = node.daemon.pause_evidence_if_the_past_is_missing().await;
    assert!(with_a_log.is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_first_start_waits_out_a_rate_limit_that_outlasts_its_tries_and_then_heeds_the_answer() {
    let live = Live::plain().await;
    live.send_weights_from_outside(&[BURN]).await;
    let validator = live::key(live.validator).hotkey();
    let with_weights = live.miners.subnet(0, validator, &[]).await.unwrap();

    let node = Node::new(vec![campaign()]);
    let rate_limit = ChainError::RateLimited(scrutineer_chain::Refusal {
        answer: "HTTP 429".into(),
        wait: None,
    });
    let mut answers = VecDeque::new();
    for _ in 0..50 {
        answers.push_back(Err(rate_limit.clone()));
    }
    answers.push_back(Ok(with_weights));
    node.outside.0.lock().unwrap().subnets = answers;

    node.daemon
        .pause_evidence_if_the_past_is_missing()
        .await
        .unwrap();
    assert!(node.ledger().is_evidence_paused().unwrap());
}
