//! Tests on recordings from real nodes, which may not be copied into this repository.

use std::path::Path;

use scrutineer_config::Rao;

use crate::commitments::payloads;
use crate::rig::*;

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_are_signed_with_v16_metadata_land() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared/data/chain/subtensor-393-v16.scale");
    assert!(file.exists(), "../shared is missing");
    let rig = Rig::with(|options| {
        options.spec_version = 393;
        options.metadata = Some(file);
    })
    .await;

    rig.client
        .transfer(&key("//Bob"), STRANGER, Rao(1000))
        .await
        .unwrap();
    rig.client
        .set_commitment(&key("//Bob"), b"committed")
        .await
        .unwrap();
    let sent = rig.send_weights("//Alice", &[(1, 65535)], 0).await.unwrap();

    assert_eq!(rig.amounts().await, [1000]);
    assert_eq!(payloads(&rig).await, ["committed"]);
    assert_eq!(
        rig.subnet("//Alice").await.validator.unwrap().last_sent,
        Some(sent.block)
    );
}
