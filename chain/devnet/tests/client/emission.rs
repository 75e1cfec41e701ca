//! The miners' emission, the price of alpha and the block time, as the client reads them.

use crate::rig::*;

/// The alpha of mechanisms 0 and 1 in a block, and the price.
async fn figures(rig: &Rig) -> String {
    let emission = rig.client.emission().await.unwrap();
    format!(
        "{:.3} {:.3} {:.3?}",
        emission.miners_alpha_per_block(0),
        emission.miners_alpha_per_block(1),
        emission.tao_per_alpha
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn miners_get_half_of_what_the_owners_cut_leaves_and_mechanisms_share_that() {
    let rig = Rig::new().await;
    assert_eq!(figures(&rig).await, "0.410 0.000 Some(0.010)");

    rig.switch("mechanisms 2").await;
    rig.pass(5).await;
    assert_eq!(figures(&rig).await, "0.205 0.205 Some(0.010)");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_assumes_twelve_seconds_learns_the_block_time_from_the_chain() {
    let rig = Rig::new().await;
    let mut settings = settings(serde_json::json!({"endpoint": rig.devnet.endpoint()}));
    settings.block_ms = 12_000;
    let client = scrutineer_chain::Client::connect(&settings).await.unwrap();

    let stated = client.stated_block_time().await.unwrap();

    assert_eq!(stated.as_millis(), u128::from(BLOCK_MS));
}
