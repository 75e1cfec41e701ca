//! How many requests the client makes, counted by the endpoint.

use std::time::Instant;

use futures::TryStreamExt;
use scrutineer_chain::{Block, ChainError, Client};
use scrutineer_config::BlockNumber;
use serde_json::json;

use crate::rig::*;

async fn read_up_to(client: &Client, last: u64) {
    let blocks: Vec<Block> = client
        .blocks(BlockNumber(1)..=BlockNumber(last))
        .try_collect()
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(blocks.iter().map(|block| block.number.0)),
        Vec::from_iter(1..=last)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_block_costs_two_requests_one_with_commitments_three_and_an_old_one_about_one() {
    let rig = Rig::new().await;
    rig.switch("skip 600").await;
    let committed = rig
        .client
        .set_commitment(&key("//Bob"), b"x")
        .await
        .unwrap()
        .block;
    let endpoint = rig.endpoint(&[]).await;
    let client = connect(json!({"endpoint": endpoint.url()})).await;
    let mut spent = endpoint.requests();
    let mut cost = || endpoint.requests() - std::mem::replace(&mut spent, endpoint.requests());

    for number in (rig.head().await.0 + 1..).take(10).map(BlockNumber) {
        while client.next_head(number).await.unwrap() < number {}
        client.block(number).await.unwrap();
    }
    assert_eq!(cost(), 20);
    client.block(committed).await.unwrap();
    assert_eq!(cost(), 3);
    read_up_to(&client, 600).await;
    assert_eq!(cost(), 603);
    let miners = Vec::from_iter(
        (0..200).map(|byte| scrutineer_config::Hotkey(scrutineer_config::Account([byte; 32]))),
    );
    client
        .subnet(0, key("//Alice").hotkey(), &miners)
        .await
        .unwrap();
    assert_eq!(cost(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_budget_holds_for_all_tasks_together() {
    let rig = Rig::new().await;
    rig.switch("skip 100").await;
    let endpoint = rig.endpoint(&[]).await;
    let began = Instant::now();
    let url = endpoint.url();
    let client = connect(json!({"endpoint": url, "requests_per_second": 25})).await;
    tokio::join!(read_up_to(&client, 20), read_up_to(&client, 20));
    assert!(endpoint.requests() as f64 <= 1.0 + 25.0 * began.elapsed().as_secs_f64());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_that_limits_requests_gets_fewer_and_no_block_is_lost() {
    let rig = Rig::new().await;
    rig.switch("skip 200").await;
    let endpoint = rig.endpoint(&["rate-limit 40"]).await;
    read_up_to(&connect(json!({"endpoint": endpoint.url()})).await, 200).await;
    assert!(
        (210..300).contains(&endpoint.requests()),
        "{}",
        endpoint.requests()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn after_http_429_the_fallback_is_used_and_the_endpoint_is_given_a_rest() {
    let rig = Rig::new().await;
    let limited = rig.endpoint(&["rate-limit 0"]).await;
    let alone = Client::connect(&settings(json!({"endpoint": limited.url()}))).await;
    assert!(matches!(alone, Err(ChainError::RateLimited(_))));

    let fallback = rig.endpoint(&[]).await;
    let began = Instant::now();
    let client =
        connect(json!({"endpoint": limited.url(), "fallback_endpoints": [fallback.url()]})).await;
    drop(fallback);
    while client.finalized_head().await.is_ok() {
        tokio::task::yield_now().await;
    }
    while limited.requests() < 4 {
        assert!(client.finalized_head().await.is_err());
    }
    assert!(began.elapsed().as_secs() >= 3);
}
