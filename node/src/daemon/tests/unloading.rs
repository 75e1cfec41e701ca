//! What a closed campaign keeps in memory.

use scrutineer_config::BlockNumber;

use super::{Node, campaign};
use crate::daemon::worker::Worker;

/// Once the unloader has had its turn.
async fn is_loaded(node: &Node) -> bool {
    node.daemon.unloader().step().await.unwrap();
    node.outside
        .0
        .lock()
        .unwrap()
        .loaded
        .contains(&campaign().id)
}

fn node_that_closes_at(block: u64) -> Node {
    let mut closing = campaign();
    closing.closes_at_block = Some(BlockNumber(block));
    Node::new(vec![closing])
}

#[tokio::test]
async fn a_campaign_that_closes_is_unloaded_once_its_last_submission_has_a_verdict() {
    let mut node = node_that_closes_at(110);
    node.evaluate(1).await;
    assert!(is_loaded(&node).await);

    node.submit(1, "50");
    node.follow(10).await;
    assert!(is_loaded(&node).await);

    node.evaluate(10).await;
    assert_eq!(node.verdicts(), ["scored"]);
    assert!(!is_loaded(&node).await);
}

#[tokio::test]
async fn a_closed_campaign_with_no_work_is_never_loaded() {
    let mut node = node_that_closes_at(101);

    node.evaluate(3).await;

    assert!(node.outside.0.lock().unwrap().loaded.is_empty());
}
