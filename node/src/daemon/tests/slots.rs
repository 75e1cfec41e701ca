//! Rounds side by side: whichever finishes first, the lead goes as if they had run one by one.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;

use super::evidence::Files;
use super::waits::{host_of, queue_of};
use super::*;
use crate::host::clock::unix_ms;

/// Each patch is built, and gets a round to itself.
async fn node_with(patches: &[&str]) -> Node {
    let mut campaign = campaign();
    campaign.round.max_challengers = 1;
    let mut node = Node::new(vec![campaign]);
    node.enqueue(1, patches).await;
    node
}

impl Node {
    pub(super) async fn enqueue(&mut self, first_miner: u8, patches: &[&str]) {
        (first_miner..)
            .zip(patches)
            .for_each(|(number, patch)| _ = self.submit(number, patch));
        self.follow(3).await;
        work_until_idle(&self.daemon, Duty::Builds).await;
    }

    /// One slot stays in the round of `slow` while another runs all that waits. Returns the
    /// verdicts at that point.
    pub(super) async fn overtake(&self, slow: &str) -> Vec<String> {
        let release = self.outside.hold(slow);
        let leader = self.leader();
        let other_slot = async {
            work_until_idle(&self.daemon, Duty::Rounds).await;
            assert_eq!(self.leader(), leader, "a round ended before an earlier one");
            release.close();
            self.verdicts()
        };
        tokio::join!(biased; work_until_idle(&self.daemon, Duty::Rounds), other_slot).1
    }
}

async fn work_until_idle(daemon: &Daemon, duty: Duty) {
    let mut evaluation = daemon.evaluation(duty);
    while evaluation.step().await.unwrap() == Activity::Busy {}
}

#[tokio::test]
async fn a_copy_that_finishes_first_has_its_score_at_once_and_neither_the_lead_nor_the_credit() {
    let node = node_with(&["50-original", "50-copy", "90"]).await;
    assert_eq!(
        node.overtake("50-original").await,
        ["round_assigned", "scored", "scored"]
    );
    assert_eq!(
        (node.verdicts(), node.credited()),
        (vec!["scored".into(); 3], vec![miner(1)])
    );
    // The third won its own round, where nobody led, so it too must meet the new leader.
    assert_eq!(
        node.setbacks(),
        [vec![], vec![Reason::Deferred], vec![Reason::Deferred]]
    );
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn of_an_overtaken_round_the_winner_runs_again_and_one_that_lost_to_a_lower_bar_does_not() {
    let mut node = node_with(&["60"]).await;
    work_until_idle(&node.daemon, Duty::Rounds).await;
    node.enqueue(2, &["50", "70", "40"]).await;
    node.overtake("50").await;
    assert_eq!(
        node.setbacks(),
        [vec![], vec![], vec![], vec![Reason::Deferred]]
    );
    assert_eq!(
        (node.credited(), node.leader()),
        ([1, 2, 4].map(miner).into(), Some(miner(4)))
    );
    node.expect_a_sound_record().await;

    let lie = |change: fn(&mut serde_json::Value)| {
        Files::of(&node.daemon).resigned(|entries| {
            let rounds = entries
                .iter_mut()
                .filter_map(|entry| entry.get_mut("round"));
            rounds
                .filter(|round| round.get("overtaken").is_some())
                .for_each(change);
        })
    };
    for false_files in [
        lie(|round| round["overtaken"] = json!(null)),
        lie(|round| round["overtaken"] = json!(600_000_000)),
    ] {
        assert_eq!(false_files.verified(None).await["ok"], false);
    }
}

#[tokio::test]
async fn an_entry_that_lost_to_a_challenger_of_its_overtaken_round_runs_again() {
    let mut two_seats = campaign();
    two_seats.round.max_challengers = 2;
    let mut node = Node::new(vec![two_seats]);
    node.enqueue(1, &["60"]).await;
    work_until_idle(&node.daemon, Duty::Rounds).await;

    // The last beats the leader of its round, and loses to a win that does not count.
    node.enqueue(2, &["50", "120", "40", "55"]).await;
    node.overtake("50").await;

    let deferred = vec![Reason::Deferred];
    assert_eq!(
        node.setbacks(),
        [vec![], vec![], vec![], deferred.clone(), deferred]
    );
    assert_eq!(node.credited(), [1, 2, 4].map(miner));
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_fault_in_the_originals_slot_does_not_give_the_lead_to_a_copy_in_another() {
    // A fault of the host voids the original's round. Any other is made up for within it.
    for (fault, originals_setbacks) in [
        (Reason::HostFault, vec![Reason::HostFault]),
        (Reason::StartTimeout, vec![]),
    ] {
        let node = node_with(&["50-original", "50-copy"]).await;
        node.fail("run", "50-original", &[fault]);
        node.overtake("50-original").await;
        assert_eq!(node.credited(), [miner(1)]);
        assert_eq!(
            node.setbacks(),
            [originals_setbacks, vec![Reason::Deferred]]
        );
        node.expect_a_sound_record().await;
    }
}

#[tokio::test]
async fn a_winner_behind_a_round_that_changes_nothing_takes_the_lead_with_no_second_run() {
    let node = node_with(&["120", "50"]).await;
    node.overtake("120").await;
    assert_eq!(
        (node.leader(), node.setbacks()),
        (Some(miner(2)), vec![vec![]; 2])
    );
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn where_the_leader_falls_an_entry_that_lost_to_it_in_another_slot_gets_its_chance() {
    let mut node = node_with(&["50"]).await;
    work_until_idle(&node.daemon, Duty::Rounds).await;
    node.enqueue(2, &["120", "70"]).await;
    node.fail("run", "50", &[Reason::EngineCrashed]);
    let release = node.outside.hold("120");
    let other_slot = async {
        work_until_idle(&node.daemon, Duty::Rounds).await;
        // The three passes of its own race make up for less than one failure.
        node.fail("run", "50", &[Reason::EngineCrashed; 3]);
        release.close();
    };
    tokio::join!(biased; work_until_idle(&node.daemon, Duty::Rounds), other_slot);
    assert_eq!(node.leader(), Some(miner(3)));
    assert_eq!(node.credit_amounts(), [0, 356]);
    assert_eq!(node.setbacks(), [vec![], vec![], vec![Reason::Deferred]]);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_round_that_began_before_the_leader_was_banned_ends_under_the_ban() {
    let mut node = node_with(&["50"]).await;
    work_until_idle(&node.daemon, Duty::Rounds).await;
    node.enqueue(2, &["120", "70"]).await;
    let release = node.outside.hold("120");
    let other_slot = async {
        let head = node.daemon.tip.head();
        let mut terms = json!(*node.daemon.campaigns.all()[0]);
        terms["bans"] =
            json!([{"hotkey": miner(1), "from_block": head.next(), "reason": "it cheated"}]);
        let campaigns = vec![Campaign::parse(&terms.to_string(), "banned".as_ref()).unwrap()];
        adopt(node.ledger(), &home(), &campaigns, head).unwrap();
        node.daemon.campaigns.replace(campaigns);
        node.add_blocks(2);
        catch_up(&node.daemon).await;
        work_until_idle(&node.daemon, Duty::Rounds).await;
        release.close();
    };
    tokio::join!(biased; work_until_idle(&node.daemon, Duty::Rounds), other_slot);
    assert_eq!(
        (node.leader(), node.setbacks()),
        (Some(miner(3)), vec![vec![]; 3])
    );
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn the_expected_wait_counts_every_slot_and_remembers_the_rounds_before_them() {
    const SLOTS: usize = 10;
    let mut node = node_with(&["120"]).await;
    let now_ms = AtomicU64::new(unix_ms());
    node.clock
        .set(move || now_ms.fetch_add(1000, Ordering::Relaxed));
    work_until_idle(&node.daemon, Duty::Rounds).await;
    let patches = Vec::from_iter((0..SLOTS).map(|slot| format!("13{slot}")));
    let release = Arc::new(Semaphore::new(0));
    node.enqueue(2, &Vec::from_iter(patches.iter().map(String::as_str)))
        .await;
    node.outside
        .0
        .lock()
        .unwrap()
        .held
        .extend(patches.into_iter().map(|patch| (patch, release.clone())));
    let slots =
        futures::future::join_all((0..SLOTS).map(|_| work_until_idle(&node.daemon, Duty::Rounds)));
    let look = async {
        let ledger = node.ledger();
        let campaign = &node.daemon.campaigns.all()[0];
        assert_eq!(ledger.running_rounds(campaign.id).unwrap().len(), SLOTS);
        let waits_s = [SLOTS, 1].map(|slots| {
            let mut host = host_of(&node.daemon);
            host.slots = slots;
            host.builds_apart = true;
            let queue = queue_of(&node.daemon, campaign.id, host);
            queue.newcomers_wait_s.unwrap()
        });
        release.close();
        waits_s
    };
    let (_, [abreast_s, in_one_slot_s]) = tokio::join!(biased; slots, look);
    assert!(
        0 < abreast_s && 3 * abreast_s < in_one_slot_s,
        "{abreast_s}, {in_one_slot_s}"
    );
}
