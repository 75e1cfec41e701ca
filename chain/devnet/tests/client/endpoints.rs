//! The client against endpoints that fail in the ways that public ones do.

use futures::{StreamExt, TryStreamExt};
use scrutineer_chain::{Block, ChainError, Client};
use scrutineer_config::BlockNumber;
use serde_json::json;

use crate::rig::*;

/// Reads the head until it is past `block`, and returns the errors met on the way.
async fn follow_past(client: &Client, block: u64) -> Vec<ChainError> {
    let mut errors = Vec::new();
    loop {
        match client.next_head(BlockNumber(block + 1)).await {
            Ok(head) if head.0 > block => return errors,
            Ok(_) => {}
            Err(error) => errors.push(error),
        }
        assert!(errors.len() < 10, "{errors:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_that_accepts_and_never_answers_is_passed_over() {
    let rig = Rig::new().await;
    let silent = rig.endpoint(&["silent"]).await;
    let client =
        connect(json!({"endpoint": silent.url(), "fallback_endpoints": [rig.devnet.endpoint()], "timeout_s": 3})).await;
    assert_eq!(follow_past(&client, 1).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_endpoint_is_left_and_so_are_those_on_another_chain_or_far_behind() {
    let (rig, other_chain) = (Rig::new().await, Rig::new().await);
    let (stalls, behind) = (rig.endpoint(&["stall 20"]).await, rig.endpoint(&["stall 2"]).await);
    let fallbacks = [other_chain.devnet.endpoint(), behind.url(), rig.devnet.endpoint()];
    let client = connect(json!({"endpoint": stalls.url(), "fallback_endpoints": fallbacks, "stall_after_s": 3})).await;
    assert_eq!(follow_past(&client, 20).await, [ChainError::Stalled(BlockNumber(20)), ChainError::Behind(18)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_whose_head_moves_but_is_old_gives_no_state_to_set_weights_from() {
    let rig = Rig::new().await;
    rig.pass(90).await;
    let syncing = rig.endpoint(&["lag 85"]).await;
    let client =
        connect(json!({"endpoint": syncing.url(), "fallback_endpoints": [rig.devnet.endpoint()], "stall_after_s": 2}))
            .await;
    let read = async || client.subnet(0, key("//Alice").hotkey(), &[]).await;
    assert!(matches!(read().await, Err(ChainError::OldHead(_))));
    assert!(read().await.unwrap().epoch.head >= BlockNumber(90));
}

#[tokio::test(flavor = "multi_thread")]
async fn after_many_calls_have_timed_out_the_next_one_works() {
    let rig = Rig::new().await;
    rig.pass(2).await;
    let endpoint = rig.endpoint(&[]).await;
    let client = connect(json!({"endpoint": endpoint.url(), "timeout_s": 2})).await;
    throw(&endpoint, "silent").await;
    let outcomes = futures::future::join_all((0..500).map(|_| client.block(BlockNumber(1)))).await;
    assert!(outcomes.iter().all(|outcome| *outcome == Err(ChainError::ReadTimeout)));
    throw(&endpoint, "mend").await;
    assert_eq!(client.block(BlockNumber(1)).await.unwrap().number, BlockNumber(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn pruned_state_comes_from_an_archive_or_is_named_and_never_reads_as_empty() {
    let rig = Rig::new().await;
    let old = rig.client.set_commitment(&key("//Bob"), b"old").await.unwrap().block;
    rig.switch("skip 1000").await;
    let (lite, archive) = (rig.endpoint(&["keep-blocks 256"]).await, rig.endpoint(&[]).await);
    let range = old..=rig.head().await;

    let alone = connect(json!({"endpoint": lite.url()})).await;
    assert_eq!(alone.blocks(range.clone()).collect::<Vec<_>>().await, [Err(ChainError::Pruned(old))]);
    let no_better = connect(json!({"endpoint": lite.url(), "archive_endpoints": [lite.url()]})).await;
    assert_eq!(no_better.block(old).await, Err(ChainError::NoArchive(old)));

    let by_fallback = connect(json!({"endpoint": lite.url(), "fallback_endpoints": [archive.url()]})).await;
    assert_eq!(by_fallback.block(old).await.unwrap().commitments.len(), 1);

    let both = connect(json!({"endpoint": lite.url(), "archive_endpoints": [lite.url(), archive.url()]})).await;
    let blocks: Vec<Block> = both.blocks(range.clone()).try_collect().await.unwrap();
    assert_eq!((blocks.len() as u64, &blocks[0].commitments[0].payload[..]), (range.end().since(old) + 1, &b"old"[..]));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_block_is_read_that_the_endpoint_has_not_finalized() {
    let rig = Rig::new().await;
    rig.pass(12).await;
    let behind = rig.endpoint(&["stall 10"]).await;
    let client = connect(json!({"endpoint": behind.url()})).await;
    let outcomes = client.blocks(BlockNumber(10)..=BlockNumber(12)).map_ok(|block| block.number.0);
    assert_eq!(outcomes.collect::<Vec<_>>().await, [Ok(10), Err(ChainError::Behind(1))]);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_broken_socket_the_client_reconnects_but_not_to_another_chain() {
    let (rig, other) = (Rig::new().await, Rig::new().await);
    let endpoint = rig.endpoint(&[]).await;
    let (url, client) = (endpoint.url(), connect(json!({"endpoint": endpoint.url()})).await);
    throw(&endpoint, "drop-sockets").await;
    assert!(follow_past(&client, rig.head().await.0 + 2).await.len() <= 1);

    drop(endpoint);
    while client.next_head(BlockNumber(u64::MAX)).await.is_ok() {}
    let _impostor = other.devnet.add_endpoint(url.replace("ws://", "").parse().unwrap()).await.unwrap();
    assert_eq!(client.finalized_head().await, Err(ChainError::OtherChain));

    let listed_second = settings(json!({"endpoint": url, "fallback_endpoints": [rig.devnet.endpoint()]}));
    assert_eq!(Client::connect_to(&listed_second, client.genesis()).await.unwrap().genesis(), client.genesis());
}
