//! The wait that a miner is told to expect.

use super::*;
use crate::server::progress::Queue;

#[tokio::test]
async fn a_newcomer_to_an_empty_queue_waits_only_for_a_cohort_that_they_do_not_fill() {
    for (cohort, expected_s) in [(1, 200), (2, 1400)] {
        let mut campaign = campaign();
        campaign.round.cohort = cohort;
        campaign.round.longest_wait_blocks = 100;
        campaign.calibration.seconds_per_start = Some(100.0);
        let node = Node::new(vec![campaign.clone()]);

        let block_time = Duration::from_secs(12);
        let queue = Queue::read(node.ledger(), &campaign, block_time, Default::default()).unwrap();

        assert_eq!(queue.place(1).expected_wait_s, Some(expected_s));
    }
}
