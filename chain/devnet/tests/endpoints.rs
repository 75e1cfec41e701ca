//! The client against endpoints that fail in the ways that public ones do.

#![allow(clippy::unwrap_used)]

use std::time::Duration;

use scrutineer_chain::{ChainError, Client, Keypair};
use scrutineer_config::BlockNumber;
use scrutineer_devnet::{Devnet, Faults, NETUID, Options};
use serde_json::{Value, json};

async fn devnet() -> Devnet {
    let mut options = Options::default();
    options.block_ms = 40;
    Devnet::start(options).await.unwrap()
}

async fn faulty(devnet: &mut Devnet, change: impl FnOnce(&mut Faults)) -> String {
    let mut faults = Faults::default();
    change(&mut faults);
    devnet.add_endpoint(faults).await.unwrap()
}

async fn connect(mut settings: Value) -> Client {
    settings["netuid"] = NETUID.into();
    Client::connect(&serde_json::from_value(settings).unwrap()).await.unwrap()
}

/// Reads the head until it is past `block`, and returns the errors met on the way.
async fn follow_past(client: &Client, block: u64) -> Vec<ChainError> {
    let mut errors = Vec::new();
    loop {
        match client.finalized_head().await {
            Ok(head) if head.0 > block => return errors,
            Ok(_) => tokio::time::sleep(Duration::from_millis(40)).await,
            Err(error) => errors.push(error),
        }
        assert!(errors.len() < 10, "{errors:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_that_accepts_and_never_answers_is_passed_over() {
    let (devnet, silent) = (devnet().await, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let silent = format!("ws://{}", silent.local_addr().unwrap());
    let client = connect(json!({"endpoint": silent, "fallback_endpoints": [devnet.endpoint()], "timeout_s": 3})).await;
    assert_eq!(follow_past(&client, 1).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_endpoint_is_left_and_so_are_those_on_another_chain_or_far_behind() {
    let (mut devnet, other_chain) = (devnet().await, devnet().await);
    let stalls = faulty(&mut devnet, |faults| faults.stops_at_block = Some(20)).await;
    let behind = faulty(&mut devnet, |faults| faults.stops_at_block = Some(2)).await;
    let fallbacks = [other_chain.endpoint(), behind, devnet.endpoint()];
    let client = connect(json!({"endpoint": stalls, "fallback_endpoints": fallbacks, "stall_after_s": 2})).await;
    assert_eq!(follow_past(&client, 20).await, [ChainError::Stalled(BlockNumber(20)), ChainError::Behind(18)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn pruned_state_comes_from_the_archive_or_is_named_and_never_reads_as_empty() {
    let mut devnet = devnet().await;
    let archive = connect(json!({"endpoint": devnet.endpoint()})).await;
    let block = archive.set_commitment(&Keypair::from_uri("//Bob").unwrap(), b"old").await.unwrap().block;
    follow_past(&archive, block.0 + 60).await;
    let lite = faulty(&mut devnet, |faults| faults.keeps_blocks = Some(50)).await;

    assert_eq!(connect(json!({"endpoint": lite})).await.block(block).await, Err(ChainError::Pruned(block)));
    let both = connect(json!({"endpoint": lite, "archive_endpoints": [devnet.endpoint()]})).await;
    assert_eq!(both.block(block).await.unwrap().commitments[0].payload, b"old");
}
