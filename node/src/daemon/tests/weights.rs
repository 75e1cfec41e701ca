//! The publisher against the dev chain.

use scrutineer_chain::{Client, Keypair};
use scrutineer_devnet::{Devnet, NETUID, Options};
use serde_json::json;

use super::*;
use crate::daemon::ports::Subtensor;
use crate::daemon::publisher::Publisher;
use crate::ledger::{Leader, WeightRecord, WeightStatus};

fn key(uri: &str) -> Keypair {
    Keypair::from_uri(uri).unwrap()
}

struct OnDevnet {
    node: Node,
    client: Client,
    _devnet: Devnet,
}

impl OnDevnet {
    /// Weights are plain, and the first epoch outlasts the test.
    async fn new(version_key: u64) -> Self {
        let mut options = Options::default();
        (options.block_ms, options.tempo, options.commit_reveal, options.version_key) =
            (50, 50_000, false, version_key);
        let devnet = Devnet::start(options).await.unwrap();
        let settings = serde_json::from_value(json!({"endpoint": devnet.endpoint(), "netuid": NETUID})).unwrap();
        let mut node = Node::new(vec![campaign()]);
        node.daemon.chain =
            Box::new(Subtensor { client: Client::connect(&settings).await.unwrap(), hotkey: key("//Alice") });
        Self { node, client: Client::connect(&settings).await.unwrap(), _devnet: devnet }
    }

    fn seat(&self, hotkey: Hotkey) {
        let submission = "0-0".parse().unwrap();
        let mut update = self.node.daemon.update();
        update.leader(
            campaign().id,
            Some(Leader { submission, hotkey, patch_hash: PatchHash::of(b""), won_at_ordinal: 1 }),
        );
        update.commit().unwrap();
    }

    /// Steps the publisher, with the follower at the head or held at `cursor`, until a vector is read back. Returns the journal.
    async fn publish(&self, cursor: Option<u64>) -> anyhow::Result<Vec<WeightRecord>> {
        let (daemon, mut publisher) = (&self.node.daemon, Publisher::default());
        loop {
            let head = self.client.finalized_head().await?;
            let mut update = daemon.update();
            update.cursor(cursor.map_or(head, BlockNumber));
            update.commit()?;
            daemon.tip.send_modify(|tip| tip.head = head);
            publisher.step(daemon).await?;
            let journal = daemon.ledger.newest_weights(9)?;
            if journal.iter().any(|record| matches!(record.status, WeightStatus::Set { .. })) {
                return Ok(journal);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn inside_the_rate_limit_it_waits_and_then_sends_once() {
    let mut chain = OnDevnet::new(0).await;
    chain.seat(key("//Charlie").hotkey());
    chain.node.daemon.weights.burn_hotkey = Some(key("//Eve").hotkey());
    chain.client.set_weights(&key("//Alice"), &[(1, 1)], 0).await.unwrap();
    let journal = chain.publish(None).await.unwrap();
    assert_eq!(journal.iter().map(WeightRecord::pairs).collect::<Vec<_>>(), [[(2, 7282), (4, 65535)]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_without_a_uid_gets_nothing() {
    let chain = OnDevnet::new(0).await;
    chain.seat(miner(9));
    assert_eq!(chain.publish(None).await.unwrap()[0].pairs(), [(0, 65535)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_catching_up_repeats_its_vector_on_chain() {
    let chain = OnDevnet::new(0).await;
    chain.client.set_weights(&key("//Alice"), &[(0, 65535), (3, 500)], 0).await.unwrap();
    while chain.client.finalized_head().await.unwrap() < BlockNumber(25) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(chain.publish(Some(0)).await.unwrap()[0].pairs(), [(0, 65535), (3, 500)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_vector_that_was_journalled_before_a_crash_does_not_count_as_sent() {
    let chain = OnDevnet::new(0).await;
    let status = WeightStatus::Journalled;
    let mut update = chain.node.daemon.update();
    update.weights(&WeightRecord {
        number: 1,
        epoch: 0,
        computed_at_block: BlockNumber(0),
        weights: Vec::new(),
        status,
    });
    update.commit().unwrap();
    let journal = chain.publish(None).await.unwrap();
    assert!(matches!(
        &journal[..],
        [WeightRecord { number: 2, .. }, WeightRecord { status: WeightStatus::Failed { .. }, .. }]
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn weights_that_the_chain_would_refuse_are_never_signed() {
    let chain = OnDevnet::new(7).await;
    assert!(chain.publish(None).await.unwrap_err().to_string().contains("`weights.version_key` of at least 7"));
    assert_eq!(chain.node.daemon.ledger.newest_weights(1).unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_weights_go_to_an_endpoint_that_is_behind_the_ledger() {
    let chain = OnDevnet::new(0).await;
    assert_eq!(chain.publish(Some(1_000_000)).await.unwrap_err().to_string(), "the endpoint is behind the ledger");
}
