//! An auditor beside an evaluator whose gains stack.

use scrutineer_protocol::alarm::AlarmKind;

use super::*;
use crate::daemon::tests::audits::{Peer, report_winners};
use crate::daemon::tests::evidence::Files;

/// For each start of that submission's audit, whether the auditor's evidence has its tokens.
fn shows_tokens(auditor: &Peer, id: SubmissionId) -> BTreeSet<bool> {
    let files = Files::of(&auditor.daemon).parsed();
    let bundles = files.iter().map(|(_, file)| &file["body"]["entries"][0]);
    let mut audits = bundles.map(|entry| &entry["audit"]);
    let audit = audits.find(|audit| audit["claim"]["submission"] == json!(id));

    let starts = audit.unwrap()["rerun"]["ran"]["starts"].as_array().unwrap();
    starts.iter().map(|it| it.get("packed").is_some()).collect()
}

#[tokio::test]
async fn an_audit_runs_the_rounds_own_trees_though_a_winner_is_evicted_since() {
    let (mut node, winners) = two_winners(vec![stacking()]).await;
    let loser = enter(&mut node, &stacking(), 3, "120-c", &winners).await;
    evict(&mut node, &stacking(), winners[0]);
    let auditor = Peer::auditor(&node, 1.0);

    assert_eq!(auditor.audit(&node).await, ["agreement"; 3]);

    let started = BTreeSet::from_iter(auditor.host.starts());
    let trees = ["100", "80-a", "80-a+50-b", "80-a+50-b+120-c"];
    assert_eq!(started, BTreeSet::from(trees.map(String::from)));
    assert!(shows_tokens(&auditor, winners[0]).contains(&true));
    for with_a_winners_code in [winners[1], loser] {
        let shown = shows_tokens(&auditor, with_a_winners_code);
        assert_eq!(shown, BTreeSet::from([false]));
    }
}

#[tokio::test]
async fn a_merged_win_with_invented_timings_is_disputed() {
    let mut node = Node::new(vec![stacking()]);
    node.outside.set_time("100-b", 50);
    enter(&mut node, &stacking(), 1, "80-a", &[]).await;
    enter(&mut node, &stacking(), 2, "100-b", &[]).await;

    let findings = Peer::auditor(&node, 0.0).audit(&node).await;

    assert_eq!(findings, ["agreement", "overstated"]);
}

#[tokio::test]
async fn a_merged_winner_that_fails_the_auditors_gates_is_disputed() {
    let (node, _) = two_winners(vec![stacking()]).await;
    let auditor = Peer::auditor(&node, 0.0);
    let faults = (
        ("gate", "50-b".to_owned()),
        VecDeque::from([Reason::PathDenied; 2]),
    );
    auditor.host.0.lock().unwrap().faults.extend([faults]);

    assert_eq!(auditor.audit(&node).await, ["agreement", "overstated"]);
    assert!(auditor.host.starts().iter().all(|it| !it.contains("50-b")));
}

#[tokio::test]
async fn a_winner_that_turns_slow_brings_no_dispute_on_the_race_of_one_above_it() {
    let mut node = Node::new(vec![stacking()]);
    let first = enter(&mut node, &stacking(), 1, "80-a", &[]).await;
    let auditor = Peer::auditor(&node, 0.0);
    assert_eq!(auditor.audit(&node).await, ["agreement"]);
    enter(&mut node, &stacking(), 2, "50-b", &[]).await;

    auditor.host.set_time("80-a", 200);
    auditor.host.0.lock().unwrap().pages = node.outside.0.lock().unwrap().pages.clone();
    auditor.follow(&node).await;
    auditor.daemon.auditor().step().await.unwrap();
    assert!(auditor.host.starts().contains(&"80-a+50-b".to_owned()));
    assert_eq!(auditor.ledger().audits_due().count(), 1);

    evict(&mut node, &stacking(), first);
    report_winners(&node).await;
    auditor.follow(&node).await;
    auditor.daemon.auditor().step().await.unwrap();

    assert_eq!(auditor.ledger().audits_due().count(), 0);
    assert_eq!(auditor.audit(&node).await, ["agreement"]);
    assert_eq!(auditor.alarm(AlarmKind::VerdictDisputed), "");
}
