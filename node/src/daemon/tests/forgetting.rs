//! What `retention.keep_records_days` takes out of the ledger, and what must still work afterwards.

use scrutineer_config::{EvidenceSettings, NodeFile};
use scrutineer_ledger::{Horizon, List};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};
use serde_json::{Value, json};

use super::audits::{Peer, report_winners};
use super::evidence::Files;
use super::*;
use crate::daemon::cleanup::retention::RetentionPlan;
use crate::remote::store::Store;
use crate::server::{Origin, Server};

/// No payment is there.
const NOWHERE: Position = Position {
    block: BlockNumber(110),
    extrinsic: 9,
};

/// It has ended from block 141 on.
fn ending() -> Campaign {
    let mut campaign = campaign();
    campaign.closes_at_block = Some(BlockNumber(130));
    campaign.pays_until_block = Some(BlockNumber(130));
    campaign.intake.max_payment_age_blocks = 10;
    campaign
}

fn lasting(number: u8, opens_at: u64, max_payment_age_blocks: u64) -> Campaign {
    let mut campaign = campaign();
    campaign.id = format!("00000000-0000-4000-8000-00000000000{number}")
        .parse()
        .unwrap();
    campaign.opens_at_block = BlockNumber(opens_at);
    campaign.intake.max_payment_age_blocks = max_payment_age_blocks;
    campaign
}

/// A block stands for a day.
async fn sweep(daemon: &Daemon) {
    let folder = tempfile::tempdir().unwrap();
    let settings: EvidenceSettings =
        serde_json::from_value(json!({"mirror_folder": folder.path()})).unwrap();
    let uploads = Store::for_evidence(&settings).unwrap().unwrap();
    let plan = RetentionPlan {
        keep_days: 7,
        keep_records_days: Some(9),
        blocks_a_day: 1,
        uploads,
    };
    daemon.retention(plan).step().await.unwrap();
    assert_eq!(daemon.records.ledger.integrity().problems, [""; 0]);
}

impl Node {
    async fn follow_to(&mut self, block: u64) {
        self.follow((block - self.newest_block().0) as usize).await;
    }

    /// The patch of each, oldest first.
    fn patches(&self, submissions: Vec<Submission>) -> Vec<String> {
        let name = |it: &Submission| {
            it.commitment
                .as_ref()?
                .retrieval_url
                .rsplit('/')
                .next()
                .map(String::from)
        };
        submissions.iter().rev().filter_map(name).collect()
    }

    fn held(&self) -> Vec<String> {
        self.patches(self.ledger().newest_submissions(99).unwrap())
    }
}

/// Miner 1 wins the ending campaign. Miner 2 loses and is refused in both, turn about.
async fn two_campaigns(max_payment_age_blocks: u64) -> (Node, Peer) {
    let other = lasting(2, 100, max_payment_age_blocks);
    let mut node = Node::new(vec![ending(), other.clone()]);
    let follower = Peer::follower(&node);
    node.let_days_pass(0);
    for (campaign, miner, patch) in [
        (&other, 2, "121"),
        (&ending(), 1, "60"),
        (&ending(), 2, "122"),
        (&other, 2, "123"),
        (&ending(), 2, "124"),
    ] {
        node.submit_to(campaign.id, miner, patch);
        node.evaluate(20).await;
    }
    node.commit(
        2,
        &Commitment {
            campaign_id: other.id,
            ..node.commitment(2, "unpaid", NOWHERE)
        },
    );
    node.follow(1).await;
    node.submit_to(other.id, 2, "125");
    node.evaluate(20).await;
    (node, follower)
}

const ALL: [&str; 7] = ["121", "60", "122", "123", "124", "unpaid", "125"];

#[tokio::test]
async fn an_ended_campaign_leaves_only_its_winner_once_it_is_signed_and_old_by_the_chain_and_the_clock()
 {
    let (mut node, _) = two_campaigns(10).await;
    node.let_days_pass(10);
    sweep(&node.daemon).await;
    assert_eq!(node.held(), ALL, "none is signed");
    node.follow_to(145).await;
    Files::of(&node.daemon);
    node.let_days_pass(8);
    sweep(&node.daemon).await;
    assert_eq!(node.held(), ALL, "the clock says that none is old");
    node.let_days_pass(10);
    sweep(&node.daemon).await;
    assert_eq!(
        node.held(),
        ["121", "60", "122", "123", "124", "125"],
        "the campaign has only just ended"
    );
    assert_eq!(node.outside.0.lock().unwrap().spent, []);
    node.follow_to(155).await;
    sweep(&node.daemon).await;
    assert_eq!(node.held(), ["121", "60", "123", "125"]);
    assert_eq!(node.outside.0.lock().unwrap().spent, [ending().id]);

    let ledger = node.ledger().reader();
    let other = lasting(2, 100, 10).id;
    let page = |node: &Node, list, rows| {
        ledger
            .list(list, rows)
            .map(|it| (it.total, node.patches(it.rows)))
            .unwrap()
    };
    assert_eq!(
        page(&node, List::Hotkey(miner(2)), 1..9),
        (3, vec!["121".into(), "123".into()])
    );
    assert_eq!(
        page(&node, List::Campaign(ending().id), 0..9),
        (1, vec!["60".into()])
    );
    assert_eq!(page(&node, List::Refused(None), 0..9), (0, vec![]));
    assert_eq!(
        [ending().id, other].map(|id| ledger.newest_rounds(id, 9).unwrap().len()),
        [0, 3]
    );
    let winner = ledger
        .submission(ledger.leader(ending().id).unwrap().unwrap().submission)
        .unwrap();
    assert_eq!(ledger.patch(&winner).unwrap(), b"60");

    // The other campaign still knows a copy, the log goes on, and a new hotkey tells what is left.
    node.restart(vec![ending(), lasting(2, 100, 10)]).unwrap();
    node.submit_to(other, 3, "121~copy");
    node.submit_to(other, 2, "70");
    node.submit(3, "late");
    node.evaluate(20).await;
    assert_eq!(
        node.verdicts()[4..],
        ["duplicate_patch", "scored", "campaign_not_open"]
    );
    assert_eq!(
        page(&node, List::Hotkey(miner(2)), 0..1),
        (4, vec!["70".into()])
    );
    for (key, rounds) in [("//Alice", 7), ("//Bob", 4), ("//Alice", 7)] {
        node.change_hotkey(key);
        let report = Files::of(&node.daemon)
            .verified(Some(&node.outside).filter(|_| key == "//Alice"))
            .await;
        assert_eq!(
            (&report["ok"], &report["rounds"]),
            (&json!(true), &json!(rounds)),
            "{report}"
        );
    }
}

#[tokio::test]
async fn no_payment_is_forgotten_while_it_can_be_cited_and_a_campaign_that_could_cite_one_is_refused()
 {
    let (mut node, _) = two_campaigns(40).await;
    node.let_days_pass(10);
    for (block, is_forgotten) in [(169, false), (171, true)] {
        node.follow_to(block).await;
        Files::of(&node.daemon);
        sweep(&node.daemon).await;
        assert_eq!(
            node.ledger().is_forgotten(ending().id).unwrap(),
            is_forgotten,
            "at block {block}"
        );
    }
    let refusal = node.restart(vec![lasting(2, 100, 40), lasting(3, 129, 40)]);
    assert!(
        matches!(
            refusal,
            Err(StartError::PaymentsForgotten(_, BlockNumber(130)))
        ),
        "{refusal:?}"
    );
    node.restart(vec![ending(), lasting(2, 100, 40), lasting(3, 130, 40)])
        .unwrap();
}

#[tokio::test]
async fn every_page_that_a_forgotten_campaign_links_to_still_answers_even_half_way() {
    let (mut node, _) = two_campaigns(10).await;
    node.follow_to(155).await;
    node.let_days_pass(10);
    Files::of(&node.daemon);
    let settings = json!({
        "format": 1,
        "data_dir": ".",
        "campaigns": ["unread"],
        "wallet": {"name": "unread"},
        "chain": {"endpoint": "ws://127.0.0.1:9", "netuid": 1},
        "server": {"requests_per_second": 10000},
    });
    std::fs::write(node.dir.path().join("node.json"), settings.to_string()).unwrap();
    let file = NodeFile::load(&node.dir.path().join("node.json")).unwrap();
    let ledger = node.ledger();
    let id = ending().id;
    let mut paths = vec![
        "/".into(),
        "/weights".into(),
        "/metrics".into(),
        "/v1/stats".into(),
        format!("/campaign/{id}"),
    ];
    let ends = [
        "",
        "/leader",
        "/queue",
        "/rounds",
        "/score-progress",
        "/submissions",
    ];
    paths.extend(ends.map(|end| format!("/v1/campaigns/{id}{end}")));
    for submission in ledger.newest_submissions(9).unwrap() {
        let Submission { id, hotkey, .. } = submission;
        let hash = submission.patch_hash().unwrap();
        paths.extend([
            format!("/submission/{id}"),
            format!("/miner/{hotkey}"),
            format!("/v1/submissions/{hash}"),
        ]);
        paths.extend(["", "/build-log", "/patch"].map(|end| format!("/v1/submissions/{id}{end}")));
    }
    paths.extend([format!("/round/{id}-1"), format!("/v1/rounds/{id}-1")]);
    let statuses = async || {
        let replica = Origin::Replica(Reader::open(node.dir.path()).unwrap());
        let server = Server::start(&file, "127.0.0.1:0".parse().ok(), replica).unwrap();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut statuses = Vec::new();
        for path in &paths {
            let answer = client
                .get(format!("http://{}{path}", server.address))
                .send()
                .await
                .unwrap();
            statuses.push((path.as_str(), answer.status().as_u16()));
        }
        statuses
    };
    let before = statuses().await;

    let mut update = node.daemon.records.update();
    ledger
        .newest_rounds(id, 9)
        .unwrap()
        .iter()
        .rev()
        .for_each(|round| update.shed_reports(round));
    update.commit().unwrap();
    ledger
        .forget_campaign(
            &ending(),
            &[],
            Horizon {
                block: BlockNumber(150),
                unix_ms: u64::MAX,
            },
        )
        .unwrap();
    assert_eq!(ledger.integrity().problems, [""; 0]);
    let half_way = statuses().await;
    sweep(&node.daemon).await;
    // Two rounds' addresses, and then four for each of three submissions.
    for (after, gone) in [(half_way, 2), (statuses().await, 14)] {
        let changed = Vec::from_iter(
            after
                .iter()
                .filter(|it| !before.contains(it) && !it.0.ends_with("/patch")),
        );
        assert!(
            changed.len() == gone && changed.iter().all(|(_, status)| *status == 404),
            "{changed:?}"
        );
    }
}

#[tokio::test]
async fn a_follower_forgets_the_same_of_its_evaluators_log_and_goes_on_following() {
    let (mut node, mut follower) = two_campaigns(10).await;
    let ledger = follower.ledger().reader();
    let alice = node.daemon.hotkey.hotkey();
    let other = lasting(2, 100, 10).id;
    let ids = Vec::from_iter(
        node.ledger()
            .newest_submissions(9)
            .unwrap()
            .iter()
            .rev()
            .map(|it| it.id),
    );
    let noted = || {
        ids.iter()
            .map(|id| ledger.log_submission(alice, *id).unwrap().is_some())
    };
    let sightings = || ledger.sightings(other, BlockNumber(0)).count();
    let hides_the_refusal =
        |entries: &mut Vec<Value>| entries.retain(|it| !it["intake"]["refusal"].is_object());
    let cheated = Peer::follower(&node);
    node.commit(
        2,
        &Commitment {
            campaign_id: other,
            ..node.commitment(2, "unpaid", NOWHERE)
        },
    );
    node.follow_to(150).await;
    report_winners(&node).await;
    node.follow_to(155).await;

    follower.follow(&node).await;
    follower.daemon.panel_watch().step().await.unwrap();
    follower.daemon.records.clock = Arc::new(|| 10 * 86_400_000);
    assert_eq!((noted().filter(|it| *it).count(), sightings()), (7, 5));
    sweep(&follower.daemon).await;
    assert_eq!(
        (Vec::from_iter(noted()), sightings()),
        (vec![true, true, false, true, false, false, true], 0)
    );
    node.submit_to(other, 3, "70");
    node.evaluate(20).await;
    follower.follow(&node).await;
    assert_eq!(follower.alarm(AlarmKind::EvidenceRefused), "");
    let summary = ledger.log_summary(alice).unwrap().unwrap();
    let leader = summary.campaigns[&other].standing.leader;
    assert_eq!(leader.unwrap().hotkey, miner(3));

    cheated.is_shown(0, &Files::of(&node.daemon).resigned(hides_the_refusal));
    for _ in 0..2 {
        cheated.work().await;
        let alarm = cheated.alarm(AlarmKind::EvidenceRefused);
        assert!(alarm.contains("leaves out"), "{alarm}");
        sweep(&cheated.daemon).await;
    }
}

#[tokio::test]
async fn a_head_from_before_the_oldest_digest_that_is_kept_is_no_fork() {
    let mut node = Node::new(vec![campaign()]);
    node.follow(1).await;
    let follower = Peer::follower(&node);
    let old = Files::of(&node.daemon);
    let key = live::key("//Alice");
    follower.follow(&node).await;
    let mut log = follower.daemon.records.load_log(key.hotkey()).unwrap();
    (0..2100).for_each(|number: u32| log.close_bundle(Digest::of(number.to_string())));
    let mut update = follower.daemon.records.update();
    update.save_log(&mut log);
    update.commit().unwrap();
    sweep(&follower.daemon).await;
    assert_eq!(
        [53, 54].map(|bundle| log.digest(bundle).unwrap().is_some()),
        [false, true]
    );

    follower.is_shown(0, &old);
    follower.work().await;
    assert_eq!(
        follower
            .daemon
            .records
            .load_log(key.hotkey())
            .unwrap()
            .summary
            .forked_at,
        None
    );
}

#[tokio::test]
async fn old_weights_go_but_for_the_newest_and_their_history_still_pages() {
    let node = Node::new(vec![campaign()]);
    let ledger = node.ledger();
    let mut update = node.daemon.records.update();
    for number in 1..=3500 {
        let computed_at_block = BlockNumber(10 * number);
        update.weights(&WeightRecord {
            number,
            mechanism: 0,
            epoch: 0,
            computed_at_block,
            included_at_block: None,
            weights: Vec::new(),
            status: WeightStatus::Failed { why: String::new() },
        });
        update.reveal(0, computed_at_block.next());
    }
    update.commit().unwrap();
    for (block, left) in [(1001, 3400), (u64::MAX, 2048)] {
        ledger
            .forget_weights(Horizon {
                block: BlockNumber(block),
                unix_ms: 0,
            })
            .await
            .unwrap();
        let oldest = ledger.weight_history(left - 1..left + 9).unwrap();
        assert_eq!(
            (
                oldest.total,
                Vec::from_iter(oldest.rows.iter().map(|it| it.number))
            ),
            (left, vec![3501 - left])
        );
        assert_eq!(
            ledger.reveals_after(0, BlockNumber(0)).unwrap().len() as u64,
            left
        );
    }
}
