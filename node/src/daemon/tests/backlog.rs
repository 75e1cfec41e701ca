//! Submissions that were read late hold back the weights, but not for ever.

use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::backlog::DEADLINE_BLOCKS;

use super::live::{BURN, LEADERS, Live};
use super::*;

#[tokio::test]
async fn only_what_was_read_late_is_a_backlog_and_a_dead_url_does_not_prolong_it() {
    let mut node = Node::new(vec![campaign()]);
    node.submit(1, "80");
    node.follow(2).await;
    assert_eq!(
        node.daemon.backlog().count_or_strike_off(0).unwrap(),
        0,
        "an ordinary queue"
    );

    node.commit(2, &node.commitment(2, "nowhere", node.pay(2)));
    node.add_blocks(30);
    node.follow(1).await;
    node.submit(3, "50");
    node.follow(1).await;
    assert_eq!(node.daemon.backlog().count_or_strike_off(0).unwrap(), 2);

    node.follow(80).await;
    node.evaluate(12).await;
    node.submit(4, "40");
    node.follow(1).await;
    assert_eq!(node.daemon.backlog().count_or_strike_off(0).unwrap(), 0);
}

/// Of the patches `80` and `50`, read late, once the host has failed `call` many times for those
/// that are `failing`.
async fn backlog_left(call: &'static str, failing: &[&str]) -> usize {
    let mut node = Node::new(vec![campaign()]);
    node.submit(1, "80");
    node.submit(2, "50");
    for patch in failing {
        node.fail(call, patch, &[Reason::HostFault; 1000]);
    }
    node.add_blocks(30);
    node.follow(1).await;
    assert_eq!(node.daemon.backlog().count_or_strike_off(0).unwrap(), 2);

    node.evaluate(30).await;
    node.daemon.backlog().count_or_strike_off(0).unwrap()
}

#[tokio::test]
async fn one_patch_that_always_fails_does_not_prolong_a_backlog_and_a_broken_host_does() {
    for call in ["build", "run"] {
        assert_eq!(backlog_left(call, &["80"]).await, 0, "{call}");
        assert_eq!(backlog_left(call, &["50"]).await, 0, "{call}");
        assert_eq!(backlog_left(call, &["80", "50"]).await, 2, "{call}");
    }
}

#[tokio::test]
async fn a_backlogs_only_patch_is_awaited_while_there_is_nobody_to_pay() {
    let mut node = Node::new(vec![campaign()]);
    node.submit(1, "50");
    node.fail("run", "50", &[Reason::HostFault; 1000]);
    node.add_blocks(30);
    node.evaluate(30).await;
    assert_eq!(node.daemon.backlog().count_or_strike_off(0).unwrap(), 1);
}

/// It has read the `patches` late, and its host has failed `call` many times for the `failing`.
async fn stalled(patches: &[&str], call: &'static str, failing: &[&str]) -> Node {
    let mut node = Node::new(vec![campaign()]);
    for (number, patch) in (1..).zip(patches) {
        node.submit(number, patch);
    }
    for patch in failing {
        node.fail(call, patch, &[Reason::HostFault; 1000]);
    }
    node.add_blocks(30);
    node.evaluate(50).await;
    node
}

/// How many hold back the vector in `mechanism` in the deadline's last block, and in the next.
fn around_the_deadline(node: &Node, mechanism: u8) -> [usize; 2] {
    let backlog = node.daemon.backlog();
    let stalled_at = node.daemon.tip.head();
    backlog.count_or_strike_off(mechanism).unwrap();

    [DEADLINE_BLOCKS - 1, DEADLINE_BLOCKS].map(|blocks| {
        node.daemon.tip.set_head(BlockNumber(stalled_at.0 + blocks));
        backlog.count_or_strike_off(mechanism).unwrap()
    })
}

#[tokio::test]
async fn patches_that_always_fail_hold_back_a_winners_pay_only_until_the_deadline() {
    for call in ["build", "run"] {
        let node = stalled(&["80", "50", "40"], call, &["50", "40"]).await;
        assert_eq!(node.leader(), Some(miner(1)), "{call}");
        assert_eq!(around_the_deadline(&node, 0), [2, 0], "{call}");
    }
}

#[tokio::test]
async fn with_no_winner_the_deadline_ends_the_wait_on_a_host_that_runs_the_baseline() {
    for patches in [&["50"][..], &["50", "40"]] {
        let node = stalled(patches, "run", patches).await;
        assert_eq!(around_the_deadline(&node, 0), [patches.len(), 0]);
    }
}

#[tokio::test]
async fn a_patch_that_fails_before_the_baseline_has_started_does_not_clear_the_host() {
    let node = stalled(&["50"], "run", &["50", "100"]).await;
    assert_eq!(around_the_deadline(&node, 0), [1, 1]);
}

#[tokio::test]
async fn a_broken_host_does_not_burn_everything_even_after_the_deadline() {
    for (call, failing) in [("prepare", ""), ("run", "100"), ("push", "50")] {
        let node = stalled(&["50"], call, &[failing]).await;
        assert_eq!(around_the_deadline(&node, 0), [1, 1], "{call}");
    }
}

#[tokio::test]
async fn past_the_deadline_a_backlog_holds_back_nothing_where_it_could_not_earn() {
    let node = stalled(&["50"], "build", &["50"]).await;
    assert_eq!(around_the_deadline(&node, 1), [1, 0], "another mechanism");

    let node = stalled(&["50"], "build", &["50"]).await;
    let mut ending = campaign();
    ending.closes_at_block = Some(BlockNumber(200));
    ending.pays_until_block = Some(BlockNumber(300));
    node.daemon.campaigns.replace(vec![ending]);
    assert_eq!(around_the_deadline(&node, 0), [1, 0], "its pay has ended");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_starter_says_so_and_sets_no_vector_before_it_has_judged_the_backlog() {
    let mut live = Live::plain().await;
    live.submit(2, "50").await;
    live.switch("skip 40").await;
    let release = live.outside.hold("50");
    live.start().await;
    live.until("a round", |live| live.verdicts() == ["round_assigned"])
        .await;
    live.pass(12).await;
    live.expect_alarm(AlarmKind::WeightsNotSet, "backlog").await;
    assert_eq!(live.journal(), []);

    release.close();
    live.expect_weights(&[BURN, (2, LEADERS)]).await;
    live.until("no alarm", |live| {
        live.alarm(AlarmKind::WeightsNotSet).is_none()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_short_outage_only_a_backlog_that_lasts_raises_an_alarm() {
    let mut live = Live::plain().await;
    // Once the node has reported, the chain holds its standing, and no backlog holds that back.
    live.use_up_the_commitment_quota().await;
    live.start().await;
    live.expect_weights(&[BURN]).await;
    live.kill().await;

    live.submit(2, "50").await;
    live.switch("skip 40").await;
    let _held = live.outside.hold("50");
    live.start().await;
    live.until("a round", |live| live.verdicts() == ["round_assigned"])
        .await;
    live.pass(12).await;
    assert_eq!(live.alarm(AlarmKind::WeightsNotSet), None);

    live.pass(80).await;
    live.expect_alarm(AlarmKind::WeightsNotSet, "await a verdict")
        .await;
}
