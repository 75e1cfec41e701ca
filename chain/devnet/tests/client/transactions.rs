//! Each call lands once, whatever happens to its nonce, its era or its socket.

use scrutineer_chain::{ChainError, Client};
use scrutineer_config::{Position, Rao};
use scrutineer_devnet::Endpoint;
use serde_json::json;

use crate::rig::*;

async fn pay(client: &Client, amount: u64) -> Position {
    client
        .transfer(&key("//Bob"), STRANGER, Rao(amount))
        .await
        .unwrap()
}

/// A client of its own, on an endpoint with these faults.
async fn through(rig: &Rig, switches: &[&str]) -> (Endpoint, Client) {
    let endpoint = rig.endpoint(switches).await;
    let client = connect(json!({"endpoint": endpoint.url()})).await;
    (endpoint, client)
}

/// The amounts that have landed when no transaction can be waiting any more, in rising order.
async fn landed(rig: &Rig) -> Vec<u64> {
    rig.pass(10).await;
    let mut amounts = rig.amounts().await;
    amounts.sort();
    amounts
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_of_one_key_that_race_for_a_nonce_all_land() {
    let rig = Rig::new().await;
    tokio::join!(
        pay(&rig.client, 1000),
        pay(&rig.client, 2000),
        pay(&rig.client, 3000)
    );
    assert_eq!(landed(&rig).await, [1000, 2000, 3000]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_queues_behind_another_of_its_key_in_the_pool() {
    let rig = Rig::new().await;
    rig.switch("hold-pool").await;
    let second = async {
        rig.pass(4).await;
        pay(&rig.client, 2000).await
    };
    let release = async {
        rig.pass(8).await;
        rig.switch("mend").await;
    };
    let (first, second, ()) = tokio::join!(pay(&rig.client, 1000), second, release);
    assert_eq!(
        (first < second, landed(&rig).await),
        (true, vec![1000, 2000])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_whose_nonce_is_taken_from_outside_is_signed_again() {
    let rig = Rig::new().await;
    let (lossy, client) = through(&rig, &["lose-transactions"]).await;
    let outsider = async {
        rig.pass(4).await;
        pay(&rig.client, 2000).await;
        throw(&lossy, "mend").await;
    };
    tokio::join!(pay(&client, 1000), outsider);
    assert_eq!(landed(&rig).await, [1000, 2000]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_whose_era_lapses_is_signed_again_but_weights_are_handed_back() {
    let rig = Rig::with(|options| options.commit_reveal = false).await;
    rig.switch("hold-pool").await;
    let weights = async {
        let outcome = rig.send_weights("//Alice", &[(1, 1)], 0).await;
        rig.pass(3).await;
        rig.switch("mend").await;
        outcome
    };
    let (paid, weights) = tokio::join!(pay(&rig.client, 1000), weights);
    assert_eq!(
        (paid.block.0 > 32, weights, landed(&rig).await),
        (true, Err(ChainError::Lapsed), vec![1000])
    );
    assert_eq!(rig.subnet("//Alice").await.validator.unwrap().weights, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn when_the_socket_drops_after_a_submission_the_result_is_learnt_from_the_chain() {
    let rig = Rig::new().await;
    let (endpoint, client) = through(&rig, &["drop-after-submit"]).await;
    let position = pay(&client, 1000).await;
    assert_eq!(
        client.block(position.block).await.unwrap().transfers[0].position,
        position
    );

    throw(&endpoint, "drop-after-submit").await;
    assert_eq!(
        client
            .transfer(&key("//Bob"), STRANGER, Rao(u64::MAX))
            .await,
        refusal("FundsUnavailable")
    );
    assert_eq!(landed(&rig).await, [1000]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_an_endpoint_loses_goes_to_the_next_one() {
    let rig = Rig::new().await;
    let lossy = rig.endpoint(&["lose-transactions"]).await;
    let client =
        connect(json!({"endpoint": lossy.url(), "fallback_endpoints": [rig.devnet.endpoint()]}))
            .await;
    pay(&client, 1000).await;
    assert_eq!(landed(&rig).await, [1000]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_wait_for_a_result_is_bounded_and_says_that_the_call_may_still_land() {
    let rig = Rig::with(|options| options.commit_reveal = false).await;
    let alice = key("//Alice");
    let endpoint = rig.endpoint(&["stall"]).await;
    let client = connect(json!({"endpoint": endpoint.url(), "timeout_s": 2})).await;
    throw(&endpoint, &format!("stall {}", rig.head().await)).await;
    let subnet = rig.subnet("//Alice").await;
    let submitted = client
        .send_weights(&alice, &subnet, &[(1, 65535)], 0)
        .await
        .unwrap();
    assert_eq!(submitted.included().await, Err(ChainError::FinalityTimeout));
    assert_eq!(
        rig.subnet("//Alice").await.validator.unwrap().weights,
        [(1, 65535)]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_waits_in_the_pool_through_an_upgrade_is_signed_for_the_new_runtime() {
    let rig = Rig::new().await;
    rig.switch("hold-pool").await;
    let upgrade = async {
        rig.pass(3).await;
        rig.switch("upgrade 493 --transaction-version 2").await;
        rig.switch("mend").await;
    };
    tokio::join!(pay(&rig.client, 1000), upgrade);
    assert_eq!(landed(&rig).await, [1000]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_the_pool_refuses_for_good_fails_at_once_with_its_words() {
    let outcome = Rig::new()
        .await
        .client
        .transfer(&key("//Penniless"), STRANGER, Rao(1000))
        .await;
    assert!(matches!(outcome, Err(ChainError::Refused(why)) if why.contains("Inability to pay")));
}
