//! Bittensor's own Python SDK as an outside judge of the node and the dev chain.

use std::process::Command;

use scrutineer_chain::Commitment;
use scrutineer_config::{BlockNumber, Position};
use scrutineer_tests::world::{FEE, World, verdicts};
use scrutineer_tests::{needs_docker, output_of, tiny};
use serde_json::{Value, json};

#[tokio::test(flavor = "multi_thread")]
async fn the_sdk_pays_and_commits_and_then_reads_the_weights_that_it_earned() {
    needs_docker!();
    let python = std::env::var("SCRUTINEER_SDK_PYTHON").expect("run this test through `make`, which installs the SDK");
    let mut world = World::new(true, json!({})).await;
    let (endpoint, home) = (world.endpoint(), world.path("home"));
    let sdk = |arguments: &[&str]| {
        let mut command = Command::new(&python);
        command
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/sdk/outsider.py"))
            .arg(&endpoint)
            .args(arguments)
            .env("HOME", &home);
        tokio::task::block_in_place(|| output_of(&mut command))
    };
    world.start_node();

    let uploaded = world.upload(1, &tiny::fast(), Position { block: BlockNumber(1), extrinsic: 0 });
    sdk(&["submit", tiny::RECIPIENT, &FEE.0.to_string(), &Commitment { payment: None, ..uploaded }.to_string()]);
    assert_eq!(verdicts(&world.settled(1).await), ["scored"]);

    world.expect_weights(&[(0, 65535), (1, 21845)]).await;
    assert_eq!(serde_json::from_str::<Value>(&sdk(&["weights"])).unwrap(), json!({"0": {"0": 0.75, "1": 0.25}}));
}
