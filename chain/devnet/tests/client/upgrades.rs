//! One client, through changes of runtime.

use futures::StreamExt;
use scrutineer_chain::{ChainError, Client};
use scrutineer_config::{BlockNumber, Rao};
use serde_json::json;

use crate::rig::*;

#[tokio::test(flavor = "multi_thread")]
async fn blocks_of_every_runtime_are_read_by_a_client_that_comes_after_them_all() {
    let rig = Rig::with(|options| options.spec_version = 439).await;
    let upgrades = [
        "upgrade 461",
        "upgrade 470",
        "upgrade 475",
        "upgrade 480",
        "upgrade 493 --transaction-version 2",
    ];
    for (amount, upgrade) in (1001..).zip(upgrades) {
        rig.switch(upgrade).await;
        rig.client
            .transfer(&key("//Bob"), STRANGER, Rao(amount))
            .await
            .unwrap();
    }
    let late = Rig {
        client: connect(json!({"endpoint": rig.devnet.endpoint()})).await,
        ..rig
    };
    assert_eq!(late.amounts().await, [1001, 1002, 1003, 1004, 1005]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_block_that_brings_new_code_is_read_by_the_old_and_the_next_names_what_is_missing() {
    let rig = Rig::new().await;
    let at = rig.head().await.0 + 20;
    rig.switch(&format!(
        "{at} upgrade 500 --without Commitments.Commitment --without SubtensorModule.Owner"
    ))
    .await;
    let missing = ["SubtensorModule.Owner", "Commitments.Commitment"]
        .map(String::from)
        .into();
    let missing = ChainError::Missing {
        spec_version: 500,
        missing,
    };

    let outcomes: Vec<_> = rig
        .client
        .blocks(BlockNumber(0)..=rig.head().await)
        .collect()
        .await;

    assert_eq!(outcomes.last(), Some(&Err(missing.clone())));
    assert!(
        outcomes.len() as u64 >= at + 2,
        "it stopped at block {}",
        outcomes.len() - 1
    );
    assert_eq!(
        Client::connect(&settings(json!({"endpoint": rig.devnet.endpoint()})))
            .await
            .err(),
        Some(missing)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_runtime_without_what_weights_need_is_still_followed_and_gives_no_empty_subnet() {
    let rig = Rig::new().await;
    rig.switch(
        "upgrade 500 --without SubtensorModule.Uids \
         --without SubtensorModule.set_mechanism_weights",
    )
    .await;
    let error = rig
        .client
        .subnet(0, key("//Alice").hotkey(), &[])
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains(
            "runtime 500 lacks SubtensorModule.Uids, SubtensorModule.set_mechanism_weights;"
        ),
        "{error}"
    );
    let paid = rig
        .client
        .transfer(&key("//Bob"), STRANGER, Rao(1000))
        .await
        .unwrap();
    assert_eq!(
        rig.client.block(paid.block).await.unwrap().transfers.len(),
        1
    );
}
