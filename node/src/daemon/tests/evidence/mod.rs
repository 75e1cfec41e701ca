//! Evidence that real workers wrote: what it holds, and every way in which it can be false.

mod contents;
mod files;
mod import;
mod lies;
mod tampering;

use serde_json::Value;

pub use self::files::{Files, expect_detail, expect_wrong};
use super::*;

/// A void round, a winner, a crash, a second winner, a dead URL, and a payment that is used twice.
async fn busy_node() -> Node {
    let mut node = Node::new(vec![campaign()]);
    let first = node.submit(1, "80");
    node.submit(2, "70-crash");
    node.fail("run", "70-crash", &[Reason::EngineCrashed; 9]);
    node.fail("run", "100", &[Reason::HostFault]);
    node.commit(1, &node.commitment(1, "10", first.payment.unwrap()));
    node.commit(4, &node.commitment(4, "nowhere", node.pay(4)));
    node.follow(55).await;
    node.evaluate(12).await;
    node.submit(3, "50");
    node.evaluate(6).await;
    assert_eq!(
        node.verdicts(),
        [
            "scored",
            "engine_crashed",
            "payment_already_used",
            "fetch_failed",
            "scored"
        ]
    );
    node
}

/// Miner 1 wins, then miner 2, whose patch is then timed again once.
async fn node_with_a_retiming() -> Node {
    let mut node = Node::new(vec![campaign()]);
    for (number, patch) in [(1, "80"), (2, "50")] {
        node.submit(number, patch);
        node.evaluate(6).await;
    }
    node.allow_retimings(Some(6));
    node.evaluate(6).await;
    node
}

fn at<'a>(entries: &'a mut [Value], pointer: &'a str) -> impl Iterator<Item = &'a mut Value> {
    entries
        .iter_mut()
        .filter_map(move |entry| entry.pointer_mut(pointer))
}
