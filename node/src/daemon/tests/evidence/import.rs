//! What a new validator demands of a peer's log before it takes that past as its own.

use super::{Files, Ledger, Node, campaign, home, miner};
use crate::host::errors::{CommandError, Refusal};
use crate::operator::evidence::import::store_peers_log;

/// `None` if the import succeeds.
async fn refusal_of(files: &Files, peer: &Node) -> Option<Refusal> {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path()).unwrap();
    let head = peer.newest_block();
    let campaigns = [campaign()];
    match store_peers_log(&ledger, home(), files, &peer.outside, head, &campaigns).await {
        Ok(()) => None,
        Err(CommandError::Environment(error)) => Some(error.downcast::<Refusal>().unwrap()),
        Err(CommandError::BadInput(error)) => panic!("{error:#}"),
    }
}

#[tokio::test]
async fn an_import_refuses_a_log_that_leaves_out_a_commitment() {
    let mut peer = Node::new(vec![campaign()]);
    peer.submit(1, "50");
    peer.submit(2, "60");
    peer.follow(2).await;
    let files = Files::of(&peer.daemon);
    assert!(refusal_of(&files, &peer).await.is_none());

    let without_the_second = files.resigned(|entries| {
        entries.retain(|entry| !entry.to_string().contains(r#""submission":"100-3""#));
    });
    let refusal = refusal_of(&without_the_second, &peer).await.unwrap();
    assert_eq!(refusal.reason, "ignored");
    let named = format!("100-3 by {}", miner(2));
    assert!(refusal.detail.contains(&named), "{refusal}");
}
