//! The wait that a miner is told to expect, beside the real one. The real workers run on a paused
//! clock, with starts and builds that take set times.

use scrutineer_config::SubmissionId;
use scrutineer_protocol::forecast::Host;
use scrutineer_protocol::round::RoundStatus;
use scrutineer_protocol::submission::Submission;
use scrutineer_weights::CreditStatus;
use tokio::time::{Instant, sleep};

use super::retimings::statuses;
use super::*;
use crate::daemon::supervisor::Supervisor;
use crate::server::progress::Queue;

const BLOCK: Duration = Duration::from_secs(12);
/// Starts take these in turn.
const START_TIMES_S: [u64; 4] = [31, 43, 29, 41];
const CALIBRATED_START_S: f64 = 36.0;
const QUICK_BUILD: Duration = Duration::from_secs(20);
const SLOW_BUILD: Duration = Duration::from_secs(400);
/// Far more than any of these queues needs.
const MOST_BLOCKS: usize = 1000;
const WINNER: &str = "80";
const LOSER: &str = "120";
const FLOODER: u8 = 200;

pub(super) fn host_of(daemon: &Daemon) -> Host {
    Host {
        slots: daemon.slots,
        builds_apart: daemon.builds_apart,
        block_time: daemon.block_time,
        retiming_starts_per_day: daemon.retiming.starts_per_day,
    }
}

pub(super) fn queue_of(daemon: &Daemon, campaign: CampaignId, host: Host) -> Queue {
    let campaign = daemon.campaigns.get(campaign).unwrap();
    let in_force = daemon.campaigns.all();
    let records = &daemon.records;
    Queue::read(
        &records.ledger,
        &campaign,
        Default::default(),
        &in_force,
        host,
        records.unix_ms(),
    )
    .unwrap()
}

fn calibrated(seats: u32) -> Campaign {
    let mut campaign = campaign();
    campaign.round.max_challengers = seats;
    campaign.calibration.seconds_per_start = Some(CALIBRATED_START_S);
    campaign
}

fn node_with(campaigns: Vec<Campaign>, build_time: Duration) -> Node {
    let mut node = Node::new(campaigns);
    node.daemon.block_time = BLOCK;
    {
        let mut outside = node.outside.0.lock().unwrap();
        outside.start_times = START_TIMES_S.map(Duration::from_secs).into();
        outside.build_time = build_time;
    }
    let began = Instant::now();
    node.clock.set(move || began.elapsed().as_millis() as u64);
    node
}

/// A node that judges by itself, and what it has told miners.
struct Validator {
    workers: Supervisor,
    node: Node,
    miners: u8,
    /// Seconds from each commitment to its score.
    told: Vec<(SubmissionId, u64)>,
}

impl Validator {
    /// Each campaign has had one race, and has a leader.
    async fn start(node: Node) -> Self {
        let daemon = &node.daemon;
        let mut workers = Supervisor::new(
            &daemon.records.ledger,
            &daemon.tip,
            &daemon.campaigns,
            daemon.alarms.clone(),
            BLOCK,
        );
        daemon.start_judging(&mut workers);

        let mut validator = Self {
            workers,
            node,
            miners: 0,
            told: Vec::new(),
        };
        for campaign in validator.node.daemon.campaigns.all() {
            validator.commit(campaign.id, WINNER, 1).await;
            validator.pass_until_no_race_is_left().await;
        }
        validator
    }

    fn queue(&self, campaign: CampaignId) -> Queue {
        let daemon = &self.node.daemon;
        queue_of(daemon, campaign, host_of(daemon))
    }

    /// Each patch is from a new miner. They are in one block, which the node has just read.
    async fn commit(&mut self, campaign: CampaignId, time: &str, count: usize) -> Vec<Submission> {
        for _ in 0..count {
            self.miners += 1;
            let patch = format!("{time}-{}", self.miners);
            self.node.submit_to(campaign, self.miners, &patch);
        }
        self.read_the_newest_block().await;
        self.node.ledger().newest_submissions(count).unwrap()
    }

    /// Notes the wait that each is told. One that comes alone also looks before it pays.
    async fn commit_and_ask(&mut self, campaign: CampaignId, count: usize) {
        let before_paying_s = self.queue(campaign).newcomers_wait_s.unwrap();
        let submissions = self.commit(campaign, LOSER, count).await;

        let queue = self.queue(campaign);
        for submission in &submissions {
            let wait_s = queue.place_of(submission).expected_wait_s.unwrap();
            self.told.push((submission.id, wait_s));
        }
        if let [alone] = &submissions[..] {
            self.told.push((alone.id, before_paying_s));
        }
    }

    async fn read_the_newest_block(&self) {
        catch_up(&self.node.daemon).await;
        self.node.add_blocks(1);
    }

    async fn pass(&self, blocks: usize) {
        for _ in 0..blocks {
            sleep(BLOCK).await;
            self.read_the_newest_block().await;
        }
    }

    async fn pass_until_no_race_is_left(&self) {
        for _ in 0..MOST_BLOCKS {
            self.pass(1).await;
            if !self.has_a_race_left() {
                return;
            }
        }
        panic!("it never finishes: {:?}", self.node.verdicts());
    }

    fn has_a_race_left(&self) -> bool {
        let ledger = self.node.ledger();
        let campaigns = self.node.daemon.campaigns.all();
        let mut rounds = campaigns
            .iter()
            .flat_map(|campaign| ledger.running_rounds(campaign.id).unwrap());
        let is_racing = rounds.any(|round| !round.entrants.purpose.is_retiming());
        is_racing || !ledger.open_submissions().unwrap().is_empty()
    }

    fn real_wait_s(&self, id: SubmissionId) -> u64 {
        let submission = self.node.ledger().submission(id).unwrap();
        let mut log = submission.log();
        let scored = log.find(|logged| matches!(logged.event, Event::Scored { .. }));
        (scored.unwrap().unix_ms - submission.committed_at_ms()) / 1000
    }

    /// Returns the node, once it has stopped.
    async fn expect_waits_within_a_factor_of_two(self) -> Node {
        self.pass_until_no_race_is_left().await;

        assert!(!self.told.is_empty());
        let mut are_all_within = true;
        let mut table = String::new();
        for (id, told_s) in &self.told {
            let real_s = self.real_wait_s(*id);
            are_all_within &= *told_s <= 2 * real_s && real_s <= 2 * told_s;
            table += &format!("{id} was told {told_s} s, and waited {real_s} s\n");
        }
        println!("{table}");
        assert!(are_all_within, "{table}");

        self.workers.stop().await;
        self.node
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_is_right_at_an_empty_queue_and_behind_a_running_race() {
    let node = node_with(vec![calibrated(5)], QUICK_BUILD);
    let mut validator = Validator::start(node).await;

    validator.commit_and_ask(campaign().id, 1).await;
    validator.pass_until_no_race_is_left().await;
    validator.commit_and_ask(campaign().id, 1).await;
    validator.pass(4).await;
    validator.commit_and_ask(campaign().id, 1).await;

    validator.expect_waits_within_a_factor_of_two().await;
}

#[tokio::test(start_paused = true)]
async fn the_wait_is_right_at_every_place_of_a_long_queue() {
    let node = node_with(vec![calibrated(5)], QUICK_BUILD);
    let mut validator = Validator::start(node).await;

    validator.commit_and_ask(campaign().id, 12).await;
    validator.pass(30).await;
    validator.commit_and_ask(campaign().id, 1).await;

    validator.expect_waits_within_a_factor_of_two().await;
}

#[tokio::test(start_paused = true)]
async fn the_wait_counts_the_retimings_of_a_leader_whose_credit_is_settling() {
    let mut node = node_with(vec![calibrated(1)], QUICK_BUILD);
    node.allow_retimings(None);
    let mut validator = Validator::start(node).await;

    for blocks_into_a_retiming in [0, 6] {
        validator.pass(blocks_into_a_retiming).await;
        validator.commit_and_ask(campaign().id, 1).await;
        validator.pass_until_no_race_is_left().await;
    }
    validator.commit_and_ask(campaign().id, 5).await;
    assert_eq!(statuses(&validator.node), [CreditStatus::Settling]);

    let node = validator.expect_waits_within_a_factor_of_two().await;
    let rounds = node.all_rounds().into_iter();
    let retimings = rounds.filter(|round| round.entrants.purpose.is_retiming());
    assert!(
        retimings.count() >= 4,
        "one before each, and one in the queue"
    );
}

#[tokio::test(start_paused = true)]
async fn the_wait_counts_slow_builds_whether_or_not_they_run_beside_rounds() {
    for builds_apart in [false, true] {
        let mut node = node_with(vec![calibrated(5)], SLOW_BUILD);
        node.daemon.builds_apart = builds_apart;
        let mut validator = Validator::start(node).await;

        validator.commit_and_ask(campaign().id, 2).await;
        validator.pass(10).await;
        validator.commit_and_ask(campaign().id, 1).await;

        validator.expect_waits_within_a_factor_of_two().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_counts_every_slot_though_all_are_idle() {
    let mut node = node_with(vec![calibrated(1)], QUICK_BUILD);
    node.daemon.slots = 4;
    node.daemon.builds_apart = true;
    let mut validator = Validator::start(node).await;

    validator.commit_and_ask(campaign().id, 9).await;
    validator.pass(10).await;
    validator.commit_and_ask(campaign().id, 1).await;

    validator.expect_waits_within_a_factor_of_two().await;
}

#[tokio::test(start_paused = true)]
async fn the_wait_counts_the_larger_rounds_of_a_second_busy_campaign() {
    let mut second = calibrated(5);
    second.id = "00000000-0000-4000-8000-000000000002".parse().unwrap();
    let node = node_with(vec![calibrated(1), second.clone()], QUICK_BUILD);
    let mut validator = Validator::start(node).await;

    validator.commit(second.id, LOSER, 8).await;
    validator.pass(12).await;
    validator.commit_and_ask(campaign().id, 3).await;
    validator.pass(5).await;
    validator.commit_and_ask(second.id, 1).await;

    validator.expect_waits_within_a_factor_of_two().await;
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_is_not_told_to_wait_for_all_of_one_coldkeys_flood() {
    let node = node_with(vec![calibrated(1)], QUICK_BUILD);
    let mut validator = Validator::start(node).await;

    let node = &validator.node;
    for number in FLOODER + 1..=FLOODER + 6 {
        let patch = format!("{LOSER}-{number}");
        node.upload(number, &patch);
        node.commit(number, &node.commitment(number, &patch, node.pay(FLOODER)));
        node.in_newest_block(|block, _| {
            block.commitments.last_mut().unwrap().coldkey = miner(FLOODER).0;
        });
    }
    validator.pass(8).await;
    validator.commit_and_ask(campaign().id, 1).await;

    validator.expect_waits_within_a_factor_of_two().await;
}

#[tokio::test(start_paused = true)]
async fn the_wait_counts_void_rounds_on_a_host_that_keeps_having_them() {
    let node = node_with(vec![calibrated(5)], QUICK_BUILD);
    let mut validator = Validator::start(node).await;
    let two_crashes = [Reason::EngineCrashed; 2];

    for _ in 0..2 {
        validator.node.fail("run", "100", &two_crashes);
        validator.commit(campaign().id, LOSER, 1).await;
        validator.pass_until_no_race_is_left().await;
    }
    validator.node.fail("run", "100", &two_crashes);
    validator.commit_and_ask(campaign().id, 1).await;

    let node = validator.expect_waits_within_a_factor_of_two().await;
    let rounds = node.all_rounds().into_iter();
    let void = rounds.filter(|round| round.status() == RoundStatus::Void);
    assert_eq!(void.count(), 6);
}

#[tokio::test(start_paused = true)]
async fn no_wait_is_promised_during_an_outage() {
    let node = node_with(vec![calibrated(5)], QUICK_BUILD);
    let mut validator = Validator::start(node).await;

    let crashes = [Reason::EngineCrashed; 100];
    validator.node.fail("run", "100", &crashes);
    validator.commit(campaign().id, LOSER, 1).await;
    validator.pass(50).await;
    assert_eq!(validator.queue(campaign().id).newcomers_wait_s, None);

    validator.node.fail("run", "100", &[]);
    validator.pass_until_no_race_is_left().await;
    assert!(validator.queue(campaign().id).newcomers_wait_s.is_some());
    validator.workers.stop().await;
}

#[tokio::test]
async fn a_newcomer_to_an_empty_queue_waits_only_for_a_cohort_that_they_do_not_fill() {
    // A build that was never measured counts as one start, and a score takes two.
    for (cohort, expected_s) in [(1, 300), (2, 1400)] {
        let mut campaign = campaign();
        campaign.round.cohort = cohort;
        campaign.round.longest_wait_blocks = 100;
        campaign.calibration.seconds_per_start = Some(100.0);
        let mut node = Node::new(vec![campaign.clone()]);
        node.daemon.block_time = BLOCK;

        let queue = queue_of(&node.daemon, campaign.id, host_of(&node.daemon));

        assert_eq!(queue.newcomers_wait_s, Some(expected_s));
    }
}
